"""Time and memory of whole commands, at two sizes of data. It needs 10 GB of disk, and some minutes for each round."""

import argparse
import contextlib
import shutil
import subprocess
import sys
import time
from collections import defaultdict

import psutil
from data import write_photos, write_table
from timing import ROUNDS, empty_store, scratch_folder, spread, write_spec

# By title, each round's seconds and bytes.
FOUND: dict[str, list[tuple[float, int]]] = defaultdict(list)


def measure(title: str, *arguments: object) -> None:
    """Memory is the peak of what is resident, other than mapped files."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"{title} failed")
    FOUND[title].append((time.perf_counter() - start, peak))


def pipe(title: str, *arguments: object) -> None:
    measure(title, "-m", "pipeline_cli", *arguments)


def one_round() -> None:
    with scratch_folder() as scratch:
        data, spec = scratch / "data", scratch / "pipe.yaml"
        measure("import tensorflow", "-c", "import tensorflow")
        for rows in (10**6, 10**7):
            write_table(data, rows)
            write_spec(spec, "csv", data, "shuffle", {"batch": 256})
            pipe(f"{rows:,} rows: count, empty store", "count", spec)
            pipe(f"{rows:,} rows: run", "run", spec)
            shutil.rmtree(data)
            empty_store()
        for files, side in ((20_000, 32), (200_000, 100)):
            write_photos(data, files, (32, 32))
            steps = "decode", {"resize": side}, {"cache": "disk"}, "shuffle", {"batch": 64}
            write_spec(spec, "image_folder", data, *steps)
            pipe(f"{files:,} files: count", "count", spec)
            pipe(f"{files:,} files: run, filling a store of {files * side * side * 3 / 1e9:.1g} GB", "run", spec)
            pipe(f"{files:,} files: run again", "run", spec)
            shutil.rmtree(data)
            empty_store()
        for files in (24, 240):
            write_photos(data, files, (6000, 4000))
            write_spec(spec, "image_folder", data, "decode", {"random_resized_crop": 224}, "shuffle", {"batch": 64})
            pipe(f"{files:,} photos of 24 megapixels: run", "run", spec)
            pipe(f"{files:,} photos of 24 megapixels: run again", "run", spec)
            shutil.rmtree(data)
        write_photos(data, 300)
        (specs := scratch / "specs").mkdir()
        for number in range(100):
            write_spec(specs / f"{number}.yaml", "image_folder", data, "decode", {"resize": 32 + number}, {"batch": 32})
        pipe("validate 1 spec over 300 files", "validate", specs / "0.yaml")
        pipe("validate 100 such specs", "validate", specs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    for _ in range(parser.parse_args().rounds):
        one_round()
    for title, rounds in FOUND.items():
        times, peaks = zip(*rounds, strict=True)
        print(f"{title:52}{spread(times, '.1f'):>24} s{max(peaks) / 1e6:7,.0f} MB")
