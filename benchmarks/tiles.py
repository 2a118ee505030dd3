"""Shuffled tiles of large images, beside the same number of small photos. Both come from the store after one pass.

python benchmarks/tiles.py [IMAGES]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from timing import count, empty_store, in_turns, print_table, scratch_folder, seconds, write_spec

import pipeline_cli

SIDE = 4000  # pixels
TILE = 256  # pixels
TILES_PER_IMAGE = 16 * 16
PASSES = 3  # in one timing, since a pass takes a fraction of a second


def draw(folder: Path, images: int) -> None:
    random = np.random.default_rng(0)
    for name, side, number in (("large", SIDE, images), ("small", TILE, images * TILES_PER_IMAGE)):
        (folder / name / "a").mkdir(parents=True)
        first = folder / name / "a/0.jpg"
        Image.fromarray(random.integers(0, 256, (side // 8, side // 8, 3), np.uint8)).resize((side, side)).save(first)
        for copy in range(1, number):
            first.with_stem(str(copy)).hardlink_to(first)


def main(images: int = 10) -> None:
    with scratch_folder() as folder:
        draw(folder, images)
        records, last = images * TILES_PER_IMAGE, ("shuffle", {"batch": 32})
        specs = {
            name: write_spec(folder / f"{data}.yaml", "image_folder", folder / data, "decode", step, *last)
            for name, data, step in (("photos", "small", {"resize": TILE}), ("tiles", "large", {"tile": TILE}))
        }

        def first_pass(spec: Path) -> float:
            empty_store()
            return seconds(count, pipeline_cli.load(spec).loader("train"))

        print_table("First pass", records, in_turns({name: partial(first_pass, it) for name, it in specs.items()}, 3))
        loaders = {name: pipeline_cli.load(spec).loader("train") for name, spec in specs.items()}
        # The store fills over as many as four passes.
        for loader in [*loaders.values()] * 5:
            count(loader)
        timers = {
            name: partial(seconds, lambda it=it: [count(it) for _ in range(PASSES)]) for name, it in loaders.items()
        }
        print_table("Later passes", PASSES * records, in_turns(timers))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
