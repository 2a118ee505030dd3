"""Reads a column of text as dates. All of it decides the layout, so 03/04/2021 is never guessed at."""

from __future__ import annotations

import calendar
import contextlib
import datetime
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline_cli.core.wording import quoted
from pipeline_cli.io.tables.arrow import filled, mask_to_arrow, matches, numbers_to_arrow, strings_to_arrow, to_numpy
from pipeline_cli.io.tables.dates.layouts import (
    DAY_OR_MONTH_FIRST,
    ISO,
    LAYOUTS,
    SERIAL,
    SHORT_ISO,
    UNITS,
    UNREAD,
    format_of,
    layout_of,
    midnights,
    with_weekday,
)
from pipeline_cli.io.tables.dates.zones import DAY, UTC, date_text, from_local

_PARTS = (
    r"(?is)^(?P<day>.*?)(?:(?:T|[ ,_]+(?:at )?)(?P<clock>\d\d?:\d\d(?::\d\d)?)(?:[.,]\d+)?[ \x{202f}]*"
    r"(?P<half>[AP]\.?M\.?)? *(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)?)?$"
)
_COMPACT = {10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SAMPLED = 200
# The end of the year 9999.
_LAST_SECOND = 253_402_300_799
_SERIAL_OF_1970 = 25_569
_HALF_DAY = DAY // 2
# Which half of the day a time names, if any.
_NO_HALF, _AM, _PM = range(3)


@dataclass(frozen=True)
class Dates:
    """A column's distinct texts, parsed as seconds since 1970."""

    # UNREAD for a word that is no date.
    seconds: np.ndarray
    # The format that was given or found, with which later words can be read in the same way.
    format: str | None


class AmbiguousDate(Exception):
    """The column can be read in two ways, which differ at this word."""

    def __init__(self, word: int, message: str, hint: str) -> None:
        super().__init__(message)
        self.word, self.message, self.hint = word, message, hint


def parse_dates(words: pa.Array, format: str | None = None, zone: str = UTC, *, likely: str | None = None) -> Dates:
    """ISO 8601 is read whatever the format. A `likely` format is taken if any word has it. Raises AmbiguousDate."""
    if not len(words):
        return Dates(np.zeros(0, np.int64), format)
    sample = words.take(_sample_places(len(words)))
    format = format or (likely and _fitting_format(likely, sample))
    if format is None and matches(sample, r"^(-?\d{9,}|0)(\.\d*)?$").mean() > 0.5:
        format = _format_of_digits(sample)
    if format is None or layout_of(format) == ISO:
        seconds = _all_iso(words, zone)
        if seconds is not None:
            return Dates(seconds, format)
    if format is None or layout_of(format):
        return _by_layout(words, format, zone)
    if format == SERIAL:
        seconds = from_local(_serials(words), zone)
    elif format in UNITS:
        seconds = _counts_since_1970(words, UNITS[format])
    else:
        seconds = _formatted(words, format, zone)
    is_unread = seconds == UNREAD
    if is_unread.any():
        seconds[is_unread] = _by_layout(words.filter(mask_to_arrow(is_unread)), ISO, zone).seconds
    return Dates(seconds, format)


def _sample_places(length: int) -> pa.Array:
    return numbers_to_arrow(np.unique(np.linspace(0, length - 1, _SAMPLED).astype(np.int64)))


def _fitting_format(format: str, sample: pa.Array) -> str | None:
    """The format if it reads any of the sample, with as many digits for the year as the sample has.

    A day and a month in the wrong order keep the format, so that they are reported and not read the other way round.
    """
    if layout_of(format) not in DAY_OR_MONTH_FIRST:
        return format if (parse_dates(sample, format).seconds != UNREAD).any() else None
    for year, digits in (("%Y", 4), ("%y", 2)):
        if matches(sample, rf"^\d\d?\D+\d\d?\D+\d{{{digits}}}\b").any():
            return re.sub("%[Yy]", year, format)
    return None


def _all_iso(words: pa.Array, zone: str) -> np.ndarray | None:
    """The usual case, many times faster than taking each word apart."""
    for offset in (None, UTC):
        with contextlib.suppress(pa.ArrowInvalid):
            kind = pa.timestamp("ns", offset)
            # Arrow is slow to fail on a whole column.
            words.slice(0, 1).cast(kind)
            seconds = to_numpy(words.cast(kind).view(pa.int64())) // UNITS["nanoseconds"]
            return seconds if offset else from_local(seconds, zone)
    return None


def _format_of_digits(sample: pa.Array) -> str:
    numbers = [word for word in sample.to_pylist() if re.fullmatch(r"-?\d+(\.\d*)?", word)]
    usual = np.median([abs(float(word)) for word in numbers])
    unit = next((unit for unit, size in UNITS.items() if usual < 5e9 * size), "nanoseconds")
    format = _COMPACT.get(len(numbers[0]))
    if not format or not all(re.match(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d", word) for word in numbers):
        return unit
    if len(numbers[0]) == max(_COMPACT):
        return format
    first = strings_to_arrow([numbers[0]])
    readings = {rival: int(parse_dates(first, rival).seconds[0]) for rival in (format, unit)}
    raise _two_readings(0, numbers[0], readings)


def _two_readings(word: int, text: str, readings: dict[str, int]) -> AmbiguousDate:
    dates = " or ".join(date_text(seconds, UTC) for seconds in readings.values())
    formats = " or ".join(f'"{format}"' for format in readings)
    return AmbiguousDate(
        word, f"{quoted(text)} may be {dates}, and no other value decides", f"Set its `format`: {formats}."
    )


def _counts_since_1970(words: pa.Array, per_second: int) -> np.ndarray:
    fits, seconds = matches(words, r"^-?(\d{1,18}|[1-8]\d{18})(\.\d*)?$"), np.full(len(words), UNREAD)
    whole = pc.replace_substring_regex(words.filter(mask_to_arrow(fits)), r"\..*", "")
    seconds[fits] = filled(whole.cast(pa.int64())) // per_second
    # A count in a coarser unit than its column's would land in the first weeks of 1970.
    is_coarser = (seconds > 0) & (seconds < 5e6) & (per_second > 1) & (np.median(seconds) > 1e8)
    return np.where((np.abs(seconds) > _LAST_SECOND) | is_coarser, UNREAD, seconds)


def _serials(words: pa.Array) -> np.ndarray:
    fits, seconds = matches(words, r"^\d{1,6}([.,]\d*)?$"), np.full(len(words), UNREAD)
    days = filled(pc.replace_substring(words.filter(mask_to_arrow(fits)), ",", ".").cast(pa.float64()))
    seconds[fits] = np.rint((days - _SERIAL_OF_1970) * DAY)
    return seconds


def _formatted(words: pa.Array, format: str, zone: str) -> np.ndarray:
    format, ending = with_weekday(format)

    def read(word: str) -> int:
        try:
            time = datetime.datetime.strptime(word + ending, format)
        except ValueError:
            return UNREAD
        return calendar.timegm(time.utctimetuple())

    seconds = _map_distinct(words, read)
    return seconds if re.search("%[zZ]", format) else from_local(seconds, zone)


def _by_layout(words: pa.Array, format: str | None, zone: str) -> Dates:
    """Cuts each word into a day and a time. Without a format, the distinct days decide their layout."""
    words = pc.replace_substring_regex(words, r"^(\d{8})T(\d\d)(\d\d)(\d\d)", r"\1T\2:\3:\4")
    day_words, clock_words, half_words, zone_words = pc.extract_regex(words, _PARTS).flatten()
    clock = _map_distinct(clock_words, _clock_seconds)
    half = _map_distinct(half_words, _half_of_day)
    offset = _map_distinct(zone_words, _offset_seconds)

    days, codes = _distinct(day_words)
    iso = midnights(days, ISO)
    layouts = [str(layout_of(format))] if format else _possible_layouts(list(itertools.compress(days, iso == UNREAD)))
    readings = {}
    for layout in layouts:
        found = midnights(days, layout)
        readings[layout] = np.where(found == UNREAD, iso, found)
    layout = _best_layout(readings, iso, days, codes, is_declared=format is not None)

    midnight = readings[layout][codes]
    is_read = (midnight != UNREAD) & (clock >= 0) & ((half == _NO_HALF) | (clock < 13 * 3600))
    # 12:30 AM is 00:30, and 12:30 PM is 12:30.
    time = np.where(half == _NO_HALF, clock, clock % _HALF_DAY + (half == _PM) * _HALF_DAY)
    local = np.where(is_read, midnight, 0) + time
    seconds = np.where(offset == UNREAD, from_local(local, zone), local - offset)
    example = next(itertools.compress(days, readings[layout] != iso), None)
    return Dates(np.where(is_read, seconds, UNREAD), format or (example and format_of(layout, example)))


def _distinct(words: pa.Array) -> tuple[list[str], np.ndarray]:
    encoded = words.dictionary_encode()
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices)


def _map_distinct(words: pa.Array, function: Callable[[str], int]) -> np.ndarray:
    distinct, codes = _distinct(words)
    return np.array(list(map(function, distinct)), np.int64)[codes]


def _clock_seconds(clock: str) -> int:
    """-1 if no clock shows this. The end of a day may be 24:00, and a leap second 60."""
    hour, minute, second, *_ = map(int, f"{clock or 0}:0:0".split(":"))
    seconds = hour * 3600 + minute * 60 + second
    return seconds if minute < 60 and second <= 60 and seconds <= DAY else -1


def _half_of_day(mark: str) -> int:
    if not mark:
        return _NO_HALF
    return _AM if mark[0] in "aA" else _PM


def _offset_seconds(zone: str) -> int:
    if found := re.search(r"([+-])(\d\d??):?(\d\d)?$", zone):
        seconds = int(found[2]) * 3600 + int(found[3] or 0) * 60
        return -seconds if found[1] == "-" else seconds
    return 0 if zone else UNREAD


def _possible_layouts(days: Sequence[str]) -> list[str]:
    sample = days[:: len(days) // _SAMPLED + 1]
    found = {}
    for layout in LAYOUTS:
        read = midnights(sample, layout)
        if (read != UNREAD).any():
            found[layout] = read[read != UNREAD]
    # 25/04/21 has its year first only if that brings the days far closer together. Or else it could never be decided.
    rivals = [np.ptp(read) for layout, read in found.items() if layout in DAY_OR_MONTH_FIRST]
    has_dashes = any(re.fullmatch(r"\d\d-\d\d-\d\d", day) for day in sample)
    if SHORT_ISO in found and rivals and not has_dashes and 4 * np.ptp(found[SHORT_ISO]) >= max(rivals):
        del found[SHORT_ISO]
    return list(found) or [ISO]


def _best_layout(
    readings: dict[str, np.ndarray], iso: np.ndarray, days: list[str], codes: np.ndarray, *, is_declared: bool
) -> str:
    """The layout that reads the most days."""
    counts = {layout: int((found != UNREAD).sum()) for layout, found in readings.items()}
    best, *rivals = (layout for layout, count in counts.items() if count == max(counts.values()))
    for rival in rivals:
        is_read = (readings[best] != UNREAD) & (readings[rival] != UNREAD)
        differs = is_read & (readings[best] != readings[rival])
        if differs.any():
            day = int(np.argmax(differs))
            both = {format_of(layout, days[day]): int(readings[layout][day]) for layout in (best, rival)}
            raise _two_readings(int(np.argmax(codes == day)), days[day], both)
    if best in DAY_OR_MONTH_FIRST and not is_declared:
        _refuse_half_converted(readings[best], iso != UNREAD, days, codes)
    return best


def _refuse_half_converted(seconds: np.ndarray, is_iso: np.ndarray, days: list[str], codes: np.ndarray) -> None:
    """A spreadsheet that expects the other order converts only the days that could be months, and swaps those."""
    if is_iso.sum() <= 1:
        return
    is_read = seconds != UNREAD
    dates = seconds[is_read].view("M8[s]").astype("M8[D]")
    could_be_month = (dates - dates.astype("M8[M]")).astype(int) < 12
    if np.array_equal(could_be_month, is_iso[is_read]):
        day = int(np.argmax(is_iso))
        message = (
            f"{quoted(days[day])} and all other days up to the 12th are written in another way than the rest, "
            "as when a spreadsheet has taken their days for months"
        )
        raise AmbiguousDate(
            int(np.argmax(codes == day)), message, "Import them as text. If they are right, set `format`."
        )
