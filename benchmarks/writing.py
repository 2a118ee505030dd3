"""`pipe write` beside `tar`, and its memory at two sizes of data. It needs about 3 GB of disk."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
from data import write_photos, write_table
from timing import ROUNDS, in_turns, print_table, scratch_folder, seconds, write_spec

from pipeline_cli.api import open_planner
from pipeline_cli.tools.write.writing import write_shards

SHARD_BYTES = 256 * 10**6  # the command's default
# Small enough that both sizes of data fill several shards, since a few are held at a time.
SMALL_SHARDS = "4MB"


def command(spec: Path, format: str, output: Path, *options: str) -> list[str]:
    return [sys.executable, "-m", "pipeline_cli", "write", str(spec), f"--to={format}", f"--output={output}", *options]


def compare_with_tar(folder: Path, count: int, rounds: int) -> None:
    write_photos(folder / "photos", count)
    spec, output = write_spec(folder / "photos.yaml", "image_folder", "photos", "decode", "shuffle"), folder / "out"

    def timer(work):
        def timed() -> float:
            shutil.rmtree(output, ignore_errors=True)
            output.mkdir()
            os.sync()
            return seconds(work)

        return timed

    def tar() -> None:
        subprocess.run(["tar", "-cf", output / "all.tar", "-C", folder, "photos"], check=True)

    def flushed_tar() -> None:
        """pipe flushes each shard to the disk before it counts as whole, and tar does not."""
        tar()
        with open(output / "all.tar", "rb+") as file:
            os.fsync(file.fileno())

    def in_process(format):
        return lambda: write_shards(open_planner(spec, ()), format, str(output), SHARD_BYTES)

    works = {
        "tar": tar,
        "tar, flushed to the disk": flushed_tar,
        "pipe write, as a command": lambda: subprocess.run(
            command(spec, "webdataset", output), check=True, capture_output=True
        ),
        **{
            f"{format}, once Python has started": in_process(format) for format in ("webdataset", "tfrecord", "parquet")
        },
    }
    print_table(f"{count:,} photos", count, in_turns({name: timer(work) for name, work in works.items()}, rounds))


def peak_memory(arguments: list[str]) -> int:
    """What is resident, other than mapped files."""
    process, peak = psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.01)
    if process.returncode:
        sys.exit("the write failed")
    return peak


def compare_memory(folder: Path, count: int) -> None:
    print("\n| Peak memory | MB |\n|---|--:|")
    for share in (10, 1):
        photos, rows = count // share, 50 * count // share
        write_photos(folder / f"photos{share}", photos)
        write_table(folder / f"rows{share}", rows)
        cases = {
            f"{photos:,} photos to tar": ("image_folder", f"photos{share}", "webdataset", ["decode", "shuffle"]),
            f"{rows:,} rows to Parquet": ("csv", f"rows{share}", "parquet", ["shuffle"]),
        }
        for title, (kind, data, format, steps) in cases.items():
            spec = write_spec(folder / "memory.yaml", kind, data, *steps)
            # The source's index goes into the store first, so that this measures the write alone.
            open_planner(spec, ())
            peak = peak_memory(command(spec, format, folder / "out", f"--shard-size={SMALL_SHARDS}"))
            shutil.rmtree(folder / "out")
            print(f"| {title} | {peak / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "memory"], nargs="?", default="speed")
    parser.add_argument("--photos", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    given = parser.parse_args()
    with scratch_folder() as scratch:
        if given.what == "speed":
            compare_with_tar(scratch, given.photos, given.rounds)
        else:
            compare_memory(scratch, given.photos)
