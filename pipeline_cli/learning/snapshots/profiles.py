"""Describes a field's values in a few figures, none of which is a record's own, and says how they have changed."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import xxhash
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt

from pipeline_cli.core import fields as schema
from pipeline_cli.core.fields import Label, comparable, label_text
from pipeline_cli.core.kinds import BYTES, DATE, PATH, VALUE
from pipeline_cli.core.options import Share
from pipeline_cli.core.wording import listing, quoted
from pipeline_cli.io.tables.columns import Column, Dense, factorize, is_missing, to_bytes

# Figures of fewer values would give a record away.
_FEWEST_DESCRIBED = 10
# A field with more distinct values gets no shares. So many rows are enough to see that.
_MOST_CATEGORIES = 20
_ROWS_SAMPLED = 2000
# The least changes worth telling: of a share, of a mean in standard deviations, and of a spread as a factor.
_SHARE_STEP = 0.05
_MEAN_STEP = 0.2
_SPREAD_FACTOR = 1.5
# Chance hardly ever gives a change of this many standard errors.
_STANDARD_ERRORS = 3.5


class Profile(BaseModel):
    """What a lock keeps of one field: its type, its gaps, and its mean or its categories' shares."""

    model_config = ConfigDict(frozen=True)

    type: str
    missing: NonNegativeInt | None = None
    mean: FiniteFloat | None = None
    deviation: FiniteFloat | None = None
    # For a few categories, each one's share by the hash of its value.
    shares: dict[str, Share] | None = None
    # Those values, which are never saved.
    names: dict[str, str] = Field({}, exclude=True)


def type_text(field: schema.Field) -> str:
    return field.kind.name if field.kind in (DATE, PATH, BYTES) else str(field)


def category_hash(value: Label) -> str:
    """The same for a whole number that is held as a float."""
    return xxhash.xxh32_hexdigest(to_bytes(label_text(comparable(value), schema.Field())))


def profile(field: schema.Field, column: Column, *, describes: bool) -> Profile:
    if field.shape != () or field.kind == BYTES:
        return Profile(type=type_text(field))
    rows = np.flatnonzero(~is_missing(column, np.arange(len(column))))
    plain = Profile(type=type_text(field), missing=len(column) - len(rows) or None)
    if not describes or field.kind != VALUE or len(rows) < _FEWEST_DESCRIBED:
        return plain
    if isinstance(column, Dense) and field.dtype != "bool":
        return plain.model_copy(update=_moments(column.take(rows).astype(np.float64)))
    if len(factorize(column, rows[:: len(rows) // _ROWS_SAMPLED + 1])[1]) > _MOST_CATEGORIES:
        return plain
    indices, values = factorize(column, rows)
    if len(values) > min(_MOST_CATEGORIES, len(rows) // 3):
        return plain
    names, shares = {category_hash(value): str(value) for value in values}, np.bincount(indices) / len(rows)
    by_hash = dict(sorted(zip(map(category_hash, values), shares.round(3).tolist(), strict=True)))
    return plain.model_copy(update={"shares": by_hash, "names": names})


def _moments(values: np.ndarray) -> dict[str, float]:
    """Rounded to about a hundredth of the spread, so that a few more rows seldom change them."""
    values = values[np.abs(values) < 1e150]
    if len(values) < _FEWEST_DESCRIBED:
        return {}
    mean, deviation = float(values.mean()), float(values.std())
    digits = 1 - math.floor(math.log10(max(deviation, abs(mean) * 1e-6) or 1))
    return {"mean": round(mean, digits) + 0.0, "deviation": round(deviation, digits)}


def value_changes(name: str, old: Profile, new: Profile, sizes: tuple[int, int]) -> Iterator[str]:
    """`sizes` are the two tables' records."""
    # Data that has grown shares most of its records, so this errs towards silence.
    error = math.sqrt(sum(1 / max(size, 1) for size in sizes))

    def has_moved(was: float, now: float) -> bool:
        middle = (was + now) / 2
        return abs(now - was) > max(_SHARE_STEP, _STANDARD_ERRORS * error * math.sqrt(middle * (1 - middle)))

    old_size, new_size = sizes
    old_missing, new_missing = old.missing or 0, new.missing or 0
    if has_moved(old_missing / max(old_size, 1), new_missing / max(new_size, 1)) or (new_missing and not old_missing):
        before, after = f"{old_missing:,} of {old_size:,}", f"{new_missing:,} of {new_size:,}"
        yield f"'{name}' was missing in {before} records, and is in {after}"
    if old.mean is not None and new.mean is not None:
        narrow, wide = sorted((old.deviation or 0, new.deviation or 0))
        is_shifted = abs(new.mean - old.mean) > max(_MEAN_STEP, _STANDARD_ERRORS * error) * (narrow + wide) / 2
        if is_shifted or wide > narrow * max(_SPREAD_FACTOR, 1 + _STANDARD_ERRORS * error):
            yield f"'{name}' was {old.mean:g} ± {old.deviation or 0:g}, and is {new.mean:g} ± {new.deviation or 0:g}"
    if old.shares is not None and new.shares is not None:
        names, parts = old.names | new.names, []
        for key in {**old.shares, **new.shares}:
            value = quoted(names[key]) if key in names else "a value"
            if key not in old.shares or key not in new.shares:
                parts.append(f"{value} is {'new' if key in new.shares else 'gone'}")
            elif has_moved(old.shares[key], new.shares[key]):
                parts.append(f"{value} went from {old.shares[key]:.0%} to {new.shares[key]:.0%}")
        if parts:
            yield f"in '{name}', {listing(parts, 6)}"
