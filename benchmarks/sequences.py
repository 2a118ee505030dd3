"""Sounds, texts and windows beside hand-written tf.data. It needs the `audio` extra."""

import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
from timing import drain, empty_store, scratch_folder, seconds, write_spec

import pipeline_cli
from pipeline_cli.core.frameworks import import_tensorflow

import_tensorflow()
import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

ROUNDS, BATCH, SOUNDS, RATE, TEXTS, LENGTH, ROWS, WINDOW = 5, 64, 6000, 16_000, 200_000, 64, 1_000_000, 96
LAST = ("shuffle", {"batch": BATCH})
keras.config.disable_interactive_logging()
random = np.random.default_rng(0)


def sounds(folder: Path) -> tuple[Path, Callable[[], tf.data.Dataset]]:
    files = [folder / f"sounds/{number % 10}/{number}.wav" for number in range(SOUNDS)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(file, random.normal(0, 0.1, random.integers(RATE * 3 // 4, RATE)), RATE)
    bands = tf.signal.linear_to_mel_weight_matrix(40, 257, RATE, 0, RATE / 2)

    def read(path: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.audio.decode_wav(tf.io.read_file(path), 1, RATE).audio[:, 0], label

    def log_mel(audio: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.math.log(tf.abs(tf.signal.stft(audio, 400, 160)) ** 2 @ bands + 1e-6)[..., None], label

    def by_hand() -> tf.data.Dataset:
        paths = tf.data.Dataset.from_tensor_slices((list(map(str, files)), [it.parent.name for it in files]))
        batches = paths.shuffle(SOUNDS).map(read, tf.data.AUTOTUNE).batch(BATCH)
        return batches.map(log_mel, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)

    steps = ({"decode": {"format": "audio", "seconds": 1}}, "spectrogram", {"select": ["spectrogram", "label"]}, *LAST)
    return write_spec(folder / "sounds.yaml", "audio_folder", folder / "sounds", *steps), by_hand


def texts(folder: Path) -> tuple[Path, Callable[[], tf.data.Dataset]]:
    lines = [" ".join(f"w{word}" for word in random.zipf(1.3, random.integers(5, 60)) % 50_000) for _ in range(TEXTS)]
    (file := folder / "texts.csv").write_text("text\n" + "\n".join(lines))

    def by_hand() -> tf.data.Dataset:
        vectorize = keras.layers.TextVectorization(30_000, output_sequence_length=LENGTH)
        vectorize.adapt((read := tf.data.TextLineDataset(str(file)).skip(1)).batch(1024))
        return read.shuffle(TEXTS).batch(BATCH).map(vectorize, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)

    steps = ({"tokenize": {"length": LENGTH}}, {"select": "tokens"}, *LAST)
    return write_spec(folder / "texts.yaml", "csv", file, *steps), by_hand


def windows(folder: Path) -> tuple[Path, Callable[[], tf.data.Dataset]]:
    np.savetxt(file := folder / "series.csv", random.normal(size=ROWS), "%.4f", header="y", comments="")

    def by_hand() -> tf.data.Dataset:
        values = tf.constant(np.loadtxt(file, np.float32, skiprows=1))
        starts = tf.data.Dataset.range(ROWS - WINDOW).shuffle(ROWS).batch(BATCH)
        rows = starts.map(lambda it: tf.gather(values, it[:, None] + np.arange(WINDOW + 1)), tf.data.AUTOTUNE)
        return rows.map(lambda it: (it[:, :-1], it[:, -1])).prefetch(tf.data.AUTOTUNE)

    return write_spec(folder / "series.yaml", "csv", file, {"window": {"size": WINDOW, "target": "y"}}, *LAST), by_hand


def two_passes(build: Callable[[], tf.data.Dataset]) -> list[float]:
    """The first includes building the dataset, and so any fitting."""
    built: list[tf.data.Dataset] = []
    return [seconds(lambda: built.append(build()) or drain(built[0])), seconds(drain, built[0])]


if __name__ == "__main__":
    print(f"{'Times as fast as by hand':28} first pass  later passes")
    with scratch_folder() as scratch:
        for job in (sounds, texts, windows):
            (spec, by_hand), ratios = job(scratch), []
            for _ in range(ROUNDS):
                empty_store()
                ratios.append(np.divide(two_passes(by_hand), two_passes(lambda: pipeline_cli.load(spec).dataset())))  # noqa: B023
            first, later = map(statistics.median, zip(*ratios, strict=True))
            print(f"{job.__name__:28} {first:10.2f} {later:13.1f}", flush=True)
