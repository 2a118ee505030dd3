"""Prediction intervals for a number, by split conformal prediction on a model's held-out errors.

Each error is divided by a spread, which says how large errors usually are for such a prediction. An interval reaches
from a low to a high quantile of those ratios, times the new prediction's spread. So it is as lopsided as the errors.
It stays at or above zero if all true values did.

The level holds over all records, and not for each group of them. The errors are those of `validation`, or else of
`test`, and the run keeps their quantiles in `intervals.json`, so any level can be asked for with no data. A level of
0.9 needs 19 held-out records, and 0.99 needs 199. With fewer than 1,000, `trees` add records of `train` as predicted
out of fold, unless those err differently. `report.html` checks the intervals, or a classifier's probabilities, against
the truth.

A vector gets `lower_0`, `upper_0` and so on. A forecast pools the errors of all its series and steps, and widens with
the step. Its unit is each window's noise: the usual change over a step or over a season, whichever is less. A window
that repeats itself exactly goes by its scale, and the interval after one that is mostly 0 reaches down by its whole
range. With one short series, expect coverage to be off by ten points or more.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.scoring.noise import fall_in, noise_in
from pipeline_cli.learning.tasks.base import Task

# The file of a run that holds each target's `Calibration`.
INTERVALS = "intervals.json"
# The curve of spreads gets a slope, and then a bend, for each this many records. Fewer would fit it to noise.
_RECORDS_PER_DEGREE = 50
_HIGHEST_DEGREE = 2
# Quantiles kept for each number. A long vector's numbers get fewer, so that all together have about _QUANTILES_IN_ALL.
_MOST_QUANTILES = 256
_FEWEST_QUANTILES = 32
_QUANTILES_IN_ALL = 2**17
# A window's steps tend to err to one side together, so with fewer windows than this a lean to one side is chance.
_WINDOWS_FOR_SKEW = 100
# Before a target's name, the keys of its windows' noise and fall. No field can have such a name.
_NOISE = "noise\0"
_FALL = "fall\0"


@dataclass(frozen=True)
class Calibration:
    """What is kept of one target's held-out errors. Arrays end in a dimension over the target's numbers, or of 1."""

    # Places among the errors in order, from 1 to their count, and the errors there, each divided by its spread.
    ranks: np.ndarray
    quantiles: np.ndarray
    # The lowest, the typical and the highest prediction, which `_places` takes.
    extent: np.ndarray
    # The logarithm of the spread, as a polynomial in a prediction's place, from the constant term up.
    curve: np.ndarray
    # Whether no true value was negative, so that no bound should be.
    never_negative: np.ndarray

    @classmethod
    def of(cls, targets: np.ndarray, outputs: np.ndarray) -> Calibration:
        """Both are [records, numbers]. Each number is calibrated by itself."""
        errors = targets - outputs
        extent = np.stack([outputs.min(0), np.median(np.abs(outputs), 0), outputs.max(0)])
        degree = min(_HIGHEST_DEGREE, len(errors) // _RECORDS_PER_DEGREE)
        # A least-squares fit for each number at once: [numbers, records, terms].
        powers = _places(outputs, extent).T[..., None] ** np.arange(degree + 1)
        curve = (np.linalg.pinv(powers) @ _log_sizes(errors).T[..., None])[..., 0].T
        ranks, quantiles = _kept_quantiles(errors / _spreads(outputs, extent, curve))
        return cls(ranks, quantiles, extent, curve, targets.min(0) >= 0)

    @classmethod
    def of_forecast(cls, targets: np.ndarray, outputs: np.ndarray, scales: np.ndarray) -> Calibration | None:
        """The errors of all steps are pooled, in units of their window's `scales` and of a spread that grows by step.

        A step's target may be NaN. None if no window has an error to go by.
        """
        windows, steps = np.nonzero(np.isfinite(targets) & (scales > 0))
        if not len(steps):
            return None
        errors = (targets - outputs)[windows, steps] / scales[windows, 0]
        log_steps, count = np.log(np.arange(targets.shape[1]) + 1), len(np.unique(windows))
        slope = np.polyfit(log_steps[steps], _log_sizes(errors), 1)[0] if np.ptp(steps) else 0
        # From errors that stay level to those of a wrong trend. A random walk lies halfway.
        curve = np.clip(slope, 0, 1) * log_steps
        ranks, quantiles = _kept_quantiles((errors / np.exp(curve[steps]))[:, None], mirrored=count < _WINDOWS_FOR_SKEW)
        return cls(ranks, quantiles, np.zeros((3, 1)), curve[None], np.array([not (targets < 0).any()]))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Calibration:
        return cls(**{name: np.array(values, np.float64) for name, values in stored.items()})

    def to_json(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items()}

    @property
    def errors(self) -> int:
        """How many it was made of, for each number."""
        return int(self.ranks[-1])

    def bounds(
        self, level: float, outputs: np.ndarray, scales: np.ndarray | None, fall: np.ndarray | float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper ends, which hold the prediction too. The level must have its `errors_needed`.

        The lower lies at least `fall` below the prediction.
        """
        # A new error is equally likely to fall into each gap between the sorted ones, or beyond either end.
        outside = math.floor(_share_outside(level) * (self.errors + 1))
        low, high = self._quantile(outside // 2), self._quantile(self.errors + 1 - (outside - outside // 2))
        spreads = _spreads(outputs, self.extent, self.curve) * (1 if scales is None else scales)
        lower, upper = outputs + np.minimum(low * spreads, -fall), outputs + np.maximum(high, 0) * spreads
        floor = np.where(self.never_negative, 0, -np.inf)
        return np.maximum(lower, np.minimum(floor, outputs)), np.maximum(upper, floor)

    def _quantile(self, rank: int) -> np.ndarray:
        place = np.interp(rank, self.ranks, np.arange(len(self.ranks)))
        below, above = self.quantiles[math.floor(place)], self.quantiles[math.ceil(place)]
        return np.asarray(below + place % 1 * (above - below))


def is_amount(task: Task) -> bool:
    return task.output_kind == "amounts" and not task.per_pixel


def errors_needed(level: float) -> int:
    """The fewest with which an interval at this level has an error at each of its ends."""
    return math.ceil(2 / _share_outside(level)) - 1


def amounts_in(task: Task, batch: ScoredBatch) -> tuple[np.ndarray, np.ndarray]:
    """The true and the predicted values, each as [records, numbers]."""
    outputs = batch.outputs[task.field].astype(np.float64)
    return batch.targets[task.field].reshape(outputs.shape).astype(np.float64), outputs


def noises_of(tasks: Sequence[Task], features: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each forecast's noise and fall, to keep beside its scale where the features are not kept."""
    found: dict[str, np.ndarray] = {}
    for task in tasks:
        if (noise := noise_in(task, features)) is not None:
            found |= {_NOISE + task.field: noise, _FALL + task.field: fall_in(task, features)}
    return found


def bounds_of(
    task: Task, calibration: Calibration, level: float, outputs: np.ndarray, fields: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The fields are a batch's features or its targets, and include `noises_of`."""
    return calibration.bounds(level, outputs, scales_in(task, fields), fields.get(_FALL + task.field, 0))


def scales_in(task: Task, fields: Mapping[str, np.ndarray], *, calibrating: bool = False) -> np.ndarray | None:
    """For a forecast, each window's noise or else its scale, as [records, 1]. The fields include `noises_of`.

    For `calibrating`, a window without noise gets 0 if others have some, since its errors would narrow their intervals.
    """
    if not task.target.scale:
        return None
    noise = fields.get(_NOISE + task.field, np.zeros(1))
    return noise if calibrating and noise.any() else np.where(noise, noise, fields[task.target.scale][:, None])


def _share_outside(level: float) -> float:
    """In binary, 1 - 0.9 falls just short of 0.1, which would cost a whole record."""
    return (1 - level) * (1 + 1e-9)


def _places(outputs: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """From 0 for the lowest prediction to 1 for the highest, on a scale that is logarithmic except near zero."""
    low, typical, high = extent
    # Amounts such as prices may span orders of magnitude. Where predictions cross zero, those near it are all alike.
    unit = np.where(low > 0, np.maximum(low, typical / 100), np.where(typical > 0, typical / 10, 1))
    start, end, places = (np.arcsinh(values / unit) for values in (low, high, np.clip(outputs, low, high)))
    return np.asarray((places - start) / np.where(end > start, end - start, 1))


def _spreads(outputs: np.ndarray, extent: np.ndarray, curve: np.ndarray) -> np.ndarray:
    places = _places(outputs, extent)
    return np.asarray(np.exp(sum(terms * places**power for power, terms in enumerate(curve))))


def _log_sizes(errors: np.ndarray) -> np.ndarray:
    """A small error is added to each, or one that happens to be near zero would outweigh all others."""
    sizes = np.abs(errors)
    small = np.maximum(np.quantile(sizes, 0.02, axis=0), sizes.mean(0) / 1000)
    return np.asarray(np.log(sizes + np.where(small > 0, small, 1)))


def _kept_quantiles(ratios: np.ndarray, *, mirrored: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Ranks and the values there: all of a few, and else ever closer towards both ends, where intervals end."""
    count, numbers = ratios.shape
    kept = min(_MOST_QUANTILES, max(_FEWEST_QUANTILES, _QUANTILES_IN_ALL // numbers))
    lower = np.arange(1, count + 1) if count <= kept else np.geomspace(1, count // 2, kept // 2).round().astype(int)
    ranks = np.union1d(lower, count + 1 - lower)
    if mirrored:
        # Every other one of the errors and their opposites, from both ends.
        sizes = np.sort(np.abs(ratios), 0)[::-1][::2]
        ratios = np.concatenate([-sizes, sizes[: count // 2]])
    return ranks, np.sort(ratios, 0)[ranks - 1]
