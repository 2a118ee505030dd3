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
from pipeline_cli.diagnostics import listing, quoted, refusal
from pipeline_cli.tables.columns import Column, Dense, factorize, is_missing
from pipeline_cli.tables.table import Table
from pipeline_cli.versions.profiles import category_hash

_ROWS_SAMPLED, _MOST_CATEGORIES = 200_000, 5000
_FEWEST_TO_JUDGE, _OTHER_SCALE, _UNLIKELY = 20, 4, 1e-4
# The least shares of the input that are worth a warning, over those to be expected.
_MISSING, _UNSEEN, _BEYOND_ALL, _BEYOND_MOST = 0.3, 0.1, 0.05, 0.5
_OTHER_UNITS, _QUESTION = 1.5, ". Are the units the same?"


class _Seen(BaseModel):
    records: int
    missing: int
    # For numbers: the least, the 0.5th and 99.5th percentiles and the greatest, and the usual size of one but 0.
    bounds: tuple[float, float, float, float] | None = None
    size: float | None = None
    # For categories: the hash of each, and the share of records to expect with another.
    categories: list[str] | None = None
    unseen: float = 0


class Familiar(BaseModel):
    fields: dict[str, _Seen]

    @classmethod
    def of(cls, table: Table, names: Collection[str], categories: Collection[str]) -> Familiar:
        """Of all splits, since `validate` has held those to each other."""
        rows = np.arange(table.length)
        singles = [name for name in names if table.fields[name].shape == () and table.fields[name].kind == "value"]
        return cls(fields={name: _seen(table.columns[name], rows, name in categories) for name in sorted(singles)})

    @classmethod
    def load(cls, path: Path) -> Familiar:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError:
            hint = "Delete this file to predict with no check for drift."
            raise refusal("bad-run", "the description of the training data is damaged", path, hint=hint) from None

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json(exclude_none=True) + "\n")

    def drift(self, table: Table, names: Collection[str]) -> Iterator[str]:
        rows = np.arange(table.length)
        for name, seen in self.fields.items():
            if name in names and table.fields[name].shape == ():
                yield from (f"'{name}' {claim}" for claim in _unlike(seen, table.columns[name], rows))


def _seen(column: Column, rows: np.ndarray, is_category: bool) -> _Seen:
    present = rows[~is_missing(column, rows)]
    seen = _Seen(records=len(rows), missing=len(rows) - len(present))
    if isinstance(column, Dense) and not is_category:
        if len(values := _finite(column, present)):
            low, high = np.quantile(values, [0.005, 0.995], method="nearest").tolist()
            seen.bounds, seen.size = (float(values.min()), low, high, float(values.max())), _usual_size(values)
    elif len(present) and len(factorize(column, _sample(present))[1]) <= _MOST_CATEGORIES:
        indices, labels = factorize(column, present)
        # As Good and Turing found, the values that occur once tell how often a new one comes.
        seen.categories = sorted(map(category_hash, labels))
        seen.unseen = np.count_nonzero(np.bincount(indices) == 1) / len(present)
    return seen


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


def _unlike(seen: _Seen, column: Column, rows: np.ndarray) -> Iterator[str]:
    present, usual = rows[~is_missing(column, rows)], seen.missing / max(seen.records, 1)
    missing = len(rows) - len(present)
    if _is_excess(missing, len(rows), usual, _MISSING, seen.records):
        share = f"{missing / len(rows):.0%} of the input" if len(present) else "all of the input"
        yield f"is missing in {share}, against {usual:.0%} in the run's data"
    if len(present) and seen.categories is not None:
        yield from _unlike_categories(seen, column, _sample(present))
    elif isinstance(column, Dense) and len(values := _finite(column, present)):
        yield from _unlike_numbers(seen, values)


def _unlike_categories(seen: _Seen, column: Column, rows: np.ndarray) -> Iterator[str]:
    (indices, labels), known = factorize(column, rows), set(seen.categories or ())
    counts = np.bincount(indices)
    new = sorted((n for n, it in enumerate(labels) if category_hash(it) not in known), key=lambda n: -counts[n])
    # Free text and names are new as a rule.
    if seen.unseen < 0.5 and _is_excess(count := int(counts[new].sum()), len(rows), seen.unseen, _UNSEEN, seen.records):
        examples = listing([quoted(labels[n]) for n in new], 3)
        yield f"has values that the run's data never had in {count / len(rows):.0%} of the input: {examples}"


def _unlike_numbers(seen: _Seen, values: np.ndarray) -> Iterator[str]:
    if seen.bounds is None:
        return
    least, low, high, greatest = seen.bounds
    beyond = np.maximum(least - values, values - greatest) / max(greatest - least, 1e-6 * abs(greatest), 1e-300)
    is_outside = (
        _is_excess(int(np.sum(beyond > 0.1)), len(values), 0, _BEYOND_ALL, seen.records)
        or (seen.records >= _FEWEST_TO_JUDGE and least < greatest and (beyond > 0.5).all())
        or (len(values) >= _FEWEST_TO_JUDGE and np.mean((values < low) | (values > high)) > _BEYOND_MOST)
    )
    size = _usual_size(values)
    if is_outside:
        span = " to ".join(dict.fromkeys(f"{it:.4g}" for it in (values.min(), values.max())))
        was = " to ".join(dict.fromkeys(f"{it:.4g}" for it in (least, greatest)))
        is_scaled = (
            least < greatest and not 1 / _OTHER_UNITS < np.abs(values).max() / max(-least, greatest) < _OTHER_UNITS
        )
        yield f"is {span} in the input, but was {was} in the run's data" + _QUESTION * is_scaled
    elif size and seen.size and not 1 / _OTHER_SCALE < size / seen.size < _OTHER_SCALE:
        yield f"is about {size:.3g} in size in the input, but was about {seen.size:.3g} in the run's data{_QUESTION}"
