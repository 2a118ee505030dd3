"""What the model is asked for: its loss, and the metrics that judge it."""

from __future__ import annotations

import re
from typing import Any

import keras
import tensorflow as tf

from pipeline_cli.frameworks import Tensor
from pipeline_cli.spec.keras_names import class_name
from pipeline_cli.spec.training import Train
from pipeline_cli.training.class_scores import CLASS_SCORES, SparseClassScore
from pipeline_cli.training.targets import Goal

# Losses of the difference alone are taken on the standardised target. The others need its real values.
_SCALE_FREE = ("MeanSquaredError", "MeanAbsoluteError", "Huber", "LogCosh")
_LOWER_IS_BETTER = re.compile("Error|entropy|Hinge|False|Poisson|KL")
_OF_ONE_CLASS = re.compile("^Binary|AUC|Precision|Recall|Positives|Negatives|Specificity|^(Squared)?Hinge")


def is_lower_better(name: str) -> bool:
    return name == "loss" or bool(_LOWER_IS_BETTER.search(class_name("metrics", name)))


class Objective:
    """Computes the loss, and keeps running totals of it and the metrics."""

    def __init__(self, train: Train, goal: Goal) -> None:
        self._goal = goal
        default = "SparseCategoricalCrossentropy" if goal.classes else "MeanSquaredError"
        self._loss = getattr(keras.losses, class_name("losses", train.loss or default))(reduction=None, dtype="float32")
        self._metrics = {name: self._metric(class_name("metrics", name)) for name in train.metric_names(goal.task)}
        # The summed loss, and the records.
        self.totals = tf.Variable([0, 0], dtype=tf.float64, trainable=False)

    def _metric(self, name: str) -> Any:
        if name in CLASS_SCORES and self._goal.classes:
            return SparseClassScore(name, len(self._goal.classes))
        arguments: dict[str, Any] = {}
        if name in ("MeanIoU", "OneHotMeanIoU"):
            name, arguments = "OneHotMeanIoU", {"num_classes": len(self._goal.classes)}
        if name == "AUC" and len(self._goal.classes) > 2:
            arguments = {"multi_label": True, "num_labels": len(self._goal.classes)}
        metric = getattr(keras.metrics, name)(**arguments, dtype="float32")
        # Some metrics make their variables at first use, too late for a checkpoint to be loaded into them.
        if not metric.variables or name == "R2Score":
            metric.update_state(
                *self._shaped(metric, tf.zeros([2], tf.int64), tf.ones([2, len(self._goal.classes) or 1]))
            )
            metric.reset_state()
        return metric

    def _shaped(self, judge: Any, targets: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Targets and outputs in the form that this loss or metric expects."""
        name, classes = type(judge).__name__, len(self._goal.classes)
        if not classes:
            return tf.cast(targets, tf.float32)[:, None], outputs
        if name.startswith("Sparse"):
            return targets, outputs
        if classes == 2 and _OF_ONE_CLASS.search(name):
            return tf.cast(targets, tf.float32)[:, None], outputs[:, 1:]
        return tf.one_hot(targets, classes), outputs

    def losses(self, targets: Tensor, outputs: Tensor) -> Tensor:
        """One per record."""
        pair = self._shaped(self._loss, targets, outputs)
        if not self._goal.classes and type(self._loss).__name__ in _SCALE_FREE:
            return self._loss(*((values - self._goal.mean) / self._goal.deviation for values in pair))
        return tf.broadcast_to(self._loss(*pair), tf.shape(targets))

    def record(self, targets: Tensor, outputs: Tensor, mean_loss: Tensor) -> None:
        count = tf.cast(tf.size(targets), tf.float64)
        self.totals.assign_add([tf.cast(mean_loss, tf.float64) * count, count])
        for metric in self._metrics.values():
            metric.update_state(*self._shaped(metric, targets, outputs))

    @property
    def loss_advice(self) -> str | None:
        """For a loss that ordinary targets and predictions can leave undefined."""
        if type(self._loss).__name__ == "Poisson":
            return "`loss: poisson` needs predictions above 0, and this model's can be lower. Use `msle` or `mse`."
        return None

    @property
    def metric_variables(self) -> list[Any]:
        return [variable for metric in self._metrics.values() for variable in metric.variables]

    @property
    def records(self) -> int:
        return int(self.totals.numpy()[1])

    def loss(self) -> float:
        total, count = self.totals.numpy()
        return float(total / max(count, 1))

    def results(self) -> dict[str, float]:
        return {"loss": self.loss(), **{name: float(tf.reduce_mean(it.result())) for name, it in self._metrics.items()}}

    def reset(self) -> None:
        self.totals.assign([0, 0])
        for metric in self._metrics.values():
            metric.reset_state()
