"""Reads a draft's source, and sets the options that its files turn out to need."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError, notices, refusal, shown_path
from pipeline_cli.core.edits import Edit
from pipeline_cli.core.options import as_list
from pipeline_cli.core.wording import listing
from pipeline_cli.io.locations.failures import ignoring_bad_data
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Text, is_missing, to_bytes
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.drafts.layout import registered_layouts
from pipeline_cli.sources.base import ReadContext, first_faults, parse_source
from pipeline_cli.sources.csv.source import Csv
from pipeline_cli.sources.finding.paths import find_files
from pipeline_cli.sources.finding.pooling import PooledSplits
from pipeline_cli.sources.json.document import Json, records_keys
from pipeline_cli.sources.tfrecord.tfds import description_beside

# So many rows tell whether a header is a record.
_ROWS_SAMPLED = 2000


def read_and_adjust(draft: SpecDraft, targets: Collection[str]) -> Table:
    """Reads the source, and changes its options until it reads well. A header may name one of `targets`.

    An option is set only if it changes what is read. Other warnings are left for the user.
    """
    try:
        return _read_and_adjust(draft, targets)
    except PipeError as error:
        pooled = error.__cause__
        if not (isinstance(pooled, PooledSplits) and pooled.mapping and draft.source.get("path") == pooled.folder):
            raise
    draft.source["path"] = _path_by_split(pooled)
    table = _read_and_adjust(draft, targets)
    # Folders such as split=train give a field.
    name, is_partition, _ = pooled.examples[0].rpartition("/")[2].partition("=")
    if is_partition and name in table.fields and name not in targets:
        draft.add_step({"drop": [name]}, "it only names the split")
    return table


def _path_by_split(pooled: PooledSplits) -> dict[str, str | list[str]]:
    """Where there are only held-out splits, the first of them is trained on."""
    splits = list(pooled.mapping)
    if splits[0] != "train":
        notices.info("No file is named for training, so those named for %s are trained on.", splits[0])
    if pooled.left_out:
        notices.info("Left out %s: the splits are taken from the files' names.", listing(pooled.left_out, 5))
    groups = [paths if len(paths) > 1 else paths[0] for paths in pooled.mapping.values()]
    return dict(zip(["train", *splits[1:]], groups, strict=True))


def _read_and_adjust(draft: SpecDraft, targets: Collection[str]) -> Table:
    source = draft.source
    if source["type"] == "csv":
        _name_columns(draft, targets)
    if source["type"] == "json":
        _find_records(draft)
    try:
        table = _read_settling(draft)
    except PipeError as error:
        has_test = isinstance(source.get("path"), dict) and "test" in source["path"]
        if error.diagnostics[0].code != "column-mismatch" or not has_test:
            raise
        files = listing([shown_path(file) for file in as_list(source["path"].pop("test"))], 5)
        table = _read_settling(draft)
        notices.info("Left out %s, whose columns differ. `pipe predict` can take it.", files)
    options = _class_name_option(source["type"], table)
    for layout in registered_layouts:
        options |= layout.source_options(source, table, None)
    if options:
        source |= options
        table = read_source(source)
    if totals := _totals_warning(table):
        draft.settle(totals)
        table = read_source(source)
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


def _class_name_option(kind: str, table: Table) -> dict[str, Any]:
    """Asks for the names of the classes, if the data holds their numbers and its description has the names."""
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
    with contextlib.suppress(SpecError):
        file = _first_file(draft.source, Json.suffixes)
        keys = records_keys(file)
        if len(keys) > 1:
            message = f"'{keys[0]}' is the longest list of records, and {listing(keys[1:], 5)} would be left out"
            draft.settle(Diagnostic("json-layout", message, file, fix=Edit("set", ("source", "records"), keys[0])))
        elif keys:
            draft.source["records"] = keys[0]


def _totals_warning(table: Table) -> Diagnostic | None:
    """The first, with the edit that leaves out the fewest rows. None unless every file has totals to leave out."""
    warnings = [remark for remark in table.remarks if _option_set_by(remark) == "skip_footer"]
    fixes = {warning.file: warning.fix for warning in warnings if warning.fix}
    if not fixes or not fixes.keys() >= set(table.inputs):
        return None
    return replace(warnings[0], fix=min(fixes.values(), key=lambda fix: fix.value))


def read_source(source: dict[str, Any]) -> Table:
    """Raises PipeError if any record is bad, or there is none."""
    try:
        table = parse_source(source).read(ReadContext(Store.from_environment()))
    except SpecError as error:
        raise error.unlocated() from error
    if table.faults:
        raise first_faults(table)
    if not table.length:
        raise refusal("empty-dataset", "there are no records", table.inputs[0])
    return table


def _read_settling(draft: SpecDraft, **changes: Any) -> Table:
    """Reads the source with these changes, and with each option that the edit of a reader's error sets."""
    try:
        table = read_source(draft.source | changes)
    except PipeError as error:
        found = error.diagnostics[0]
        # Turning quotes off is a guess that is kept only if the file then reads.
        if _option_set_by(found) not in (None, "quote", *draft.source):
            draft.settle(found)
            return _read_settling(draft, **changes)
        if unquoted := _read_unquoted(draft, changes, error.diagnostics):
            return unquoted
        raise
    return _read_unquoted(draft, changes, table.remarks) or table


