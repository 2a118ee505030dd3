"""Chooses the split, the steps and the training that suit a forecast, from its step, its horizon and its series."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pipeline_cli.modalities.time.frequency import Frequency
from pipeline_cli.modalities.time.steps.scale_window import MOST_LAGS
from pipeline_cli.steps.expressions.parse import field_term

# A window holds this many seasons, horizons or rows, whichever is most.
_SEASONS = 4
_HORIZONS = 2
_FEWEST_ROWS = 8
# Hours also repeat from week to week, so a window of them holds two weeks of days.
_DAYS_OF_HOURS = 14
# A window that is mostly padding teaches little of a whole one.
_LEAST_SHARE_OF_ROWS = 0.75
# Few series are held out for longer than a horizon, to give this many horizons in all...
_HORIZONS_SCORED = 30
# ...but for no more than this share of their rows.
_MOST_SHARE_HELD_OUT = 0.1
# A part of the calendar is a feature only if the usual series goes through it this often.
_FEWEST_CYCLES = 3
_BATCH = 256  # windows
_EPOCHS = 10
_WIDTH = 256  # units in each of two layers
# Windows overlap, so they are far fewer than they seem, and a wide network would learn them by heart.
_DROPOUT = 0.3
# Large data gets no more than this many batches in an epoch.
_MOST_STEPS = 1000
# The fields for a date's functions, under names that the time's own field seldom has, and their cycles in days.
_CALENDAR = {"month": ("month_of_year", 365), "weekday": ("day_of_week", 7), "hour": ("hour_of_day", 1)}


def forecast_spec(
    target: str, time: str, group: str | None, horizon: int, frequency: Frequency, lengths: np.ndarray
) -> dict[str, Any]:
    """A spec's `split`, `transforms` and `train`. `lengths` has the number of rows of each series."""
    usual, season = int(np.median(lengths)), frequency.season
    held_out = max(horizon, min(horizon * _HORIZONS_SCORED // len(lengths), int(usual * _MOST_SHARE_HELD_OUT)))
    size = _window_size(frequency, horizon, usual)
    calendar = {
        f"{name}_" if name in (target, time, group) else name: f"{function}({field_term(time)})"
        for function, (name, days) in _CALENDAR.items()
        if function in frequency.calendar and usual * frequency.days >= days * _FEWEST_CYCLES
    }
    window = {
        "size": size,
        "target": target,
        "horizon": horizon,
        **({"group": group} if group else {}),
        "order_by": time,
    }
    window |= {"season": season, "min_size": math.ceil(size * _LEAST_SHARE_OF_ROWS), "gaps": "fill", "look_back": True}
    train = {"target": f"{target}_next", "task": "regression", "features": [target, *calendar], "epochs": _EPOCHS}
    if lengths.sum() > _BATCH * _MOST_STEPS:
        train["steps_per_epoch"] = _MOST_STEPS
    return {
        "split": {"order_by": time, **({"stratify": group} if group else {}), "last": {"validation": held_out}},
        "transforms": [
            *([{"map": {"fields": calendar}}, {"categorize": list(calendar)}] if calendar else []),
            {"window": window},
            "shuffle",
            {"batch": _BATCH},
        ],
        # With no early stopping, validation has no say in the model, and so its scores are not flattered.
        "train": train
        | {"model": {"type": "mlp", "units": [_WIDTH] * 2, "dropout": _DROPOUT}, "optimizer": {"schedule": "cosine"}},
    }


def _window_size(frequency: Frequency, horizon: int, length: int) -> int:
    """Whole seasons where they fit, and about half of the usual series at most."""
    season = frequency.season
    seasons = _DAYS_OF_HOURS if frequency.unit == "second" and season * _DAYS_OF_HOURS <= MOST_LAGS else _SEASONS
    wanted = max(min(seasons * season, max(MOST_LAGS, season)), _HORIZONS * horizon, _FEWEST_ROWS)
    fitting = max(length // 2, min(2, length // season - 1) * season, season if length > season else 2)
    size = min(wanted, fitting)
    return size - size % season if size >= season else size
