"""What the model is asked for: its loss, and the scores that score_batch it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.tasks.base import Task, score_names
from pipeline_cli.steps.blocks import Record


class Objective:
    """Computes the loss, and keeps running totals of it and the scores. Targets and outputs go by their fields."""

    def __init__(self, tasks: Sequence[Task], *, training: bool = False) -> None:
        self.tasks = tasks
        self._losses = {task.field: task.loss(training=training) for task in tasks}
        self._scores = {name: (task.field, task.score(kind)) for name, (task, kind) in score_names(tasks).items()}
        # The summed loss, and the records.
        self.totals = tf.Variable([0, 0], dtype=tf.float64, trainable=False)

    def losses(self, targets: Record, outputs: Record) -> dict[str, Tensor]:
        """For each target, one per record."""
        return {name: loss(targets[name], outputs[name]) for name, loss in self._losses.items()}

    def summed(self, losses: Record) -> Any:
        weights = {task.field: task.options.loss_weight for task in self.tasks}
        parts = [values if weights[name] is None else values * weights[name] for name, values in losses.items()]
        return sum(parts[1:], parts[0])

    def record(self, targets: Record, outputs: Record, mean_loss: Tensor) -> None:
        count = tf.cast(tf.shape(outputs[self.tasks[0].field])[0], tf.float64)
        self.totals.assign_add([tf.cast(mean_loss, tf.float64) * count, count])
        for field, score in self._scores.values():
            score.update(targets[field], outputs[field])

    def score_batch(self, targets: Record, outputs: Record) -> dict[str, Tensor]:
        """Records a batch, and gives its losses."""
        losses = self.losses(targets, outputs)
        self.record(targets, outputs, tf.reduce_mean(tf.cast(self.summed(losses), tf.float64)))
        return losses

    @property
    def loss_advice(self) -> str | None:
        return next(filter(None, (task.loss_advice for task in self.tasks)), None)

    @property
    def metric_variables(self) -> list[Any]:
        return [variable for _, score in self._scores.values() for variable in score.variables]

    @property
    def variables(self) -> list[Any]:
        """All are sums."""
        return [self.totals, *self.metric_variables]

    @property
    def records(self) -> int:
        return int(self.totals.numpy()[1])

    def loss(self) -> float:
        total, count = self.totals.numpy()
        return float(total / max(count, 1))

    def result_tensors(self) -> dict[str, Tensor]:
        scores = {name: tf.cast(score.result(), tf.float64) for name, (_, score) in self._scores.items()}
        return {"loss": self.totals[0] / tf.maximum(self.totals[1], 1), **scores}

    def results(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.result_tensors().items()}

    def reset(self) -> None:
        for variable in self.variables:
            variable.assign(tf.zeros(variable.shape, variable.dtype))
