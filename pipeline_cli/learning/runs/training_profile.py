"""A run describes its data in a few figures for each field, to find drift: new input that is unlike that data.

The warning `drift` is given for a field that the model needs, in these cases:

- It is missing in 30 points more of the records.
- It is a category, and 10 points more of the records have a new value than the run's own rare values suggest.
- It is a number, and 5% of its values lie well outside its range, or half lie outside its middle 99%, or its usual size
  is off by a factor of 4 in a way that no part of the run's data is.

Each test allows for chance, so a few rows must be far off, and a single record warns only of a number far outside its
range. The tests look for values that the run's data hardly had, and not for other proportions, so a part of that data,
such as one class or one month, is no drift. A forecast's time is not judged, since it moves on. `pipe diff` shows such
changes.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError

from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.kinds import VALUE
from pipeline_cli.core.wording import listing, quoted
from pipeline_cli.io.atomic_writes import write_text
from pipeline_cli.io.tables.columns import Column, Dense, factorize, is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.snapshots.profiles import category_hash

# Rows. More would only cost time.
_ROWS_SAMPLED = 200_000
# A field with more values is taken for an id or free text.
_MOST_CATEGORIES = 5000
# Fewer values say too little of a range or a size.
_FEWEST_TO_JUDGE = 20
# A difference that chance would give more often than this is no drift.
_UNLIKELY = 1e-4
# The least shares of the input that are worth a warning, over those to be expected: of gaps,
_MISSING = 0.3
# of new categories,
_UNSEEN = 0.1
# of numbers well outside the run's range,
_FAR_OUTSIDE = 0.05
# and of numbers only just outside it.
_OUTSIDE = 0.5
# In lengths of the run's range: how far past it is well outside,
_MARGIN = 0.1
# how far a few records must all be to tell anything,
_MARGIN_OF_FEW = 0.5
# and the same where the run's numbers have a long tail, whose next value may be much larger.
_MARGIN_OF_FEW_IN_A_TAIL = 20
# Numbers have a long tail if their range is this many times their median size.
_LONG_TAIL = 3
# The share of the run's numbers that counts as its smallest, and as its largest.
_EXTREME_SHARE = 0.02
# The share of the run's numbers that lies outside the percentiles of `bounds`.
_STRAY_SHARE = 0.01
# The ratio of median sizes that suggests other units, where the range has not changed.
_OTHER_SCALE = 4
# The ratio of the greatest sizes that suggests them, where it has.
_OTHER_UNITS = 1.5
_UNITS_QUESTION = ". Are the units the same?"

Additions = TypeVar("Additions", bound=BaseModel)


class FieldProfile(BaseModel):
    """What one field was like in the run's data."""

    records: int
    missing: int
    # For numbers: the least, the 0.5th and 99.5th percentiles and the greatest. Then the median size, zeros aside.
    bounds: tuple[float, float, float, float] | None = None
    size: float | None = None
    # Of those sizes: the smallest, and the two that cut off the extreme shares.
    sizes: tuple[float, float, float] | None = None
    # For categories: the hash of each, and the share of records to expect with another.
    categories: list[str] | None = None
    unseen: float = 0
    # For codes that are padded with zeros, such as 007: how many digits they all have.
    digits: int | None = None

    @property
    def present(self) -> int:
        return self.records - self.missing


class TrainingProfile(BaseModel):
    """What a run's data was like. Its folder keeps this. A kind of data may add keys, through `RunPart.profile`."""

    model_config = ConfigDict(extra="allow")

    fields: dict[str, FieldProfile]
    _path: Path | None = PrivateAttr(None)

    @classmethod
    def of(
        cls,
        table: Table,
        names: Collection[str],
        categories: Collection[str],
        additions: Mapping[str, Any] | None = None,
    ) -> TrainingProfile:
        """Of all splits, since `validate` has compared those with each other."""
        rows = np.arange(table.length)
        singles = [name for name in names if table.fields[name].shape == () and table.fields[name].kind == VALUE]
        fields = {name: _field_profile(table.columns[name], rows, name in categories) for name in sorted(singles)}
        return cls(fields=fields, **additions or {})

    @classmethod
    def load(cls, path: Path) -> TrainingProfile:
        """With no file it is empty, and finds no drift."""
        try:
            profile = cls.model_validate_json(path.read_bytes()) if path.exists() else cls(fields={})
        except ValidationError:
            raise _damaged(path) from None
        profile._path = path
        return profile

    def additions(self, model: type[Additions]) -> Additions:
        """The added keys that `model` declares. Raises PipeError."""
        try:
            return model.model_validate(self.model_extra)
        except ValidationError:
            raise _damaged(self._path) from None

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json(exclude_none=True) + "\n")

    def drift(self, table: Table, names: Collection[str]) -> Iterator[str]:
        rows = np.arange(table.length)
        for name, profile in self.fields.items():
            if name not in names or table.fields[name].shape != ():
                continue
            column = table.columns[name]
            # Of many single records, some have a gap or a new value by chance. Only one that is far out tells anything.
            if table.length > 1 or (isinstance(column, Dense) and _is_far_out(profile, float(column.take(rows)[0]))):
                yield from (f"'{name}' {claim}" for claim in _differences(profile, column, rows))


