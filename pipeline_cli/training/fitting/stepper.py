"""Gradient steps, on one device or mirrored over several.

Keras's `fit` is not used, since it cannot stop or start in the middle of an epoch, miscounts steps when
they are grouped, and weighs an uneven last batch wrongly across devices.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.frameworks import Tensor
from pipeline_cli.keras_names import class_name
from pipeline_cli.runtime.failures import explaining
from pipeline_cli.spec.training import Model, Optimizer
from pipeline_cli.training.feed import Feed
from pipeline_cli.training.models.building import named_outputs
from pipeline_cli.training.scoring.objective import Objective
from pipeline_cli.transforms.blocks import Record

_LEARNING_RATES = {"linear": 0.01, "unet": 0.003}


def build_optimizer(options: Optimizer, model: Model, total_steps: int, precision: str) -> keras.Optimizer:
    build = getattr(keras.optimizers, class_name("optimizers", options.name))
    arguments = options.model_dump(include={"learning_rate", "weight_decay", "momentum", "clipnorm"}, exclude_none=True)
    if model.type in _LEARNING_RATES and "learning_rate" not in options.args:
        arguments.setdefault("learning_rate", _LEARNING_RATES[model.type])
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
        variables: Sequence[Any],
        optimizer: keras.Optimizer,
        objective: Objective,
        feed: Feed,
        weight: tuple[str, float] | None,
        strategy: tf.distribute.Strategy | None,
    ) -> None:
        """It trains these `variables` of the model. `weight` is the field of the records' weights, and their mean."""
        self.model, self.optimizer, self.objective, self.feed = model, optimizer, objective, feed
        self._variables, self._weight, self._strategy = list(variables), weight, strategy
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
            self.optimizer.finalize_variable_values(self._variables)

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

    def _shares(self, targets: Record, keys: Tensor) -> Tensor:
        """Each record's part in the whole batch's loss."""
        weights = targets[self._weight[0]] / self._weight[1] if self._weight else tf.ones_like(keys, tf.float32)
        return weights / tf.cast(tf.size(keys), tf.float32)

    def _descend(self, features: Record, targets: Record, keys: Tensor, shares: Tensor) -> tuple[Record, Tensor]:
        replicas, objective = self._strategy.num_replicas_in_sync if self._strategy else 1, self.objective
        features = self.feed.widened(features, keys)
        with tf.GradientTape() as tape:
            outputs = named_outputs(self.model(features, training=True), objective.tasks)
            loss = tf.reduce_sum(objective.summed(objective.losses(targets, outputs)) * shares)
            loss += sum(tf.cast(penalty, tf.float32) for penalty in self.model.losses) / replicas
            scaled = self.optimizer.scale_loss(loss)
        self.optimizer.apply(tape.gradient(scaled, self._variables), self._variables)
        return outputs, loss

    def _single_step(self, features: Record, targets: Record, keys: Tensor) -> None:
        self.objective.record(targets, *self._descend(features, targets, keys, self._shares(targets, keys)))

    def _mirrored_step(self, features: Record, targets: Record, keys: Tensor) -> None:
        strategy, size, shares = self._strategy, tf.size(keys), self._shares(targets, keys)
        assert strategy is not None
        each = -(-size // strategy.num_replicas_in_sync)

        def part(context: Any) -> tuple[Any, ...]:
            # A device with no record of its own gets one that counts for nothing, since an empty batch gives NaN.
            start = context.replica_id_in_sync_group * each
            rows = slice(tf.minimum(start, size - 1), start + each)
            taken = tf.nest.map_structure(lambda values: values[rows], (features, targets, keys))
            return *taken, shares[rows] * tf.cast(start < size, tf.float32)

        outputs, loss = strategy.run(self._descend, strategy.experimental_distribute_values_from_function(part))
        whole = {name: tf.concat(strategy.experimental_local_results(it), 0)[:size] for name, it in outputs.items()}
        self.objective.record(targets, whole, strategy.reduce("SUM", loss, axis=None))