def _option_set_by(found: Diagnostic) -> str | None:
    """The option of the source that a diagnostic's edit sets, if it does that."""
    fix = found.fix
    return str(fix.at[-1]) if fix and fix.action == "set" and fix.at[:-1] == ("source",) else None


def _read_unquoted(draft: SpecDraft, changes: dict[str, Any], diagnostics: Iterable[Diagnostic]) -> Table | None:
    """With quotes as ordinary characters, if the reader suggests that and it works."""
    suggesting = (found for found in diagnostics if found.severity != "note" and _option_set_by(found) == "quote")
    if found := next(suggesting, None):
        with ignoring_bad_data():
            table = read_source(draft.source | changes | {"quote": "none"})
            draft.settle(found)
            return table
    return None


def _name_columns(draft: SpecDraft, targets: Collection[str]) -> None:
    """Judges by the first file alone, since files with no header seem to have different columns."""
    # Reading all the files will report any fault.
    with ignoring_bad_data(SpecError):
        file = _first_file(draft.source, Csv.suffixes)
        table = _read_settling(draft, path=file)
        found = next((remark for remark in table.remarks if remark.code == "numeric-header"), None)
        if "header_rows" in draft.source or (found and not table.fields.keys().isdisjoint(targets)):
            return
        if found and _heads_dates(table):
            return
        if not found and _is_header_a_record(table):
            found = Diagnostic("no-header", f"the header looks like a record: {listing(list(table.fields), 5)}", file)
        if found:
            names = [f"column_{number + 1}" for number in range(len(table.fields))]
            draft.settle(replace(found, fix=Edit("set", ("source", "names"), names)))
            notices.info("The data seems to have no header, so its columns are numbered under `names`.")


def _heads_dates(table: Table) -> bool:
    """Whether a word stands over a column of dates, as it does where the others are named by numbers."""
    texts = [name for name, field in table.fields.items() if field.is_text and not re.search(r"\d", name)]
    rows = range(min(table.length, _ROWS_SAMPLED))
    return any(all(re.match(r"\d+[-/.]\d", str(table.value(name, row))) for row in rows) for name in texts)


def _is_header_a_record(table: Table) -> bool:
    """With no numbers to tell by: whether a column's name is one of its common values."""
    if not all(isinstance(column, Text) for column in table.columns.values()):
        return False
    rows = np.arange(min(table.length, _ROWS_SAMPLED))
    echoes = np.array([column.take(rows) == to_bytes(name) for name, column in table.columns.items()])
    # A header that is repeated whole comes of joining files.
    return bool(echoes[:, ~echoes.all(0)].sum(1).max() >= max(2, len(rows) / 50))
