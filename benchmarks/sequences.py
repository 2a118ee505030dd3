"""Sounds, texts and windows beside hand-written tf.data. It needs the `audio` extra."""

import argparse
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from timing import drain, empty_store, in_turns, scratch_folder, seconds, speedup, write_spec

import pipeline_cli
from pipeline_cli.core.frameworks import import_tensorflow

import_tensorflow()
import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

BATCH = 64
RATE = 16_000  # Hz, at which spectrograms are taken
TEXTS = 200_000
LENGTH = 64  # tokens in a text
ROWS = 1_000_000
WINDOW = 96  # rows
LAST = ("shuffle", {"batch": BATCH})
keras.config.disable_interactive_logging()
random = np.random.default_rng(0)


@dataclass(frozen=True)
class Clips:
    """Files of noise, each from three quarters of `seconds` to all of it."""

    count: int
    seconds: int
    suffix: str = "wav"
    channels: int = 1
    rate: int = RATE
    # A tag in the header, as FFmpeg leaves one. pipe reads such a file through soundfile.
    is_tagged: bool = False

    def write(self, folder: Path) -> list[Path]:
        files = [folder / f"{number % 10}/{number}.{self.suffix}" for number in range(self.count)]
        longest = self.seconds * self.rate
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            with soundfile.SoundFile(file, "w", self.rate, self.channels) as sound:
                if self.is_tagged:
                    sound.title = "noise"
                sound.write(random.normal(0, 0.1, (random.integers(longest * 3 // 4, longest), self.channels)))
        return files

    def read(self, path: tf.Tensor) -> tf.Tensor:
        """In TensorFlow's own ops wherever it has them."""
        length = self.seconds * RATE
        if self.suffix == "wav" and self.rate == RATE:
            samples = tf.audio.decode_wav(tf.io.read_file(path), self.channels, length).audio
            return samples[:, 0] if self.channels == 1 else tf.reduce_mean(samples, 1)

        def in_python(name: bytes) -> np.ndarray:
            samples = soundfile.read(name.decode(), self.seconds * self.rate, dtype="float32", fill_value=0)[0]
            return samples if self.rate == RATE else soxr.resample(samples, self.rate, RATE)

        return tf.ensure_shape(tf.numpy_function(in_python, [path], tf.float32), [length])


def sounds(clips: Clips, folder: Path) -> tuple[Path, Callable[[], tf.data.Dataset]]:
    files = clips.write(folder / "sounds")
    bands = tf.signal.linear_to_mel_weight_matrix(40, 257, RATE, 0, RATE / 2)

    def read(path: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return clips.read(path), label

    def log_mel(audio: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.math.log(tf.abs(tf.signal.stft(audio, 400, 160)) ** 2 @ bands + 1e-6)[..., None], label

    def by_hand() -> tf.data.Dataset:
        paths = tf.data.Dataset.from_tensor_slices((list(map(str, files)), [it.parent.name for it in files]))
        batches = paths.shuffle(len(files)).map(read, tf.data.AUTOTUNE).batch(BATCH)
        return batches.map(log_mel, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)

    decode = {"format": "audio", "seconds": clips.seconds} | ({} if clips.rate == RATE else {"sample_rate": RATE})
    steps = ({"decode": decode}, "spectrogram", {"select": ["spectrogram", "label"]}, *LAST)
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


JOBS = {
    "wav": functools.partial(sounds, Clips(6000, 1)),
    "tagged": functools.partial(sounds, Clips(6000, 1, is_tagged=True)),
    "stereo": functools.partial(sounds, Clips(250, 10, channels=2)),
    "flac": functools.partial(sounds, Clips(400, 5, "flac")),
    "resampled": functools.partial(sounds, Clips(400, 4, rate=44_100)),
    "texts": texts,
    "windows": windows,
}


def compare(spec: Path, by_hand: Callable[[], tf.data.Dataset]) -> list[str]:
    """The ratios of a first pass, which includes building the dataset and so any fitting, and of a later one."""
    built: list[tf.data.Dataset] = []

    def first_pass(build: Callable[[], tf.data.Dataset]) -> float:
        built.clear()
        empty_store()
        return seconds(lambda: built.append(build()) or drain(built[0]))

    times = in_turns(
        {
            "first by hand": lambda: first_pass(by_hand),
            "later by hand": lambda: seconds(drain, built[0]),
            "first": lambda: first_pass(lambda: pipeline_cli.load(spec).dataset()),
            "later": lambda: seconds(drain, built[0]),
        }
    )
    return [speedup(times[f"{name} by hand"], times[name]) for name in ("first", "later")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    jobs = parser.parse_args().jobs
    print("| Times as fast as by hand | First pass | Later passes |\n|---|--:|--:|")
    for name in jobs:
        with scratch_folder() as scratch:
            print("| {} | {} | {} |".format(name, *compare(*JOBS[name](scratch))), flush=True)
