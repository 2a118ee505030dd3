"""Gradient steps, on one device or mirrored over several.

Keras's `fit` is not used, since it cannot stop or start in the middle of an epoch, miscounts steps when
they are grouped, and weighs an uneven last batch wrongly across devices.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.frameworks import Tensor
from pipeline_cli.runtime.failures import explaining
from pipeline_cli.spec.keras_names import class_name
from pipeline_cli.spec.training import Linear, Train
from pipeline_cli.training.feed import Feed
from pipeline_cli.training.objective import Objective
from pipeline_cli.transforms.blocks import Record

_LINEAR_LEARNING_RATE = 0.01


def build_optimizer(train: Train, total_steps: int, precision: str) -> keras.Optimizer:
    options = train.optimizer
    build = getattr(keras.optimizers, class_name("optimizers", options.name))
    arguments = options.model_dump(include={"learning_rate", "weight_decay", "momentum", "clipnorm"}, exclude_none=True)
    if isinstance(train.model, Linear):
        arguments.setdefault("learning_rate", _LINEAR_LEARNING_RATE)
    try:
        optimizer = build(**arguments, **options.args)
        if options.schedule == "cosine":
            peak, warmup = float(optimizer.learning_rate), options.warmup_steps
            arguments["learning_rate"] = keras.optimizers.schedules.CosineDecay(
                0.0 if warmup else peak,
                max(total_steps - warmup, 1),
                warmup_target=peak if warmup else None,
                warmup_steps=warmup,
            )
            optimizer = build(**arguments, **options.args)
    except (TypeError, ValueError) as error:
        raise Mistake("invalid-value", f"{options.name} refuses its options: {error}", at=("optimizer",)) from None
    return keras.optimizers.LossScaleOptimizer(optimizer) if precision == "mixed_float16" else optimizer


class Stepper:
    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.Optimizer,
        objective: Objective,
        feed: Feed,
        class_weights: np.ndarray | None,
        strategy: tf.distribute.Strategy | None,
    ) -> None:
        self.model, self.optimizer, self.objective, self.feed = model, optimizer, objective, feed
        self._class_weights, self._strategy = class_weights, strategy
        # Steps taken and seconds spent waiting for input, in the current call.
        self._tally = tf.Variable([0, 0], dtype=tf.float64, trainable=False)
        self._last_key = tf.Variable(0, dtype=tf.int64, trainable=False)
        if strategy:
            # A mirrored step cannot be inside a graph's loop.
            self._step, self._loop = (
                tf.function(self._mirrored_step, autograph=False, reduce_retracing=True),
                self._steps,
            )
        else:
            self._step, self._loop = self._single_step, tf.function(self._steps, autograph=False)

    def run(self, batches: Iterator[Any], most: int) -> tuple[int, float]:
        """The steps taken, which are fewer than `most` if the batches ran out, and the seconds spent waiting."""
        self._tally.assign([0, 0])
        with explaining(), contextlib.suppress(tf.errors.OutOfRangeError):
            self._loop(batches, tf.constant(most))
        steps, waited = self._tally.numpy()
        return int(steps), float(waited)

    @property
    def last_key(self) -> int:
        """Of the last record that was trained on."""
        return int(self._last_key)

    def take_averages(self) -> None:
        """With `use_ema`, gives the model its averaged weights."""
        if self._is_averaging:
            self.optimizer.finalize_variable_values(self.model.trainable_variables)

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """The same for a while, after which training can go on from where it was."""
        weights = self.model.get_weights() if self._is_averaging else None
        self.take_averages()
        try:
            yield
        finally:
            if weights:
                self.model.set_weights(weights)

    @property
    def _is_averaging(self) -> bool:
        optimizer = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        # Under float16 the first steps may all be skipped, and leave no average.
        return bool(optimizer.use_ema and optimizer.iterations.numpy())

    def _steps(self, batches: Any, most: Tensor) -> None:
        def one(done: Tensor) -> list[Tensor]:
            with tf.control_dependencies([asked := tf.timestamp()]):
                batch = batches.get_next()
            with tf.control_dependencies(tf.nest.flatten(batch)):
                self._tally.assign_add([1, tf.timestamp() - asked])
            self._last_key.assign(tf.reshape(batch[-1], [-1])[-1])
            self._step(*batch)
            return [done + 1]

        tf.while_loop(lambda done: done < most, one, [tf.constant(0)], parallel_iterations=1)

    def _shares(self, targets: Tensor) -> Tensor:
        """Each record's part in the whole batch's loss."""
        weights = (
            tf.ones_like(targets, tf.float32)
            if self._class_weights is None
            else tf.gather(self._class_weights, targets)
        )
        return weights / tf.cast(tf.size(targets), tf.float32)

    def _descend(self, features: Record, targets: Tensor, keys: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        replicas = self._strategy.num_replicas_in_sync if self._strategy else 1
        features = self.feed.widened(features, keys)
        with tf.GradientTape() as tape:
            outputs = self.model(features, training=True)
            loss = tf.reduce_sum(self.objective.losses(targets, outputs) * shares)
            loss += sum(tf.cast(penalty, tf.float32) for penalty in self.model.losses) / replicas
            scaled = self.optimizer.scale_loss(loss)
        variables = self.model.trainable_variables
        self.optimizer.apply(tape.gradient(scaled, variables), variables)
        return outputs, loss

    def _single_step(self, features: Record, targets: Tensor, keys: Tensor) -> None:
        self.objective.record(targets, *self._descend(features, targets, keys, self._shares(targets)))

    def _mirrored_step(self, features: Record, targets: Tensor, keys: Tensor) -> None:
        strategy, size, shares = self._strategy, tf.size(targets), self._shares(targets)
        assert strategy is not None
        each = -(-size // strategy.num_replicas_in_sync)

        def part(context: Any) -> tuple[Any, ...]:
            # A device with no record of its own gets one that counts for nothing, since an empty batch gives NaN.
            start = context.replica_id_in_sync_group * each
            rows = slice(tf.minimum(start, size - 1), start + each)
            taken = tf.nest.map_structure(lambda values: values[rows], (features, targets, keys))
            return *taken, shares[rows] * tf.cast(start < size, tf.float32)

        outputs, loss = strategy.run(self._descend, strategy.experimental_distribute_values_from_function(part))
        whole = tf.concat(strategy.experimental_local_results(outputs), 0)[:size]
        self.objective.record(targets, whole, strategy.reduce("SUM", loss, axis=None))