def _damaged(path: Path | None) -> PipeError:
    hint = "Delete this file to predict with no check for drift."
    return refusal("bad-run", "the description of the training data is damaged", path, hint=hint)


def _field_profile(column: Column, rows: np.ndarray, is_category: bool) -> FieldProfile:
    present = rows[~is_missing(column, rows)]
    profile = FieldProfile(records=len(rows), missing=len(rows) - len(present))
    if isinstance(column, Dense) and not is_category:
        values = _finite(column, present)
        if len(values):
            low, high = np.quantile(values, [0.005, 0.995], method="nearest").tolist()
            profile.bounds = float(values.min()), low, high, float(values.max())
        if len(sizes := _sizes(values)):
            small, large = np.quantile(sizes, [_EXTREME_SHARE, 1 - _EXTREME_SHARE], method="nearest").tolist()
            profile.size, profile.sizes = float(np.median(sizes)), (float(sizes.min()), small, large)
        return profile
    sampled = factorize(column, _sample(present))[1]
    profile.digits = _padded_length([label for label in sampled if isinstance(label, str)])
    if 0 < len(sampled) <= _MOST_CATEGORIES:
        indices, labels = factorize(column, present)
        # As Good and Turing found, the values that occur once tell how often a new one comes.
        profile.categories = sorted(map(category_hash, labels))
        profile.unseen = np.count_nonzero(np.bincount(indices) == 1) / len(present)
    return profile


def _padded_length(words: list[str]) -> int | None:
    """The length to which zeros pad the words that are all digits. None if none is padded, or not all alike."""
    codes = [word for word in words if word.isascii() and word.isdigit()]
    lengths = {len(code) for code in codes if code.startswith("0") and len(code) > 1}
    return min(lengths) if lengths and lengths == {min(map(len, codes))} else None


