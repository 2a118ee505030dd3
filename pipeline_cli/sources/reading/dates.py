"""Turns a table's columns of text into dates."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import DATE
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.store.entries import Draft
from pipeline_cli.io.store.fingerprints import digest, library_versions
from pipeline_cli.io.tables.cells import spelling
from pipeline_cli.io.tables.columns import Dense, Text, to_label
from pipeline_cli.io.tables.dates.layouts import UNREAD
from pipeline_cli.io.tables.markers import MISSING
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext, check_fault_count
from pipeline_cli.sources.reading.declared import DeclaredColumn


def dates_to_read(declared: Mapping[str, DeclaredColumn], context: ReadContext) -> dict[str, DeclaredColumn]:
    """Those that the spec declares, and those that a run had, whatever kind of source it had them from."""
    dates = {
        name: DeclaredColumn(dtype="date", timezone=field.zone)
        for name, field in context.expected.items()
        if field.kind == DATE
    }
    return dates | {name: it for name, it in declared.items() if it.dtype == "date" and name not in context.optional}


def with_dates(table: Table, columns: Mapping[str, DeclaredColumn], context: ReadContext) -> Table:
    """Passes over columns that are absent, or are dates already. A record whose date cannot be read becomes a fault."""
    faults: dict[int, Diagnostic] = {}
    for name, declared in columns.items():
        if name not in table.fields or table.fields[name].kind == DATE:
            continue
        if table.fields[name].shape:
            raise SpecError("invalid-value", f"'{name}' holds lists, not single dates", at=("columns", name))
        # A run's new data may be too little to tell its format, so the one from training is tried first.
        trained = context.expected.get(name)
        likely = trained.spelling if trained else None
        key = digest("dates", table.key, name, declared.model_dump(), likely, library_versions("pipeline-cli"))
        fill = functools.partial(_store_dates, table, name, declared, trained)
        entry = context.store.remember(key, f"the dates in '{name}'", fill)
        seconds, unread, format = entry.arrays["seconds"], entry.arrays["unread"], entry.facts["format"]
        field = replace(declared.field, spelling=format)
        if trained and trained.kind == DATE and trained.is_float:
            # The run's own dates had gaps.
            field, seconds = trained, np.where(seconds == UNREAD, np.nan, seconds)
            words = _as_text(table, name).take(unread)
            unread = unread[np.array([str(to_label(word)).strip() not in MISSING for word in words], bool)]
        check_fault_count(len(unread), table.length, context, (_fault(table, name, int(at), format) for at in unread))
        faults = {position: _fault(table, name, position, format) for position in unread.tolist()} | faults
        table = replace(table.plus(name, field, Dense(seconds)), key=key)
    return table.without(faults)


def _store_dates(
    table: Table, name: str, declared: DeclaredColumn, trained: Field | None, draft: Draft
) -> dict[str, Any]:
    """Fills the draft with each record's seconds, and the positions of those that have none."""
    import pyarrow.compute as pc

    from pipeline_cli.io.tables.arrow import among, from_text, mask_to_arrow
    from pipeline_cli.io.tables.dates.parsing import AmbiguousDate, parse_dates

    text = _as_text(table, name)
    words, zone = pc.utf8_trim_whitespace(from_text(text)), str(declared.field.zone)
    is_used = np.zeros(len(words), bool)
    is_used[text.codes] = True
    is_present = is_used & ~among(words, MISSING)
    likely = trained.spelling if trained else None
    try:
        dates = parse_dates(words.filter(mask_to_arrow(is_present)), declared.format, zone, likely=likely)
    except AmbiguousDate as doubt:
        position = int(np.argmax(text.codes == np.flatnonzero(is_present)[doubt.word]))
        message = f"in '{name}', {doubt.message}"
        hint = "Write it with the year first, as in 2024-01-31 or 2024-01-31T09:30:00." if trained else doubt.hint
        raise PipeError(table.row_fault(position, "ambiguous-date", message, hint)) from None
    default = UNREAD
    if declared.default is not None:
        default = default_seconds(declared.default, dates.format, zone)
        if default == UNREAD and len(words):
            message = f"the default {quoted(declared.default)} is not a date"
            raise SpecError("invalid-value", message, "Write it as 2024-01-31.", ("columns", name, "default"))
    seconds_by_word = np.full(len(words), default)
    seconds_by_word[is_present] = dates.seconds
    seconds = seconds_by_word[text.codes]
    draft.append("seconds", seconds, by_block=True)
    draft.append("unread", np.flatnonzero(seconds == UNREAD))
    return {"format": dates.format}


def default_seconds(default: Any, format: str | None, zone: str) -> int:
    """A column's `default` as a date, or UNREAD."""
    from pipeline_cli.io.tables.arrow import strings_to_arrow
    from pipeline_cli.io.tables.dates.parsing import parse_dates

    return int(parse_dates(strings_to_arrow([spelling(default).decode()]), format or "%Y-%m-%d", zone).seconds[0])


def _as_text(table: Table, name: str) -> Text:
    column = table.columns[name]
    if isinstance(column, Text):
        return column
    values, codes = np.unique(column.whole(), return_inverse=True)
    return Text.coded(codes, [spelling(value).removesuffix(b".0") for value in values.tolist()])


def _fault(table: Table, name: str, position: int, format: str | None) -> Diagnostic:
    value = str(table.value(name, position))
    if value.strip() in MISSING:
        hint = "Give the column a `default`, or leave such records out with `on_error: skip`."
        return table.row_fault(position, "bad-value", f"'{name}' is empty here, and a date has no missing value", hint)
    like = f' of the format "{format}"' if format else ""
    hint = "Mend the value, or set the column's `format`."
    if re.fullmatch(r"\d{5}([.,]\d+)?", value):
        hint = "If these are a spreadsheet's numbers of days, set `format: excel`."
    return table.row_fault(position, "bad-value", f"{quoted(value)} in '{name}' is not a date{like}", hint)
