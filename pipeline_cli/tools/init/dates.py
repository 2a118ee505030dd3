"""Finds the columns of dates in a draft's source, declares them, and adds their parts as features."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, notices
from pipeline_cli.core.kinds import DATE, VALUE
from pipeline_cli.io.tables.arrow import strings_to_arrow
from pipeline_cli.io.tables.columns import is_missing
from pipeline_cli.io.tables.dates.layouts import UNREAD
from pipeline_cli.io.tables.dates.parsing import AmbiguousDate, parse_dates
from pipeline_cli.io.tables.dates.zones import UTC, date_text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.steps.expressions.dates import part_of
from pipeline_cli.steps.expressions.parse import field_term
from pipeline_cli.tools.init.reading import read_source

# So many values tell whether a column holds dates.
_ROWS_SAMPLED = 100
# The share of a column that one date may stand in for. With more gaps, its calendar would be mostly made up.
_MOST_GAPS = 0.5
_DATED_SOURCES = ("csv", "excel", "json", "jsonl", "manifest", "parquet", "sql")
# A day, a month and a year, or a year and a month. Less than that may as well be a code or a version.
_WHOLE_DATE = re.compile(r"(?i)\d{4}([./-])\d\d?\1\d|\d\d?([./-])\d\d?\2\d\d|\d{4}-\d\d$|.*\b[a-z]{3,9}\b.*\d\d")
# As 20240131, or as seconds or milliseconds since 1970.
_DATE_AS_NUMBER = re.compile(r"(19|20)\d{6}$|1\d{9}(\d{3})?$")
_TIME_NAME = re.compile(r"(?i)(^|[\W_])(date|time|day|datetime|timestamp|ts)$|_at$")
_OFFSET = re.compile(r":\d\d(\.\d+)? ?[+-](?!00:?00)\d\d:?\d\d$")
_CYCLES = ("month", "weekday", "hour")
# Only trees can find a payday or a holiday in these.
_DAYS = ("day", "day_of_year")


def with_dates(draft: SpecDraft, table: Table, target: str | None) -> Table:
    """Gaps get the median date. A column that looks like dates, but cannot be read so, is dropped with the reason."""
    if draft.source["type"] not in _DATED_SOURCES:
        return table
    for name in list(table.fields):
        if name == target or not _looks_like_dates(table, name):
            continue
        if _OFFSET.search(str(table.value(name, 0))):
            draft.source_comments.append(f"The calendar of '{name}' is UTC's. For local hours, give it a `timezone`.")
        try:
            table = _declare(draft, table, name)
        except PipeError as error:
            if len(table.fields) > 2:
                found = error.diagnostics[0]
                draft.add_step({"drop": [name]}, "see the note on `source`")
                draft.source_comments.append(f"'{name}' is not declared a date: {found.message}. {found.hint}")
                notices.warning("warning[%s]: %s. So a `drop` leaves '%s' out.", found.code, found, name)
    return table


def _declare(draft: SpecDraft, table: Table, name: str) -> Table:
    """Raises PipeError, and then leaves the draft as it was."""

    def source_with(declared: str | dict[str, str]) -> dict[str, Any]:
        return draft.source | {"columns": {**draft.source.get("columns", {}), name: declared}}

    source, is_gap = source_with("date"), is_missing(table.columns[name], np.arange(table.length))
    if 0 < is_gap.mean() <= _MOST_GAPS:
        seconds = read_source(source_with({"dtype": "date", "default": "1970-01-01"})).all_values(name)[~is_gap]
        median = date_text(int(np.sort(seconds)[len(seconds) // 2]), UTC)
        source = source_with({"dtype": "date", "default": median})
        draft.source_comments.append(f"'{name}' has gaps, so its `default` is its median date.")
    table = read_source(source)
    draft.source["columns"] = source["columns"]
    return table


def _looks_like_dates(table: Table, name: str) -> bool:
    field, rows = table.fields[name], np.arange(table.length)
    if field.shape or field.kind != VALUE or not (field.is_text or (field.is_integer and _TIME_NAME.search(name))):
        return False
    rows = rows[~is_missing(table.columns[name], rows)]
    words = [str(table.value(name, row)) for row in rows[:: len(rows) // _ROWS_SAMPLED + 1].tolist()]
    pattern = _WHOLE_DATE if field.is_text else _DATE_AS_NUMBER
    if not words or np.mean([len(word) < 64 and bool(pattern.match(word)) for word in words]) < 0.9:
        return False
    with contextlib.suppress(AmbiguousDate):
        return bool(np.mean(parse_dates(strings_to_arrow(words)).seconds != UNREAD) >= 0.9)
    return True


def add_calendar(draft: SpecDraft, table: Table, *, for_trees: bool) -> list[str]:
    """Adds a field for each part of a date that varies. Returns those of them that are categories."""
    fields, categories = {}, []
    dates = [name for name, field in table.fields.items() if field.kind == DATE]
    for name in dates:
        seconds = table.all_values(name)
        for part in ("year", *_CYCLES, *(_DAYS if for_trees else ())):
            derived = f"{name}_{part}"
            if len(np.unique(part_of(seconds, part, UTC))) > 1 and derived not in table.fields:
                fields[derived] = f"{part}({field_term(name)})"
                if part in _CYCLES and not for_trees:
                    categories.append(derived)
    if fields:
        draft.add_step({"map": {"fields": fields}}, "a date is no feature, but its parts are")
    return categories
