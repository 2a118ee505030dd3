"""Fits a linear forecast from windows, which starts from the classical methods and so needs few of them."""

from __future__ import annotations

import numpy as np

# The weight of the newest value, or season, in an exponential mean. 1 takes it alone, and 0 is the plain mean.
_LEVEL_WEIGHTS = (1, 0.5, 0.2, 0.05)
_SEASON_WEIGHTS = (1, 0.4, 0)
# The same, for how far the latest values have moved away from the seasons' mean.
_SHIFT_WEIGHTS = (0.6, 0.2)
# How much of a window's trend goes on.
_TREND_SHARES = (0.5, 1)
# So many of the best methods are averaged, of those whose error is within this ratio of the least.
_METHODS_AVERAGED = 6
_NEARLY_AS_GOOD = 1.25
# Multiplications spent on judging one method.
_MOST_PRODUCTS = 2**23
# Those methods count as much as this many windows whose horizons do not overlap.
_PRIOR_WINDOWS = 10
# Of least squares, each with weights from the errors of the last, which comes near to the least absolute error.
_ROUNDS = 3


def linear_forecast(windows: np.ndarray, targets: np.ndarray, season: int) -> tuple[np.ndarray, np.ndarray]:
    """The kernel, as [rows, horizon], and the bias. Targets may have NaN, but each has a value."""
    (count, size), horizon = windows.shape, targets.shape[1]
    if not count:
        return np.zeros((size, horizon)), np.zeros(horizon)
    methods, some = _classical(size, horizon, season), slice(None, None, count * size * horizon // _MOST_PRODUCTS + 1)
    errors = np.array([np.nanmean(abs(windows[some] @ kernel - targets[some])) for kernel in methods])
    best = np.argsort(errors, kind="stable")[:_METHODS_AVERAGED]
    prior = np.mean([methods[it] for it in best if errors[it] <= errors.min() * _NEARLY_AS_GOOD], 0)
    given, is_known = np.concatenate([windows, np.ones((count, 1))], 1), np.isfinite(targets)
    left_over, change = targets - windows @ prior, np.zeros((size + 1, horizon))
    for _ in range(_ROUNDS):
        fitted = given @ change
        misses = np.where(is_known, left_over - fitted, 0)
        sizes = abs(misses).sum(1) / is_known.sum(1)
        weighted = given.T / (sizes + np.median(sizes) / 10 + 1e-6)
        products = weighted @ given
        ridge = _PRIOR_WINDOWS * horizon * np.trace(products) / count
        change = np.linalg.solve(products + ridge * np.eye(size + 1), weighted @ (fitted + misses))
    return prior + change[:-1], change[-1]


def _classical(size: int, horizon: int, season: int) -> list[np.ndarray]:
    """As kernels: the last value and exponential smoothing, the same by seasons, and each of those with a drift."""
    rows, ahead = np.eye(size), np.arange(horizon)
    methods = [np.repeat(_smoothing(size, weight)[:, None], horizon, 1) for weight in _LEVEL_WEIGHTS]
    if 1 < season <= size:
        seasons = rows[:, size % season :].reshape(size, -1, season)
        for weight in _SEASON_WEIGHTS:
            usual = _smoothing(seasons.shape[1], weight) @ seasons
            methods.append(repeated := usual[:, ahead % season])
            if seasons.shape[1] > 1 and weight < 1:
                shifts = rows - usual[:, np.arange(-size, 0) % season]
                methods += [repeated + shifts @ _smoothing(size, it)[:, None] for it in _SHIFT_WEIGHTS]
    span = season if 2 * season <= size else 1
    slope = (rows[:, -span:].mean(1) - rows[:, :span].mean(1))[:, None] / max(size - span, 1)
    # A drift makes up for the steps by which a method would lag behind a straight line.
    lags = [ahead + 1 - np.arange(1 - size, 1) @ kernel for kernel in methods]
    return methods + [
        it + share * slope * lag for share in _TREND_SHARES for it, lag in zip(methods, lags, strict=True)
    ]


def _smoothing(count: int, newest: float) -> np.ndarray:
    """The weights of an exponential mean of so many values."""
    weights = (1.0 - newest) ** np.arange(count)[::-1]
    return np.asarray(weights / weights.sum())
