"""The losses and metrics that a spec names by Keras's classes, in NumPy, so that scoring needs no TensorFlow.

Each takes a batch's targets and outputs, and has Keras's default arguments. A test holds them to Keras.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.learning.learner import Loss
from pipeline_cli.learning.tasks.scores import CountedScore, LearnerMetric, MeanScore, Ops, Score, class_counts

# Keeps logarithms and quotients finite. It is Keras's value, so that a loss is the same with every learner.
_EPSILON = 1e-7
# The weight of a focal loss over several classes.
_FOCAL_ALPHA = 0.25
# How many of the likeliest classes a top-k accuracy takes as right.
_TOP_K = 5
# The probability that divides positives from negatives.
_THRESHOLD = 0.5


def _clipped(chances: np.ndarray) -> np.ndarray:
    return np.clip(chances, _EPSILON, 1 - _EPSILON)


def _sparse_crossentropy(indices: np.ndarray, chances: np.ndarray) -> np.ndarray:
    chances = _clipped(chances)
    return np.asarray(np.log(chances.sum(-1)) - np.log(chances[np.arange(len(indices)), indices]))


def _crossentropy(shares: np.ndarray, chances: np.ndarray) -> np.ndarray:
    return np.asarray(-(shares * np.log(_clipped(chances / chances.sum(-1, keepdims=True)))).sum(-1))


def binary_crossentropy(shares: np.ndarray, chances: np.ndarray) -> np.ndarray:
    return np.asarray(-shares * np.log(_clipped(chances)) - (1 - shares) * np.log(1 - _clipped(chances)))


def _log(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.log1p(np.maximum(values, _EPSILON)))


def _mean_of(errors: Loss) -> Loss:
    return lambda actual, predicted: errors(actual, predicted).mean(-1)


def _one_hot(indices: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.asarray(indices[..., None] == np.arange(outputs.shape[-1]), outputs.dtype)


def _focal(shares: np.ndarray, chances: np.ndarray) -> np.ndarray:
    chances = _clipped(chances / chances.sum(-1, keepdims=True))
    return np.asarray(-_FOCAL_ALPHA * ((1 - chances) ** 2 * shares * np.log(chances)).sum(-1))


def _binary_focal(shares: np.ndarray, chances: np.ndarray) -> np.ndarray:
    wrong = 1 - shares * chances - (1 - shares) * (1 - chances)
    return np.asarray(wrong**2 * binary_crossentropy(shares, chances))


def _hinge(actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    signs = 2 * actual - 1 if np.isin(actual, (0, 1)).all() else actual
    return np.asarray(np.maximum(1 - signs * predicted, 0))


def _divergence(shares: np.ndarray, chances: np.ndarray) -> np.ndarray:
    shares, chances = np.clip(shares, _EPSILON, 1), np.clip(chances, _EPSILON, 1)
    return np.asarray((shares * np.log(shares / chances)).sum(-1))


def _cosine(actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    lengths = [np.maximum(np.linalg.norm(values, axis=-1), _EPSILON) for values in (actual, predicted)]
    return np.asarray((actual * predicted).sum(-1) / lengths[0] / lengths[1])


def _dice(shares: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """One value for the whole batch."""
    return np.asarray(1 - 2 * (shares * chances).sum() / (shares.sum() + chances.sum() + _EPSILON))


def _covariance(actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.asarray(((actual - actual.mean(-1)[:, None]) * (predicted - predicted.mean(-1)[:, None])).mean(-1))


def _concordance(actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    spread = actual.var(-1) + predicted.var(-1) + (actual.mean(-1) - predicted.mean(-1)) ** 2
    return np.asarray(2 * _covariance(actual, predicted) / (spread + _EPSILON))


def _is_in_top_k(indices: np.ndarray, chances: np.ndarray) -> np.ndarray:
    return np.asarray((chances > np.take_along_axis(chances, indices[:, None], -1)).sum(-1) < _TOP_K)


LOSSES: dict[str, Loss] = {
    "SparseCategoricalCrossentropy": _sparse_crossentropy,
    "CategoricalCrossentropy": _crossentropy,
    "BinaryCrossentropy": _mean_of(binary_crossentropy),
    "MeanSquaredError": _mean_of(lambda a, b: (a - b) ** 2),
    "MeanAbsoluteError": _mean_of(lambda a, b: abs(a - b)),
    "MeanAbsolutePercentageError": _mean_of(lambda a, b: 100 * abs(a - b) / np.maximum(abs(a), _EPSILON)),
    "MeanSquaredLogarithmicError": _mean_of(lambda a, b: (_log(a) - _log(b)) ** 2),
    "Huber": _mean_of(lambda a, b: np.where(abs(a - b) <= 1, (a - b) ** 2 / 2, abs(a - b) - 0.5)),
    "LogCosh": _mean_of(lambda a, b: np.logaddexp(a - b, b - a) - np.log(2)),
    "Poisson": _mean_of(lambda a, b: b - a * np.log(b + _EPSILON)),
    "CosineSimilarity": lambda a, b: -_cosine(a, b),
    "KLDivergence": _divergence,
    "SparseCategoricalFocalCrossentropy": lambda a, b: _focal(_one_hot(a, b), b),
    "CategoricalFocalCrossentropy": _focal,
    "BinaryFocalCrossentropy": _mean_of(_binary_focal),
    "Hinge": _mean_of(_hinge),
    "SquaredHinge": _mean_of(lambda a, b: _hinge(a, b) ** 2),
    "CategoricalHinge": lambda a, b: np.maximum(((1 - a) * b).max(-1) - (a * b).sum(-1) + 1, 0),
    "Dice": _dice,
    # With equal weights on both kinds of mistake, it is the same.
    "Tversky": _dice,
}
# The metrics that are the mean of a value for each record. Most losses are metrics too.
_MEANS: dict[str, Loss] = LOSSES | {
    "LogCoshError": LOSSES["LogCosh"],
    "CosineSimilarity": _cosine,
    "PearsonCorrelation": lambda a, b: _covariance(a, b) / (a.std(-1) * b.std(-1)),
    "ConcordanceCorrelation": _concordance,
    "BinaryAccuracy": lambda a, b: a == (b > _THRESHOLD),
    "CategoricalAccuracy": lambda a, b: a.argmax(-1) == b.argmax(-1),
    "TopKCategoricalAccuracy": lambda a, b: _is_in_top_k(a.argmax(-1), b),
    "SparseTopKCategoricalAccuracy": _is_in_top_k,
}
# The metrics that count: whether the target is positive, and whether the answer is.
_OUTCOMES = {
    "TruePositives": (True, True),
    "FalsePositives": (False, True),
    "TrueNegatives": (False, False),
    "FalseNegatives": (True, False),
}


@dataclass(frozen=True)
class _OutcomeCount:
    """How many answers have one of the four outcomes, such as a false positive."""

    metric: LearnerMetric
    shapes = ((),)

    def add(self, totals: Sequence[np.ndarray], targets: np.ndarray, outputs: np.ndarray, ops: Ops) -> None:
        actual, chances = self.metric.shaping(targets, outputs, ops)
        is_positive, is_said_positive = _OUTCOMES[self.metric.name]
        ops.add_to(totals[0], np.sum(((actual != 0) == is_positive) & ((chances > _THRESHOLD) == is_said_positive)))

    def result(self, totals: Sequence[np.ndarray]) -> float:
        return float(totals[0])


def formula_for(metric: LearnerMetric) -> Score | None:
    """The metric as a score of NumPy arrays, if there is a formula for it."""
    if values := _MEANS.get(metric.name):
        return MeanScore(lambda targets, outputs, ops: values(*metric.shaping(targets, outputs, ops)))
    if metric.name in _OUTCOMES:
        return _OutcomeCount(metric)
    if metric.name == "OneHotMeanIoU":
        return _mean_iou(metric, metric.arguments["num_classes"], lambda values: values.argmax(-1))
    if metric.name == "BinaryIoU":
        return _mean_iou(metric, 2, lambda values: (values >= _THRESHOLD).astype(int))
    return None


def _mean_iou(metric: LearnerMetric, classes: int, chosen: Callable[[np.ndarray], np.ndarray]) -> Score:
    def counts(targets: np.ndarray, outputs: np.ndarray, ops: Ops) -> tuple[np.ndarray, ...]:
        actual, predicted = map(chosen, metric.shaping(targets, outputs, ops))
        return class_counts(actual, predicted, np.ones_like(actual), classes, ops)

    return CountedScore("IoU", classes, counts)
