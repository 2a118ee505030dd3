"""Turns a column of CSV strings into numbers, booleans or text, and says which cells do not fit."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline_cli.core.options import Scalar
from pipeline_cli.io.tables.arrow import (
    among,
    mask_to_arrow,
    matches,
    string_buffers,
    strings_to_arrow,
    to_numpy,
    to_text,
)
from pipeline_cli.io.tables.cells import CellKind, Cells, spelling
from pipeline_cli.io.tables.markers import FALSE_WORDS, MISSING, TRUE_WORDS
from pipeline_cli.io.tables.numerals import NUMBER, is_grouped, plain_amounts, plain_numbers
from pipeline_cli.sources.csv.blocks import PADDING

# Arrow is slow to fail, so a cast is first tried on a few cells.
_TRIAL = 32


@dataclass(frozen=True)
class ColumnRule:
    """How to read one column."""

    dtype: str | None
    default: Scalar | None
    markers: tuple[str, ...]
    decimal: str | None
    thousands: str | None
    # Whether spaces around unquoted values are gone already.
    unpadded: bool = False
    # Whether a declared integer or boolean may be missing, as it may in a run's new data.
    allows_gaps: bool = False


@dataclass(frozen=True)
class TypedColumn:
    """One block's cells of a column, once they have a type."""

    cells: Cells
    # Cells that do not fit the declared type.
    unfit: np.ndarray | None = None
    # The first cell whose point may group thousands.
    ambiguous: int | None = None


def type_column(strings: pa.Array, rule: ColumnRule) -> TypedColumn:
    if rule.dtype == "string" or (rule.dtype is None and isinstance(rule.default, str)):
        return TypedColumn(_text(strings, rule))
    if not (rule.markers or rule.thousands or rule.decimal == "," or rule.dtype == "bool"):
        values = _numbers(strings, declared=rule.dtype is not None)
        if values is not None and not (values.dtype.kind == "f" and np.isnan(values).any()):
            return _full_column(values, np.zeros(len(values), bool), rule)
    trimmed = pc.utf8_trim(strings, PADDING)
    missing = among(trimmed, MISSING + rule.markers)
    present = trimmed.filter(mask_to_arrow(~missing))
    rows = np.flatnonzero(~missing)
    if rule.dtype is not None:
        return _declared(present, missing, rule)
    if not len(present) and rule.default is not None:
        return _full_column(np.zeros(0, int), missing, rule)
    if not len(present):
        # Other rows may yet make this a text column, where NA stays as written.
        return TypedColumn(Cells(_text(strings, rule).values, CellKind(gaps=True), missing))
    lowered = pc.ascii_lower(present)
    if among(lowered, ("true", "false")).all():
        cells = _full_column(among(lowered, ("true",)), missing, rule).cells
        return TypedColumn(replace(cells, kind=replace(cells.kind, spelling=present[0].as_py())))
    values = _numbers(plain_numbers(present, rule.decimal, rule.thousands), declared=False)
    if values is not None:
        return replace(_full_column(values, missing, rule), ambiguous=_first_ambiguous(present, rows, rule))
    return TypedColumn(_text(strings, rule))


def _text(strings: pa.Array, rule: ColumnRule) -> Cells:
    encoded = strings.dictionary_encode()
    words = encoded.dictionary if rule.unpadded else pc.utf8_trim(encoded.dictionary, PADDING)
    codes = to_numpy(encoded.indices)
    if rule.markers or rule.default is not None:
        codes = np.where(among(words, ("", *rule.markers))[codes], len(words), codes)
        words = pa.concat_arrays([words, strings_to_arrow([spelling(rule.default).decode()])])
    return Cells(to_text(codes, words), CellKind("text"))


