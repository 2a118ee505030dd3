"""Sets pipe's loader beside PyTorch's DataLoader, Grain and DALI on the CPU. It needs the `benchmarks` extra.

Each decodes JPEGs, takes a random resized crop of 224 x 224 with bilinear sampling, flips half, and gives shuffled
batches of 64 as uint8. A rival's figure is for its best settings.
"""

import argparse
import functools
import os
import statistics
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from data import cropped, jpegs_in, write_photos
from timing import count, empty_store, in_turns, print_table, scratch_folder, seconds, speedup, write_spec

import pipeline_cli

SIDE = 224
BATCH = 64
RIVALS = ("torch", "grain", "dali")
FIRST_PASS = "pipe, first pass"
DALI_CROP = "DALI, decoding only the crop"
CORES = len(os.sched_getaffinity(0))
WORKERS = sorted({0, CORES, 2 * CORES})
PASSES_TO_FILL = 4  # the most over which pipe spreads its writing to the store
# A name, its settings, and a function that gives one pass. Only reading the pass is timed.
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
        for _ in range(-(-len(files) // BATCH)):
            yield pipeline.run()[0].as_array()

    for name, is_partial in (("DALI", False), (DALI_CROP, True)):
        for threads in WORKERS[1:]:
            yield name, f"{threads} threads", functools.partial(one_pass, threads, is_partial)


def with_pipe(scratch: Path, photos: Path) -> Iterator[Entrant]:
    def first_pass(spec: Path) -> Iterator[Any]:
        """A generator, so that loading the spec is timed with the pass."""
        yield from pipeline_cli.load(spec).loader(framework="torch")

    def from_empty_store(spec: Path) -> Iterable[Any]:
        empty_store()
        return first_pass(spec)

    def from_full_store(spec: Path) -> Iterable[Any]:
        loader = pipeline_cli.load(spec).loader(framework="torch")
        for _ in range(PASSES_TO_FILL):
            count(loader)
        return loader

    steps = ({"random_resized_crop": SIDE}, "random_flip", "shuffle", {"batch": BATCH})
    plain = write_spec(scratch / "plain.yaml", "image_folder", photos, "decode", *steps)
    small = write_spec(scratch / "small.yaml", "image_folder", photos, "decode", {"resize": 256}, *steps)
    yield FIRST_PASS, "", functools.partial(from_empty_store, plain)
    unstored = write_spec(scratch / "unstored.yaml", "image_folder", photos, "decode", *steps, runtime={"store": False})
    yield "pipe with no store", "", functools.partial(from_empty_store, unstored)
    yield "pipe with `resize: 256`, first pass", "", functools.partial(from_empty_store, small)
    yield "pipe with `resize: 256`, from the store", "", functools.partial(from_full_store, small)


def compare(scratch: Path, photos: Path, rivals: Iterable[str]) -> None:
    files = jpegs_in(photos)
    offered = {"torch": with_torch(photos), "grain": with_grain(files), "dali": with_dali(files)}
    entrants = [*(entrant for name in rivals for entrant in offered[name]), *with_pipe(scratch, photos)]
    timers = {
        f"{name}; {settings}".removesuffix("; "): lambda start=start: seconds(count, start())
        for name, settings, start in entrants
    }
    times, best = in_turns(timers), dict[str, str]()
    for (name, *_), label in zip(entrants, times, strict=True):
        best[name] = min(best.get(name, label), label, key=lambda it: statistics.median(times[it]))
    title = "Decode, random resized crop to 224 x 224, flip"
    print_table(title, len(files), {label: times[label] for label in best.values()})
    if DALI_CROP in best:
        print(f"\nThe first pass beside {DALI_CROP}: {speedup(times[best[DALI_CROP]], times[FIRST_PASS])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=4000, help="JPEGs to generate")
    parser.add_argument("--folder", type=Path, help="class folders of your own JPEGs, in place of generated ones")
    parser.add_argument("--rival", action="append", choices=RIVALS, help="one to run; by default, all")
    options = parser.parse_args()
    with scratch_folder() as folder:
        if not options.folder:
            write_photos(folder / "photos", options.photos)
        compare(folder, (options.folder or folder / "photos").absolute(), options.rival or RIVALS)
