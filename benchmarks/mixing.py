"""A mix of ten parts, beside the same records from one source: table rows, and photos from the store.

python benchmarks/mixing.py [rows] [photos] [memory]
"""

import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from timing import count, in_turns, print_table, scratch_folder, seconds

import pipeline_cli

PARTS = 10
ROWS = 1_000_000
PHOTOS = 2_000
PHOTO_PASSES = 4  # in one timing, since one pass is too short to time
DECODING = ["decode", {"resize": 224}]
# Prints the most memory of its own, in MB, that a process holds in an epoch. Mapped files do not count.
MEASURE_MEMORY = """
import psutil, sys, pipeline_cli
process, most = psutil.Process(), 0
for number, _ in enumerate(pipeline_cli.load(sys.argv[1]).loader()):
    if number % 256 == 0:
        most = max(most, process.memory_info().rss - process.memory_info().shared)
print(most // 10**6)
"""


def one_source(folder: Path, kind: str) -> dict:
    return {"type": kind, "path": [str(folder / str(number)) for number in range(PARTS)]}


def mix(folder: Path, kind: str, *steps: object) -> dict:
    sources = {f"p{number}": {"type": kind, "path": str(folder / str(number))} for number in range(PARTS)}
    return {"type": "mix", "parts": {name: {"source": it, "transforms": list(steps)} for name, it in sources.items()}}


def compare(title: str, records: int, specs: dict[str, tuple[dict, list]], passes: int = 1) -> None:
    timers = {}
    for name, (source, steps) in specs.items():
        loader = pipeline_cli.load({"source": source, "transforms": steps}).loader()
        # These fill the store.
        for _ in range(5):
            count(loader)
        timers[name] = functools.partial(seconds, lambda it: [count(it) for _ in range(passes)], loader)
    print_table(title, records * passes, in_turns(timers))


def write_rows(folder: Path, rows: int, *, is_named: bool = False) -> Path:
    random = np.random.default_rng(0)
    for number in range(PARTS):
        (folder / str(number)).mkdir(parents=True)
        columns = {f"x{it}": random.random(rows // PARTS, np.float32) for it in range(8)}
        if is_named:
            columns["part"] = [f"p{number}"] * (rows // PARTS)
        pq.write_table(pa.table(columns), folder / str(number) / "rows.parquet")
    return folder


def rows(scratch: Path) -> None:
    folder, steps = write_rows(scratch / "rows", ROWS), ["shuffle", {"batch": 256}]
    scaled = {"map": {"fields": {"x0": "x0 * 2"}}}
    specs = {
        "One source": (one_source(folder, "parquet"), steps),
        "A mix": (mix(folder, "parquet"), [{"drop": "part"}, *steps]),
        "A mix, with a `map` in each part": (mix(folder, "parquet", scaled), [{"drop": "part"}, *steps]),
        "A mix, with the field `part` kept": (mix(folder, "parquet"), steps),
    }
    compare("Shuffled rows of 8 numbers", ROWS, specs, passes=3)
    folder = write_rows(scratch / "named", ROWS, is_named=True)
    specs = {"One source": (one_source(folder, "parquet"), steps), "A mix": specs["A mix, with the field `part` kept"]}
    compare("The same, where both give the part's name", ROWS, specs, passes=3)


def photos(scratch: Path) -> None:
    random, folder = np.random.default_rng(0), scratch / "photos"
    for number in range(PHOTOS):
        file = folder / str(number % PARTS) / "label" / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8)).resize((500, 375)).save(file)
    for title, augmenting in [
        ("Stored photos of 224²", []),
        ("The same, flipped and rescaled", ["random_flip", "rescale"]),
    ]:
        steps = [*augmenting, "shuffle", {"batch": 32}]
        specs = {
            "One source": (one_source(folder, "image_folder"), [*DECODING, *steps]),
            "A mix, `decode` after it": (mix(folder, "image_folder"), [*DECODING, *steps]),
            "A mix, `decode` in the parts": (mix(folder, "image_folder", *DECODING), steps),
        }
        if augmenting:
            inside = mix(folder, "image_folder", *DECODING, augmenting[0])
            specs["A mix, `decode` and `random_flip` in the parts"] = (inside, steps[1:])
        compare(title, PHOTOS, specs, PHOTO_PASSES)


def memory(scratch: Path) -> None:
    print("\n| Rows | One source, MB | A mix, MB |\n|--:|--:|--:|")
    for size in (ROWS // 2, ROWS * 5):
        folder, spec, found = write_rows(scratch / f"memory{size}", size), scratch / "spec.yaml", []
        for source in (one_source(folder, "parquet"), mix(folder, "parquet")):
            spec.write_text(json.dumps({"source": source, "transforms": ["shuffle", {"batch": 256}]}))
            found.append(subprocess.check_output([sys.executable, "-c", MEASURE_MEMORY, spec], text=True).strip())
        print(f"| {size:,} | {' | '.join(found)} |")


if __name__ == "__main__":
    with scratch_folder() as scratch:
        for work in (rows, photos, memory):
            if work.__name__ in sys.argv[1:] or not sys.argv[1:]:
                work(scratch)
