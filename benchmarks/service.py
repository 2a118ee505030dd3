"""The data service's cost: a dispatcher and one worker on this machine, beside a local run. No photo is stored.

Like `pipe service` itself, it needs PIPE_TRUSTED_NETWORK=1.
"""

import contextlib
import functools
import subprocess
import sys
from collections.abc import Iterator

from data import write_photos, write_table
from timing import drain, in_turns, print_table, scratch_folder, seconds, write_spec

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
            timers = {}
            for name, runtime in (("Locally", {}), ("On the service", {"service": address})):
                spec = write_spec(scratch / "pipe.yaml", *plan, runtime={"store": store, **runtime})
                timers[name] = functools.partial(seconds, drain, pipeline_cli.load(spec).dataset())
            print_table(title, records, in_turns(timers))
