"""Decides which devices run the model."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from pipeline_cli.diagnostics import refusal
from pipeline_cli.frameworks import HOST, Dataset
from pipeline_cli.spec.document import Runtime


@dataclass(frozen=True)
class Placement:
    devices: tuple[str, ...]
    mirrored: bool = False

    def __str__(self) -> str:
        return ", ".join(device.removeprefix("/device:") for device in self.devices)

    @property
    def kind(self) -> str:
        return "gpu" if "GPU" in self.devices[0] else "cpu"

    def strategy(self) -> tf.distribute.Strategy | None:
        if not self.mirrored:
            return None
        # On CPUs the default is collectives, whose keys a second model in the process would use again.
        summing = tf.distribute.ReductionToOneDevice() if self.kind == "cpu" else None
        return tf.distribute.MirroredStrategy(list(self.devices), summing)

    def scope(self) -> contextlib.AbstractContextManager[object]:
        """For all that runs the model."""
        return contextlib.nullcontext() if self.mirrored else tf.device(self.devices[0])

    def feeding(self, dataset: Dataset) -> Dataset:
        """Copies each batch to the device while the one before it is in use."""
        if self.mirrored or self.devices[0] == HOST:
            return dataset
        return dataset.apply(tf.data.experimental.prefetch_to_device(self.devices[0], 2))


def visible_gpus(runtime: Runtime) -> list[str]:
    """Call this before any op runs: only then can TensorFlow be kept from taking all of a GPU's memory."""
    # A program that has already started TensorFlow keeps its own settings.
    with contextlib.suppress(RuntimeError):
        if runtime.device == "cpu":
            tf.config.set_visible_devices([], "GPU")
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
    return [device.name for device in tf.config.list_logical_devices("GPU")]


def place(runtime: Runtime, gpus: Sequence[str] | None = None) -> Placement:
    gpus = visible_gpus(runtime) if gpus is None else gpus
    if runtime.device == "gpu" and not gpus:
        hint = "Install the `gpu` extra and check CUDA_VISIBLE_DEVICES; `--verbose` shows TensorFlow's reason."
        raise refusal("no-gpu", "a GPU was asked for, but TensorFlow sees none", hint=hint)
    cpus = [device.name for device in tf.config.list_logical_devices("CPU")]
    devices = gpus if gpus and runtime.device != "cpu" else cpus
    if runtime.strategy == "mirrored" or (runtime.strategy == "auto" and devices is gpus and len(gpus) > 1):
        return Placement(tuple(devices), mirrored=True)
    return Placement((devices[0],))
