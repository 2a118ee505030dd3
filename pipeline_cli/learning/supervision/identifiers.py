"""Finds ids and row numbers, from which a model would learn the order of the file, or nothing."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from pipeline_cli.core.kinds import VALUE
from pipeline_cli.io.tables.columns import Column, Dense, Text, factorize
from pipeline_cli.io.tables.table import Table

# More rows would only cost time.
_ROWS_SAMPLED = 200_000
# Fewer rows say too little.
_FEWEST_TO_JUDGE = 8
# The share of distinct values from which a field is an id.
_NEARLY_UNIQUE = 0.8
# With no telling name, this many records must count exactly, or this many be distinct and close together.
_FEWEST_COUNTING = 50
_FEWEST_CROWDED = 200
# The mean distance between such numbers that is still close.
_WIDEST_SPACING = 5
_YEARS = range(1000, 2200)
# Where more of a table's rows would have a twin by chance alone, equal rows are separate observations, and no copies.
_MOST_TWINS_BY_CHANCE = 0.02
# In bytes, on average.
_SHORTEST_SENTENCE = 30
# These match a name's words, in lower case and with single spaces.
_ROW_NAME = re.compile(
    r"(unnamed|level|index level) \d+( \d+)?|(row|record|line|serial|sample|obs|case|sl|sr|s) ?(no|nr|num|number|id)"
    r"|((row|record|sample|orig|original|old|df) ?)?(index|idx)|id|no|nr|row|row ?names?|"
)
_ID_NAME = re.compile(r".+ id|id .+")
_KEY_NAME = re.compile(r"(.+ )?(id|uid|uuid|guid)|id .+|key")
_MEASURE_NAME = re.compile(r"[txy]|(.+ )?(age|year|yr|quarter|month|week|day|date|hour|minute|second|time)s?( .+)?")


def why_identifier(table: Table, name: str, column: Column, rows: np.ndarray, *, is_alone: bool) -> str | None:
    """Why the field is no feature, if it is none. `rows` are trained on; `is_alone` if there is no other field."""
    if isinstance(column, Dense):
        return "it numbers the rows" if _is_row_index(table, name, column, is_alone) else None
    if len(rows) < _FEWEST_TO_JUDGE:
        return None
    rows = rows[:: -(-len(rows) // _ROWS_SAMPLED)]
    is_unique = len(factorize(column, rows)[1]) > _NEARLY_UNIQUE * len(rows)
    return "its text differs in nearly every record" if is_unique else None


def is_lasting_id(table: Table, name: str, rows: np.ndarray) -> bool:
    """Whether the field is named as an id and tells the rows apart. A row's number would not last."""
    field, rows = table.fields[name], rows[:_ROWS_SAMPLED]
    if field.shape or field.kind != VALUE or not (field.is_text or field.is_integer):
        return False
    words = _words(name)
    is_named_so = _KEY_NAME.fullmatch(words) and (words == "id" or not _ROW_NAME.fullmatch(words))
    return bool(is_named_so) and _are_distinct([factorize(table.columns[name], rows)[0]])


def repeat_by_chance(table: Table, hashes: Mapping[str, np.ndarray]) -> bool:
    """Whether some fields have too few values to tell rows apart. `hashes` has each field's, one for each row."""
    if any(_is_long_text(table.columns.get(name)) for name in hashes):
        return False
    return bool(table.length * np.prod([*map(_chance_of_agreeing, hashes.values())]) > _MOST_TWINS_BY_CHANCE)


def _chance_of_agreeing(hashes: np.ndarray) -> float:
    """For two different rows."""
    counts = np.unique(hashes, return_counts=True)[1]
    return float(np.sum(counts * (counts - 1)) / max(len(hashes) * (len(hashes) - 1), 1))


def _is_long_text(column: Column | None) -> bool:
    """Nobody writes the same sentence twice by chance."""
    return isinstance(column, Text) and bool(np.mean((column.ends - column.starts)[column.codes]) >= _SHORTEST_SENTENCE)


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _is_row_index(table: Table, name: str, column: Dense, is_alone: bool) -> bool:
    """Judged on the whole source, since the spec's split and filters come after the numbering."""
    words = _words(name)
    is_first = name == next(iter(table.fields), None)
    # Where a file has no header at all, its second column has no name either.
    is_unnamed = is_first and name in ("column_1", "...1", "X") and not {"column_2", "Y"} & set(table.fields)
    is_row_name, is_id_name = bool(_ROW_NAME.fullmatch(words)), bool(_ID_NAME.fullmatch(words))
    if column.dtype.kind == "b" or not (is_first or is_row_name or is_id_name):
        return False
    positions = np.arange(min(table.length, _ROWS_SAMPLED))
    values = column.take(positions)
    positions, values = positions[np.isfinite(values)], values[np.isfinite(values)]
    if len(values) < 2 or values.min() < 0 or (values != np.floor(values)).any():
        return False
    files = np.searchsorted(np.cumsum(table.origins.sizes if table.origins else []), positions, side="right")
    by_file = np.split(values, np.flatnonzero(np.diff(files)) + 1)
    by_split = [values[np.isin(positions, rows)] for rows in table.splits.values()] if table.splits else [values]
    if is_row_name or (is_unnamed and name != "X"):
        # Tables that were joined end to end count from the start again.
        return _are_distinct(by_file) or _are_distinct(by_split) or np.mean(np.diff(values) == 1) > _NEARLY_UNIQUE
    if is_id_name:
        # The same shops in each day's file are categories.
        return _are_distinct(by_split)
    if is_alone or (_MEASURE_NAME.fullmatch(words) and not is_unnamed):
        return False
    return _look_like_counts(by_split) or _look_like_counts(by_file)


def _are_distinct(parts: list[np.ndarray]) -> bool:
    """A few records may have been copied."""
    return sum(len(np.unique(part)) for part in parts) >= 0.95 * sum(map(len, parts))


def _look_like_counts(parts: list[np.ndarray]) -> bool:
    """Measurements that lay so close together would repeat."""
    parts = [np.sort(part) for part in parts if len(part)]
    total = sum(map(len, parts))
    if not all(np.diff(part).all() for part in parts):
        return False
    if all(part[0] <= 1 and part[-1] - part[0] == len(part) - 1 for part in parts):
        return total >= _FEWEST_COUNTING
    are_years = all(int(part[0]) in _YEARS and int(part[-1]) in _YEARS for part in parts)
    largest = max(parts, key=len)
    is_crowded = len(largest) >= _FEWEST_CROWDED and largest[-1] - largest[0] < _WIDEST_SPACING * total
    return bool(is_crowded) and not are_years
