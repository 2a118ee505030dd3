"""Searches for a few columns that add up to another, each with a plus or a minus. NaN is a gap."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

# Fewer rows could agree by chance.
FEWEST_ROWS = 20
# These bound the time that a search takes.
_MOST_SUMS = 5
_MOST_TERMS = 6
_ROWS_SEARCHED = 1000
# How many partial sums are grown: of one term, and of more. The best few of each length are verified.
_STARTS_KEPT = 2000
_SUMS_KEPT = 100
_SUMS_VERIFIED = 10
# Each term is a column's number and its sign.
_Terms = frozenset[tuple[int, int]]


def find_sums(target_values: np.ndarray, columns: Mapping[str, np.ndarray]) -> list[dict[str, int]]:
    """Each sum as its columns' signs. No column is in two. The rows are in a random order."""
    left = {name: values for name, values in columns.items() if _varies(values)}
    found: list[dict[str, int]] = []
    while len(left) > 1 and len(found) < _MOST_SUMS and _varies(target_values):
        terms = _search(target_values, list(left.values()))
        if not terms:
            break
        names = list(left)
        found.append({names[number]: sign for number, sign in sorted(terms)})
        left = {name: values for name, values in left.items() if name not in found[-1]}
    return found


def _varies(values: np.ndarray) -> bool:
    known = values[:_ROWS_SEARCHED][np.isfinite(values[:_ROWS_SEARCHED])]
    return len(known) >= FEWEST_ROWS and known.min() < known.max()


def _search(target_values: np.ndarray, columns: list[np.ndarray]) -> _Terms | None:
    """Grows the sums that leave least of the target's variance. All pairs are tried, as both may dwarf it."""
    table = np.stack([values[:_ROWS_SEARCHED] for values in (*columns, target_values)])
    table -= np.nanmedian(table, axis=1, keepdims=True)
    sums: list[_Terms] = [frozenset()]
    for length in range(1, min(_MOST_TERMS, len(columns)) + 1):
        rests = np.stack([table[-1] - sum(sign * table[number] for number, sign in terms) for terms in sums])
        variances = _variances_left(rests, table[:-1])
        for row, terms in enumerate(sums):
            variances[:, row, [number for number, _ in terms]] = np.inf
        most = _STARTS_KEPT if length == 1 else _SUMS_KEPT
        # A sum is reached once for each of its terms.
        best = np.argsort(variances, axis=None)[: most * length]
        places = zip(*np.unravel_index(best[np.isfinite(variances.flat[best])], variances.shape), strict=True)
        sums = list(dict.fromkeys(sums[row] | {(int(number), -1 if minus else 1)} for minus, row, number in places))
        sums = sums[:most]
        if not sums:
            break
        if length == 1:
            continue
        for terms in sums[:_SUMS_VERIFIED]:
            if _adds_up(target_values, np.stack([sign * columns[number] for number, sign in terms]), len(columns)):
                return terms
    return None


@np.errstate(all="ignore")
def _variances_left(rests: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Of each rest less each column, and then plus it, over the rows where both are known."""
    ours, theirs = np.isfinite(rests).astype(float), np.isfinite(columns).T.astype(float)
    rests, columns = np.nan_to_num(rests), np.nan_to_num(columns).T
    counts, signs = ours @ theirs, np.array([1, -1])[:, None, None]
    squares = rests**2 @ theirs + ours @ columns**2 - 2 * signs * (rests @ columns)
    totals = rests @ theirs - signs * (ours @ columns)
    return np.where(counts >= FEWEST_ROWS, squares / counts - (totals / counts) ** 2, np.inf)


def _adds_up(target_values: np.ndarray, terms: np.ndarray, choices: int) -> bool:
    """To within rounding, in all but a few rows, and with every term needed."""
    is_known = np.isfinite(target_values + terms.sum(0))
    target_values, terms = target_values[is_known], terms[:, is_known]
    # Columns that are nearly always zero add up in most rows, so the other rows must too.
    is_telling = target_values != np.median(target_values)
    # Among many columns, some sum fits a few rows by chance.
    if is_telling.sum() < max(FEWEST_ROWS / 2, 1.5 * len(terms) * np.log2(2 * choices)):
        return False
    spread = np.median(np.abs(target_values - np.median(target_values))[is_telling])
    tolerance = np.clip(sum(map(_rounding, (target_values, *terms))), 0.01 * spread, 0.5 * spread)

    def fits(total: np.ndarray) -> bool:
        is_close = np.abs(target_values - total - np.median(target_values - total)) <= tolerance
        return bool(is_close.mean() >= 0.97 and is_close[is_telling].mean() >= 0.95)

    return fits(terms.sum(0)) and not any(fits(terms.sum(0) - term) for term in terms)


def _rounding(values: np.ndarray) -> float:
    """How far a value may be from what it was before it was written with few decimals, and read as float32."""
    slack = np.abs(values) * 2.0**-23
    steps = (10.0**-decimals for decimals in range(7) if (np.abs(values - values.round(decimals)) <= slack).all())
    return float(next(steps, 0) / 2 + np.median(slack))
