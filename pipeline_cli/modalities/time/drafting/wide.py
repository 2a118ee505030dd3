"""Recognises the two wide layouts: a column for each series, and a column for each period."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.wording import listing, quoted
from pipeline_cli.io.tables.columns import Dense
from pipeline_cli.io.tables.dates.layouts import UNREAD
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.time.drafting.columns import is_counter, unit_named
from pipeline_cli.modalities.time.drafting.times import CLOCK, Time, read_dates
from pipeline_cli.sources.reading.reshaping import numbers_in

# Fewer columns than this are no run of periods, whatever their names.
_FEWEST_PERIODS = 4
# Numbered periods have a column for at least this share of the numbers from their first to their last.
_LEAST_SHARE_NUMBERED = 0.6
# A name such as 1990, `d_12` or `V3`.
_NUMBERED = re.compile(r"(\D*)(0|[1-9][0-9]{0,3})")
_HOUR = re.compile(r"(?i)(|h|hr|he|hour[ _]?)([01]?[0-9]|2[0-4])")
# Where a date may begin in a name such as `Sales Q1 2018`, before its first digit.
_WORD_START = re.compile(r"^|(?<![A-Za-z])[A-Za-z]|[A-Z]|$")
# A year with one more number, in either order.
_YEAR_AND_PART = re.compile(r"(?P<part>\d\d?)[\W_]+(?P<year>\d{4})|(?P<first>\d{4})[\W_]*(?P<last>\d\d?)")
# Short words for weeks, halves, terms and accounting periods, at the end of a prefix.
_OTHER_PERIOD = re.compile(r"(?i)(?<![a-z])([ck]?w|hy?|half|half.?year|s|sem|semester|t|term|q|p)[\W_]*$")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


@dataclass(frozen=True)
class WideColumns:
    """The columns that are to become rows."""

    columns: list[str]
    # What stands before the number in each name.
    prefix: str = ""
    # None unless the names are dates.
    dates: Time | None = None
    # Why the names cannot be read as periods, should the columns turn out to be no series.
    doubt: PipeError | None = None

    def are_named(self, pattern: str) -> bool:
        """Whether each name fits it, after the prefix."""
        return all(re.fullmatch(pattern, name.removeprefix(self.prefix)) for name in self.columns)

    @property
    def are_years(self) -> bool:
        return self.are_named(r"[12]\d{3}")


def period_columns(table: Table, names: Sequence[str], format: str | None, file: str | None) -> WideColumns | None:
    """None unless most of the columns are named by dates, or by numbers that count up evenly."""
    fewest = max(_FEWEST_PERIODS, len(names) / 2)
    names = [name for name in names if not _is_mostly_words(table, name)]
    numbered = [found for name in names if (found := _NUMBERED.fullmatch(name))]
    numbered = [found for found in numbered if found[1] == numbered[len(numbered) // 2][1]]
    if len(numbered) >= fewest and not format:
        steps, columns = np.diff(sorted(int(found[2]) for found in numbered)), [found[0] for found in numbered]
        if np.mean(steps == steps.min()) <= 0.5:
            return None
        return WideColumns(columns, numbered[0][1], doubt=_doubt_of_jumps(columns, steps, file))
    dated = [name for name in names if re.search(r"\d\d", name)]
    if len(dated) < fewest:
        return None
    fronts = {re.sub(r"\d.*", "", name) for name in dated}
    front = fronts.pop() if len(fronts) == 1 else ""
    # The shortest prefix comes first, since the `Q` of `Q1 2018` and the `May` of `May 1 2018` are part of the date.
    for prefix in dict.fromkeys(front[: found.start()] for found in _WORD_START.finditer(front)):
        bare = [name.removeprefix(prefix) for name in dated]
        if prefix and not format and (doubt := _doubt_of_months(prefix, bare, file)):
            return WideColumns(dated, prefix, doubt=doubt)
        if dates := read_dates(bare, format):
            read = [name for name, at in zip(dated, dates.values, strict=True) if at != UNREAD]
            return WideColumns(read, prefix, dates)
    return None


def _doubt_of_jumps(columns: Sequence[str], steps: np.ndarray, file: str | None) -> PipeError | None:
    """In the order of their numbers, `Q118` would be followed by `Q119`, and not by `Q218`."""
    if len(steps) * steps.min() >= _LEAST_SHARE_NUMBERED * steps.sum():
        return None
    message = f"the numbers of the columns {listing(columns, 5)} jump, so their periods are not clear"
    hint = "Name them as in `Q1 2018`, or give a --time-format such as %y%m. If they are series, give --time."
    return refusal("invalid-value", message, file, hint=hint)


def _doubt_of_months(prefix: str, bare: Sequence[str], file: str | None) -> PipeError | None:
    """Without its prefix, `W1 2018` or `H1 2018` would pass for January."""
    found = [it for name in bare if (it := _YEAR_AND_PART.fullmatch(name))]
    if 2 * len(found) <= len(bare):
        return None
    parts, years = {int(it["part"] or it["last"]) for it in found}, {it["year"] or it["first"] for it in found}
    counts_otherwise = len(years) > 1 and len(parts) == max(parts) not in (1, 12)
    if counts_otherwise or _OTHER_PERIOD.search(prefix) or unit_named(prefix) in ("quarter", "week"):
        first = found[0]
        weeks = re.sub(r"\d\d?", "%V", re.sub(r"\d{4}", "%G", first[0], count=1))
        hint = f'For ISO weeks, give --time-format "{weeks}". Or name each column by its first day, as in 2018-07-01.'
        message = f"columns such as {quoted(prefix + first[0])} seem to be no months, and their dates are not clear"
        return refusal("invalid-value", message, file, hint=hint)
    return None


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
