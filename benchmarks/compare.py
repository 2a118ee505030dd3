"""Sets pipe beside the usual ways to feed TensorFlow, in one process. It prints each table that is named, or all.

Three remedies for the first pass over photos are left unused. Writing past the page cache leaves the first pass no
faster, and later passes fall to 30 times Keras's, since the second waits for the disk. libjpeg's fast DCT moves pixels
by more than one level. Resizing a rotated photo before turning it saves 8%, but rounds differently, so the optimiser
would change the pixels.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import keras
import numpy as np
import simplejpeg
import tensorflow as tf
from data import FLOATS, INTEGERS, WORDS, jpegs_in, write_photos, write_rotated, write_table
from timing import Timer, drain, empty_store, in_turns, print_table, scratch_folder, seconds, speedup, write_spec

import pipeline_cli

LATER_PASSES = 8  # timed together, so that starting an iterator does not count for much
LAST_STEPS = ("shuffle", {"batch": 64})
TABLES = ("rows", "photos", "rotated", "augmented")
FIRST_PASS = "pipe, first pass"
BARE = "Threads that only decode and resize"
Timers = dict[str, Timer]


def compare(title: str, records: int, spec: Path, rivals: Timers) -> None:
    """A first pass starts with an empty store, and includes loading the spec."""
    datasets = []

    def load_and_drain() -> None:
        datasets.append(pipeline_cli.load(spec).dataset())
        drain(datasets[0])

    def first_pass() -> float:
        empty_store()
        return seconds(load_and_drain)

    def later_pass() -> float:
        return seconds(drain, datasets.pop().repeat(LATER_PASSES)) / LATER_PASSES

    times = in_turns({**rivals, FIRST_PASS: first_pass, "pipe, later passes": later_pass})
    print_table(title, records, times)
    if BARE in times:
        print(f"\nThe first pass beside those threads: {speedup(times[BARE], times[FIRST_PASS])}")


def table(folder: Path, rows: int) -> None:
    files, batches = write_table(folder / "table", rows), min(400, rows // 256)
    stock = tf.data.experimental.make_csv_dataset(files, 256, num_epochs=1, num_parallel_reads=2).take(batches)
    defaults = [0.0] * FLOATS + [0] * INTEGERS + [""] * WORDS
    lines = tf.data.Dataset.from_tensor_slices(files).interleave(lambda file: tf.data.TextLineDataset(file).skip(1), 2)
    tuned = lines.shuffle(10_000).batch(256).map(lambda text: tf.io.decode_csv(text, defaults), -1).prefetch(-1)
    rivals: Timers = {
        # It is too slow to run whole. It also reads one shuffle buffer ahead.
        "`make_csv_dataset`": lambda: seconds(drain, stock) * rows / min(rows, batches * 256 + 10_000),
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


def by_bare_threads(files: list[Path]) -> None:
    """The least that a first pass must do. Nothing is stored, turned upright, or handed to TensorFlow."""

    def batch(start: int) -> None:
        for place, file in zip(np.empty((64, 224, 224, 3), np.uint8), files[start : start + 64], strict=False):
            cv2.resize(simplejpeg.decode_jpeg(file.read_bytes(), strict=False), (224, 224), place)

    cv2.setNumThreads(1)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        list(threads.map(batch, range(0, len(files), 64)))


def resizing(folder: Path, photos: Path, *, are_rotated: bool = False) -> None:
    files = jpegs_in(photos)
    stock = keras.utils.image_dataset_from_directory(photos, image_size=(224, 224), batch_size=64, verbose=False)
    paths = tf.data.Dataset.from_tensor_slices(list(map(str, files)))
    by_hand = paths.shuffle(len(files)).map(lambda path: resized(path, 224), -1).batch(64).prefetch(-1)
    rivals: Timers = {"`image_dataset_from_directory`": lambda: seconds(drain, stock.prefetch(-1))}
    if not are_rotated:
        rivals |= {"tf.data by hand": lambda: seconds(drain, by_hand), BARE: lambda: seconds(by_bare_threads, files)}
    spec = write_spec(folder / "plain.yaml", "image_folder", photos, "decode", {"resize": 224}, *LAST_STEPS)
    title = "The same with EXIF rotation" if are_rotated else "Photos to 224 x 224, batches of 64"
    compare(title, len(files), spec, rivals)


def augmenting(folder: Path, photos: Path) -> None:
    files = list(map(str, jpegs_in(photos)))
    cached = (
        tf.data.Dataset.from_tensor_slices(files).map(lambda path: tf.cast(resized(path, 256), tf.uint8), -1).cache()
    )
    drain(cached)
    varied = cached.shuffle(len(files)).map(augmented, -1).batch(64).prefetch(-1)
    color = {"random_color": {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2, "hue": 0}}
    steps = ("decode", {"resize": 256}, {"random_resized_crop": 224}, "random_flip", color, *LAST_STEPS)
    spec = write_spec(folder / "augmented.yaml", "image_folder", photos, *steps)
    rivals = {"tf.data by hand, already decoded in memory": lambda: seconds(drain, varied)}
    compare("The same to 256 x 256, then a random crop, flip and colour", len(files), spec, rivals)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", action="append", choices=TABLES, help="one to print; may be given again")
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows of CSV to generate")
    parser.add_argument("--photos", type=int, default=4000, help="JPEGs to generate")
    parser.add_argument("--folder", type=Path, help="class folders of your own JPEGs, in place of generated ones")
    options = parser.parse_args()
    wanted = set(options.table or TABLES)
    with scratch_folder() as scratch:
        photos = (options.folder or scratch / "photos").absolute()
        if wanted != {"rows"} and not options.folder:
            write_photos(photos, options.photos)
        if "rows" in wanted:
            table(scratch, options.rows)
        if "photos" in wanted:
            resizing(scratch, photos)
        if "rotated" in wanted:
            write_rotated(scratch / "rotated", photos)
            resizing(scratch, scratch / "rotated", are_rotated=True)
        if "augmented" in wanted:
            augmenting(scratch, photos)
