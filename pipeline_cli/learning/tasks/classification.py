"""The task of giving each record one class."""

from __future__ import annotations

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.edits import KeyPath
from pipeline_cli.core.fields import Field, Label, label_text
from pipeline_cli.learning.tasks.base import Cells, Target, Task, balanced_weights, nothing_to_learn
from pipeline_cli.learning.tasks.scores import (
    COUNTED,
    CURVES,
    Array,
    CountedScore,
    CurveScore,
    LearnerMetric,
    MeanScore,
    Ops,
    Score,
    class_counts,
)
from pipeline_cli.learning.tasks.sections import Section, confusion_matrix, margins, per_class, share
from pipeline_cli.learning.tasks.thresholds import best_threshold, thresholds_of
from pipeline_cli.steps.fields.categorize import Categorize

# With two classes, these losses and metrics take the second's probability alone.
_OF_ONE_CLASS = re.compile("^Binary|AUC|Precision|Recall|Positives|Negatives|Specificity|^(Squared)?Hinge")
# These take a decision, and so follow the threshold.
_OF_DECISIONS = re.compile("(?<!TopKCategorical)Accuracy|Positives$|Negatives$|IoU")
_ACCURACY = "SparseCategoricalAccuracy"
# The standard deviations on either side of the mean that hold 95% of a normal distribution.
_NORMAL_95 = 1.959964


