"""Scores, such as accuracy, as totals that add up from batch to batch.

Each is written once, in the functions of an `Ops`. So the same code scores NumPy arrays, and runs in a training step.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from pipeline_cli.compiler.spec.names import canonical_name

# A NumPy array, or a learner's tensor.
Array = Any
# The functions for one sort of array. `scoring/numpy_ops.py` lists them.
Ops = Any
# Turns a batch's targets and outputs into what a score takes.
Shaping = Callable[[Array, Array, Ops], tuple[Array, ...]]

COUNTED = ("Precision", "Recall", "F1Score", "FBetaScore")
CURVES = ("AUC", "PrAUC")
# Probabilities are binned by their log-odds, so that small ones are told apart as well as middling ones.
# The outermost bins take everything past these log-odds, which is about where float32 rounds a probability to 1.
_MOST_LOG_ODDS = 16.0
# The classes share this many bins, but each gets from _FEWEST_BINS to _MOST_BINS.
_BINS_IN_ALL = 2**15
_FEWEST_BINS = 256
_MOST_BINS = 4096
# Binning takes about 50 bytes for each probability, so a batch with more than this many is binned in parts.
_PROBABILITIES_AT_ONCE = 2**17
# With no more classes than this a batch is binned whole, which saves each training step the cost of a loop.
_FEW_CLASSES = 32


class Score(Protocol):
    """The totals of two sets of records add up to those of both. Checkpoints hold them, so their shapes must stay."""

    @property
    def shapes(self) -> Sequence[tuple[int, ...]]:
        """Of its totals, which are float64 and start from zero."""

    def add(self, totals: Sequence[Array], targets: Array, outputs: Array, ops: Ops) -> None:
        """Adds a batch to the totals, in place."""

    def result(self, totals: Sequence[np.ndarray]) -> float: ...


@runtime_checkable
class MayBeUndefined(Protocol):
    """A score whose `result` is only a convention for some records, as the AUC is where all have one class."""

    def is_defined(self, totals: Sequence[np.ndarray]) -> bool: ...


@dataclass(frozen=True)
class LearnerMetric:
    """A metric that no task computes itself. `formula_for`, or else `Learner.score`, makes a `Score` of it."""

    name: str
    shaping: Shaping
    # A batch of targets and outputs, for a metric that must see their shapes first.
    example: tuple[np.ndarray, np.ndarray]
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class MeanScore:
    """The mean of one value for each record, or its square root."""

    values: Callable[[Array, Array, Ops], Array]
    root: bool = False
    shapes = ((), ())

    def add(self, totals: Sequence[Array], targets: Array, outputs: Array, ops: Ops) -> None:
        values = ops.asarray(self.values(targets, outputs, ops), "float64")
        ops.add_to(totals[0], ops.sum(values))
        ops.add_to(totals[1], ops.size(values))

    def result(self, totals: Sequence[np.ndarray]) -> float:
        mean = float(totals[0] / max(totals[1], 1))
        return mean**0.5 if self.root else mean


@dataclass(frozen=True)
class MeanRatio:
    """The mean of each record's first value over its second, among the records whose second is above 0."""

    values: Shaping
    shapes = ((), ())

    def add(self, totals: Sequence[Array], targets: Array, outputs: Array, ops: Ops) -> None:
        parts, wholes = (ops.asarray(values, "float64") for values in self.values(targets, outputs, ops))
        ops.add_to(totals[0], ops.sum(ops.ratio(parts, wholes)))
        ops.add_to(totals[1], ops.sum(ops.asarray(wholes > 0, "float64")))

    def result(self, totals: Sequence[np.ndarray]) -> float:
        return float(totals[0] / max(totals[1], 1))

    def is_defined(self, totals: Sequence[np.ndarray]) -> bool:
        return bool(totals[1])


class R2Score:
    """The share of the targets' variance that is explained, as a mean over a record's `width` numbers."""

    def __init__(self, width: int, shaping: Shaping) -> None:
        self.shapes, self._shaping = [(), *[(width,)] * 4], shaping

    def add(self, totals: Sequence[Array], targets: Array, outputs: Array, ops: Ops) -> None:
        actual, predicted = (ops.asarray(values, "float64") for values in self._shaping(targets, outputs, ops))
        ops.add_to(totals[0], ops.shape(actual)[0])
        parts = actual**2, actual, (actual - predicted) ** 2, ops.ones_like(actual)
        for total, values in zip(totals[1:], parts, strict=True):
            # A forecast may lack the targets of some steps.
            ops.add_to(total, ops.sum(ops.where(ops.isnan(actual), 0 * predicted, values), 0))

    def result(self, totals: Sequence[np.ndarray]) -> float:
        errors, variation = totals[3], self._variation(totals)
        scores = np.where(variation > 0, 1 - ratio(errors, variation), 0)
        return float(np.where(errors == 0, 1, scores).mean())

    def is_defined(self, totals: Sequence[np.ndarray]) -> bool:
        return bool(self._variation(totals).all())

    def _variation(self, totals: Sequence[np.ndarray]) -> np.ndarray:
        _, squares, sums, _, counts = totals
        variation = squares - sums * ratio(sums, counts)
        # Rounding leaves a trace of variation in targets that are all the same.
        return np.where(variation > 1e-14 * squares, variation, 0)


