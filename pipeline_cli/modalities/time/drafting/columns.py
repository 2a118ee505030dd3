"""What a column's name and values tell of its part in a table of series."""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np

from pipeline_cli.core.kinds import DATE, VALUE
from pipeline_cli.io.tables.columns import Dense, factorize
from pipeline_cli.io.tables.table import Table

# By the part of a time, the words that name it.
_UNITS = {
    "year": "year yr yyyy jahr annee année ano año",
    "quarter": "quarter qtr quartal trimestre",
    "month": "month mnth mon mm monat mois mes monthofyear",
    "week": "week wk woche weekofyear",
    "day": "day dd dom tag jour dia dayofmonth",
    "hour": "hour hr hh stunde heure hora hourofday",
    "minute": "minute min",
    "time": "t time timestep step period cycle tick date datetime timestamp ts ds datum fecha",
    "cycle": "weekday dayofweek dow wday dayofyear season holiday workingday weekend",
}
_UNIT_OF_WORD = {word: unit for unit, words in _UNITS.items() for word in words.split()}
# Words that may follow a unit in a name, as in `week_no` or `time_idx`.
_FILLERS = {"no", "nr", "num", "number", "id", "idx", "index", "name", "ending", "start", "end"}
_SERIES_WORDS = re.compile(
    "series|id|key|code|no|nr|nbr|name|store|shop|branch|item|product|sku|article|dept|department|sensor|meter|device"
    "|station|site|plant|machine|unit|region|zone|area|country|state|city|symbol|ticker|account|customer"
)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name)]


def unit_named(name: str) -> str | None:
    """The part of a time that a column is named for: "time" for any whole one, and "cycle" for one that tells none."""
    words = _words(name)
    while len(words) > 1 and words[-1] in _FILLERS:
        words.pop()
    if not words or "per" in words:
        return None
    # Such short words may be anything after another, as in `temp_min` and `rain_mm`.
    last = words[-1] if len(words[-1]) > 3 or words[-1] in ("day", "ts") else ""
    return _UNIT_OF_WORD.get("".join(words)) or _UNIT_OF_WORD.get(last)


def is_named_as_series(name: str) -> bool:
    return any(map(_SERIES_WORDS.fullmatch, _words(name)[-1:]))


def single_columns(table: Table) -> list[str]:
    """Those with one plain value for each row."""
    return [name for name, it in table.fields.items() if it.shape == () and it.kind in (VALUE, DATE)]


def codes_of(table: Table, name: str) -> np.ndarray:
    """For each row, the number of its value among the column's distinct ones."""
    return factorize(table.columns[name], np.arange(table.length))[0]


def whole_numbers(table: Table, name: str) -> np.ndarray | None:
    """The distinct values that are present, in order. None unless there are some, and all are whole numbers."""
    column = table.columns[name]
    if not isinstance(column, Dense) or column.dtype == bool:
        return None
    values = np.unique(column.whole())
    values = values[np.isfinite(values)]
    return values if len(values) and (values == np.floor(values)).all() else None


def is_counter(table: Table, name: str) -> bool:
    """Whether it only numbers the rows, as an index that pandas saved does."""
    values = whole_numbers(table, name) if table.fields[name].is_integer else None
    return values is not None and values[0] in (0, 1) and len(values) == table.length == np.ptp(values) + 1


def unused_name(wanted: str, taken: Collection[str]) -> str:
    while wanted in taken:
        wanted += "_"
    return wanted
