"""Reads a draft's source, and sets the options that its files turn out to need."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from pipeline_cli.diagnostics import Diagnostic, Mistake, PipeError, listing, notices, refusal, shown_path
from pipeline_cli.options import as_list
from pipeline_cli.sources import Reading, parse_source
from pipeline_cli.sources.csv import Csv
from pipeline_cli.sources.paths import find_files
from pipeline_cli.starter.draft import Draft
from pipeline_cli.store.shelf import Store
from pipeline_cli.tables.columns import Text, to_bytes
from pipeline_cli.tables.table import Table

_ROWS_SAMPLED = 2000
# Any other warning may mean lost or false records, so it stays in sight.
_ACCEPTED = ("mixed-column", "title-rows", "splits-as-classes")


def settle(draft: Draft) -> Table:
    source = draft.source
    if source["type"] == "csv":
        _name_columns(draft)
    try:
        table = _read_either_way(draft, source["path"])
    except PipeError as error:
        has_test = isinstance(source["path"], dict) and "test" in source["path"]
        if error.diagnostics[0].code != "column-mismatch" or not has_test:
            raise
        files = listing([shown_path(file) for file in as_list(source["path"].pop("test"))], 5)
        table = _read_either_way(draft, source["path"])
        notices.info("Left out %s, whose columns differ. `pipe predict` can take it.", files)
    if rows := _footer_rows(table):
        source["skip_footer"] = rows
        draft.reasons["skip_footer"] = "the table ends with what looks like totals; remove this if that is a record"
        table = read(source)
    for remark in table.remarks:
        if remark.code == "mixed-column" and remark.column and source["type"] == "csv":
            source.setdefault("columns", {})[list(table.fields)[remark.column - 1]] = "string"
        elif remark.severity == "warning" and remark.code in _ACCEPTED:
            draft.ignore.append(remark.code)
    return table


def _footer_rows(table: Table) -> int:
    """As many as the reader suggests for every file, since a file with no totals would lose a record."""
    hints = {remark.file: remark.hint or "" for remark in table.remarks if remark.code == "totals-row"}
    suggested = [re.search(r"skip_footer: (\d+)", hints.get(file, "")) for file in table.inputs]
    return min((int(found[1]) if found else 0 for found in suggested), default=0)


def read(source: dict[str, Any]) -> Table:
    try:
        table = parse_source(source).read(Reading(Store.from_environment()))
    except Mistake as mistake:
        raise refusal(mistake.code, mistake.message, hint=mistake.hint) from None
    if table.faults:
        raise PipeError(*table.faults[:20])
    if not table.length:
        raise refusal("empty-dataset", "there are no records", table.inputs[0])
    return table


def _read_either_way(draft: Draft, path: Any) -> Table:
    """With quotes as ordinary characters, if the reader suggests that and it works."""
    source = draft.source | {"path": path}
    try:
        table = read(source)
    except PipeError as error:
        if unquoted := _read_unquoted(draft, source, error.diagnostics):
            return unquoted
        raise
    return _read_unquoted(draft, source, table.remarks) or table


def _read_unquoted(draft: Draft, source: dict[str, Any], found: Iterable[Diagnostic]) -> Table | None:
    if any("quote: none" in (it.hint or "") for it in found if it.severity != "note"):
        with contextlib.suppress(PipeError):
            table = read(source | {"quote": "none"})
            draft.source["quote"] = "none"
            draft.reasons["quote"] = "quotes in this data do not pair up, so they are ordinary characters"
            return table
    return None


def _name_columns(draft: Draft) -> None:
    """Judges by the first file alone, since files with no header seem to have different columns."""
    path = draft.source["path"]
    # Reading all the files will report any fault.
    with contextlib.suppress(PipeError, Mistake):
        first = find_files(as_list(path["train"] if isinstance(path, dict) else path), Csv.suffixes)[0]
        table = _read_either_way(draft, first)
        if any(remark.code == "numeric-header" for remark in table.remarks) or _is_header_a_record(table):
            draft.source["names"] = [f"column_{number + 1}" for number in range(len(table.fields))]
            notices.info("The data seems to have no header, so its columns are numbered under `names`.")


def _is_header_a_record(table: Table) -> bool:
    """With no numbers to tell by: whether a column's name is one of its common values."""
    if not all(isinstance(column, Text) for column in table.columns.values()):
        return False
    rows = np.arange(min(table.length, _ROWS_SAMPLED))
    echoes = np.array([column.take(rows) == to_bytes(name) for name, column in table.columns.items()])
    # A header that is repeated whole comes of joining files.
    return bool(echoes[:, ~echoes.all(0)].sum(1).max() >= max(2, len(rows) / 50))