class Classification(Task):
    """A target is a class's index, or a share for each class where records are mixed. An output is probabilities."""

    name = "classification"
    output_kind = "one class"
    class_dimensions = 0
    own_scores = ("accuracy",)
    headline = "accuracy"
    takes = ("classes", "class_weight", "label_smoothing", "threshold")
    has_one_class = True

    @classmethod
    def claims(cls, field: Field, options: TargetOptions) -> bool:
        has_classes = field.is_category or field.classes is not None or options.classes is not None
        return field.is_text or field.dtype == "bool" or has_classes

    def check_kind(self, field: Field) -> None:
        given, found = self.options.classes, field.classes
        if given and found and [label_text(it, field).lower() for it in found] != [it.lower() for it in given]:
            hint = "Give that `categorize` these as its `values`, or leave the target out of it."
            raise SpecError("invalid-value", f"a step has numbered the classes of '{self.field}'", hint, ("classes",))

    def shape_needed(self, field: Field) -> str | None:
        return "one class per record" if len(field.shape or ()) > field.one_hot else None

    def encoding(self, field: Field) -> Categorize | None:
        if field.classes is not None or field.shape:
            return None
        return Categorize(fields=[self.field], values=self.options.classes, one_hot=self.is_mixed)

    def as_target(self, values: Any, field: Field, arrays: Any) -> Any:
        return arrays.argmax(values, -1) if field.one_hot and not self.is_mixed else values

    def unusable(self, targets: np.ndarray, field: Field) -> tuple[int, str, str] | None:
        if field.classes is None or "" not in field.classes:
            return None
        is_blank = _indices(targets) == field.classes.index("")
        if not is_blank.any():
            return None
        return int(np.argmax(is_blank)), "missing", "Leave such records out with a `filter`."

    def summary(self, targets: np.ndarray, field: Field) -> np.ndarray:
        return np.bincount(_indices(targets), minlength=len(field.classes or ()))

    def learn(self, summaries: Mapping[str, list[np.ndarray]], field: Field) -> Target:
        classes, counts = [label_text(it, field) for it in field.classes or ()], np.sum(summaries["train"], 0)
        if np.count_nonzero(counts) < 2 and (len(classes) < 2 or self.options.classes):
            raise nothing_to_learn(f"'{self.field}' has only the class '{classes[counts.argmax()]}' in train")
        return Target(classes, counts=counts.tolist())

    def unsuitable_options(self, classes: Sequence[Label]) -> Iterator[tuple[KeyPath, str, str]]:
        yield from super().unsuitable_options(classes)
        if self.options.threshold and len(classes) > 2:
            message = f"a threshold is for two classes, but '{self.field}' has {len(classes):,}"
            yield ("threshold",), message, "Remove it."

    def refuses(self, family: str, name: str, classes: Sequence[Label]) -> str | None:
        if name.startswith("Binary") and len(classes) > 2:
            return f"is for two classes, but '{self.field}' has {len(classes):,}"
        return "is for masks" if (family, name) == ("metrics", "Dice") else None

    def _shaped(self, name: str, targets: Array, outputs: Array, ops: Ops) -> tuple[Array, Array]:
        """In the form that this loss or metric expects. The targets are indices or shares."""
        if name.startswith("Sparse"):
            return targets, outputs
        shares = self._shares(targets, ops)
        is_binary = len(self.target.classes) == 2 and _OF_ONE_CLASS.search(name)
        return (shares[:, 1:], outputs[:, 1:]) if is_binary else (shares, outputs)

    def _shares(self, targets: Array, ops: Ops) -> Array:
        return targets if len(targets.shape) == 2 else ops.one_hot(targets, len(self.target.classes))

    def class_weights(self) -> np.ndarray | None:
        """What each class weighs in training, if the spec says."""
        return self._class_weights(balanced_weights)

    def losses(self, targets: Array, outputs: Array, ops: Ops, *, training: bool = False) -> Array:
        smoothing, classes = self._smoothing(training), len(self.target.classes)
        weights = self.class_weights() if training else None
        name = self._loss_name("SparseCategoricalCrossentropy")
        if name.startswith("Sparse") and (smoothing or self.is_mixed):
            name = "CategoricalCrossentropy"
        wanted = self._shares(targets, ops) * (1 - smoothing) + smoothing / classes if smoothing else targets
        found = ops.broadcast_to(ops.loss(name)(*self._shaped(name, wanted, outputs, ops)), ops.shape(targets)[:1])
        return found if weights is None else found * ops.sum(self._shares(targets, ops) * weights, -1)

    def score(self, metric: str) -> Score | LearnerMetric:
        classes = len(self.target.classes)

        def actual(targets: Array, ops: Ops) -> Array:
            return ops.argmax(targets, -1) if len(targets.shape) == 2 else ops.asarray(targets, "int64")

        def counts(targets: Array, outputs: Array, ops: Ops) -> tuple[Array, ...]:
            indices = actual(targets, ops)
            return class_counts(indices, self.chosen(outputs, ops), ops.ones_like(indices, "int32"), classes, ops)

        def shaped(name: str, targets: Array, outputs: Array, ops: Ops) -> tuple[Array, Array]:
            if self.options.threshold is not None and _OF_DECISIONS.search(name):
                outputs = ops.one_hot(self.chosen(outputs, ops), classes)
            return self._shaped(name, actual(targets, ops), outputs, ops)

        if metric == _ACCURACY:
            return MeanScore(lambda targets, outputs, ops: actual(targets, ops) == self.chosen(outputs, ops))
        if metric in COUNTED:
            return CountedScore(metric, classes, counts, only=1 if classes == 2 else None)
        if metric in CURVES:
            return CurveScore(metric, 1 if classes == 2 else classes, functools.partial(shaped, "AUC"))
        arguments = {}
        if metric in ("MeanIoU", "OneHotMeanIoU"):
            metric, arguments = "OneHotMeanIoU", {"num_classes": classes}
        example = np.zeros(2, np.int64), np.ones((2, classes), np.float32)
        return LearnerMetric(metric, functools.partial(shaped, metric), example, arguments)

    def exact_range(self, metric: str, value: float, records: int) -> tuple[float, float] | None:
        """Wilson's, which does not shrink to a point when every record is right."""
        if metric != _ACCURACY:
            return None
        pull = _NORMAL_95**2 / records
        reach = math.sqrt(pull * value * (1 - value) + pull**2 / 4)
        return max((value + pull / 2 - reach) / (1 + pull), 0), min((value + pull / 2 + reach) / (1 + pull), 1)

    def as_outputs(self, targets: np.ndarray) -> np.ndarray:
        """Not wholly sure, or one change of class would make the loss endless."""
        is_given = _indices(targets)[:, None] == np.arange(len(self.target.classes))
        return np.where(is_given.any(1, keepdims=True), 0.9 * is_given + 0.1 * self.baseline(), np.nan)

    def tuned(self, targets: np.ndarray, outputs: np.ndarray) -> Self:
        return self.with_target(thresholds=[best_threshold(_indices(targets) == 1, outputs[:, 1])])

    def actual(self, targets: np.ndarray) -> np.ndarray:
        """Each record's true class, as an index."""
        return _indices(targets)

    def chosen(self, outputs: Array, ops: Ops = np) -> Array:
        """Each record's predicted class, as an index."""
        threshold = thresholds_of(self)
        return ops.argmax(outputs, -1) if threshold is None else ops.asarray(outputs[:, 1] >= threshold, "int64")

    def columns(self, outputs: np.ndarray) -> dict[str, Cells]:
        chosen = self.chosen(outputs)
        chances = outputs[np.arange(len(outputs)), chosen].tolist()
        pairs = zip(chosen.tolist(), chances, strict=True)
        return {
            "prediction": [None if math.isnan(chance) else self.target.classes[index] for index, chance in pairs],
            "probability": [None if math.isnan(chance) else chance for chance in chances],
        }

    def target_columns(self, targets: np.ndarray) -> dict[str, Cells]:
        return {"target": [self.target.classes[index] for index in _indices(targets).tolist()]}

    def observer(self) -> _Confusion:
        return _Confusion(self)

    def is_wrong(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(self.chosen(outputs) != _indices(targets))

    def in_words(self, target: np.ndarray, output: np.ndarray) -> tuple[str, str]:
        predicted = self.chosen(output[None])[0]
        names = self.target.classes
        return names[_indices(target[None])[0]], f"{names[predicted]} ({share(output[predicted])})"


def _indices(targets: np.ndarray) -> np.ndarray:
    return targets.argmax(1) if targets.ndim == 2 and targets.shape[1] else targets.reshape(-1).astype(np.int64)


class _Confusion:
    def __init__(self, task: Classification) -> None:
        self._task, self._confusion = task, Counter[tuple[int, int]]()

    def add(self, positions: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> None:
        self._confusion.update(zip(_indices(targets).tolist(), self._task.chosen(outputs).tolist(), strict=True))

    def section(self) -> Section:
        names = self._task.target.classes
        listing = per_class(("class", "records"), names, margins(self._confusion, len(names)))
        return Section("Classes", [confusion_matrix(self._confusion, names), listing])
