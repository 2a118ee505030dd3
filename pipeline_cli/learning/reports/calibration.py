"""The report's check of whether a model is as often right as it claims: by its probabilities, or by its intervals."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.reports.charts import Chart, chart
from pipeline_cli.learning.scoring.held_out import HeldOut
from pipeline_cli.learning.scoring.intervals import Calibration, amounts_in, bounds_of, errors_needed, is_amount
from pipeline_cli.learning.scoring.sample import rows_of
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.learning.tasks.sections import Listing, figure, share

# Probabilities are binned by tenths, and a bin with fewer than this many is joined to the next.
_BINS = 10
_FEWEST_IN_BIN = 20
# Those that people ask for.
_LEVELS = (0.5, 0.8, 0.9, 0.95)
# With one held-out split, each of this many parts of it is checked by intervals from the others.
_PARTS = 5


@dataclass(frozen=True)
class CalibrationCheck:
    """A chart for classes and tags, or a table for numbers, and a sentence on how to read it."""

    split: str
    note: str
    chart: Chart | None = None
    listing: Listing | None = None


def calibration_check(task: Task, held_out: HeldOut) -> CalibrationCheck | None:
    """None if too few records were held out."""
    if not (samples := held_out.samples()):
        return None
    if is_amount(task):
        return _coverage(task, held_out, samples)
    return _reliability(task, *next(iter(samples.items()))) if task.output_kind in ("one class", "tags") else None


def _reliability(task: Task, split: str, sample: ScoredBatch) -> CalibrationCheck | None:
    targets, outputs, classes = sample.targets[task.field], sample.outputs[task.field], task.target.classes
    if not task.has_one_class:
        subject, chances, hits = "a tag", outputs.ravel(), targets.ravel() > 0.5
    else:
        actual = targets.argmax(1) if targets.ndim == 2 else targets
        if len(classes) == 2:
            subject, chances, hits = f"'{classes[1]}'", outputs[:, 1], actual == 1
        else:
            subject, chances, hits = "the likeliest class", outputs.max(1), actual == outputs.argmax(1)
    if len(chances) < _FEWEST_IN_BIN:
        return None
    tenths = np.clip(chances * _BINS, 0, _BINS - 1).astype(np.int64)
    bins = _joined_bins(np.bincount(tenths, minlength=_BINS))[tenths]
    counts = np.bincount(bins)
    claimed, found = np.bincount(bins, chances) / counts, np.bincount(bins, hits) / counts
    series = {"ideal": [(0, 0), (1, 1)], split: np.stack([claimed, found], 1).tolist()}
    note = (
        f"Where the line lies below the ideal, the model gives {subject} too high a probability. "
        f"On average it is off by {np.average(np.abs(claimed - found), weights=counts):.3f}."
    )
    drawn = chart("How often it was true", f"probability of {subject}", series, joined=True, least_step=0)
    return CalibrationCheck(split, note, chart=drawn)


def _joined_bins(counts: np.ndarray) -> np.ndarray:
    """For each bin, the number of the one that it becomes part of."""
    numbers, number, held = [], 0, 0
    for place, count in enumerate(counts.tolist()):
        if held >= _FEWEST_IN_BIN and counts[place:].sum() >= _FEWEST_IN_BIN:
            number, held = number + 1, 0
        numbers.append(number)
        held += count
    return np.array(numbers)


def _coverage(task: Task, held_out: HeldOut, samples: Mapping[str, ScoredBatch]) -> CalibrationCheck | None:
    (first, calibrating), (last, checked) = (list(samples.items())[place] for place in (0, -1))
    if first != last:
        pairs, method = [(calibrating, checked)], f"They were calibrated on {first}."
    elif len(checked.positions) < _PARTS:
        return None
    else:
        parts = np.arange(len(checked.positions)) % _PARTS
        pairs = [(rows_of(checked, parts != part), rows_of(checked, parts == part)) for part in range(_PARTS)]
        method = f"With no other split to check on, each fifth of {first} is checked by intervals from the rest."
    fitted = [(found, held) for others, held in pairs if (found := held_out.calibration(task, others))]
    errors = min((calibration.errors for calibration, _ in fitted), default=0)
    rows = [row for level in _LEVELS if errors >= errors_needed(level) and (row := _row(task, level, fitted))]
    listing = Listing(["interval", "true values inside", "below", "above", "median width"], rows)
    note = f"How often the intervals that --interval gives hold the true value. {method}"
    return CalibrationCheck(last, note, listing=listing) if rows else None


def _row(task: Task, level: float, fitted: list[tuple[Calibration, ScoredBatch]]) -> list[str] | None:
    parts = []
    for calibration, held in fitted:
        targets, outputs = amounts_in(task, held)
        bounds = bounds_of(task, calibration, level, outputs, held.targets)
        parts.append(np.stack([targets, *bounds])[:, np.isfinite(targets)])
    targets, lower, upper = np.concatenate(parts, axis=1)
    if not len(targets):
        return None
    below, above = np.mean(targets < lower), np.mean(targets > upper)
    return [f"{level:.0%}", *map(share, (1 - below - above, below, above)), figure(float(np.median(upper - lower)))]
