"""Finds the columns of dates in a draft's source, declares them, and adds their parts as features."""

from __future__ import annotations

import contextlib
import re

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, notices
from pipeline_cli.core.kinds import DATE, VALUE
from pipeline_cli.io.tables.arrow import strings_to_arrow
from pipeline_cli.io.tables.columns import is_missing
from pipeline_cli.io.tables.dates.layouts import UNREAD
from pipeline_cli.io.tables.dates.parsing import AmbiguousDate, parse_dates
from pipeline_cli.io.tables.dates.zones import UTC
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.steps.expressions.dates import part_of
from pipeline_cli.steps.expressions.parse import field_term
from pipeline_cli.tools.init.reading import read_source

# So many values tell whether a column holds dates.
_ROWS_SAMPLED = 100
# A date has no missing value, so this one stands for a gap, as it does in many databases.
_NO_DATE = "1900-01-01"
_WITH_GAPS = {"dtype": "date", "default": _NO_DATE}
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
    """A column that looks like dates, but cannot be read so, is dropped with the reason."""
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
    has_gaps = is_missing(table.columns[name], np.arange(table.length)).any()
    columns = {**draft.source.get("columns", {}), name: dict(_WITH_GAPS) if has_gaps else "date"}
    table = read_source(draft.source | {"columns": columns})
    draft.source["columns"] = columns
    if has_gaps:
        draft.source_comments.append(f"'{name}' has gaps. Its `default` stands for them, and is no real date.")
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
        seconds, term = table.all_values(name), field_term(name)
        if has_gaps := draft.source.get("columns", {}).get(name) == _WITH_GAPS:
            seconds = seconds[seconds != np.datetime64(_NO_DATE, "s").astype(np.int64)]
        for part in ("year", *_CYCLES, *(_DAYS if for_trees else ())):
            derived = f"{name}_{part}"
            if len(np.unique(part_of(seconds, part, UTC))) > 1 and derived not in table.fields:
                fields[derived] = f"{part}({term})"
                if is_category := part in _CYCLES and not for_trees:
                    categories.append(derived)
                if has_gaps:
                    fields[derived] += f" if {term} != '{_NO_DATE}' else {-1 if is_category else 'nan'}"
    if fields:
        draft.add_step({"map": {"fields": fields}}, "a date is no feature, but its parts are")
    return categories
