"""Reads a draft's source, and sets the options that its files turn out to need."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pipeline_cli.diagnostics import Diagnostic, Mistake, PipeError, notices, refusal, shown_path
from pipeline_cli.images.suffixes import has_image_suffix
from pipeline_cli.locations.failures import ignoring_bad_data
from pipeline_cli.options import as_list
from pipeline_cli.sources import Reading, parse_source
from pipeline_cli.sources.base import first_faults
from pipeline_cli.sources.csv.source import Csv
from pipeline_cli.sources.finding.paths import find_files
from pipeline_cli.sources.finding.pooling import PooledSplits
from pipeline_cli.sources.json.document import Json, records_key
from pipeline_cli.sources.tfrecord.tfds import description_beside
from pipeline_cli.starter.draft import SpecDraft
from pipeline_cli.store.store import Store
from pipeline_cli.tables.columns import Text, is_missing, to_bytes
from pipeline_cli.tables.table import Table
from pipeline_cli.wording import listing

_ROWS_SAMPLED = 2000
# Any other warning may mean lost or false records, so it stays in sight.
_IGNORABLE_WARNINGS = ("mixed-column", "title-rows")


def read_and_adjust(draft: SpecDraft) -> Table:
    """Reads the source, and changes its options until it reads well."""
    try:
        return _read_and_adjust(draft)
    except PipeError as error:
        pooled = error.__cause__
        if not (isinstance(pooled, PooledSplits) and pooled.mapping and draft.source.get("path") == pooled.folder):
            raise
    draft.source["path"] = _path_by_split(pooled.mapping)
    return _read_and_adjust(draft)


def _path_by_split(mapping: Mapping[str, list[str]]) -> dict[str, str | list[str]]:
    """Where there are only held-out splits, the first of them is trained on."""
    splits = list(mapping)
    if splits[0] != "train":
        notices.info("No file is named for training, so those named for %s are trained on.", splits[0])
    groups = [paths if len(paths) > 1 else paths[0] for paths in mapping.values()]
    return dict(zip(["train", *splits[1:]], groups, strict=True))


def _read_and_adjust(draft: SpecDraft) -> Table:
    source = draft.source
    if source["type"] == "csv":
        _name_columns(draft)
    if source["type"] == "json":
        _find_records(draft)
    try:
        table = _read_minding_quotes(draft, source["path"]) if "path" in source else read_source(source)
    except PipeError as error:
        has_test = isinstance(source.get("path"), dict) and "test" in source["path"]
        if error.diagnostics[0].code != "column-mismatch" or not has_test:
            raise
        files = listing([shown_path(file) for file in as_list(source["path"].pop("test"))], 5)
        table = _read_minding_quotes(draft, source["path"])
        notices.info("Left out %s, whose columns differ. `pipe predict` can take it.", files)
    if options := _options_for_fields(source["type"], table):
        source |= options
        table = read_source(source)
    if rows := _footer_rows(table):
        source["skip_footer"] = rows
        draft.option_comments["skip_footer"] = (
            "the table ends with what looks like totals; remove this if that is a record"
        )
        table = read_source(source)
    for remark in table.remarks:
        if remark.code == "mixed-column" and remark.column and source["type"] in ("csv", "excel"):
            source.setdefault("columns", {})[list(table.fields)[remark.column - 1]] = "string"
        elif remark.severity == "warning" and remark.code in _IGNORABLE_WARNINGS:
            draft.ignore.append(remark.code)
    return table


def without_unlabelled_test(draft: SpecDraft, table: Table, target: str) -> Table:
    """A published test set often has its labels kept back."""
    splits = table.splits or {}
    if (
        "test" not in splits
        or table.fields[target].shape
        or "path" not in draft.source
        or not is_missing(table.columns[target], splits["test"]).all()
    ):
        return table
    if not isinstance(draft.source["path"], dict):
        assert table.origins is not None
        shards = {split: table.origins.find(int(rows[0]))[0] for split, rows in splits.items()}
        draft.source["path"] = {split: re.sub(r"\d+-of-\d+$", "*", shard) for split, shard in shards.items()}
    del draft.source["path"]["test"]
    notices.info("Left out the test split, which has no '%s'. `pipe predict` can take it.", target)
    return read_source(draft.source)


def _options_for_fields(kind: str, table: Table) -> dict[str, Any]:
    if kind == "webdataset":
        rows = np.arange(table.length)
        images = [
            name for name, field in table.fields.items() if field.kind == "bytes" and has_image_suffix(f"a.{name}")
        ]
        has_one_each = (sum(~is_missing(table.columns[name], rows) for name in images) <= np.ones(table.length)).all()
        return {"merge": {"photo": images}} if len(images) > 1 and has_one_each else {}
    if kind == "parquet":
        from pipeline_cli.sources.parquet.hub import classes_of

        return {"class_names": True} if classes_of(table.inputs[0]) else {}
    if kind == "tfrecord" and description_beside(table.inputs[0]).classes:
        return {"class_names": True}
    return {}


def _first_file(source: dict[str, Any], suffixes: tuple[str, ...]) -> str:
    path = source["path"]
    return find_files(as_list(path["train"] if isinstance(path, dict) else path), suffixes)[0]


def _find_records(draft: SpecDraft) -> None:
    with contextlib.suppress(Mistake):
        if key := records_key(_first_file(draft.source, Json.suffixes)):
            draft.source["records"] = key


def _footer_rows(table: Table) -> int:
    """As many as the reader suggests for every file, since a file with no totals would lose a record."""
    hints = {remark.file: remark.hint or "" for remark in table.remarks if remark.code == "totals-row"}
    suggested = [re.search(r"skip_footer: (\d+)", hints.get(file, "")) for file in table.inputs]
    return min((int(found[1]) if found else 0 for found in suggested), default=0)


def read_source(source: dict[str, Any]) -> Table:
    try:
        table = parse_source(source).read(Reading(Store.from_environment()))
    except Mistake as mistake:
        raise mistake.unlocated() from mistake
    if table.faults:
        raise first_faults(table)
    if not table.length:
        raise refusal("empty-dataset", "there are no records", table.inputs[0])
    return table


def _read_minding_quotes(draft: SpecDraft, path: Any) -> Table:
    """With quotes as ordinary characters, if the reader suggests that and it works."""
    source = draft.source | {"path": path}
    try:
        table = read_source(source)
    except PipeError as error:
        if unquoted := _read_unquoted(draft, source, error.diagnostics):
            return unquoted
        raise
    return _read_unquoted(draft, source, table.remarks) or table


def _read_unquoted(draft: SpecDraft, source: dict[str, Any], diagnostics: Iterable[Diagnostic]) -> Table | None:
    if any("quote: none" in (diagnostic.hint or "") for diagnostic in diagnostics if diagnostic.severity != "note"):
        with ignoring_bad_data():
            table = read_source(source | {"quote": "none"})
            draft.source["quote"] = "none"
            draft.option_comments["quote"] = "quotes in this data do not pair up, so they are ordinary characters"
            return table
    return None


def _name_columns(draft: SpecDraft) -> None:
    """Judges by the first file alone, since files with no header seem to have different columns."""
    # Reading all the files will report any fault.
    with ignoring_bad_data(Mistake):
        table = _read_minding_quotes(draft, _first_file(draft.source, Csv.suffixes))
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
