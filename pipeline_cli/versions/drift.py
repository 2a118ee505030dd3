"""What a run's data was like, and how new input is unlike that.

A part of the same data, such as one class or one month, is no drift. So the tests look for values that it
hardly had, and not for other proportions.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from pipeline_cli.atomic_writes import write_text
from pipeline_cli.diagnostics import refusal
from pipeline_cli.tables.columns import Column, Dense, factorize, is_missing
from pipeline_cli.tables.table import Table
from pipeline_cli.versions.profiles import category_hash
from pipeline_cli.wording import listing, quoted

_ROWS_SAMPLED, _MOST_CATEGORIES = 200_000, 5000
_FEWEST_TO_JUDGE, _OTHER_SCALE, _UNLIKELY = 20, 4, 1e-4
# The least shares of the input that are worth a warning, over those to be expected.
_MISSING, _UNSEEN, _BEYOND_ALL, _BEYOND_MOST = 0.3, 0.1, 0.05, 0.5
_OTHER_UNITS, _UNITS_QUESTION = 1.5, ". Are the units the same?"


class _Baseline(BaseModel):
    records: int
    missing: int
    # For numbers: the least, the 0.5th and 99.5th percentiles and the greatest. Then the median size, zeros aside.
    bounds: tuple[float, float, float, float] | None = None
    size: float | None = None
    # For categories: the hash of each, and the share of records to expect with another.
    categories: list[str] | None = None
    unseen: float = 0


class DriftBaseline(BaseModel):
    fields: dict[str, _Baseline]

    @classmethod
    def of(cls, table: Table, names: Collection[str], categories: Collection[str]) -> DriftBaseline:
        """Of all splits, since `validate` has compared those with each other."""
        rows = np.arange(table.length)
        singles = [name for name in names if table.fields[name].shape == () and table.fields[name].kind == "value"]
        return cls(
            fields={name: _baseline_of(table.columns[name], rows, name in categories) for name in sorted(singles)}
        )

    @classmethod
    def load(cls, path: Path) -> DriftBaseline:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError:
            hint = "Delete this file to predict with no check for drift."
            raise refusal("bad-run", "the description of the training data is damaged", path, hint=hint) from None

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json(exclude_none=True) + "\n")

    def drift(self, table: Table, names: Collection[str]) -> Iterator[str]:
        rows = np.arange(table.length)
        for name, baseline in self.fields.items():
            if name in names and table.fields[name].shape == ():
                yield from (f"'{name}' {claim}" for claim in _differences(baseline, table.columns[name], rows))


def _baseline_of(column: Column, rows: np.ndarray, is_category: bool) -> _Baseline:
    present = rows[~is_missing(column, rows)]
    baseline = _Baseline(records=len(rows), missing=len(rows) - len(present))
    if isinstance(column, Dense) and not is_category:
        values = _finite(column, present)
        if len(values):
            low, high = np.quantile(values, [0.005, 0.995], method="nearest").tolist()
            baseline.bounds = float(values.min()), low, high, float(values.max())
            baseline.size = _usual_size(values)
    elif len(present) and len(factorize(column, _sample(present))[1]) <= _MOST_CATEGORIES:
        indices, labels = factorize(column, present)
        # As Good and Turing found, the values that occur once tell how often a new one comes.
        baseline.categories = sorted(map(category_hash, labels))
        baseline.unseen = np.count_nonzero(np.bincount(indices) == 1) / len(present)
    return baseline


def _sample(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // _ROWS_SAMPLED + 1]


def _finite(column: Dense, rows: np.ndarray) -> np.ndarray:
    values = column.take(rows).astype(np.float64)
    return np.asarray(values[np.isfinite(values)])


def _usual_size(values: np.ndarray) -> float | None:
    """None for a few values, or for codes, of which any may be the commonest."""
    sizes = np.abs(_sample(values[values != 0]))
    return float(np.median(sizes)) if len(np.unique(sizes)) >= _FEWEST_TO_JUDGE else None


def _is_excess(count: int, total: int, expected: float, least: float, trained: int) -> bool:
    """Whether the share is well over the one expected, by Chernoff's bound on what chance would give."""
    share, expected = count / total, min(expected + 1 / (trained + 1), 1)
    if share < min(expected + least, 1) or share <= expected:
        return False
    rest = (total - count) * np.log((1 - expected) / (1 - share)) if count < total else 0
    return bool(count * np.log(expected / share) + rest < np.log(_UNLIKELY))


def _differences(baseline: _Baseline, column: Column, rows: np.ndarray) -> Iterator[str]:
    present, usual = rows[~is_missing(column, rows)], baseline.missing / max(baseline.records, 1)
    missing = len(rows) - len(present)
    if _is_excess(missing, len(rows), usual, _MISSING, baseline.records):
        share = f"{missing / len(rows):.0%} of the input" if len(present) else "all of the input"
        yield f"is missing in {share}, against {usual:.0%} in the run's data"
    if len(present) and baseline.categories is not None:
        yield from _category_differences(baseline, column, _sample(present))
    elif isinstance(column, Dense):
        yield from _number_differences(baseline, _finite(column, present))


def _category_differences(baseline: _Baseline, column: Column, rows: np.ndarray) -> Iterator[str]:
    (indices, labels), known = factorize(column, rows), set(baseline.categories or ())
    counts = np.bincount(indices)
    new = sorted((n for n, label in enumerate(labels) if category_hash(label) not in known), key=lambda n: -counts[n])
    count = int(counts[new].sum())
    # Free text and names are new as a rule.
    if baseline.unseen < 0.5 and _is_excess(count, len(rows), baseline.unseen, _UNSEEN, baseline.records):
        examples = listing([quoted(labels[n]) for n in new], 3)
        yield f"has values that the run's data never had in {count / len(rows):.0%} of the input: {examples}"


def _number_differences(baseline: _Baseline, values: np.ndarray) -> Iterator[str]:
    if baseline.bounds is None or not len(values):
        return
    least, low, high, greatest = baseline.bounds
    beyond = np.maximum(least - values, values - greatest) / max(greatest - least, 1e-6 * abs(greatest), 1e-300)
    is_outside = (
        _is_excess(int(np.sum(beyond > 0.1)), len(values), 0, _BEYOND_ALL, baseline.records)
        or (baseline.records >= _FEWEST_TO_JUDGE and least < greatest and (beyond > 0.5).all())
        or (len(values) >= _FEWEST_TO_JUDGE and np.mean((values < low) | (values > high)) > _BEYOND_MOST)
    )
    size = _usual_size(values)
    if is_outside:
        now, was = _span_text(values.min(), values.max()), _span_text(least, greatest)
        claim = f"is {now} in the input, but was {was} in the run's data"
        if least < greatest and not 1 / _OTHER_UNITS < np.abs(values).max() / max(-least, greatest) < _OTHER_UNITS:
            claim += _UNITS_QUESTION
        yield claim
    elif size and baseline.size and not 1 / _OTHER_SCALE < size / baseline.size < _OTHER_SCALE:
        claim = f"is about {size:.3g} in size in the input, but was about {baseline.size:.3g} in the run's data"
        yield claim + _UNITS_QUESTION


def _span_text(least: float, greatest: float) -> str:
    low, high = f"{least:.4g}", f"{greatest:.4g}"
    return low if low == high else f"{low} to {high}"
