"""What users get from a seed: splits, orders, draws, fitted values and pixels.

fixtures/release holds the answers of commit 2f8da70, and is never edited. They were written by running this
file with that commit's package on the Python path: `python tests/release_cases.py FOLDER`.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import PHOTOS, Project, inline, noise, numbers, rows
from PIL import Image

SEED, EPOCHS = 11, 3
THREE = {"train": 0.6, "validation": 0.25, "test": 0.15}
TABLE = inline(
    x=list(range(60)),
    kind=[("b", "a", "c10", "a", "c2", "")[n * n % 7 % 6] for n in range(60)],
    site=[n * 7 % 13 for n in range(60)],
    day=[f"2024-{n * 5 % 12 + 1:02}-{n % 4 + 1:02}" for n in range(60)],
    size=[None if n % 11 == 3 else round((n * 37 % 23) * 0.37 - 2, 2) for n in range(60)],
    stamp=[1_700_000_000 + n**3 for n in range(60)],
    pair=[[n % 5, n * 0.5] for n in range(60)],
)
SPLITS = {
    "plain": {},
    "stratified": {"stratify": "kind"},
    "stratified by a float": {"stratify": "size"},
    "grouped": {"group": "site"},
    "grouped and stratified": {"group": "site", "stratify": "kind"},
    "by time": {"order_by": "day"},
}
ORDERS = {
    "whole": ["shuffle"],
    "twice": ["shuffle", {"take": 15}, "shuffle"],
    "window": [{"shuffle": 5}],
    "window of one": [{"shuffle": 1}],
    "window of all": [{"shuffle": 100}],
    "window after a filter": [{"filter": "x % 3 != 0"}, {"shuffle": 4}],
    "window over passes": [{"repeat": 2}, {"shuffle": 7}],
    "window over an endless stream": ["repeat", {"shuffle": 6}, {"take": 50}],
    "window of batches": [{"batch": 3}, {"shuffle": 4}],
    "whole of batches": ["shuffle", {"batch": 4}, "shuffle"],
    "whole after a repeat": [{"repeat": 2}, "shuffle", {"batch": 5}],
    "whole after a window over passes": [{"repeat": 2}, {"shuffle": 3}, "shuffle"],
    "repeat of repeats": ["shuffle", {"repeat": 2}, {"batch": 9}, {"repeat": 2}],
    "endless": ["shuffle", "repeat", {"batch": 8}, {"skip": 2}, {"take": 6}],
    "sharded": ["shuffle", {"shard": {"count": 3, "index": 1}}],
    "cached": ["shuffle", {"take": 12}, "cache", "shuffle"],
    "cached passes": [{"shuffle": 4}, {"repeat": 2}, {"cache": "disk"}, "shuffle"],
    "unbatched": [{"batch": 5}, "shuffle", "unbatch", {"shuffle": 3}],
}
# Steps whose order depends on what only running can tell.
RUNNING_ORDERS = {
    "parts": ["unbatch", "shuffle"],
    "parts of parts": ["unbatch", "unbatch", {"shuffle": 5}, "shuffle"],
    "window after a filter on tensors": [{"filter": "sum(x) % 3 != 0"}, {"shuffle": 3}, {"take": 4}],
}
WINDOWS = {
    "random_crop": [{"random_crop": {"size": [5, 7], "masks": "place"}}],
    "random_flip": [{"random_flip": {"masks": "place"}}],
    "random_flip vertical": [{"random_flip": {"direction": "vertical", "masks": "place"}}],
    "random_flip both": [{"random_flip": {"direction": "both", "masks": "place"}}],
    "random_resized_crop": [{"random_resized_crop": {"size": [40, 50], "masks": "place"}}],
    "two of a kind": [{"random_crop": {"size": size, "masks": "place"}} for size in (12, 4)],
    "after batch and repeat": [{"repeat": 2}, {"batch": 5}, {"random_crop": {"size": 3, "masks": "place"}}, "unbatch"],
    "after a cache": ["shuffle", "cache", {"random_crop": {"size": 3, "masks": "place"}}],
}
AMOUNTS = {
    "random_rotate": [{"random_rotate": 40}],
    "random_color": [{"random_color": {"brightness": 0.3, "contrast": 0.4, "saturation": 0.5, "hue": 0.2}}],
}
FITS = {
    "table": [{"fill": ["size", "kind"]}, {"normalize": ["size", "stamp", "pair"]}, {"categorize": ["kind", "site"]}],
    "mean": [{"fill": {"fields": "size", "strategy": "mean"}}],
    "by running": [{"filter": "sum(pair) > 9"}, {"fill": "size"}, {"normalize": "stamp"}, {"categorize": "kind"}],
}
PIXELS = {
    "decode": [],
    **{
        f"resize {size} {method}{' antialias' * antialias}": [
            {"resize": {"size": size, "method": method, "antialias": antialias}}
        ]
        for size in ([9, 14], [31, 17])
        for method in ("bilinear", "nearest", "bicubic", "area", "lanczos3")
        for antialias in (False, True)
    },
    "resize crop": [{"resize": {"size": [12, 9], "fit": "crop"}}],
    "resize pad": [{"resize": {"size": [16, 13], "fit": "pad"}}],
    "center_crop": [{"center_crop": [9, 12]}],
    "random_resized_crop": [{"random_resized_crop": 12}],
    **{
        f"random_rotate {fill}": [{"random_rotate": {"degrees": 60, "fill": fill}}]
        for fill in ("reflect", "nearest", "constant")
    },
    "random_color": ["random_color"],
    "random_color hue": [{"random_color": {"brightness": 0.6, "contrast": 0.6, "saturation": 0.9, "hue": 0.4}}],
    "random_color scaled": [{"rescale": {"scale": 2.0, "offset": -100}}, {"random_color": {"hue": 0.1}}],
}


def epochs(pipeline):
    dataset = pipeline.dataset()
    return [rows(dataset) for _ in range(EPOCHS)]


def split(project, name):
    pipeline = project.load(TABLE, split=THREE | SPLITS[name], seed=SEED)
    return {part: [int(row["x"]) for row in rows(pipeline.dataset(part))] for part in pipeline.splits}


def order(project, name):
    source = numbers(23) if name in ORDERS else inline(x=(np.arange(42).reshape(7, 3, 2) ** 2 // 5).tolist())
    pipeline = project.load(source, *(ORDERS | RUNNING_ORDERS)[name], seed=SEED)
    return [[row["x"].tolist() for row in epoch] for epoch in epochs(pipeline)]


def _maps(project):
    """Images whose values are their own coordinates, so that a result shows where it was taken from."""
    y, x = np.mgrid[:19, :26]
    image = np.stack([y, x, (y * x) % 7], -1).astype(np.float32)
    np.savez(project.root / "maps.npz", image=[image] * 4, place=[(y * 100 + x).astype(np.int32)] * 4)
    return {"type": "numpy", "path": "maps.npz"}


def window(project, name):
    """The places that two opposite corners came from."""
    pipeline = project.load(_maps(project), *WINDOWS[name], seed=SEED)
    return [[row["place"][[0, -1], [0, -1]].tolist() for row in epoch] for epoch in epochs(pipeline)]


def amount(project, name):
    pipeline = project.load(_maps(project), *AMOUNTS[name], seed=SEED)
    return [[row["image"][9, 19].tolist() for row in epoch] for epoch in epochs(pipeline)]


def function_seeds(project, batched):
    project.write("seeds.py", "def same(x, seed):\n    return x * 0 + seed[0], x * 0 + seed[1]\n")
    outputs = {"first": "int64", "second": "int64"}
    step = {"map": {"function": "seeds:same", "numpy": True, "random": True, "inputs": "x", "outputs": outputs}}
    pipeline = project.load(numbers(4), *([{"batch": 2}, step, "unbatch"] if batched else [step]), seed=SEED)
    return [[[int(row["first"]), int(row["second"])] for row in epoch] for epoch in epochs(pipeline)]


def _photos(project):
    for number, (size, suffix) in enumerate([((27, 20), "jpg"), ((22, 25), "png"), ((33, 18), "jpg")]):
        picture = Image.fromarray(noise(6, 7, seed=number)).resize(size, Image.Resampling.BICUBIC)
        project.image(f"photos/a/{number}.{suffix}", picture)
    return PHOTOS


def fit(project, name):
    if name == "pixels":
        pipeline = project.load(project.photos(), "decode", {"center_crop": 8}, {"normalize": "image"}, seed=SEED)
    else:
        pipeline = project.load(TABLE, *FITS[name], split=THREE, seed=SEED)
    pipeline.dataset()
    return pipeline._planner.learned


def pixels(project, name):
    found = rows(project.load(_photos(project), "decode", *PIXELS[name], seed=SEED).dataset())
    return np.concatenate([row["image"].ravel() for row in found])


EXACT = {
    **{f"split: {name}": (split, name) for name in SPLITS},
    **{f"order: {name}": (order, name) for name in ORDERS | RUNNING_ORDERS},
    **{f"draws: {name}": (window, name) for name in WINDOWS},
    "draws: a function": (function_seeds, False),
    "draws: a function of batches": (function_seeds, True),
    **{f"fitted: {name}": (fit, name) for name in (*FITS, "pixels")},
}


def _record(folder):
    def answer(case, name):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["PIPE_CACHE_DIR"] = f"{scratch}/.cache"
            return case(Project(Path(scratch)), name)

    answers = {title: answer(*case) for title, case in EXACT.items()}
    answers |= {f"amounts: {name}": answer(amount, name) for name in AMOUNTS}
    lines = [f"{json.dumps(title)}: {json.dumps(value, separators=(',', ':'))}" for title, value in answers.items()]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    np.savez_compressed(folder / "pixels.npz", **{name: answer(pixels, name) for name in PIXELS})


if __name__ == "__main__":
    _record(Path(sys.argv[1]))
