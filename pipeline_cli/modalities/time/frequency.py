"""Finds the step by which series move, such as a month, and what follows from it: the season and the later times."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.wording import counted
from pipeline_cli.io.tables.chronology import times_of
from pipeline_cli.io.tables.columns import Column, Dense, factorize
from pipeline_cli.io.tables.dates.layouts import UNREAD
from pipeline_cli.io.tables.dates.zones import DAY, UTC, duration_text, from_local, to_local
from pipeline_cli.io.tables.values import UnfitValue

# The mean length of a month, in days.
_MONTH = 30.44
# How many days some months in a row may be from their mean length.
_MONTH_SPREAD = 2.0
_HOUR = 3600  # seconds
_MINUTE = 60  # seconds
# By a step's days, the steps in its season: a week of days, or a year of weeks.
_SEASONS_OF_DAYS = {1: 7, 7: 52, 14: 26, 28: 13}

_Anchor = Literal["last day", "last business day", "first business day"]


@dataclass(frozen=True)
class Frequency:
    """The usual step from one row of a series to the next: `size` times the `unit`.

    Times are seconds since 1970, or for the unit `number` the field's own values.
    """

    unit: Literal["month", "business day", "day", "second", "number"]
    size: float
    zone: str = UTC
    # Which day of its month each time is, where that is no fixed number.
    anchor: _Anchor | None = None

    @classmethod
    def of_step(cls, step: float, zone: str | None, *, skips_weekends: bool) -> Frequency:
        """From the usual difference between two times. Plain numbers have no `zone`."""
        if zone is None or not step.is_integer():
            return cls("number", step)
        days = round(step / DAY)
        # The days on which clocks change are an hour longer or shorter.
        if not days or abs(step - days * DAY) > _HOUR:
            return cls("second", step, zone)
        if (months := round(days / _MONTH)) and abs(days - months * _MONTH) < _MONTH_SPREAD:
            return cls("month", months, zone)
        return cls("business day" if days == 1 and skips_weekends else "day", days, zone)

    def placed_at(self, times: np.ndarray) -> Frequency:
        """For series that have these times, which tell the day on which a step of months falls."""
        if self.unit != "month":
            return self
        days = _days(to_local(times.astype(np.int64), self.zone))
        months = days.astype("M8[M]")
        anchor = next((it for it in get_args(_Anchor) if (days == _anchored(months, it)).all()), None)
        # A few dates that keep to one day of the month may be business days by chance.
        is_fixed = anchor != "last day" and not np.ptp((days - months).astype(np.int64))
        return replace(self, anchor=None if is_fixed else anchor)

    def __str__(self) -> str:
        size = int(self.size)
        if self.unit == "number":
            return f"{self.size:g}"
        if self.unit == "month" and not size % 12:
            return counted(size // 12, "year")
        return duration_text(size) if self.unit == "second" else counted(size, self.unit)

    @property
    def season(self) -> int:
        """The steps in the shortest cycle of the calendar, or 1 if there is none."""
        size = int(self.size)
        if self.unit == "day":
            return _SEASONS_OF_DAYS.get(size, 1)
        cycles = {"month": 12, "business day": 5, "second": DAY if size >= _MINUTE else _MINUTE}
        cycle = cycles.get(self.unit)
        return cycle // size if cycle and not cycle % size else 1

    @property
    def calendar(self) -> tuple[str, ...]:
        """The functions of a date that change from step to step, and come round again."""
        if self.unit == "number" or (self.unit == "month" and not self.size % 12):
            return ()
        if self.unit == "second":
            return ("hour", "weekday")
        return ("weekday", "month") if self.unit != "month" and self.size % 7 else ("month",)

    @property
    def days(self) -> float:
        """The mean length of a step of dates."""
        return self.size * {"month": _MONTH, "business day": 7 / 5, "second": 1 / DAY}.get(self.unit, 1)

    def steps_between(self, times: np.ndarray) -> np.ndarray:
        """From each time to the next, as the nearest whole number."""
        if self.unit == "business day":
            days = _days(to_local(times.astype(np.int64), self.zone))
            return np.busday_count(days[:-1], days[1:]).astype(np.float64)
        return np.asarray(np.rint(np.diff(times) / (self.size if self.unit == "number" else self.days * DAY)))

    def after(self, times: np.ndarray, horizon: int) -> np.ndarray:
        """The times that follow each of these, as [times, horizon]."""
        size = int(self.size) if float(self.size).is_integer() else self.size
        ahead = np.arange(1, horizon + 1) * size
        if self.unit in ("number", "second"):
            return np.asarray(times[:, None] + ahead)
        local = to_local(times.astype(np.int64), self.zone)[:, None]
        days = _days(local)
        if self.unit == "month":
            months = days.astype("M8[M]")
            later = _anchored(months + ahead, self.anchor or "last day")
            if not self.anchor:
                later = np.minimum(months + ahead + (days - months), later)
        else:
            later = days + ahead if self.unit == "day" else np.busday_offset(days, ahead, "backward")
        return from_local(later.astype(np.int64) * DAY + local % DAY, self.zone)


def _days(seconds: np.ndarray) -> np.ndarray:
    return np.asarray((seconds // DAY).astype("M8[D]"))


def _anchored(months: np.ndarray, anchor: _Anchor) -> np.ndarray:
    if anchor == "first business day":
        return np.busday_offset(months.astype("M8[D]"), 0, "forward")
    ends = (months + 1).astype("M8[D]") - 1
    return ends if anchor == "last day" else np.busday_offset(ends, 0, "backward")


def frequency_of(times: np.ndarray, starts: np.ndarray, zone: str | None) -> Frequency | None:
    """For times that are sorted within series, which begin at `starts`. Plain numbers have no `zone`.

    None if no series has two different times.
    """
    steps = np.delete(np.diff(times), starts[1:] - 1)
    if not len(steps := steps[steps > 0]):
        return None
    found = Frequency.of_step(float(np.quantile(steps, 0.5, method="lower")), zone, skips_weekends=False)
    if found.unit == "day":
        days = _days(to_local(times.astype(np.int64), found.zone))
        if found.size == 1 and steps.max() > 2 * DAY and np.is_busday(days).all():
            return replace(found, unit="business day")
        # A few months that include a February are far from their mean length.
        months = Frequency("month", round(found.size / _MONTH), found.zone).placed_at(times)
        if months.size and (months.anchor or not np.ptp((days - days.astype("M8[M]")).astype(np.int64))):
            return months
    return found.placed_at(times)


def zone_of(field: Field) -> str | None:
    """Of the dates that `times_as_numbers` makes of a field. None for plain numbers."""
    return UTC if field.is_text else field.zone


def times_as_numbers(name: str, column: Column, rows: np.ndarray) -> np.ndarray | None:
    """Numbers as they are, and dates in text as seconds. None for other text."""
    if isinstance(column, Dense):
        return column.take(rows).astype(np.float64 if column.dtype.kind == "f" else np.int64)
    from pipeline_cli.io.tables.arrow import strings_to_arrow
    from pipeline_cli.io.tables.dates.parsing import AmbiguousDate, parse_dates

    try:
        times = times_of(name, column, rows)
        if times.dtype.kind == "M":
            return np.asarray((times - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        # Months and quarters, such as 2024-03 and 2024Q1.
        indices, words = factorize(column, rows)
        seconds = parse_dates(strings_to_arrow(list(map(str, words)))).seconds
    except (AmbiguousDate, SpecError, UnfitValue):
        return None
    return None if (seconds == UNREAD).any() else seconds[indices]
