"""The ways in which a day is written. Each is a format for `strptime` with a space between its parts."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence

import numpy as np

from pipeline_cli.io.tables.dates.zones import DAY

ISO = "%Y %m %d"
SHORT_ISO = "%y %m %d"
DAY_OR_MONTH_FIRST = ("%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y")
LAYOUTS = (
    *DAY_OR_MONTH_FIRST, SHORT_ISO, "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y",
    "%Y%m%d", "%Y %m", "%m %Y", "%b %Y", "%Y %b", "%b %y", "%Y%m", "%Y",
)  # fmt: skip
# The format for a spreadsheet's numbers of days.
SERIAL = "excel"
# The formats for counts since 1970, each with how many make a second.
UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
# Stands for the seconds of a word that is no date.
UNREAD = np.iinfo(np.int64).min

_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+|(?<=\d)(st|nd|rd|th)\b")
_MONTHS = (
    "jan(uary)? feb(ruary)? mar(ch)? apr(il)? may june? july? aug(ust)? sep(t|tember)? oct(ober)? (nov|dec)(ember)?"
)
_MONTH = re.compile(rf"(?<![a-z])({_MONTHS.replace(' ', '|')})(?![a-z])")
_SEPARATOR = re.compile(r"[\s./,_-]+")
# As in `q1`, `qtr 1` or `1q`, before or after the year. A year of two digits must come last, and stand apart.
_QUARTER = r"(?:(?:q|qtr|quarter)\W?(?=[1-4])|(?=[1-4] ?q))(?P<quarter>[1-4])(?: ?(?:q|qtr|quarter))?"
_QUARTERS = (
    re.compile(rf"(?P<year>\d{{4}})[\W_]*{_QUARTER}"),
    re.compile(rf"{_QUARTER}[\W_]*(?P<year>\d{{4}}|(?<!\d)\d\d)"),
)
_EARLIEST_YEAR = 1500
_FIRST_DAY = datetime.date(1970, 1, 1).toordinal()


def layout_of(format: str) -> str | None:
    """None for a format that holds more than a day, or other marks than the usual ones."""
    layout = " ".join(_SEPARATOR.sub(" ", re.sub("%[bB]", " %b ", format)).split())
    return layout if re.fullmatch(r"(%[Yymdb] ?)+", layout) else None


def format_of(layout: str, example: str) -> str:
    """With the marks that the example has."""
    marks = iter(_SEPARATOR.findall(example))
    return re.sub(" ", lambda _: next(marks, " "), layout)


def midnights(days: Sequence[str], layout: str) -> np.ndarray:
    """UNREAD for each day that is not written so."""
    return np.array([_midnight(day, layout) for day in days], np.int64)


def with_weekday(format: str) -> tuple[str, str]:
    """A week is read as its Monday: the format for that, and what must follow each word."""
    if re.search("%[UVW]", format) and not re.search("%[aAuw]", format):
        return f"{format} %u", " 1"
    return format, ""


def _first_month(quarter: str) -> str:
    """Its year and month, as in `2018 4`. Other text stays as it is."""
    for pattern in _QUARTERS:
        if found := pattern.fullmatch(quarter):
            year = found["year"] if len(found["year"]) == 4 else datetime.datetime.strptime(found["year"], "%y").year
            return f"{year} {int(found['quarter']) * 3 - 2}"
    return quarter


def _midnight(day: str, layout: str) -> int:
    # A column of numbers such as 20210425 is saved as floats once it has a gap.
    day = re.sub(r"(?<=^\d{8})\.0$", "", _WEEKDAY.sub("", day.lower()))
    day = _first_month(day) if "q" in day else day
    day = _SEPARATOR.sub(" ", _MONTH.sub(lambda month: f" {month[0][:3]} ", day)).strip()
    # With no marks, a lost zero would move digits from one part into another.
    if " " not in layout and len(day) != len(layout.replace("%Y", "YYYY")):
        return UNREAD
    try:
        date = datetime.datetime.strptime(day, layout)
    except (ValueError, re.error):
        return UNREAD
    return (date.toordinal() - _FIRST_DAY) * DAY if layout == ISO or date.year >= _EARLIEST_YEAR else UNREAD
