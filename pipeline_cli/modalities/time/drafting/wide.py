"""Recognises the two wide layouts: a column for each series, and a column for each period."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.io.tables.columns import Dense
from pipeline_cli.io.tables.dates.layouts import UNREAD
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.time.drafting.columns import is_counter, unit_named
from pipeline_cli.modalities.time.drafting.times import CLOCK, Time, read_dates
from pipeline_cli.sources.reading.reshaping import numbers_in

# Fewer columns than this are no run of periods, whatever their names.
_FEWEST_PERIODS = 4
# A name such as 1990, `d_12` or `V3`.
_NUMBERED = re.compile(r"(\D*)(0|[1-9][0-9]{0,3})")
_HOUR = re.compile(r"(?i)(|h|hr|he|hour[ _]?)([01]?[0-9]|2[0-4])")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


@dataclass(frozen=True)
class WideColumns:
    """The columns that are to become rows."""

    columns: list[str]
    # What stands before the number in each name.
    prefix: str = ""
    # None unless the names are dates.
    dates: Time | None = None

    @property
    def are_years(self) -> bool:
        return all(re.fullmatch(r"[12]\d{3}", name.removeprefix(self.prefix)) for name in self.columns)


def period_columns(table: Table, names: Sequence[str], format: str | None) -> WideColumns | None:
    """None unless most of the columns are named by dates, or by numbers that count up evenly."""
    fewest = max(_FEWEST_PERIODS, len(names) / 2)
    names = [name for name in names if not _is_mostly_words(table, name)]
    numbered = [found for name in names if (found := _NUMBERED.fullmatch(name))]
    numbered = [found for found in numbered if found[1] == numbered[len(numbered) // 2][1]]
    if len(numbered) >= fewest and not format:
        steps = np.diff(sorted(int(found[2]) for found in numbered))
        return (
            WideColumns([found[0] for found in numbered], numbered[0][1])
            if np.mean(steps == steps.min()) > 0.5
            else None
        )
    dated = [name for name in names if re.search(r"\d\d", name)]
    fronts = {re.sub(r"\d.*", "", name) for name in dated}
    prefix = fronts.pop() if len(fronts) == 1 else ""
    dates = read_dates([name.removeprefix(prefix) for name in dated], format) if len(dated) >= fewest else None
    if dates is None:
        return None
    return WideColumns([name for name, at in zip(dated, dates.values, strict=True) if at != UNREAD], prefix, dates)


def columns_within(table: Table, names: Sequence[str], times: Sequence[Time]) -> tuple[str, WideColumns] | None:
    """For a row for each year with a column for each month, or a row for each day with one for each hour.

    Gives a name for what the columns are, and those.
    """
    if not times or not (own := times[0]).columns:
        return None
    names = [name for name in names if name not in own.columns]
    if own.declared is None:
        months = [name for name in names if name[:3].lower() in _MONTHS or name in map(str, range(1, 13))]
        return ("month", WideColumns(months)) if len(months) == 12 and unit_named(own.columns[0]) == "year" else None
    if len(clocks := list(filter(CLOCK.fullmatch, names))) >= _FEWEST_PERIODS:
        return "clock", WideColumns(clocks)
    hours = [found for name in names if (found := _HOUR.fullmatch(name))]
    return ("hour", WideColumns([found[0] for found in hours], hours[0][1])) if len(hours) == 24 else None


def measures(table: Table, names: Sequence[str]) -> list[str]:
    """Those that hold amounts, though perhaps with a slip that has made text of them."""
    return [name for name in names if not (_is_mostly_words(table, name) or _only_places_rows(table, name))]


def _is_mostly_words(table: Table, name: str) -> bool:
    if isinstance(table.columns[name], Dense):
        return table.fields[name].dtype == "bool" or table.fields[name].zone is not None
    numbers, is_unfit = numbers_in(table, name, None)
    return bool(np.count_nonzero(is_unfit) > np.count_nonzero(numbers == numbers))


def _only_places_rows(table: Table, name: str) -> bool:
    is_first = name == next(iter(table.fields))
    return (table.fields[name].is_integer and unit_named(name) is not None) or (is_first and is_counter(table, name))
