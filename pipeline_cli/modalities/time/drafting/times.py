"""Finds the columns that may be a table's time, alone or together, and how they are written."""

from __future__ import annotations

import contextlib
import datetime
import re
import zoneinfo
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline_cli.io.tables.arrow import strings_to_arrow
from pipeline_cli.io.tables.columns import Dense, Text, factorize
from pipeline_cli.io.tables.dates.layouts import DAY_OR_MONTH_FIRST, SERIAL, SHORT_ISO, UNREAD, format_of
from pipeline_cli.io.tables.dates.parsing import AmbiguousDate, parse_dates
from pipeline_cli.io.tables.dates.zones import DAY, UTC
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.time.drafting.columns import (
    is_named_as_series,
    single_columns,
    unit_named,
    whole_numbers,
)
from pipeline_cli.modalities.time.frequency import frequency_of
from pipeline_cli.sources.reading.reshaping import combined

# So many distinct values tell whether a column holds dates, or which zone it is in.
_VALUES_SAMPLED = 200
# The others are reported with their lines, once the column is declared.
_LEAST_SHARE_READ = 0.8
_YEARS = (1500, 2200)
# As a spreadsheet counts days, from 1927 to 2119.
_SERIALS = (10_000, 80_000)
# A month such as 202403, a day such as 20240331 with perhaps its time, or a count since 1970.
_DATE_AS_NUMBER = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(\d\d){0,4}|\d{9,10}(\d{3}){0,3}")
# Weeks and months as statistics offices write them, which no layout of days covers.
_OTHER_FORMATS = ("%G-W%V", "%GW%V", "%Y-W%W", "%YM%m", "%Y-M%m")
CLOCK = re.compile(r"(?i)\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)?")
_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?([+-])(\d\d):?(\d\d)?$")
# Many zones have the same offsets, so these are tried first.
_COMMON_ZONES = (
    "Europe/London Europe/Berlin Europe/Athens America/New_York America/Chicago America/Denver America/Los_Angeles "
    "America/Sao_Paulo Asia/Kolkata Asia/Shanghai Asia/Tokyo Australia/Sydney Pacific/Auckland"
)
# By a part of a time, its least and greatest value.
_RANGES = {"year": _YEARS, "quarter": (1, 4), "month": (1, 12), "week": (0, 53), "day": (1, 31), "hour": (0, 24)}
_RANGES["minute"] = (0, 59)
_WORDS = {"quarter": re.compile(r"(?i)q[1-4]"), "month": re.compile(r"(?i)[a-z]{3,9}\.?|m?\d\d?"), "clock": CLOCK}


@dataclass(frozen=True)
class Time:
    """A way to read a table's time."""

    columns: tuple[str, ...]
    # For each row, a number that sorts as its time does.
    values: np.ndarray
    # What `columns` must declare, for a date.
    declared: dict[str, Any] | None = None
    # What `combine` makes it by, for several columns.
    template: str | None = None
    # What was inferred, and so is worth a check.
    remark: str = ""


def possible_times(table: Table, names: Sequence[str], format: str | None = None) -> list[Time]:
    """Of the best kind that these columns offer: dates, dates in parts, years, or other numbers that are so named."""
    parts = _parts(table, names)
    if dates := [time for name in names if (time := _dates_in(table, name, format))]:
        return [_with_clock(table, time, parts, format) for time in dates]
    if time := _from_parts(table, parts, format):
        return [time]
    numbers = [name for name in names if isinstance(table.columns[name], Dense) and table.fields[name].dtype != "bool"]
    years = [parts["year"]] if "year" in parts else [name for name in numbers[:1] if _are_years(table, name)]
    named = [name for name in numbers if unit_named(name) not in (None, "cycle")]
    return [Time((name,), table.all_values(name)) for name in dict.fromkeys([*years, *named])]


