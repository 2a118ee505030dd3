"""Measures how noisy a forecast's window is, apart from its season and its trend. Intervals are in that unit."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pipeline_cli.learning.tasks.base import Task

# Of a window's scale. A model errs a little on even the cleanest series.
_LEAST_NOISE = 0.03


def noise_in(task: Task, features: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """As [records, 1], in the data's units, and 0 where a window shows none. None unless the windows are scaled.

    It is the usual change over a step or over a season, whichever is less.
    """
    target = task.target
    if not (target.window and target.scale):
        return None
    windows = np.asarray(features[target.window], np.float64)
    noise, _ = _usual_change(windows, 1)
    if 1 < target.season < windows.shape[1] - 1:
        by_season, count = _usual_change(windows, target.season)
        # A few changes may be small by chance, so that over a step counts as one more. None may be mere padding.
        noise = np.minimum(noise, by_season * (noise / by_season) ** (1 / (count + 1))) * (count > 1)
    return np.reshape(noise * (np.ptp(windows, 1) > 0) * np.asarray(features[target.scale]), (-1, 1))


def fall_in(task: Task, features: Mapping[str, np.ndarray]) -> np.ndarray:
    """The range of a window that mostly lies at its lowest, as rare sales do, and else 0. It may fall back that far."""
    assert task.target.window and task.target.scale
    windows = np.asarray(features[task.target.window])
    is_sparse = (windows == windows.min(1, keepdims=True)).mean(1) >= 0.5
    return np.reshape(is_sparse * np.ptp(windows, 1) * np.asarray(features[task.target.scale]), (-1, 1))


def _usual_change(windows: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean size of the changes without their drift, and their number. Padding gives zeros at first, left out."""
    changes = windows[:, lag:] - windows[:, :-lag]
    is_counted = np.logical_or.accumulate(changes != 0, 1)
    count = is_counted.sum(1)
    drift = changes.sum(1) / (count + 1)
    sizes = (abs(changes - drift[:, None]) * is_counted).sum(1) / np.maximum(count, 1)
    return np.hypot(sizes, _LEAST_NOISE), count
