"""Declares a draft's dates, and derives what a model can learn from."""

from __future__ import annotations

import contextlib
import re

import numpy as np

from pipeline_cli.diagnostics import PipeError
from pipeline_cli.expressions.dates import part_of
from pipeline_cli.expressions.parse import field_term
from pipeline_cli.starter.draft import Draft
from pipeline_cli.starter.reading import read
from pipeline_cli.tables.arrow import strings_to_arrow
from pipeline_cli.tables.columns import is_missing
from pipeline_cli.tables.dates.layouts import UNREAD
from pipeline_cli.tables.dates.parsing import AmbiguousDate, parse_dates
from pipeline_cli.tables.dates.zones import UTC
from pipeline_cli.tables.table import Table

_ROWS_SAMPLED = 100
_DATED_SOURCES = ("csv", "excel", "json", "jsonl", "manifest", "parquet")
# A day, a month and a year, or a year and a month. Less than that may as well be a code or a version.
_WHOLE_DATE = re.compile(r"(?i)\d{4}([./-])\d\d?\1\d|\d\d?([./-])\d\d?\2\d\d|\d{4}-\d\d$|.*\b[a-z]{3,9}\b.*\d\d")
_TIME_NAME = re.compile(r"(?i)(^|[\W_])(date|time|day|datetime|timestamp|ts)$|_at$")
_OFFSET = re.compile(r":\d\d(\.\d+)? ?[+-](?!00:?00)\d\d:?\d\d$")
_CYCLES = ("month", "weekday", "hour")


def with_dates(draft: Draft, table: Table, target: str | None) -> Table:
    """A column that looks like dates, but cannot be read so, is dropped with the reason."""
    for name in list(table.fields) if draft.source["type"] in _DATED_SOURCES else ():
        if name == target or not _looks_like_dates(table, name):
            continue
        columns = {**draft.source.get("columns", {}), name: "date"}
        try:
            if _OFFSET.search(str(table.value(name, 0))):
                draft.notes.append(f"The calendar of '{name}' is UTC's. For local hours, give it a `timezone`.")
            table, draft.source["columns"] = read(draft.source | {"columns": columns}), columns
        except PipeError as error:
            if len(table.fields) > 2:
                found = error.diagnostics[0]
                draft.steps.append(({"drop": [name]}, "see the note on `source`"))
                draft.notes.append(f"'{name}' is not declared a date: {found.message}. {found.hint}")
    return table


def _looks_like_dates(table: Table, name: str) -> bool:
    about, rows = table.fields[name], np.arange(table.length)
    if about.shape or about.kind != "value" or not (about.is_text or (about.is_integer and _TIME_NAME.search(name))):
        return False
    rows = rows[~is_missing(table.columns[name], rows)]
    words = [str(table.value(name, row)) for row in rows[:: len(rows) // _ROWS_SAMPLED + 1].tolist()]
    pattern = _WHOLE_DATE if about.is_text else re.compile(r"(19|20)\d{6}$|1\d{9}(\d{3})?$")
    if not words or np.mean([len(word) < 64 and bool(pattern.match(word)) for word in words]) < 0.9:
        return False
    with contextlib.suppress(AmbiguousDate):
        return bool(np.mean(parse_dates(strings_to_arrow(words)).seconds != UNREAD) >= 0.9)
    return True


def add_calendar(draft: Draft, table: Table) -> list[str]:
    """Each part that varies. Returns those that are categories."""
    fields, categories = {}, []
    for name in (name for name, about in table.fields.items() if about.kind == "date"):
        seconds = table.columns[name].take(np.arange(table.length))
        for part in ("year", *_CYCLES):
            if len(np.unique(part_of(seconds, part, UTC))) > 1 and f"{name}_{part}" not in table.fields:
                fields[f"{name}_{part}"] = f"{part}({field_term(name)})"
                categories += [f"{name}_{part}"] * (part in _CYCLES)
    if fields:
        draft.steps.append(({"map": {"fields": fields}}, "a date is no feature, but its parts are"))
    return categories
