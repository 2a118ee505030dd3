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
    import pandas as pd

    # As text, times with zones or fractions of a second would sort wrongly.
    times = pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce")
    is_bad = times.isna()[indices]
    if is_bad.any():
        row = int(np.argmax(is_bad))
        raise UnfitValue(int(rows[row]), f"{quoted(values[indices[row]])} in '{name}' is not a date")
    return np.asarray(times.tz_localize(None).to_numpy()[indices])
