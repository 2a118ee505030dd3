"""Times the training step: on one batch that is always ready, and on the spec's own input."""

from __future__ import annotations

import collections
import time
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from pipeline_cli.adapters.tensorflow.failures import explaining
from pipeline_cli.engine.order import Place
from pipeline_cli.learning.learner import ModelSpeed
from pipeline_cli.learning.learners.keras.fitting.stepper import Stepper, StepsTaken
from pipeline_cli.learning.learners.keras.fitting.trainer import Trainer

# Each timing lasts this long, which spans many steps of most models.
_SECONDS = 1.0


def time_model(trainer: Trainer) -> ModelSpeed:
    """Times the steps of a later epoch, once the store and any cache are full. The caller has made one pass."""
    phase = trainer.phases[-1]
    stepper, plan = phase.stepper, trainer.optimized_plan(phase)
    # The caller's pass did nothing for a frozen network's features, nor for a cache in this feed's memory.
    starts_empty = stepper.feed is not trainer.feeds["train"] or plan.has_cache
    with explaining():
        for epoch in range(0 if starts_empty else 1, plan.filling_passes):
            collections.deque(stepper.feed.one_pass(Place(epoch)), 0)
        batch = next(stepper.feed.one_pass())
    with trainer.placement.scope():
        alone = _timed(stepper, iter(trainer.placement.feeding(tf.data.Dataset.from_tensors(batch).repeat())))
        fed = _timed(stepper, stepper.feed.passes_from(Place(1)))
    speed = alone.taken * len(batch[-1]) / alone.seconds
    return ModelSpeed(speed, min(1.0, fed.waited / fed.seconds), *_input_alone(stepper.feed.passes_from(Place(1))))


def _input_alone(batches: Iterator[Any]) -> tuple[float, float]:
    """From one iterator, as training reads it. Making one for each pass would outweigh a small data set."""
    with explaining():
        next(batches)
        records, start, cpu_start = 0, time.perf_counter(), time.process_time()
        while time.perf_counter() - start < _SECONDS:
            records += len(next(batches)[-1])
    return records / (time.perf_counter() - start), (time.process_time() - cpu_start) / records


def _timed(stepper: Stepper, batches: Iterator[Any]) -> StepsTaken:
    stepper.run(batches, 2)
    total, group = StepsTaken(0, 0.0, 0.0), 1
    while total.seconds < _SECONDS:
        more = stepper.run(batches, group)
        total = StepsTaken(total.taken + more.taken, total.seconds + more.seconds, total.waited + more.waited)
        group *= 2
    return total