class CountedScore:
    """Precision, recall, F1, IoU or accuracy: of one class, or the mean over those that occur or are predicted.

    For each class, `counting` gives how many were rightly given it, how many were given it, and how many have it.
    """

    def __init__(self, name: str, classes: int, counting: Shaping, only: int | None = None) -> None:
        self.shapes, self._name, self._counting, self._only = [(3, classes)], name, counting, only

    def add(self, totals: Sequence[Array], targets: Array, outputs: Array, ops: Ops) -> None:
        ops.add_to(totals[0], ops.stack(self._counting(targets, outputs, ops)))

    def result(self, totals: Sequence[np.ndarray]) -> float:
        right, predicted, actual = totals[0]
        if self._name == "Accuracy":
            return float(ratio(right.sum(), actual.sum()))
        scores = ratio(right, self._wholes(totals))
        return _mean_or(scores[predicted + actual > 0], 0) if self._only is None else float(scores[self._only])

    def is_defined(self, totals: Sequence[np.ndarray]) -> bool:
        wholes = self._wholes(totals)
        return bool(wholes.any() if self._only is None else wholes[self._only])

    def _wholes(self, totals: Sequence[np.ndarray]) -> np.ndarray:
        """For each class, what its right answers are a share of."""
        right, predicted, actual = totals[0]
        wholes = {"Precision": predicted, "Recall": actual, "IoU": predicted + actual - right}
        # Any other is F1.
        return np.asarray(wholes.get(self._name, (predicted + actual) / 2))


def class_counts(actual: Array, predicted: Array, counted: Array, classes: int, ops: Ops) -> tuple[Array, ...]:
    """What a `CountedScore` adds up, from indices of classes. `counted` is 1 where they count, and else 0."""
    right = counted * ops.asarray(actual == predicted, counted.dtype)
    pairs = (right, actual), (counted, predicted), (counted, actual)
    return tuple(ops.sum_by_index(amounts, indices, classes) for amounts, indices in pairs)


class CurveScore:
    """The area under the ROC curve, or the average precision, as a mean over the classes that it can be told for.

    `shaping` gives zeros and ones, and probabilities, each of [records, classes].
    """

    def __init__(self, name: str, classes: int, shaping: Shaping) -> None:
        self._name, self._classes, self._shaping = name, classes, shaping
        self._bins = min(_MOST_BINS, max(_FEWEST_BINS, _BINS_IN_ALL // classes))
        self.shapes = [(2 * classes * self._bins,)]

    def add(self, totals: Sequence[Array], targets: Array, outputs: Array, ops: Ops) -> None:
        def count(rows: slice) -> None:
            actual, chances = self._shaping(targets[rows], outputs[rows], ops)
            chances = ops.where(ops.isnan(chances), 0.0, chances)
            places = (ops.log1p(-chances) - ops.log(chances)) / (2 * _MOST_LOG_ODDS) + 0.5
            bins = ops.asarray(ops.clip(places * self._bins, 0, self._bins - 1), "int32")
            histograms = ops.arange(self._classes) * 2 + ops.asarray(actual, "int32")
            ops.count_at(totals[0], histograms * self._bins + bins)

        if self._classes <= _FEW_CLASSES:
            count(slice(None))
        else:
            ops.in_parts(count, ops.shape(outputs)[0], max(1, _PROBABILITIES_AT_ONCE // self._classes))

    def result(self, totals: Sequence[np.ndarray]) -> float:
        # The likeliest come first.
        counts = totals[0].reshape(-1, 2, self._bins)
        without, having = counts[counts[:, 1].any(1)].swapaxes(0, 1)
        found, lacking, total = having.cumsum(1), without.sum(1), having.sum(1)
        if self._name == "PrAUC":
            return _mean_or((having * ratio(found, found + without.cumsum(1))).sum(1) / total, 0)
        pairs = (without * (found - having / 2)).sum(1)
        return _mean_or(ratio(pairs, total * lacking)[lacking > 0], 0.5)

    def is_defined(self, totals: Sequence[np.ndarray]) -> bool:
        lacks, has = totals[0].reshape(-1, 2, self._bins).sum(2).T > 0
        return bool(np.any(has if self._name == "PrAUC" else has & lacks))


def ratio(part: Array, whole: Array) -> np.ndarray:
    """0 where the whole is 0."""
    return np.divide(part, whole, out=np.zeros(np.shape(part)), where=whole != 0)


def _mean_or(values: np.ndarray, otherwise: float) -> float:
    return float(values.mean() if len(values) else otherwise)


def is_for_classes(loss_or_metric: str) -> bool | None:
    """True if it scores classes, False if it scores amounts, and None if its name does not tell."""
    if re.search("Error|Huber|LogCosh|R2|Correlation|Poisson", loss_or_metric):
        return False
    names = "entropy|Hinge|Accuracy|AUC|Precision|Recall|Positives|Negatives|Score|Specificity|KL|IoU|Dice|Tversky"
    return True if re.search(names, loss_or_metric) else None


def is_lower_better(score: str) -> bool:
    """The name may start with a target's, as in mass/mae."""
    name = score.rpartition("/")[2]
    return name == "loss" or bool(re.search("Error|entropy|Hinge|False|Poisson|KL", canonical_name("metrics", name)))