def _sample(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // _ROWS_SAMPLED + 1]


def _finite(column: Dense, rows: np.ndarray) -> np.ndarray:
    values = column.take(rows).astype(np.float64)
    return np.asarray(values[np.isfinite(values)])


def _sizes(values: np.ndarray) -> np.ndarray:
    """The absolute values, zeros aside. Empty for a few values, or for codes, of which any may be the commonest."""
    sizes = np.abs(values[values != 0])
    return np.asarray(sizes if len(np.unique(_sample(sizes))) >= _FEWEST_TO_JUDGE else sizes[:0])


def _is_excess(count: int, total: int, expected: float, least: float, trained: int) -> bool:
    """Whether the input's share is at least `least` over the one expected, and over what chance would give.

    The expected share was itself measured on `trained` records, so this is the G-test of two samples.
    """
    share = count / total
    if share < min(expected + least, 1) or share <= expected:
        return False
    pooled = (count + expected * trained) / (total + trained)
    return total * _divergence(share, pooled) + trained * _divergence(expected, pooled) > -math.log(_UNLIKELY)


def _divergence(share: float, other: float) -> float:
    """Kullback and Leibler's, between two shares."""
    return sum(own * math.log(own / theirs) for own, theirs in ((share, other), (1 - share, 1 - other)) if own > 0)


def _differences(profile: FieldProfile, column: Column, rows: np.ndarray) -> Iterator[str]:
    present, usual = rows[~is_missing(column, rows)], profile.missing / max(profile.records, 1)
    missing = len(rows) - len(present)
    if _is_excess(missing, len(rows), usual, _MISSING, profile.records):
        share = _share_text(missing / len(rows))
        yield f"is missing in {share} of the input, against {_share_text(usual)} in the run's data"
    if len(present) and profile.categories is not None:
        yield from _category_differences(profile, column, _sample(present))
    elif isinstance(column, Dense) and (claim := _number_difference(profile, _finite(column, present))):
        yield claim


def _share_text(share: float) -> str:
    """As a percentage, which rounding never makes the whole."""
    if share == 1:
        return "all"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def _category_differences(profile: FieldProfile, column: Column, rows: np.ndarray) -> Iterator[str]:
    (indices, labels), known = factorize(column, rows), set(profile.categories or ())
    counts = np.bincount(indices)
    new = sorted((n for n, label in enumerate(labels) if category_hash(label) not in known), key=lambda n: -counts[n])
    count = int(counts[new].sum())
    # Free text and names are new as a rule.
    if profile.unseen < 0.5 and _is_excess(count, len(rows), profile.unseen, _UNSEEN, profile.present):
        examples = listing([quoted(labels[n]) for n in new], 3)
        yield f"has values that the run's data never had in {_share_text(count / len(rows))} of the input: {examples}"


def _number_difference(profile: FieldProfile, values: np.ndarray) -> str | None:
    if profile.bounds is None or not len(values):
        return None
    least, low, high, greatest = profile.bounds
    if _is_outside(profile, values, least, greatest):
        now, was = _span_texts((values.min(), values.max()), (least, greatest))
        claim = f"is {now} in the input, but was {was} in the run's data"
        is_rescaled = least < greatest and values.any()
        if is_rescaled and not 1 / _OTHER_UNITS < np.abs(values).max() / max(-least, greatest) < _OTHER_UNITS:
            claim += _UNITS_QUESTION
        return claim
    if _is_of_another_size(profile, sizes := _sizes(values)):
        claim = f"is about {np.median(sizes):.3g} in size in the input, but was about {profile.size:.3g}"
        return f"{claim} in the run's data{_UNITS_QUESTION}"
    # One stray value, such as 999, stretches the run's range over almost any input.
    outside = values[(values < low) | (values > high)]
    if (low, high) == (least, greatest) or not _are_new(outside, profile, _STRAY_SHARE):
        return None
    if _is_excess(len(outside), len(values), _STRAY_SHARE, _OUTSIDE, profile.present):
        usual, share = _span_texts((low, high))[0], _share_text(len(outside) / len(values))
        return f"is outside {usual} in {share} of the input, but hardly ever was in the run's data"
    return None


def _are_new(values: np.ndarray, profile: FieldProfile, share: float) -> bool:
    """Whether there are more distinct values than that share of the run's records could have had."""
    return len(np.unique(values)) > max(share * profile.present + 1, _FEWEST_TO_JUDGE / 2)


def _is_outside(profile: FieldProfile, values: np.ndarray, least: float, greatest: float) -> bool:
    """Whether too many of the values lie outside the run's range for chance."""
    rounding = _rounding(least, greatest)
    past, length = np.maximum(least - values, values - greatest), max(greatest - least, rounding)
    for margin, share in ((_MARGIN * length, _FAR_OUTSIDE), (min(rounding, _MARGIN * length), _OUTSIDE)):
        if _is_excess(int(np.sum(past > margin)), len(values), 0, share, profile.present):
            return True
    return _is_far_out(profile, float(values[past.argmin()]))


def _is_far_out(profile: FieldProfile, value: float) -> bool:
    """Whether a number lies so far outside the run's range that a few like it are no chance."""
    if profile.bounds is None or profile.present < _FEWEST_TO_JUDGE:
        return False
    least, greatest = profile.bounds[0], profile.bounds[-1]
    length = max(greatest - least, _rounding(least, greatest))
    has_tail = profile.size is None or length > _LONG_TAIL * profile.size
    margin = _MARGIN_OF_FEW_IN_A_TAIL if has_tail else _MARGIN_OF_FEW
    return least < greatest and max(least - value, value - greatest) > margin * length


def _rounding(least: float, greatest: float) -> float:
    """A float32 and a float64 of one number in this range differ by less than this."""
    return 1e-6 * max(abs(least), abs(greatest), 1e-300)


def _is_of_another_size(profile: FieldProfile, sizes: np.ndarray) -> bool:
    """Whether most sizes are like the run's most extreme, and cannot simply be those records of its data."""
    if not (len(sizes) and profile.size and profile.sizes):
        return False
    if 1 / _OTHER_SCALE < np.median(sizes) / profile.size < _OTHER_SCALE:
        return False
    smallest, small, large = profile.sizes
    extreme = sizes[sizes < small] if np.median(sizes) < profile.size else sizes[sizes > large]
    is_new = _are_new(extreme, profile, _EXTREME_SHARE) or (extreme < smallest / 2).any()
    return bool(is_new) and _is_excess(len(extreme), len(sizes), _EXTREME_SHARE, _OUTSIDE, profile.present)


def _span_texts(*spans: tuple[float, float]) -> list[str]:
    """Ranges, with as many digits as it takes to tell their ends apart."""
    ends = {end for span in spans for end in span}
    digits = next((count for count in range(4, 17) if len({f"{end:.{count}g}" for end in ends}) == len(ends)), 17)
    if digits > 4:
        # So many digits are easier to read with no exponent.
        digits = max(digits, min(len(f"{max(map(abs, ends)):.0f}"), 17))
    return [" to ".join(dict.fromkeys(f"{end:.{digits}g}" for end in span)) for span in spans]
