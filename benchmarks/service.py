"""The data service's cost: a dispatcher and one worker on this machine, beside a local run. No photo is stored.

Like `pipe service` itself, it needs PIPE_TRUSTED_NETWORK=1.
"""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

from data import write_photos, write_table
from timing import drain, scratch_folder, seconds, write_spec

import pipeline_cli

PHOTOS, ROWS = 3000, 500_000


@contextlib.contextmanager
def server(*arguments: str) -> Iterator[str]:
    command = [sys.executable, "-m", "pipeline_cli", "service", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


if __name__ == "__main__":
    with (
        scratch_folder() as scratch,
        server("dispatcher", "--port", "0") as address,
        server("worker", "--dispatcher", address),
    ):
        write_photos(scratch / "photos", PHOTOS)
        write_table(scratch / "table", ROWS)
        photos = ("image_folder", scratch / "photos", "decode", {"resize": 224}, "shuffle", {"batch": 64})
        table = ("csv", scratch / "table", "shuffle", {"batch": 256})
        for title, records, plan, store in (("photos", PHOTOS, photos, False), ("rows", ROWS, table, True)):
            speeds = []
            for runtime in ({"store": store}, {"store": store, "service": address}):
                dataset = pipeline_cli.load(write_spec(scratch / "pipe.yaml", *plan, runtime=runtime)).dataset()
                speeds.append(records / min(seconds(drain, dataset) for _ in range(3)))
            print(
                f"{title}: {speeds[0]:,.0f}/s locally, {speeds[1]:,.0f}/s on the service: {speeds[1] / speeds[0]:.2f}x"
            )
