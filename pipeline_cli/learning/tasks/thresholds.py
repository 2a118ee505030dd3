"""Chooses the threshold: the probability from which a class or a tag is predicted."""

from __future__ import annotations

import numpy as np

from pipeline_cli.learning.tasks.base import Task

DEFAULT_THRESHOLD = 0.5


def thresholds_of(task: Task) -> np.ndarray | None:
    """One, or one for each tag. None if the spec sets none."""
    if task.options.threshold == "auto":
        return np.array(task.target.thresholds or [DEFAULT_THRESHOLD], np.float32)
    return None if task.options.threshold is None else np.array([task.options.threshold], np.float32)


def best_threshold(has_class: np.ndarray, chances: np.ndarray) -> float:
    """By F1, halfway between the last record that is given the class and the next."""
    if has_class.all() or not has_class.any():
        return DEFAULT_THRESHOLD
    order = np.argsort(-chances, kind="stable")
    ranked, following = chances[order], np.append(chances[order][1:], np.float32(0))
    scores = np.cumsum(has_class[order]) / (np.arange(1, len(order) + 1) + has_class.sum())
    best = np.argmax(np.where(ranked > following, scores, -1))
    middle = (ranked[best] + following[best]) / 2
    return float(middle if middle > following[best] else ranked[best])
