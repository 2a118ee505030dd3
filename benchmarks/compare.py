"""Sets pipe beside the usual ways to feed TensorFlow, in one process. Grain joins in if it is installed."""

import argparse
import importlib.util
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pipeline_cli
import pipeline_cli.runtime

# isort: split
import keras
import numpy as np
import tensorflow as tf
from data import FLOATS, INTEGERS, WORDS, write_photos, write_table
from PIL import Image
from timing import drain, empty_store, scratch_folder, seconds, write_spec

ROUNDS, LATER_PASSES = 3, 4
Timers = dict[str, Callable[[], float]]


def compare(title: str, records: int, spec: Path, rivals: Timers) -> None:
    times: dict[str, list[float]] = {name: [] for name in (*rivals, "pipe, first pass", "pipe, later passes")}
    for _ in range(ROUNDS):
        for name, timer in rivals.items():
            times[name].append(timer())
        empty_store()
        times["pipe, first pass"].append(seconds(lambda: drain(pipeline_cli.load(spec).dataset())))
        later = pipeline_cli.load(spec).dataset().repeat(LATER_PASSES)
        times["pipe, later passes"].append(seconds(drain, later) / LATER_PASSES)
    medians = {name: statistics.median(values) for name, values in times.items()}
    print(f"\n{title}")
    for name, median in medians.items():
        print(f"  {name:30}{records / median:12,.0f} records/s{medians[next(iter(rivals))] / median:8.2f}x", flush=True)


def table(folder: Path, rows: int) -> None:
    files, batches = write_table(folder / "table", rows), min(400, rows // 256)
    stock = tf.data.experimental.make_csv_dataset(files, 256, num_epochs=1, num_parallel_reads=2).take(batches)
    defaults = [0.0] * FLOATS + [0] * INTEGERS + [""] * WORDS
    lines = tf.data.Dataset.from_tensor_slices(files).interleave(lambda file: tf.data.TextLineDataset(file).skip(1), 2)
    tuned = lines.shuffle(10_000).batch(256).map(lambda text: tf.io.decode_csv(text, defaults), -1).prefetch(-1)
    rivals: Timers = {
        # It is too slow to run whole. It also reads one shuffle buffer ahead.
        "make_csv_dataset": lambda: seconds(drain, stock) * rows / min(rows, batches * 256 + 10_000),
        "tf.data tuned by hand": lambda: seconds(drain, tuned),
    }
    spec = write_spec(folder / "table.yaml", "csv", folder / "table", "shuffle", {"batch": 256})
    compare(f"{rows:,} rows of 20 columns, shuffled, in batches of 256", rows, spec, rivals)


def by_hand(files: list[str], side: int, augment: Callable[[Any], Any]) -> Callable[[], float]:
    def load(path: Any) -> Any:
        return augment(tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), [side, side]))

    dataset = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files)).map(load, -1).batch(64).prefetch(-1)
    return lambda: seconds(drain, dataset)


def with_grain(files: list[str]) -> Timers:
    if importlib.util.find_spec("grain") is None:
        return {}
    import grain

    def load(path: str) -> np.ndarray:
        return np.asarray(Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR))

    batches = grain.MapDataset.source(files).shuffle(0).map(load).to_iter_dataset().batch(64)
    return {"Grain with Pillow": lambda: seconds(lambda: sum(1 for _ in batches))}


def images(folder: Path, photos: Path) -> None:
    stock = keras.utils.image_dataset_from_directory(photos, image_size=(224, 224), batch_size=64, verbose=False)
    files, stock = stock.file_paths, stock.prefetch(-1)
    rivals: Timers = {
        "image_dataset_from_directory": lambda: seconds(drain, stock),
        "tf.data by hand": by_hand(files, 224, lambda image: image),
    }
    last = ("shuffle", {"batch": 64})
    spec = write_spec(folder / "plain.yaml", "image_folder", photos, "decode", {"resize": 224}, *last)
    compare(f"{len(files):,} photos to 224 x 224, in batches of 64", len(files), spec, rivals | with_grain(files))

    augmented = by_hand(files, 256, lambda it: tf.image.random_flip_left_right(tf.image.random_crop(it, [224, 224, 3])))
    steps = ("decode", {"resize": 256}, {"random_crop": 224}, "random_flip", *last)
    spec = write_spec(folder / "augmented.yaml", "image_folder", photos, *steps)
    compare("The same to 256 x 256, with a random crop and flip", len(files), spec, {"tf.data by hand": augmented})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows of CSV to generate; 0 for none")
    parser.add_argument("--photos", type=int, default=4000, help="JPEGs to generate; 0 for none")
    parser.add_argument("--folder", type=Path, help="class folders of your own JPEGs, in place of generated ones")
    options = parser.parse_args()
    with scratch_folder() as scratch:
        if options.rows:
            table(scratch, options.rows)
        if options.photos and not options.folder:
            write_photos(scratch / "photos", options.photos)
        if options.photos or options.folder:
            images(scratch, (options.folder or scratch / "photos").absolute())
