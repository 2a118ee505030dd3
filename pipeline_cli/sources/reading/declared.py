"""The option `columns`, in which a spec declares a column's type, default or date format."""

from __future__ import annotations

import datetime
import difflib
import re
import zoneinfo
from collections.abc import Collection, Iterable
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, model_validator

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import UNKNOWN, DType, Field
from pipeline_cli.core.kinds import DATE
from pipeline_cli.core.markers import AsWritten
from pipeline_cli.core.options import Options, Scalar, invalid, option
from pipeline_cli.core.wording import alternatives, listing, quoted
from pipeline_cli.io.tables.dates.layouts import SERIAL, UNITS, with_weekday
from pipeline_cli.io.tables.dates.zones import UTC


def check_default(default: Scalar | None, dtype: str | None) -> None:
    """Raises a validation error unless a column of the type can hold its default."""
    if default is None or dtype == "string" or (dtype is None and not isinstance(default, int)):
        return
    dtype = dtype or "int64"
    if isinstance(default, str) or not _can_hold(dtype, default):
        raise invalid(f"the default {quoted(default)} is not {dtype}", at=("default",))


def check_present(declared: Iterable[str], present: Collection[str], holder: str) -> None:
    """Raises SpecError for a column that is declared, and that the `holder`, such as "file", lacks."""
    for name in declared:
        if name not in present:
            hint = alternatives(name, present, "columns")
            raise SpecError("unknown-field", f"the {holder} has no column '{name}'", hint, ("columns", name))


def _can_hold(dtype: str, number: float) -> bool:
    if "float" in dtype:
        return True
    if dtype == "bool":
        return number in (0, 1)
    return np.iinfo(dtype).min <= number <= np.iinfo(dtype).max and number == int(number)


def _known_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        near = [zone for zone in sorted(zoneinfo.available_timezones()) if name.lower() in zone.lower()]
        near = near or difflib.get_close_matches(name, zoneinfo.available_timezones())
        hint = f"Did you mean {listing(near, 3)}?" if near else "Name it as in Europe/Paris."
        raise invalid(f"'{name}' is not a time zone", hint) from None
    return name


def _usable_format(format: str) -> str:
    if format == "%s":
        return "seconds"
    format = format.replace("%-", "%").replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    if format not in (SERIAL, *UNITS):
        # A usable format reads back the day that it wrote, or else the start of its month or year.
        example = datetime.datetime(2001, 2, 5, tzinfo=datetime.UTC)
        whole, _ = with_weekday(format)
        try:
            read = datetime.datetime.strptime(example.strftime(whole), whole).timetuple()[:3]
        except (ValueError, re.error):
            read = (0, 0, 0)
        if read not in ((2001, 2, 5), (2001, 2, 1), (2001, 1, 1)):
            hint = 'For example, "%d/%m/%Y %H:%M", where %m is the month and %M the minute.'
            raise invalid(f"'{format}' is not a format of dates, or lacks the year or the month", hint)
    return format


class DeclaredColumn(Options):
    """How to read one column.

    `date` works for CSV, workbooks, JSON and Parquet. A date is shown as such, except in JSON output. An undeclared one
    stays text. These are read, and ISO 8601 beside any `format`:

    - `2021-04-25`, `20210425`, `25 Apr 2021` and `April 25th, 2021`, with English names of months. `2021-04`,
      `2021Q2`, `Q2 2021` and `2Q21` give their first day.
    - `03/04/2021`, with any marks, is day first or month first, as the whole column decides. If it does not,
      `ambiguous-date` gives both readings, and a `format` settles it.
    - A year of two digits is from 1969 to 2068. Where it may as well come first, as in `21-04-25`, give a `format`.
    - A time may follow, such as `13:05:09.5`, `1:05 PM` or `13:05+02:00`. Its fraction of a second is dropped.
    - Nine digits or more are seconds, milliseconds or finer since 1970, by their size.
    - A spreadsheet's number of days, such as `44311.5`, needs `format: excel`.

    Anything else is a bad record, and so is an empty cell with no `default`. A column in which a spreadsheet has
    converted only the days up to the 12th is refused. New data for a run is read in the format that training found.

    With a `timezone`, a time with no offset is on that zone's clock, and so are calendar functions and quoted dates. An
    hour that comes twice is the first, and one that is skipped is the next.
    """

    main = "dtype"

    dtype: Literal[DType, "date"] | None = option(
        "The column's type, in place of the one found from its rows. A `date` is seconds since 1970, as int64.", None
    )
    default: Annotated[Scalar | None, AsWritten(only_if=lambda column: column.get("dtype") == "string")] = option(
        "The value of a missing cell.", None
    )
    format: Annotated[str, AfterValidator(_usable_format)] | None = option(
        'For a date, such as "%d/%m/%Y". Numbers may be `seconds` or `milliseconds` since 1970, or days as in `excel`. '
        "By default, the column decides.",
        None,
    )
    timezone: Annotated[str, AfterValidator(_known_zone)] | None = option(
        "For a date, the zone of its calendar, and of times that name none, such as Europe/Paris. By default UTC.", None
    )

    @model_validator(mode="after")
    def _suits_type(self) -> Self:
        check_default(self.default, self.read_as)
        for key in ("format", "timezone"):
            if getattr(self, key) and self.dtype != "date":
                raise invalid(f"'{key}' is for dates", "Add `dtype: date`.", at=(key,))
        return self

    @property
    def read_as(self) -> str | None:
        """Dates are worked out from the text of the whole column."""
        return "string" if self.dtype == "date" else self.dtype

    @property
    def field(self) -> Field:
        if self.dtype == "date":
            return Field("int64", kind=DATE, zone=self.timezone or UTC)
        return Field(self.dtype) if self.dtype else UNKNOWN
