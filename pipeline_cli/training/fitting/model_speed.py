"""Times the model alone, on one batch that is always ready."""

from __future__ import annotations

import time

import tensorflow as tf

from pipeline_cli.runtime.failures import explaining
from pipeline_cli.training.fitting.trainer import Trainer

_SECONDS = 1.0


def model_records_per_second(trainer: Trainer) -> float:
    stepper = trainer.phases[-1].stepper
    with explaining():
        batch = next(stepper.feed.once())
    batches = iter(trainer.placement.feeding(tf.data.Dataset.from_tensors(batch).repeat()))
    stepper.run(batches, 2)
    steps, group, start = 0, 1, time.perf_counter()
    while time.perf_counter() - start < _SECONDS:
        steps, group = steps + stepper.run(batches, group)[0], group * 2
    return steps * len(batch[-1]) / (time.perf_counter() - start)
