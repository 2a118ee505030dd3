"""The share of the engine's time that holds the GIL, and the store's costs. It needs the `benchmarks` extra."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from data import write_photos, write_table
from timing import ROUNDS, count, empty_store, scratch_folder, seconds, spread, write_spec

import pipeline_cli

SAMPLES_PER_SECOND = 500
SAMPLED_SECONDS = 2  # in each round
JOBS = ("decode", "decode-augment", "stored", "stored-augment", "table", "filling")
ENDLESS = """
import sys, pipeline_cli
loader = pipeline_cli.load(sys.argv[1]).loader()
for _ in range(3): sum(1 for _ in loader)
print(flush=True)
while True: sum(1 for _ in loader)
"""


def one_pass(loader: object) -> float:
    return seconds(count, loader)


def gil_share(spec: Path) -> str:
    """With one thread that is never idle: the share of py-spy's samples in which that thread holds the GIL."""
    command, environment = [sys.executable, "-c", ENDLESS, spec], os.environ | {"PIPE_THREADS": "1"}
    spy, stacks, shares = Path(sys.executable).with_name("py-spy"), spec.with_suffix(".stacks"), []
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            process.stdout.readline()
            options = f"--gil --nonblocking --format raw -r {SAMPLES_PER_SECOND} -d {SAMPLED_SECONDS} -p {process.pid}"
            for _ in range(ROUNDS):
                subprocess.run([spy, "record", *options.split(), "-o", stacks], check=True, capture_output=True)
                held = sum(int(line.split()[-1]) for line in stacks.read_text().splitlines() if "_work (" in line)
                shares.append(held / SAMPLES_PER_SECOND / SAMPLED_SECONDS)
        finally:
            process.kill()
    return spread(shares, ".1%")


def store_costs(title: str, spec: Path, passes: int) -> None:
    """Each pass beside one with no store. The last is in a new loader, which checks each record that it reads."""
    ratios = []
    for _ in range(ROUNDS):
        empty_store()
        without = one_pass(pipeline_cli.load(spec, overrides=["runtime.store=false"]).loader())
        loader = pipeline_cli.load(spec).loader()
        times = [*(one_pass(loader) for _ in range(passes)), one_pass(pipeline_cli.load(spec).loader())]
        ratios.append([time / without for time in times])
    print(f"{title:44}", *map(spread, zip(*ratios, strict=True)), sep="  ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="class folders of your own JPEGs, in place of generated ones")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    options = parser.parse_args()
    with scratch_folder() as scratch:
        photos, last = (options.folder or scratch / "photos").absolute(), ("shuffle", {"batch": 64})
        if not options.folder:
            write_photos(photos, 2000)
        write_table(scratch / "table", 500_000)
        augment = ({"random_resized_crop": 224}, "random_flip", "random_color")

        def spec(*steps: object, **rest: object) -> Path:
            return write_spec(scratch / "pipe.yaml", "image_folder", photos, "decode", *steps, *last, **rest)

        jobs = {
            "decode": lambda: spec({"resize": 224}, runtime={"store": False}),
            "decode-augment": lambda: spec(*augment, runtime={"store": False}),
            "stored": lambda: spec({"resize": 224}),
            "stored-augment": lambda: spec({"resize": 256}, *augment),
            "table": lambda: write_spec(scratch / "table.yaml", "csv", scratch / "table", "shuffle", {"batch": 256}),
        }
        print("Share of the time that holds the GIL")
        for name, job in jobs.items():
            if name in options.jobs:
                print(f"{name:44}{gil_share(job())}", flush=True)
        if "filling" in options.jobs:
            print("\nTime of each pass, where one with no store takes 1")
            store_costs("decode, resize", spec({"resize": 224}), 3)
            store_costs("decode, crop, flip, colour", spec(*augment), 6)
