"""Dates in expressions: their literals, time zones and calendar parts."""

from __future__ import annotations

import datetime
from dataclasses import replace

import numpy as np

from pipeline_cli.core.wording import quoted
from pipeline_cli.io.tables.dates.zones import DAY, UTC, from_local, to_local
from pipeline_cli.steps.expressions.terms import Term, apply, invalid_expression

PARTS = ("year", "month", "day", "weekday", "hour", "minute", "day_of_year")
QUOTE_HINT = "Quote a date, as in day > '2024-01-31', or compare year(day)."
_DECLARE_HINT = "Declare the column in the source, as in `columns: {day: date}`."


def literal(term: Term) -> Term:
    if term.zone is not None:
        return term
    if not (term.is_constant and term.dtype == "string"):
        raise invalid_expression("date() takes quoted text, as in date('2024-01-31')", _DECLARE_HINT)
    try:
        time = datetime.datetime.fromisoformat(term.value)
    except ValueError:
        raise invalid_expression(
            f"{quoted(term.value)} is not a date", "Write it as '2024-01-31' or '2024-01-31 13:00'."
        ) from None
    seconds = int(time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp())
    return Term("constant", (), "int64", value=seconds, zone=UTC if time.tzinfo else "")


def on_one_clock(*terms: Term) -> list[Term]:
    """Beside a date, quoted text is a date too, and on the same clock."""
    if all(term.zone is None for term in terms):
        return list(terms)
    if any(term.dtype == "string" and not term.is_constant for term in terms):
        raise invalid_expression("this mixes a date with text", _DECLARE_HINT)
    zone = next((term.zone for term in terms if term.zone), UTC)
    dated = [literal(term) if term.dtype == "string" else term for term in terms]
    return [_in_zone(term, zone) if term.zone == "" else term for term in dated]


def _in_zone(date: Term, zone: str) -> Term:
    """A literal that names no zone, as the clocks of this one show it."""
    return replace(date, value=int(from_local(np.array([date.value]), zone)[0]), zone=zone)


def refuse_bare_number(*terms: Term) -> None:
    """Without quotes, 2030-12-31 is a sum, and 2030 is half an hour into 1970."""
    if not any(term.zone for term in terms):
        return
    for term in terms:
        is_seconds = term.is_constant and term.dtype != "string" and not 0 < abs(term.value) < 10**8
        if not (term.zone or term.fields or is_seconds):
            raise invalid_expression("this compares a date with a small number", QUOTE_HINT)


def with_zone_of(result: Term, *terms: Term) -> Term:
    """A date if one of the terms is, unless it has become a fraction."""
    zones = [term.zone for term in terms if term.zone]
    return replace(result, zone=zones[0]) if zones and result.dtype == "int64" else result


def calendar(part: str, term: Term) -> Term:
    if term.zone is None and term.dtype is not None:
        given = "text" if term.dtype == "string" else term.dtype
        raise invalid_expression(f"{part}() needs a date, but was given {given}", _DECLARE_HINT)
    return apply("calendar", [term], "int64", (part, term.zone or UTC))


def part_of(instants: np.ndarray, part: str, zone: str) -> np.ndarray:
    shown = to_local(np.asarray(instants, np.int64), zone)
    if part in ("hour", "minute"):
        return shown % DAY // 3600 if part == "hour" else shown % 3600 // 60
    if part == "weekday":
        # 1970 began on a Thursday.
        return (shown // DAY + 3) % 7
    days = np.asarray(shown // DAY).astype("M8[D]")
    if part in ("year", "month"):
        months = days.astype("M8[M]").astype(np.int64)
        return months // 12 + 1970 if part == "year" else months % 12 + 1
    return np.asarray((days - days.astype("M8[M]" if part == "day" else "M8[Y]")).astype(np.int64) + 1)
