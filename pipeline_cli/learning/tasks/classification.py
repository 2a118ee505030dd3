"""One class for each record."""

from __future__ import annotations

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.core.diagnostics import KeyPath, SpecError
from pipeline_cli.core.fields import Field, Label, label_text
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.tasks.base import (
    Body,
    Cells,
    Loss,
    Target,
    Task,
    as_float32,
    balanced_weights,
    keras_loss,
    nothing_to_learn,
)
from pipeline_cli.learning.tasks.sections import Section, confusion_matrix, margins, per_class, share
from pipeline_cli.learning.tasks.thresholds import best_threshold, thresholds_of
from pipeline_cli.steps.fields.categorize import Categorize

if TYPE_CHECKING:
    from pipeline_cli.learning.tasks.scores import Score

# With two classes, these Keras classes take the second's probability alone.
_OF_ONE_CLASS = re.compile("^Binary|AUC|Precision|Recall|Positives|Negatives|Specificity|^(Squared)?Hinge")
# These take a decision, and so follow the threshold.
_OF_DECISIONS = re.compile("(?<!TopKCategorical)Accuracy|Positives$|Negatives$|IoU")
_ACCURACY, _NORMAL_95 = "SparseCategoricalAccuracy", 1.959964


class Classification(Task):
    name = "classification"
    output_kind = "one class"
    own_scores = ("accuracy",)
    headline = "accuracy"
    takes = ("classes", "class_weight", "label_smoothing", "threshold")
    has_one_class = True

    @classmethod
    def claims(cls, field: Field, options: TargetOptions) -> bool:
        return field.is_text or field.dtype == "bool" or field.classes is not None or options.classes is not None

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

    def refuses(self, module: str, keras_class: str, classes: Sequence[Label]) -> str | None:
        if keras_class.startswith("Binary") and len(classes) > 2:
            return f"is for two classes, but '{self.field}' has {len(classes):,}"
        return "is for masks" if (module, keras_class) == ("metrics", "Dice") else None

    def head(self, body: Body) -> Tensor:
        if body.own_activation != "softmax":
            return as_float32(body.dense(len(self.target.classes), "softmax"))
        if body.tensor.shape[1:] != self.output_shape:
            found, wanted = body.tensor.shape[-1], len(self.target.classes)
            raise SpecError(
                "model-error", f"the last layer gives {found} probabilities, but there are {wanted} classes"
            )
        return as_float32(body.tensor)

    def _shaped(self, keras_class: str, targets: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """In the form that this loss or metric expects. The targets are indices or shares."""
        import tensorflow as tf

        if keras_class.startswith("Sparse"):
            return targets, outputs
        shares = targets if targets.shape.rank == 2 else tf.one_hot(targets, len(self.target.classes))
        is_binary = len(self.target.classes) == 2 and _OF_ONE_CLASS.search(keras_class)
        return (shares[:, 1:], outputs[:, 1:]) if is_binary else (shares, outputs)

    def loss(self, *, training: bool) -> Loss:
        import tensorflow as tf

        smoothing, classes = self._smoothing(training), len(self.target.classes)
        weights = self._class_weights(balanced_weights) if training else None
        criterion = keras_loss(self.options.loss or "SparseCategoricalCrossentropy")
        if type(criterion).__name__.startswith("Sparse") and (smoothing or self.is_mixed):
            criterion = keras_loss("CategoricalCrossentropy")

        def losses(targets: Tensor, outputs: Tensor) -> Tensor:
            shares = targets if self.is_mixed else tf.one_hot(targets, classes)
            wanted = shares * (1 - smoothing) + smoothing / classes if smoothing else targets
            pair = self._shaped(type(criterion).__name__, wanted, outputs)
            found = tf.broadcast_to(criterion(*pair), tf.shape(targets)[:1])
            return found if weights is None else found * tf.reduce_sum(shares * weights, -1)

        return losses

    def score(self, keras_class: str) -> Score:
        import tensorflow as tf

        from pipeline_cli.learning.tasks import scores

        classes, threshold = len(self.target.classes), thresholds_of(self)

        def actual(targets: Tensor) -> Tensor:
            return tf.argmax(targets, -1) if targets.shape.rank == 2 else targets

        def predicted(outputs: Tensor) -> Tensor:
            chosen = tf.argmax(outputs, -1) if threshold is None else tf.cast(outputs[:, 1] >= threshold, tf.int64)
            return tf.one_hot(chosen, classes)

        def counts(targets: Tensor, outputs: Tensor) -> tuple[Tensor, ...]:
            return scores.counts_of(tf.one_hot(actual(targets), classes), predicted(outputs))

        def shaped(name: str, targets: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
            is_decided = threshold is not None and _OF_DECISIONS.search(name)
            return self._shaped(name, actual(targets), predicted(outputs) if is_decided else outputs)

        if keras_class in scores.COUNTED:
            return scores.CountedScore(keras_class, classes, counts, only=1 if classes == 2 else None)
        if keras_class in scores.CURVES:
            return scores.CurveScore(keras_class, 1 if classes == 2 else classes, functools.partial(shaped, "AUC"))
        name, arguments = keras_class, {}
        if keras_class in ("MeanIoU", "OneHotMeanIoU"):
            name, arguments = "OneHotMeanIoU", {"num_classes": classes}
        example = tf.zeros([2], tf.int64), tf.ones([2, classes])
        return scores.KerasScore(name, functools.partial(shaped, name), example, **arguments)

    def exact_range(self, keras_class: str, value: float, records: int) -> tuple[float, float] | None:
        """Wilson's, which does not shrink to a point when every record is right."""
        if keras_class != _ACCURACY:
            return None
        pull = _NORMAL_95**2 / records
        reach = math.sqrt(pull * value * (1 - value) + pull**2 / 4)
        return max((value + pull / 2 - reach) / (1 + pull), 0), min((value + pull / 2 + reach) / (1 + pull), 1)

    def as_outputs(self, targets: np.ndarray) -> np.ndarray:
        """Not wholly sure, or one change of class would make the loss endless."""
        is_given = _indices(targets)[:, None] == np.arange(len(self.target.classes))
        return np.where(is_given.any(1, keepdims=True), 0.9 * is_given + 0.1 * self.baseline(), np.nan)

    def tuned(self, targets: np.ndarray, outputs: np.ndarray) -> Self:
        return self.with_goal(thresholds=[best_threshold(_indices(targets) == 1, outputs[:, 1])])

    def chosen(self, outputs: np.ndarray) -> np.ndarray:
        threshold = thresholds_of(self)
        return np.asarray(outputs.argmax(1) if threshold is None else outputs[:, 1] >= threshold, np.int64)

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
