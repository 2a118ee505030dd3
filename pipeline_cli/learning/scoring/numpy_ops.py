"""The functions that losses and scores are written in, for NumPy arrays, and the formulas of the common losses."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from pipeline_cli.learning.learner import Loss, registered_learners
from pipeline_cli.learning.tasks.scores import ratio

# Keeps logarithms and quotients finite. It is Keras's value, so that a loss is the same with every learner.
_EPSILON = 1e-7


def _clipped(chances: np.ndarray) -> np.ndarray:
    return np.clip(chances, _EPSILON, 1 - _EPSILON)


def _sparse_crossentropy(indices: np.ndarray, chances: np.ndarray) -> np.ndarray:
    chances = _clipped(chances)
    return np.asarray(np.log(chances.sum(-1)) - np.log(chances[np.arange(len(indices)), indices]))


def _crossentropy(shares: np.ndarray, chances: np.ndarray) -> np.ndarray:
    return np.asarray(-(shares * np.log(_clipped(chances / chances.sum(-1, keepdims=True)))).sum(-1))


def _binary_crossentropy(shares: np.ndarray, chances: np.ndarray) -> np.ndarray:
    return np.asarray(-shares * np.log(_clipped(chances)) - (1 - shares) * np.log(1 - _clipped(chances)))


def _log(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.log1p(np.maximum(values, _EPSILON)))


def _mean_of(errors: Loss) -> Loss:
    return lambda actual, predicted: errors(actual, predicted).mean(-1)


_LOSSES: dict[str, Loss] = {
    "SparseCategoricalCrossentropy": _sparse_crossentropy,
    "CategoricalCrossentropy": _crossentropy,
    "BinaryCrossentropy": _mean_of(_binary_crossentropy),
    "MeanSquaredError": _mean_of(lambda a, b: (a - b) ** 2),
    "MeanAbsoluteError": _mean_of(lambda a, b: abs(a - b)),
    "MeanAbsolutePercentageError": _mean_of(lambda a, b: 100 * abs(a - b) / np.maximum(abs(a), _EPSILON)),
    "MeanSquaredLogarithmicError": _mean_of(lambda a, b: (_log(a) - _log(b)) ** 2),
    "Huber": _mean_of(lambda a, b: np.where(abs(a - b) <= 1, (a - b) ** 2 / 2, abs(a - b) - 0.5)),
}


@functools.cache
def _loss(name: str) -> Loss:
    if name in _LOSSES:
        return _LOSSES[name]
    return next(filter(None, (learner.loss(name) for learner in registered_learners)))


def _in_parts(function: Callable[[slice], None], rows: int, at_once: int) -> None:
    for start in range(0, rows, at_once):
        function(slice(start, start + at_once))


# These are NumPy's own. A learner that keeps scores while it trains has the like of all, for its tensors.
_SAME = "all arange argmax asarray broadcast_to clip isnan log log1p mean ones_like reshape round shape size"
NUMPY_OPS = SimpleNamespace(
    **{name: getattr(np, name) for name in (*_SAME.split(), "stack", "sum", "where")},
    ratio=ratio,
    one_hot=lambda indices, classes: (indices[..., None] == np.arange(classes)).astype(np.float32),
    sum_by_index=lambda amounts, indices, count: np.bincount(indices.ravel(), amounts.ravel(), count),
    # These two change a total in place.
    add_to=lambda total, amounts: np.add(total, amounts, out=total),
    count_at=lambda total, indices: np.add.at(total, indices.ravel(), 1),
    in_parts=_in_parts,
    # By a loss's name, the function that gives it for each record.
    loss=_loss,
    # For each probability.
    binary_crossentropy=_binary_crossentropy,
)
