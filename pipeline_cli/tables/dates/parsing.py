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

from pipeline_cli.diagnostics import quoted
from pipeline_cli.tables.arrow import filled, mask_to_arrow, matches, strings_to_arrow, to_numpy
from pipeline_cli.tables.dates.layouts import (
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
from pipeline_cli.tables.dates.zones import DAY, UTC, date_text, from_the_clock

_PARTS = (
    r"(?is)^(?P<day>.*?)(?:(?:T|[ ,_]+(?:at )?)(?P<clock>\d\d?:\d\d(?::\d\d)?)(?:[.,]\d+)?[ \x{202f}]*"
    r"(?P<half>[AP]\.?M\.?)? *(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)?)?$"
)
_COMPACT = {10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SAMPLED, _LAST_SECOND, _SERIAL_OF_1970 = 200, 253_402_300_799, 25_569


@dataclass(frozen=True)
class Dates:
    # UNREAD for a word that is no date.
    seconds: np.ndarray
    # What reads more words in the same way.
    format: str | None


class Undecided(Exception):
    """The column can be read in two ways, which differ at this word."""

    def __init__(self, word: int, message: str, hint: str) -> None:
        super().__init__(message)
        self.word, self.message, self.hint = word, message, hint


def parse_dates(words: pa.Array, format: str | None = None, zone: str = UTC, *, likely: str | None = None) -> Dates:
    """ISO 8601 is read whatever the format. A `likely` format is taken if any word has it. Raises Undecided."""
    if not len(words):
        return Dates(np.zeros(0, np.int64), format)
    sample = words.take(_spread(len(words)))
    format = format or (likely and _suited(likely, sample))
    if format is None and matches(sample, r"^(-?\d{9,}|0)(\.\d*)?$").mean() > 0.5:
        format = _format_of_digits(sample)
    if (format is None or layout_of(format) == ISO) and (seconds := _all_iso(words, zone)) is not None:
        return Dates(seconds, format)
    if format is None or layout_of(format):
        return _by_layout(words, format, zone)
    if format == SERIAL:
        seconds = from_the_clock(_serials(words), zone)
    else:
        seconds = _counted(words, UNITS[format]) if format in UNITS else _formatted(words, format, zone)
    if (is_unread := seconds == UNREAD).any():
        seconds[is_unread] = _by_layout(words.filter(mask_to_arrow(is_unread)), ISO, zone).seconds
    return Dates(seconds, format)


def _spread(length: int) -> pa.Array:
    places = np.unique(np.linspace(0, length - 1, _SAMPLED).astype(np.int64))
    return pa.Array.from_buffers(pa.int64(), len(places), [None, pa.py_buffer(places)])


def _suited(format: str, sample: pa.Array) -> str | None:
    """The day and the month the other way round are a mistake, and no other format."""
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
            words.slice(0, 1).cast(kind := pa.timestamp("ns", offset))
            seconds = to_numpy(words.cast(kind).view(pa.int64())) // UNITS["nanoseconds"]
            return seconds if offset else from_the_clock(seconds, zone)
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
    first = strings_to_arrow(numbers[:1])
    readings = {it: int(parse_dates(first, it).seconds[0]) for it in (format, unit)}
    raise _undecided(0, numbers[0], readings)


def _undecided(word: int, text: str, readings: dict[str, int]) -> Undecided:
    dates = " or ".join(date_text(seconds, UTC) for seconds in readings.values())
    formats = " or ".join(f'"{format}"' for format in readings)
    return Undecided(
        word, f"{quoted(text)} may be {dates}, and no other value decides", f"Set its `format`: {formats}."
    )


def _counted(words: pa.Array, per_second: int) -> np.ndarray:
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

    seconds = _each(words, read)
    return seconds if re.search("%[zZ]", format) else from_the_clock(seconds, zone)


def _by_layout(words: pa.Array, format: str | None, zone: str) -> Dates:
    words = pc.replace_substring_regex(words, r"^(\d{8})T(\d\d)(\d\d)(\d\d)", r"\1T\2:\3:\4")
    day, *time = pc.extract_regex(words, _PARTS).flatten()
    clock, half, offset = map(_each, time, (_clock_seconds, lambda it: "_ap".find(it[:1].lower()), _offset_seconds))
    days, codes = _distinct(day)
    iso = midnights(days, ISO)
    layouts = [str(layout_of(format))] if format else _likeliest(list(itertools.compress(days, iso == UNREAD)))
    readings = {layout: np.where((found := midnights(days, layout)) == UNREAD, iso, found) for layout in layouts}
    layout = _decided(readings, iso, days, codes, is_declared=format is not None)
    # The hour from 12 o'clock is the first of its half of the day.
    is_read = (readings[layout][codes] != UNREAD) & (clock >= 0) & ((half == 0) | (clock < 13 * 3600))
    shown = np.where(is_read, readings[layout][codes], 0) + np.where(half, clock % 43200 + (half - 1) * 43200, clock)
    seconds = np.where(offset == UNREAD, from_the_clock(shown, zone), shown - offset)
    example = next((day for day, found in zip(days, readings[layout] != iso, strict=True) if found), None)
    return Dates(np.where(is_read, seconds, UNREAD), format or (example and format_of(layout, example)))


def _distinct(words: pa.Array) -> tuple[list[str], np.ndarray]:
    encoded = words.dictionary_encode()
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices)


def _each(words: pa.Array, function: Callable[[str], int]) -> np.ndarray:
    distinct, codes = _distinct(words)
    return np.array(list(map(function, distinct)), np.int64)[codes]


def _clock_seconds(clock: str) -> int:
    """-1 if no clock shows this. The end of a day may be 24:00, and a leap second 60."""
    hour, minute, second, *_ = map(int, f"{clock or 0}:0:0".split(":"))
    seconds = hour * 3600 + minute * 60 + second
    return seconds if minute < 60 and second <= 60 and seconds <= DAY else -1


def _offset_seconds(zone: str) -> int:
    if found := re.search(r"([+-])(\d\d??):?(\d\d)?$", zone):
        return int(found[1] + "1") * (int(found[2]) * 3600 + int(found[3] or 0) * 60)
    return 0 if zone else UNREAD


def _likeliest(days: Sequence[str]) -> list[str]:
    sample = days[:: len(days) // _SAMPLED + 1]
    found = {
        layout: read[read != UNREAD] for layout in LAYOUTS if ((read := midnights(sample, layout)) != UNREAD).any()
    }
    # 25/04/21 has its year first only if that brings the days far closer together. Or else it could never be decided.
    rivals = [np.ptp(read) for layout, read in found.items() if layout in DAY_OR_MONTH_FIRST]
    has_dashes = any(re.fullmatch(r"\d\d-\d\d-\d\d", day) for day in sample)
    if SHORT_ISO in found and rivals and not has_dashes and 4 * np.ptp(found[SHORT_ISO]) >= max(rivals):
        del found[SHORT_ISO]
    return list(found) or [ISO]


def _decided(
    readings: dict[str, np.ndarray], iso: np.ndarray, days: list[str], codes: np.ndarray, *, is_declared: bool
) -> str:
    """The layout that reads the most days."""
    counts = {layout: int((found != UNREAD).sum()) for layout, found in readings.items()}
    best, *rivals = (layout for layout, count in counts.items() if count == max(counts.values()))
    for rival in rivals:
        is_read = (readings[best] != UNREAD) & (readings[rival] != UNREAD)
        if (differs := is_read & (readings[best] != readings[rival])).any():
            day = int(np.argmax(differs))
            both = {format_of(layout, days[day]): int(readings[layout][day]) for layout in (best, rival)}
            raise _undecided(int(np.argmax(codes == day)), days[day], both)
    if best in DAY_OR_MONTH_FIRST and not is_declared and (is_iso := iso != UNREAD).sum() > 1:
        dates = readings[best][readings[best] != UNREAD].view("M8[s]").astype("M8[D]")
        if ((dates - dates.astype("M8[M]")).astype(int) < 12).tolist() == is_iso[readings[best] != UNREAD].tolist():
            day = int(np.argmax(is_iso))
            message = (
                f"{quoted(days[day])} and all other days up to the 12th are written in another way than the rest, "
                "as when a spreadsheet has taken their days for months"
            )
            raise Undecided(
                int(np.argmax(codes == day)), message, "Import them as text. If they are right, set `format`."
            )
    return best