def named_time(table: Table, names: Sequence[str], format: str | None) -> Time:
    """The time that the user says these columns make. Reading it reports whatever is no date."""
    for time in possible_times(table, names, format):
        if {*time.columns} == {*names}:
            return time
    if len(names) == 1 and not format and not table.fields[names[0]].is_text:
        return Time((names[0],), table.all_values(names[0]))
    template = " ".join(f"{{{name}}}" for name in names) if len(names) > 1 else None
    return Time(tuple(names), np.arange(table.length), {"format": format} if format else {}, template)


def _are_years(table: Table, name: str) -> bool:
    values = whole_numbers(table, name)
    if values is None or is_named_as_series(name):
        return False
    return bool(_YEARS[0] <= values[0] and values[-1] <= _YEARS[1] and len(values) > 0.9 * np.ptp(values) > 0)


def _parts(table: Table, names: Sequence[str]) -> dict[str, str]:
    """By a part of a time, the first column that is named for it and has such values. "clock" is a time of day."""
    found: dict[str, str] = {}
    for name in names:
        unit = unit_named(name)
        if table.fields[name].is_text:
            words = [str(it) for it in factorize(table.columns[name], np.arange(table.length))[1] if it]
            unit = "clock" if words and CLOCK.fullmatch(words[0]) else unit
            pattern = _WORDS.get(unit or "", re.compile(r"\d\d?"))
            fits = bool(words) and np.mean([bool(pattern.fullmatch(word)) for word in words]) > _LEAST_SHARE_READ
        else:
            values, (least, greatest) = whole_numbers(table, name), _RANGES.get(unit or "", (1, 0))
            fits = values is not None and least <= values[0] and values[-1] <= greatest
        if unit and fits:
            found.setdefault(unit, name)
    return found


def _from_parts(table: Table, parts: dict[str, str], format: str | None) -> Time | None:
    if "year" not in parts:
        return None
    places = {unit: f"{{{name}}}" for unit, name in parts.items()}
    if "month" in parts:
        units, template = ["year", "month"], "{year}-{month}"
        if "day" in parts:
            units, template = [*units, "day"], template + "-{day}"
    if "week" in parts and "day" not in parts:
        units, template = ["year", "week"], "{year}-W{week}"
    elif "month" not in parts and "quarter" in parts:
        mark = "" if table.fields[parts["quarter"]].is_text else "Q"
        units, template = ["year", "quarter"], f"{{year}}-{mark}{{quarter}}"
    elif "month" not in parts:
        return None
    time = _made(table, tuple(parts[unit] for unit in units), template.format_map(places), format)
    return _with_clock(table, time, parts, format) if time and "day" in units else time


def _with_clock(table: Table, time: Time, parts: dict[str, str], format: str | None) -> Time:
    """With the time of day from other columns, if the dates have none."""
    if (time.values[time.values != UNREAD] % DAY).any():
        return time
    if "clock" in parts:
        names, clock = [parts["clock"]], "{{{}}}"
    elif "hour" in parts:
        names = [parts[unit] for unit in ("hour", "minute") if unit in parts]
        clock = "{{{}}}:{{{}:02}}" if len(names) > 1 else "{{{}}}:00"
    else:
        return time
    template = f"{time.template or f'{{{time.columns[0]}}}'} {clock.format(*names)}"
    return _made(table, (*time.columns, *names), template, format or (time.declared or {}).get("format")) or time


def _made(table: Table, columns: tuple[str, ...], template: str, format: str | None) -> Time | None:
    time = _read(combined(table, template, ()), format)
    return time and replace(time, columns=columns, template=template)


