"""Sets pipe's loader beside PyTorch's DataLoader, Grain and DALI on the CPU. It needs the `benchmarks` extra.

Each decodes JPEGs, takes a random resized crop of 224 x 224 with bilinear sampling, flips half, and gives shuffled
batches of 64 as uint8. A rival's figure is for its best settings.
"""

import argparse
import functools
import math
import os
import statistics
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from data import cropped, write_photos
from timing import empty_store, scratch_folder, seconds, write_spec

import pipeline_cli

ROUNDS, SIDE, BATCH = 3, 224, 64
CORES = len(os.sched_getaffinity(0))
WORKERS = sorted({0, CORES, 2 * CORES})
# A name, its settings, and a function that gives one pass.
Entrant = tuple[str, str, Callable[[], Iterable[Any]]]


def with_torch(photos: Path) -> Iterator[Entrant]:
    from torch.utils.data import DataLoader
    from torchvision import datasets, io
    from torchvision.transforms import v2

    augment = [v2.RandomResizedCrop(SIDE, antialias=False), v2.RandomHorizontalFlip()]
    as_tensors = datasets.ImageFolder(
        photos, v2.Compose(augment), loader=functools.partial(io.decode_image, mode="RGB")
    )
    # Pillow always filters when it shrinks.
    usual = datasets.ImageFolder(photos, v2.Compose([v2.RandomResizedCrop(SIDE), augment[1], v2.PILToTensor()]))
    for name, dataset in (
        ("DataLoader, torchvision on Pillow", usual),
        ("DataLoader, torchvision's decoder", as_tensors),
    ):
        for workers in WORKERS:
            yield name, f"{workers} workers", functools.partial(DataLoader, dataset, BATCH, True, num_workers=workers)


def with_grain(files: list[Path]) -> Iterator[Entrant]:
    import grain

    records = grain.MapDataset.source(files).seed(0).shuffle().random_map(functools.partial(cropped, side=SIDE))
    for threads in WORKERS[1:]:
        batches = records.to_iter_dataset(grain.ReadOptions(threads)).batch(BATCH)
        yield "Grain with Pillow", f"{threads} threads", batches.__iter__


def with_dali(files: list[Path]) -> Iterator[Entrant]:
    from nvidia.dali import fn, pipeline_def

    def augmented(is_partial: bool) -> Any:
        contents, labels = fn.readers.file(files=list(map(str, files)), random_shuffle=True)
        if is_partial:
            images = fn.resize(fn.decoders.image_random_crop(contents), size=[SIDE, SIDE], antialias=False)
        else:
            images = fn.random_resized_crop(fn.decoders.image(contents), size=[SIDE, SIDE], antialias=False)
        return fn.flip(images, horizontal=fn.random.coin_flip()), labels

    def one_pass(threads: int, is_partial: bool) -> Iterator[Any]:
        pipeline = pipeline_def(augmented)(is_partial, batch_size=BATCH, num_threads=threads, device_id=None)
        return (pipeline.run()[0].as_array() for _ in range(-(-len(files) // BATCH)))

    for name, is_partial in (("DALI", False), ("DALI, decoding only the crop", True)):
        for threads in WORKERS[1:]:
            yield name, f"{threads} threads", functools.partial(one_pass, threads, is_partial)


def with_pipe(scratch: Path, photos: Path) -> Iterator[Entrant]:
    def one_pass(spec: Path, *, is_first: bool = True) -> Iterable[Any]:
        if is_first:
            empty_store()
        return pipeline_cli.load(spec).loader(framework="torch")

    steps = ({"random_resized_crop": SIDE}, "random_flip", "shuffle", {"batch": BATCH})
    plain = write_spec(scratch / "plain.yaml", "image_folder", photos, "decode", *steps)
    small = write_spec(scratch / "small.yaml", "image_folder", photos, "decode", {"resize": 256}, *steps)
    yield "pipe, first pass", "", functools.partial(one_pass, plain)
    yield "pipe with `resize: 256`, first pass", "", functools.partial(one_pass, small)
    yield "pipe with `resize: 256`, from the store", "", functools.partial(one_pass, small, is_first=False)


def compare(scratch: Path, photos: Path) -> None:
    files = sorted(path for path in photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    entrants = [*with_torch(photos), *with_grain(files), *with_dali(files), *with_pipe(scratch, photos)]
    times = [[seconds(lambda start=start: sum(1 for _ in start())) for *_, start in entrants] for _ in range(ROUNDS)]
    best: dict[str, tuple[float, str]] = {}
    for (name, settings, _), rounds in zip(entrants, zip(*times, strict=True), strict=True):
        best[name] = min(best.get(name, (math.inf, "")), (statistics.median(rounds), settings))
    for name, (median, settings) in best.items():
        print(f"{name:42}{settings:12}{len(files) / median:9,.0f} images/s{best[entrants[0][0]][0] / median:7.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=4000, help="JPEGs to generate")
    parser.add_argument("--folder", type=Path, help="class folders of your own JPEGs, in place of generated ones")
    options = parser.parse_args()
    with scratch_folder() as folder:
        if not options.folder:
            write_photos(folder / "photos", options.photos)
        compare(folder, (options.folder or folder / "photos").absolute())
