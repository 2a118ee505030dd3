"""A column as numbers that sort by time."""

from __future__ import annotations

import re

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.tables.columns import Column, Dense, factorize
from pipeline_cli.io.tables.values import UnfitValue

# Dates that do not sort as they are written.
_UNSORTABLE_DATE = re.compile(
    r"\d{1,2}[./-]\d{1,2}[./-]\d{2,4}\b|\d{1,2}[./-]\d{4}$|.*\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\d"
    r"|.*\d ?[ap]m\b|(jan(uary)?|feb(ruary)?|apr(il)?|aug(ust)?|dec(ember)?|mon(day)?|fri(day)?)$",
    re.IGNORECASE,
)
# What ISO 8601 lets a date or a time leave out, and how to write it in full.
_SHORT_FORMS = (
    (r"^(\d{4}-\d\d)$", r"\1-01"),
    (r"^(\d{4})(\d\d)(\d\d)", r"\1-\2-\3"),
    (r"([T ]\d\d)(\d\d)", r"\1:\2"),
    (r"([T ]\d\d:\d\d)(\d\d)", r"\1:\2"),
)


def times_of(name: str, column: Column, rows: np.ndarray) -> np.ndarray:
    """Numbers stay, ISO dates in text become datetime64, and other text gives its rank.

    Raises SpecError, or UnfitValue with a position.
    """
    if isinstance(column, Dense):
        return column.take(rows)
    indices, values = factorize(column, rows)
    for value in map(str, values[:100]):
        if _UNSORTABLE_DATE.match(value):
            message = f"'{name}' has dates such as {quoted(value)}, which do not sort by time"
            raise SpecError("invalid-value", message, f"Declare it in the source, as `columns: {{{name}: date}}`.")
    if not (values and re.match(r"\d{4}-\d\d-\d\d", str(values[0]))):
        return indices
    # As text, times with zones or fractions of a second would sort wrongly.
    times = _iso_times(list(map(str, values)))[indices]
    is_bad = np.isnat(times)
    if is_bad.any():
        row = int(np.argmax(is_bad))
        raise UnfitValue(int(rows[row]), f"{quoted(values[indices[row]])} in '{name}' is not a date")
    return times


def _iso_times(texts: list[str]) -> np.ndarray:
    """In UTC, with NaT for what is no date. In microseconds, which span all years, unless a text is finer."""
    import pyarrow.compute as pc

    from pipeline_cli.io.tables.arrow import filled, strings_to_arrow
    from pipeline_cli.io.tables.dates.layouts import UNREAD
    from pipeline_cli.io.tables.dates.parsing import parse_dates

    words = pc.utf8_trim_whitespace(strings_to_arrow(texts))
    seconds = parse_dates(words, "%Y-%m-%d").seconds
    if (seconds == UNREAD).any():
        for short, full in _SHORT_FORMS:
            words = pc.replace_substring_regex(words, short, full)
        seconds = parse_dates(words, "%Y-%m-%d").seconds
    times = np.where(seconds == UNREAD, np.datetime64("NaT", "s"), seconds.astype("M8[s]"))
    [digits] = pc.extract_regex(words, r"[.,](?P<digits>\d{1,9})").flatten()
    nanoseconds = filled(pc.utf8_rpad(digits, 9, "0").cast("int64"))
    if (nanoseconds % 1000).any():
        return np.asarray(times + nanoseconds.astype("m8[ns]"))
    return np.asarray(times + (nanoseconds // 1000).astype("m8[us]"))
