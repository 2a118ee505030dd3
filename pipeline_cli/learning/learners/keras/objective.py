"""The tasks' losses and scores on TensorFlow's tensors, as a training step needs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learner import Loss
from pipeline_cli.learning.tasks.base import Task, score_names
from pipeline_cli.learning.tasks.scores import LearnerMetric, Ops, Score
from pipeline_cli.steps.blocks import Record


def _count_at(total: tf.Variable, indices: Tensor) -> None:
    cells = tf.reshape(indices, [-1, 1])
    total.scatter_nd_add(cells, tf.ones(tf.shape(cells)[:1], tf.float64))


def _in_parts(function: Callable[[slice], None], rows: Tensor, at_once: int) -> None:
    def one_part(start: Tensor) -> list[Tensor]:
        function(slice(start, start + at_once))
        return [start + at_once]

    tf.while_loop(lambda start: start < rows, one_part, [tf.constant(0)], parallel_iterations=1)


# The like of `NUMPY_OPS`.
TENSOR_OPS = SimpleNamespace(
    **{name: getattr(tf, name) for name in "argmax broadcast_to one_hot ones_like reshape round".split()},
    **{name: getattr(tf, name) for name in "shape size stack where".split()},
    **{name: getattr(tf, f"reduce_{name}") for name in ("all", "mean", "sum")},
    arange=tf.range,
    asarray=tf.cast,
    concatenate=tf.concat,
    clip=tf.clip_by_value,
    isnan=tf.math.is_nan,
    log=tf.math.log,
    log1p=tf.math.log1p,
    ratio=tf.math.divide_no_nan,
    sum_by_index=tf.math.unsorted_segment_sum,
    add_to=lambda total, amounts: total.assign_add(tf.cast(amounts, tf.float64)),
    count_at=_count_at,
    in_parts=_in_parts,
    loss=lambda name: getattr(keras.losses, name)(reduction=None, dtype="float32"),
    binary_crossentropy=keras.ops.binary_crossentropy,
)


class KerasScore:
    """A metric of Keras's as a `Score`. Its totals are its own `variables`, or NumPy arrays of their shapes."""

    def __init__(self, metric: LearnerMetric) -> None:
        self._metric = getattr(keras.metrics, metric.name)(**metric.arguments, dtype="float32")
        self._shaping = metric.shaping
        # Some metrics make their variables at first use, too late for a checkpoint to be loaded into them.
        if not self._metric.variables:
            self._update(*map(tf.constant, metric.example))
            self._metric.reset_state()
        self.variables = self._metric.variables
        self.shapes = [tuple(variable.shape) for variable in self.variables]
        self._traced = tf.function(self._totals_of, autograph=False, reduce_retracing=True)
        # A range asks for a thousand results.
        self._traced_result = tf.function(self._result_of, autograph=False)

    def _update(self, targets: Tensor, outputs: Tensor) -> None:
        self._metric.update_state(*self._shaping(targets, outputs, TENSOR_OPS))

    def _totals_of(self, targets: Tensor, outputs: Tensor) -> list[Tensor]:
        self._metric.reset_state()
        self._update(targets, outputs)
        return list(map(tf.convert_to_tensor, self.variables))

    def add(self, totals: Sequence[Any], targets: Any, outputs: Any, ops: Ops) -> None:
        if totals is self.variables:
            self._update(targets, outputs)
            return
        for total, amounts in zip(totals, self._traced(tf.constant(targets), tf.constant(outputs)), strict=True):
            ops.add_to(total, amounts.numpy())

    def _result_of(self, totals: Sequence[Tensor]) -> Tensor:
        for variable, total in zip(self.variables, totals, strict=True):
            variable.assign(total)
        return tf.reduce_mean(self._metric.result())

    def result(self, totals: Sequence[np.ndarray]) -> float:
        return float(self._traced_result([np.asarray(total, np.float32) for total in totals]))


class Objective:
    """Keeps running totals of the loss and the scores in variables. Targets and outputs go by their fields."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self._scores = {
            name: (task, *_with_variables(task.score(metric))) for name, (task, metric) in score_names(tasks).items()
        }
        # The summed loss, and the records.
        self.totals = tf.Variable([0, 0], dtype=tf.float64, trainable=False)
        self.metric_variables = [variable for *_, variables in self._scores.values() for variable in variables]
        self.variables = [self.totals, *self.metric_variables]

    def record(self, targets: Record, outputs: Record, mean_loss: Tensor) -> None:
        count = tf.cast(tf.shape(outputs[self.tasks[0].field])[0], tf.float64)
        self.totals.assign_add([tf.cast(mean_loss, tf.float64) * count, count])
        for task, score, variables in self._scores.values():
            score.add(variables, task.truth(targets, TENSOR_OPS), outputs[task.field], TENSOR_OPS)

    def loss(self) -> float:
        total, count = self.totals.numpy()
        return float(total / max(count, 1))

    def results(self) -> dict[str, float]:
        results = {"loss": self.loss()}
        for name, (_, score, variables) in self._scores.items():
            results[name] = score.result([variable.numpy() for variable in variables])
        return results

    def reset(self) -> None:
        for variable in self.variables:
            variable.assign(tf.zeros(variable.shape, variable.dtype))


def tensor_losses(tasks: Sequence[Task], targets: Record, outputs: Record, *, training: bool = False) -> Record:
    """For each target, each record's loss."""
    return {
        it.field: it.losses(it.truth(targets, TENSOR_OPS), outputs[it.field], TENSOR_OPS, training=training)
        for it in tasks
    }


def numpy_loss(name: str) -> Loss:
    traced = tf.function(TENSOR_OPS.loss(name), autograph=False, reduce_retracing=True)
    return lambda targets, outputs: np.asarray(traced(tf.constant(targets), tf.constant(outputs)))


def _with_variables(score: Score | LearnerMetric) -> tuple[Score, list[Any]]:
    if isinstance(score, LearnerMetric):
        metric = KerasScore(score)
        return metric, metric.variables
    return score, [tf.Variable(tf.zeros(shape, tf.float64), trainable=False) for shape in score.shapes]
