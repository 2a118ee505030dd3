"""Learns how each word of a text, or each of many rare categories, moves the targets.

A tree that split on such ids one by one would learn noise. It is given the sum of their effects in their place.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from pipeline_cli.learning.learners.trees.inner_folds import PARTS

# The ridge's penalty, as a number of records with no effect. A text's words share one record's weight among them.
_PENALTY_FOR_CATEGORIES = 5.0
_PENALTY_FOR_TEXTS = 0.5
_SOLVING_STEPS = 30  # more hardly change the effects of words, and categories need one


def bag_of(ids: np.ndarray, blank: int, size: int) -> sparse.csr_array:
    """A row for each text, with a column for each id below `size`. Long texts weigh no more than short ones."""
    is_word = ids != blank
    lengths = is_word.sum(1)
    is_known = is_word & (ids >= 0) & (ids < size)
    counts = is_known.sum(1)
    weights = np.repeat(1 / np.sqrt(lengths.clip(1)), counts)
    return sparse.csr_array((weights, ids[is_known], np.append(0, counts.cumsum())), shape=(len(ids), size))


def learn_effects(
    bag: sparse.csr_array, signals: np.ndarray, weights: np.ndarray, parts: np.ndarray, *, is_text: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each id's effect on each signal, and each record's sums by effects that its own part had no say in."""
    penalty, sums = _PENALTY_FOR_TEXTS if is_text else _PENALTY_FOR_CATEGORIES, np.zeros(signals.shape)
    steps = _SOLVING_STEPS if is_text else 1
    for part in range(PARTS):
        is_held = parts == part
        sums[is_held] = bag[is_held] @ _ridge(bag, signals, weights * ~is_held, penalty, steps)
    return _ridge(bag, signals, weights, penalty, steps), sums


def _ridge(bag: sparse.csr_array, signals: np.ndarray, weights: np.ndarray, penalty: float, steps: int) -> np.ndarray:
    """By conjugate gradients. SciPy's solvers take one signal at a time, and their sums vary with BLAS's threads."""
    tiny, weights = np.finfo(np.float64).tiny, weights[:, None]
    centred = signals - (signals * weights).sum(0) / (weights.sum() + tiny)
    diagonal = bag.multiply(bag).T @ weights + penalty
    residual = bag.T @ (centred * weights)
    effects, direction = np.zeros_like(residual), residual / diagonal
    size = (residual * direction).sum(0)
    for _ in range(steps):
        moved = bag.T @ (bag @ direction * weights) + penalty * direction
        step = size / ((direction * moved).sum(0) + tiny)
        effects += step * direction
        residual -= step * moved
        size, before = (residual**2 / diagonal).sum(0), size
        direction = residual / diagonal + size / (before + tiny) * direction
    return effects
