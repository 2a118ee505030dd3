"""The task of giving each record any number of tags."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, Label
from pipeline_cli.core.wording import listing
from pipeline_cli.learning.tasks.base import Cells, Target, Task, nothing_to_learn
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
)
from pipeline_cli.learning.tasks.sections import Section, per_class
from pipeline_cli.learning.tasks.thresholds import DEFAULT_THRESHOLD, best_threshold, thresholds_of
from pipeline_cli.steps.fields.multi_hot import MultiHot


class Multilabel(Task):
    """A target is 0 or 1 for each tag, and an output its probability. `Target.mean` is each tag's share of train."""

    name = "multilabel"
    output_kind = "tags"
    class_dimensions = 1
    own_scores = ("f1", "auc")
    headline = "auc"
    takes = ("classes", "separator", "class_weight", "label_smoothing", "threshold")

    @classmethod
    def claims(cls, field: Field, options: TargetOptions) -> bool:
        is_list = len(field.shape or ()) == 1 and (field.is_text or field.dtype == "bool")
        return field.multi_hot or is_list or options.separator is not None

    def check_kind(self, field: Field) -> None:
        if len(field.shape or ()) > 1 or (field.classes is not None and not field.multi_hot):
            found = str(field) if field.classes is None else "categorised"
            raise SpecError("invalid-value", f"'{self.field}' is {found}, and not a list of tags", at=("task",))

    def shape_needed(self, field: Field) -> str | None:
        return None

    def encoding(self, field: Field) -> MultiHot | None:
        if field.multi_hot:
            return None
        return MultiHot(fields=[self.field], separator=self.options.separator, values=self.options.classes)

    def summary(self, targets: np.ndarray, field: Field) -> np.ndarray:
        return np.append(targets.sum(0, dtype=np.float64), len(targets))

    def learn(self, summaries: Mapping[str, list[np.ndarray]], field: Field) -> Target:
        *counts, records = np.rint(np.sum(summaries["train"], 0)).astype(int).tolist()
        if not any(counts):
            raise nothing_to_learn(f"no record of train has a tag in '{self.field}'")
        tags, shares = list(map(str, field.classes or ())), [count / records for count in counts]
        return Target(tags, shares, counts=counts, separator=field.spelling)

    def describe(self) -> str:
        return f"{len(self.target.classes):,} tags"

    def refuses(self, family: str, name: str, classes: Sequence[Label]) -> str | None:
        if family == "losses":
            return None if name.startswith("Binary") else "is for one class per record"
        is_unfit = name != "SparseCategoricalAccuracy" and any(it in name for it in ("Categorical", "IoU", "Dice"))
        return "is not for tags" if is_unfit else None

    def losses(self, targets: Array, outputs: Array, ops: Ops, *, training: bool = False) -> Array:
        name, smoothing = self._loss_name("BinaryCrossentropy"), self._smoothing(training)
        wanted = targets * (1 - smoothing) + smoothing / 2 if smoothing else targets
        if name == "BinaryCrossentropy":
            # Only the outputs themselves lead a learner back to logits, from which a sure mistake can still be learnt.
            each = ops.binary_crossentropy(wanted, outputs)
        else:
            each = ops.loss(name)(wanted[..., None], outputs[..., None])
        if training and (weights := self.class_weights()) is not None:
            each *= 1 + targets * (weights - 1)
        return ops.mean(each, -1)

    def class_weights(self) -> np.ndarray | None:
        """For each tag, what a record that has it weighs in training, if the spec says."""
        return self._class_weights(self._balanced)

    def _balanced(self, counts: np.ndarray) -> np.ndarray:
        """The weights at which the records with a tag weigh as much as those without it."""
        shares = np.array(self.target.mean)
        return np.where(shares == 1, 1, (1 - shares) / np.where(shares, shares, 1))

    @property
    def _thresholds(self) -> np.ndarray:
        found = thresholds_of(self)
        return np.array([DEFAULT_THRESHOLD], np.float32) if found is None else found

    def score(self, metric: str) -> Score | LearnerMetric:
        tags = len(self.target.classes)

        def chances(targets: Array, outputs: Array, ops: Ops) -> tuple[Array, Array]:
            return ops.round(targets), outputs

        def decided(targets: Array, outputs: Array, ops: Ops) -> tuple[Array, Array]:
            return ops.round(targets), ops.asarray(self.chosen(outputs), "float32")

        def counts(targets: Array, outputs: Array, ops: Ops) -> tuple[Array, ...]:
            actual, predicted = decided(targets, outputs, ops)
            return tuple(ops.sum(values, 0) for values in (actual * predicted, predicted, actual))

        def shares_right(targets: Array, outputs: Array, ops: Ops) -> Array:
            actual, predicted = decided(targets, outputs, ops)
            return ops.mean(ops.asarray(actual == predicted, "float32"), -1)

        if metric in COUNTED:
            return CountedScore(metric, tags, counts)
        if metric in CURVES:
            return CurveScore(metric, tags, chances)
        if metric.endswith("Accuracy"):
            return MeanScore(shares_right)
        example = np.zeros((2, tags), np.float32), np.ones((2, tags), np.float32)
        return LearnerMetric(metric, decided if metric.endswith(("Positives", "Negatives")) else chances, example)

    def baseline(self) -> np.ndarray:
        return np.array(self.target.mean)

    def tuned(self, targets: np.ndarray, outputs: np.ndarray) -> Self:
        return self.with_target(thresholds=list(map(best_threshold, targets.T > 0.5, outputs.T)))

    def chosen(self, outputs: np.ndarray) -> np.ndarray:
        return outputs >= self._thresholds

    def _tags(self, has: np.ndarray) -> list[str]:
        return [self.target.classes[index] for index in np.flatnonzero(has).tolist()]

    def columns(self, outputs: np.ndarray) -> dict[str, Cells]:
        chosen, separator = self.chosen(outputs), self.target.separator or " "
        chances = (" ".join(f"{chance:.6g}" for chance in row[has]) for row, has in zip(outputs, chosen, strict=True))
        return {"prediction": [separator.join(self._tags(has)) for has in chosen], "probability": list(chances)}

    def target_columns(self, targets: np.ndarray) -> dict[str, Cells]:
        return {"target": [(self.target.separator or " ").join(self._tags(row > 0.5)) for row in targets]}

    def observer(self) -> _PerTag:
        return _PerTag(self)

    def is_wrong(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.asarray((self.chosen(outputs) != (targets > 0.5)).any(1))

    def in_words(self, target: np.ndarray, output: np.ndarray) -> tuple[str, str]:
        def in_words(has: np.ndarray) -> str:
            return listing(self._tags(has), 6) if has.any() else "no tag"

        return in_words(target > 0.5), in_words(self.chosen(output))


class _PerTag:
    def __init__(self, task: Multilabel) -> None:
        self._task, self._counts = task, np.zeros((3, len(task.target.classes)), np.int64)

    def add(self, positions: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> None:
        actual, predicted = targets > 0.5, self._task.chosen(outputs)
        self._counts += np.stack([actual & predicted, predicted, actual]).sum(1)

    def section(self) -> Section:
        target = self._task.target
        more = {"threshold": [f"{it:.3g}" for it in target.thresholds]} if target.thresholds else None
        return Section("Tags", [per_class(("tag", "records"), target.classes, self._counts, more)])