def _numbers(strings: pa.Array, *, declared: bool) -> np.ndarray | None:
    """The cells as int64 or float64, or None if one is no number or would lose digits."""
    bounds, data = string_buffers(strings)
    if not len(strings) or not len(data):
        return None
    first = data.take(bounds[:-1], mode="clip")
    zeros = np.flatnonzero(first == ord("0"))
    zeros = zeros[bounds[zeros + 1] - bounds[zeros] > 1]
    second = data[bounds[zeros] + 1]
    # Arrow reads 0x1F as a number, and +5 only as a float.
    if ((second == ord("x")) | (second == ord("X"))).any() or (first == ord("+")).any():
        return None
    # A leading zero marks a code, such as 007.
    if not declared and ((second >= ord("0")) & (second <= ord("9"))).any():
        return None
    for target in (pa.int64(), pa.float64()):
        try:
            strings.slice(0, _TRIAL).cast(target)
            values = to_numpy(strings.cast(target))
        except pa.ArrowInvalid:
            continue
        if not declared and target == pa.float64() and not max(values.max(), -values.min()) < 2**53:
            # Ids too long for a float, and hashes such as 12e3456, are text.
            lossy = matches(strings, r"^-?\d+$") & (np.abs(values) >= 2**53)
            if (lossy | np.isinf(values) & matches(strings, r"\d")).any():
                return None
        return values
    return None


def _first_ambiguous(present: pa.Array, rows: np.ndarray, rule: ColumnRule) -> int | None:
    if rule.decimal != "," or rule.thousands or not to_numpy(pc.match_substring(present, ".")).any():
        return None
    grouped = is_grouped(present, ".")
    return int(rows[np.argmax(grouped)]) if grouped.any() else None


def _declared(present: pa.Array, missing: np.ndarray, rule: ColumnRule) -> TypedColumn:
    rows, values = np.flatnonzero(~missing), None
    if rule.dtype == "bool":
        lowered = pc.ascii_lower(present)
        fits = among(lowered, TRUE_WORDS + FALSE_WORDS)
        values = among(lowered, TRUE_WORDS)[fits]
    else:
        plain = plain_amounts(present, rule.decimal, rule.thousands)
        fits = matches(plain, NUMBER)
        if "int" in str(rule.dtype):
            # Only whole numbers that a float holds may go through one.
            plain = pc.replace_substring_regex(plain, r"\.0*$", "")
            fits &= matches(plain, r"^-?0*(\d{1,18}|[1-8]\d{18}|9[01]\d{17}|92[01]\d{16})$")
        values = _numbers(plain.filter(mask_to_arrow(fits)), declared=True)
    unfit = np.zeros(len(missing), bool)
    unfit[rows[~fits]] = True
    typed = _full_column(np.zeros(0, int) if values is None else values, missing | unfit, rule)
    unfit = unfit if typed.unfit is None else unfit | typed.unfit
    return TypedColumn(typed.cells, unfit, ambiguous=_first_ambiguous(present, rows, rule))


def _full_column(present: np.ndarray, missing: np.ndarray, rule: ColumnRule) -> TypedColumn:
    """The whole column from the values that are present, with the rule's default and in its dtype."""
    if codes := [float(marker) for marker in rule.markers if re.fullmatch(NUMBER, marker)]:
        # A marker such as -999 also stands for -999.0.
        is_code = np.isin(present, codes) & (present.dtype != bool)
        missing = missing.copy()
        missing[~missing] = is_code
        present = present[~is_code]
    values = present
    if missing.any():
        default = 0 if rule.default is None else rule.default
        is_bool = present.dtype == bool or (isinstance(default, bool) and not len(present))
        values = np.full(len(missing), default, bool if is_bool else np.result_type(present, np.asarray(default)))
        values[~missing] = present
    gaps = missing if rule.default is None else np.zeros(len(missing), bool)
    if rule.dtype is None:
        return TypedColumn(Cells.of_numbers(values, gaps))
    if rule.dtype.startswith("float"):
        unfit = np.isfinite(values) & (np.abs(values) > float(np.finfo(rule.dtype).max))
        return TypedColumn(Cells.of_numbers(np.where(unfit, 0.0, values), gaps, rule.dtype), unfit)
    unfit = np.zeros(len(gaps), bool) if rule.allows_gaps else gaps
    if rule.dtype != "bool":
        bounds = np.iinfo(rule.dtype)
        unfit = unfit | (values < bounds.min) | (values > bounds.max) | (values != np.floor(values))
        unfit |= values.dtype.kind == "f" and np.abs(values) >= 2**53
    return TypedColumn(
        Cells.of_numbers(np.where(unfit, 0, values).astype(rule.dtype), gaps & ~unfit, rule.dtype), unfit
    )
