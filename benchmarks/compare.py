"""Sets pipe beside the usual ways to feed TensorFlow, in one process."""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from data import FLOATS, INTEGERS, WORDS, write_photos, write_table
from timing import drain, empty_store, scratch_folder, seconds, write_spec

import pipeline_cli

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


def resized(path: Any, side: int) -> Any:
    return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), [side, side])


def augmented(image: Any) -> Any:
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        image.shape,
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        area_range=[0.08, 1],
        use_image_if_no_bounding_boxes=True,
    )
    image = tf.image.random_flip_left_right(tf.image.resize(tf.slice(image, corner, size), [224, 224]))
    image = tf.image.random_saturation(
        tf.image.random_contrast(tf.image.random_brightness(image, 50), 0.8, 1.2), 0.8, 1.2
    )
    return tf.saturate_cast(image, tf.uint8)


def images(folder: Path, photos: Path) -> None:
    stock = keras.utils.image_dataset_from_directory(photos, image_size=(224, 224), batch_size=64, verbose=False)
    files, stock = stock.file_paths, stock.prefetch(-1)
    paths = tf.data.Dataset.from_tensor_slices(files)
    by_hand = paths.shuffle(len(files)).map(lambda path: resized(path, 224), -1).batch(64).prefetch(-1)
    rivals: Timers = {
        "image_dataset_from_directory": lambda: seconds(drain, stock),
        "tf.data by hand": lambda: seconds(drain, by_hand),
    }
    last = ("shuffle", {"batch": 64})
    spec = write_spec(folder / "plain.yaml", "image_folder", photos, "decode", {"resize": 224}, *last)
    compare(f"{len(files):,} photos to 224 x 224, in batches of 64", len(files), spec, rivals)

    cached = paths.map(lambda path: tf.cast(resized(path, 256), tf.uint8), -1).cache()
    drain(cached)
    varied = cached.shuffle(len(files)).map(augmented, -1).batch(64).prefetch(-1)
    steps = ("decode", {"resize": 256}, {"random_resized_crop": 224}, "random_flip", "random_color", *last)
    spec = write_spec(folder / "augmented.yaml", "image_folder", photos, *steps)
    rivals = {"tf.data by hand, from memory": lambda: seconds(drain, varied)}
    compare("The same to 256 x 256, then a random crop, flip and colour", len(files), spec, rivals)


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
