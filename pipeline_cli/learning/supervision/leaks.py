"""Finds features that give the target away: alone, or as a sum of a few. A sample of the records decides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipeline_cli.io.tables.columns import Column, Dense, is_missing
from pipeline_cli.learning.supervision.sums import FEWEST_ROWS, find_sums

# The rows that are judged, and those that are searched for rare classes to include.
_ROWS_SAMPLED = 10_000
_ROWS_SCANNED = 2_000_000
# Fewer records outside the commonest class could be got right by chance.
_FEWEST_TO_GET_RIGHT = 8
# A leak leaves at most this share of the errors that guessing the commonest class makes.
_ERRORS_LEFT = 0.05
# Past these bounds, values name records or groups, and not classes.
_MOST_CLASSES = 1000
_VALUES_PER_CLASS = 4
_ROWS_PER_VALUE = 4


@dataclass(frozen=True)
class Leak:
    """Features that give the target away, with a sentence that says how."""

    features: tuple[str, ...]
    reason: str


def find_leaks(
    target: str, column: Column, features: Mapping[str, Column], rows: np.ndarray, *, is_class: bool
) -> list[Leak]:
    """All columns hold one value per record."""
    rows = rows[~is_missing(column, rows)]
    if len(rows) < FEWEST_ROWS:
        return []
    rows, weights = _sample(column, rows, is_class)
    target_values, classes = _numbers(column, rows), _codes(column, rows)
    leaks: list[Leak] = []
    addends: dict[str, np.ndarray] = {}
    for name, feature in features.items():
        values = _numbers(feature, rows)
        if values is not None and target_values is not None and _is_monotone(values, target_values):
            how = (
                "is a copy of"
                if np.mean((values == target_values)[np.isfinite(values)]) > 0.95
                else "rises or falls with"
            )
        elif _is_recoding(_codes(feature, rows), is_missing(feature, rows), classes, weights):
            how = "has values that each stand for one value of"
        elif is_class and values is not None and _separates(values, classes, weights):
            how = "separates the classes of"
        else:
            if values is not None:
                addends[name] = values
            continue
        leaks.append(Leak((name,), f"'{name}' {how} the target '{target}'"))
    if target_values is None:
        return leaks
    for signs in find_sums(target_values, addends):
        terms = sorted(signs, key=lambda name: -signs[name])
        formula = " ".join(f"{'+' if signs[name] > 0 else '-'} '{name}'" for name in terms).removeprefix("+ ")
        leaks.append(Leak(tuple(signs), f"{formula} gives the target '{target}'"))
    return leaks


def _sample(column: Column, rows: np.ndarray, is_class: bool) -> tuple[np.ndarray, np.ndarray]:
    """Rows in a random order with rare classes kept, and how many records each stands for."""
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _ROWS_SCANNED if is_class else _ROWS_SAMPLED), False)
    if len(rows) <= _ROWS_SAMPLED:
        return rows, np.ones(len(rows))
    classes = _codes(column, rows)
    sizes = np.bincount(classes)
    chances = np.minimum(_ROWS_SAMPLED / len(sizes) / sizes, 1)[classes]
    is_kept = np.random.default_rng(1).random(len(rows)) < chances
    return rows[is_kept], 1 / chances[is_kept]


def _numbers(column: Column, rows: np.ndarray) -> np.ndarray | None:
    if not isinstance(column, Dense):
        return None
    values = column.take(rows).astype(np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _codes(column: Column, rows: np.ndarray) -> np.ndarray:
    if isinstance(column, Dense):
        return np.unique(column.take(rows), return_inverse=True)[1]
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(word, len(seen)) for word in column.take(rows)])


def _is_monotone(values: np.ndarray, target_values: np.ndarray) -> bool:
    is_known = np.isfinite(values + target_values)
    if is_known.sum() < FEWEST_ROWS:
        return False
    ours, theirs = _standard_ranks(values[is_known]), _standard_ranks(target_values[is_known])
    if ours is None or theirs is None:
        return False
    agreement = np.mean(ours * theirs)
    if abs(agreement) < 0.9:
        return False
    ours *= np.sign(agreement)
    # Rounding and banding tie ranks, but never turn two round.
    if len(ours) >= 2 * FEWEST_ROWS and (np.diff(ours[np.lexsort((ours, theirs))]) >= 0).all():
        return True
    # The rank correlation, without the few records that agree least.
    return bool(1 - np.sort((ours - theirs) ** 2)[: len(ours) - len(ours) // 50].mean() / 2 >= 0.999)


def _standard_ranks(values: np.ndarray) -> np.ndarray | None:
    """None where so few values differ from the rest that they could agree by chance."""
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(values) - counts.max() < _FEWEST_TO_GET_RIGHT:
        return None
    ranks = (np.cumsum(counts) - counts / 2)[indices]
    return np.asarray((ranks - ranks.mean()) / ranks.std())


def _errors_allowed(classes: np.ndarray, weights: np.ndarray) -> float:
    """Negative where a perfect score could be chance, since any rule gets one record of each class right."""
    sizes = np.bincount(classes, minlength=1)
    count = int(np.count_nonzero(sizes))
    if len(classes) < max(FEWEST_ROWS, _ROWS_PER_VALUE * count) or count > _MOST_CLASSES:
        return -1
    if len(classes) - sizes.max() - (count - 1) < _FEWEST_TO_GET_RIGHT:
        return -1
    return float(_ERRORS_LEFT * (weights.sum() - np.bincount(classes, weights).max()))


def _is_recoding(codes: np.ndarray, is_gap: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> bool:
    """A gap may be a chance one, or may itself stand for a class."""
    if is_gap.any() and _is_recoding(codes[~is_gap], is_gap[~is_gap], classes[~is_gap], weights[~is_gap]):
        return True
    if (allowed := _errors_allowed(classes, weights)) < 0:
        return False
    width = classes.max() + 1
    # With more values than this it names records or groups, and not classes.
    if codes.max() + 1 > min(_VALUES_PER_CLASS * width, len(codes) / _ROWS_PER_VALUE):
        return False
    pairs, indices = np.unique(codes * width + classes, return_inverse=True)
    right = np.zeros(codes.max() + 1)
    np.maximum.at(right, pairs // width, np.bincount(indices, weights))
    return bool(weights.sum() - right.sum() <= allowed)


def _separates(values: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> bool:
    """Whether each class has a range of the values to itself."""
    is_known = np.isfinite(values)
    values, classes, weights = values[is_known], classes[is_known], weights[is_known]
    if (allowed := _errors_allowed(classes, weights)) < 0:
        return False
    places = np.unique(values, return_inverse=True)[1]
    members = np.split(np.argsort(classes), np.flatnonzero(np.diff(np.sort(classes))) + 1)
    # The most that can be got right among the values before each place, by the classes so far.
    right, done = np.zeros(places.max() + 2), 0.0
    for rows in sorted(members, key=lambda rows: float(np.median(places[rows]))):
        before = np.cumsum(np.bincount(places[rows] + 1, weights[rows], len(right)))
        right, done = before + np.maximum.accumulate(right - before), done + before[-1]
        if done - right[-1] > allowed:
            return False
    return True
