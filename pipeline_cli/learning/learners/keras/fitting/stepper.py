"""Takes gradient steps on one device.

Keras's `fit` is not used, since it cannot stop or start in the middle of an epoch, miscounts steps when
they are grouped, weighs an uneven last batch wrongly across devices, and fails across machines.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.failures import explaining
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.engine.loader.ranks import SHARE
from pipeline_cli.learning.learners.keras.feed import Feed
from pipeline_cli.learning.learners.keras.models.building import named_outputs
from pipeline_cli.learning.learners.keras.objective import Objective, tensor_losses
from pipeline_cli.learning.tasks.base import total_loss
from pipeline_cli.steps.blocks import Record


@dataclass(frozen=True)
class StepSetup:
    """What is trained, and on what."""

    model: keras.Model
    variables: Sequence[Any]
    optimizer: keras.Optimizer
    objective: Objective
    feed: Feed
    weight_field: str | None
    mean_weight: float
    xla: bool


class StepsTaken(NamedTuple):
    """How many steps one call took, in how many seconds."""

    taken: int
    seconds: float
    # For input.
    waited: float


class Stepper:
    """Trains a model on one batch after another, many steps to a call of one traced graph."""

    def __init__(self, setup: StepSetup, updated: Sequence[Any] | None = None) -> None:
        """The optimiser works on `updated`, which by default are the setup's variables."""
        self.model, self.optimizer = setup.model, setup.optimizer
        self.objective, self.feed = setup.objective, setup.feed
        self._setup, self._updated = setup, list(updated or setup.variables)
        self.optimizer.build(self._updated)
        # Steps taken and seconds spent waiting for input, in the current call.
        self._tally = tf.Variable([0, 0], dtype=tf.float64, trainable=False)
        self._last_key = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._loop = tf.function(self._steps, autograph=False)

    def run(self, batches: Iterator[Any], most: int) -> StepsTaken:
        """Takes `most` steps, or fewer if the batches run out."""
        start = time.perf_counter()
        self._tally.assign([0, 0])
        with explaining(), contextlib.suppress(tf.errors.OutOfRangeError, StopIteration):
            self._loop(batches, tf.constant(most))
        taken, waited = self._tally.numpy()
        return StepsTaken(int(taken), time.perf_counter() - start, float(waited))

    @property
    def last_key(self) -> int | None:
        """Of the last record that was trained on, if that is known."""
        return int(self._last_key)

    def take_averages(self) -> None:
        """With `use_ema`, gives the model its averaged weights."""
        if self._is_averaging:
            self.optimizer.finalize_variable_values(self._updated)

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Gives the model its averaged weights for a while, after which training can go on from where it was."""
        weights = self.model.get_weights() if self._is_averaging else None
        self.take_averages()
        try:
            yield
        finally:
            if weights:
                self.model.set_weights(weights)

    @property
    def _inner_optimizer(self) -> keras.Optimizer:
        return getattr(self.optimizer, "inner_optimizer", self.optimizer)

    @property
    def _is_averaging(self) -> bool:
        # Under float16 the first steps may all be skipped, and leave no average.
        return bool(self._inner_optimizer.use_ema and self._inner_optimizer.iterations.numpy())

    def _steps(self, batches: Any, most: Tensor) -> None:
        def one(done: Tensor) -> list[Tensor]:
            asked = tf.timestamp()
            with tf.control_dependencies([asked]):
                batch = next(batches)
            # Or what needs no batch, such as counting the step and decaying weights, would also run at a pass's end.
            with tf.control_dependencies([batch[-1]]):
                self._tally.assign_add([1, tf.timestamp() - asked])
                self._last_key.assign(tf.reshape(batch[-1], [-1])[-1])
                self._step(*batch)
            return [done + 1]

        tf.while_loop(lambda done: done < most, one, [tf.constant(0)], parallel_iterations=1)

    def _step(self, features: Record, targets: Record, keys: Tensor) -> None:
        def descend(features: Record, targets: Record, shares: Tensor) -> tuple[Record, Tensor]:
            outputs, loss, gradients = self._gradients(features, targets, shares)
            self._apply(gradients)
            return outputs, loss

        results = self._compiled(descend)(self.feed.widened(features, keys), targets, self._shares(targets, keys))
        self.objective.record(targets, *results)

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.function(function, jit_compile=True, autograph=False) if self._setup.xla else function

    def _shares(self, targets: Record, keys: Tensor) -> Tensor:
        """Each record's part in the whole batch's loss."""
        field = self._setup.weight_field
        weights = targets[field] / self._setup.mean_weight if field else tf.ones_like(keys, tf.float32)
        return weights * targets[SHARE] if SHARE in targets else weights / tf.cast(tf.size(keys), tf.float32)

    def _gradients(
        self, features: Record, targets: Record, shares: Tensor, part: Tensor = 1.0
    ) -> tuple[Record, Tensor, list[Any]]:
        """`part` is how much of the whole batch these records are."""
        tasks = self.objective.tasks
        with tf.GradientTape() as tape:
            outputs = named_outputs(self.model(features, training=True), tasks)
            loss = tf.reduce_sum(total_loss(tasks, tensor_losses(tasks, targets, outputs, training=True)) * shares)
            loss += sum(tf.cast(penalty, tf.float32) for penalty in self.model.losses) * part
            scaled = self.optimizer.scale_loss(loss)
        return outputs, loss, tape.gradient(scaled, list(self._setup.variables))

    def _apply(self, gradients: list[Any]) -> None:
        if self._inner_optimizer.gradient_accumulation_steps:
            # Keras cannot accumulate the sparse gradient of an embedding.
            gradients = [None if it is None else tf.convert_to_tensor(it) for it in gradients]
        self.optimizer.apply(gradients, self._updated)