def _dates_in(table: Table, name: str, format: str | None) -> Time | None:
    column = table.columns[name]
    if table.fields[name].zone:
        return Time((name,), table.all_values(name), {})
    if isinstance(column, Dense):
        unit, values = unit_named(name), np.unique(column.whole())
        # A number that could be a date is one only under such a name, or in the first place.
        if not (unit or name == single_columns(table)[0]) or is_named_as_series(name) or column.dtype == bool:
            return None
        if (
            unit in ("time", "day")
            and _SERIALS[0] <= values[0]
            and values[-1] <= _SERIALS[1]
            and "date" in name.lower()
        ):
            format = format or SERIAL
        elif not format and not all(_DATE_AS_NUMBER.fullmatch(f"{value:.0f}") for value in values[:_VALUES_SAMPLED]):
            return None
        indices, distinct = factorize(column, np.arange(table.length))
        column = Text.coded(indices, [str(value).removesuffix(".0").encode() for value in distinct])
    time = _read(column, format)
    return time and replace(time, columns=(name,))


def _read(column: Text, format: str | None) -> Time | None:
    """None unless most of its distinct values are dates."""
    indices, words = factorize(column, np.arange(len(column)))
    if (found := read_dates([str(word).strip() for word in words], format)) is None:
        return None
    return replace(found, values=found.values[indices])


def read_dates(words: Sequence[str], format: str | None = None) -> Time | None:
    """For distinct words, with a value for each. None unless most are dates."""
    sample = [word for word in words[:: len(words) // _VALUES_SAMPLED + 1] if word]
    formats = [format] if format else [None, *_OTHER_FORMATS]
    if not sample or not (fitting := [it for it in formats if _reads_most(sample, it)]):
        return None
    # Some weeks are read only by the later format.
    format = None if fitting[0] is None else max(fitting, key=lambda it: (_seconds(words, it) != UNREAD).sum())
    try:
        seconds = _seconds(words, format)
    except AmbiguousDate:
        return _evenly_spaced(words, sample[0])
    declared, remark = {"format": format} if format else {}, ""
    if zone := _zone_of(words, seconds):
        declared, remark = declared | {"timezone": zone}, f"{zone} has the offsets that the times have"
    return Time((), seconds, declared, remark=remark)


def _seconds(words: Sequence[str], format: str | None) -> np.ndarray:
    return parse_dates(strings_to_arrow(list(words)), format).seconds


def _reads_most(words: Sequence[str], format: str | None) -> bool:
    with contextlib.suppress(AmbiguousDate):
        return bool(np.mean(_seconds(words, format) != UNREAD) >= _LEAST_SHARE_READ)
    return True


def _evenly_spaced(words: Sequence[str], example: str) -> Time:
    """01/02/2020 may be either of two days, but the first days of months are evenly spaced in one reading only."""
    readings = []
    for layout in (*DAY_OR_MONTH_FIRST, SHORT_ISO):
        seconds = _seconds(words, format := format_of(layout, example))
        times = np.unique(seconds[seconds != UNREAD])
        frequency = frequency_of(times, np.zeros(1, np.int64), UTC)
        evenness = np.mean(frequency.steps_between(times) == 1) if frequency else 0
        readings.append(((len(times), evenness), format, seconds))
    second, best = sorted(readings, key=lambda reading: reading[0])[-2:]
    if best[0] == second[0]:
        # Reading the source then says what the doubt is.
        return Time((), best[2], {})
    return Time((), best[2], {"format": best[1]}, remark="only this format spaces the times evenly")


def _zone_of(words: Sequence[str], seconds: np.ndarray) -> str | None:
    """One whose clocks show the times as they are written, if those have offsets from UTC."""
    offsets = {}
    for place in range(0, len(words), len(words) // _VALUES_SAMPLED + 1):
        if seconds[place] != UNREAD and (found := _OFFSET.search(words[place])):
            offset = datetime.timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
            offsets[int(seconds[place])] = -offset if found[1] == "-" else offset
    if not any(offsets.values()):
        return None

    def fits(name: str) -> bool:
        zone = zoneinfo.ZoneInfo(name)
        return all(datetime.datetime.fromtimestamp(at, zone).utcoffset() == offset for at, offset in offsets.items())

    return next(filter(fits, _zones()), None)


def _zones() -> Iterator[str]:
    yield from _COMMON_ZONES.split()
    yield from sorted(zoneinfo.available_timezones(), key=lambda name: (not name.startswith("Etc/"), name))
