"""Finds a source's media, and the layout that knows them: its own files, those that a column names, or bytes."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, notices
from pipeline_cli.core.kinds import BYTES, VALUE
from pipeline_cli.core.wording import counted
from pipeline_cli.io.locations.access import statuses_of
from pipeline_cli.io.locations.addresses import file_name, is_remote, joined, parent, relative
from pipeline_cli.io.locations.failures import Unreachable
from pipeline_cli.io.tables.columns import is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.drafts.layout import Layout, Media, registered_layouts, sample_paths, sample_rows
from pipeline_cli.sources.finding.globbing import entries
from pipeline_cli.steps.expressions.parse import presence_test

# In the search for a column's files: how many folders are looked into for more, and how many are tried in all.
_FOLDERS_ENTERED = 16
_FOLDERS_TRIED = 200


def default_layout() -> Layout:
    """The layout for files that no other claims."""
    return max(registered_layouts, key=lambda layout: layout.format.is_default)


def other_layouts() -> list[Layout]:
    """The layouts that are asked before the default one."""
    return [layout for layout in registered_layouts if not layout.format.is_default]


def layout_targets() -> list[str]:
    return [name for layout in registered_layouts for name in layout.targets]


def find_media(draft: SpecDraft, table: Table, target: str | None) -> tuple[Layout, Media] | None:
    """None for a plain table. It may make a manifest of the source, and leave out records that have no file."""
    if table.path_fields:
        return _in_files(draft, table, target)
    texts = {name: field for name, field in table.fields.items() if field.is_text and not field.shape}
    for kind, find in ((BYTES, _in_bytes), (VALUE, _named_by_column)):
        for name, field in texts.items():
            if name != target and field.kind == kind and (media := find(draft, table, name)):
                return media
    return None


def _layout_of(files: list[str]) -> Layout:
    return next((layout for layout in other_layouts() if any(map(layout.is_named, files))), default_layout())


def _in_files(draft: SpecDraft, table: Table, target: str | None) -> tuple[Layout, Media]:
    field = next((name for name in table.path_fields if name != target), "path")
    sample = sample_paths(table, field, np.arange(table.length))
    by_source = {layout.format.folder_source: layout for layout in registered_layouts}
    layout = by_source.get(draft.source["type"]) or _layout_of(sample)
    return layout, Media(field, {} if field == "path" else {"field": field}, sample)


def _in_bytes(draft: SpecDraft, table: Table, field: str) -> tuple[Layout, Media] | None:
    sample = table.columns[field].take(sample_rows(table, field, np.arange(table.length))).tolist()
    for layout in (*other_layouts(), default_layout()):
        if sum(map(layout.is_content, sample)) > len(sample) / 2:
            _leave_out_gaps(draft, table, field, field, layout.noun)
            return layout, Media(field, {"field": field}, sample)
    return None


def _leave_out_gaps(draft: SpecDraft, table: Table, field: str, name_in_spec: str, noun: str) -> None:
    """The two names differ where a manifest renames its column to `path`."""
    if gaps := int(is_missing(table.columns[field], np.arange(table.length)).sum()):
        comment = f"{counted(gaps, 'record')} with no {noun}"
        draft.add_step({"filter": presence_test(name_in_spec, is_text=True)}, comment)


def _named_by_column(draft: SpecDraft, table: Table, field: str) -> tuple[Layout, Media] | None:
    """The files that a column of a table names, if they lie near the table."""
    if table.origins is None:
        return None
    splits = {split: rows for split, rows in table.split_rows.items() if len(rows)}
    names = {split: sample_paths(table, field, rows) for split, rows in splits.items()}
    homes = {split: parent(table.origins.find(int(rows[0]))[0]) for split, rows in splits.items()}
    first = next(iter(splits))
    layout = _layout_of(names[first])
    noun = layout.noun
    if sum(layout.is_named(joined(homes[first], name)) for name in names[first]) <= len(names[first]) / 2:
        return None
    found = {split: _root(homes[split], names[split], split) for split in splits}
    if (first_root := found[first]) is None:
        notices.info("'%s' names %ss that are not near the table. Open them with `decode` and its `root`.", field, noun)
        return None
    roots = {split: root or first_root for split, root in found.items()}
    has_one_root = len(set(roots.values())) == 1
    decode = {}
    if draft.source["type"] == "csv" and (field == "path" or "path" not in table.fields):
        _make_manifest(draft, field, {} if roots == homes else roots)
        column = "path"
    elif has_one_root:
        decode, column = {"field": field, "root": first_root}, field
    else:
        notices.info("'%s' names %ss in a folder for each split, which one `decode` cannot open.", field, noun)
        return None
    _leave_out_gaps(draft, table, field, column, noun)
    return layout, Media(field, decode, [joined(first_root, name) for name in names[first]])


def _make_manifest(draft: SpecDraft, field: str, roots: dict[str, str]) -> None:
    source: dict[str, Any] = draft.source | {"type": "manifest", "path_column": field}
    if len(set(roots.values())) > 1:
        parts = [source | {"path": {split: source["path"][split]}, "root": root} for split, root in roots.items()]
        draft.source = {"type": "concat", "sources": parts}
    elif roots:
        draft.source = source | {"root": next(iter(roots.values()))}
    else:
        draft.source = source


def _root(home: str, names: list[str], split: str) -> str | None:
    """The folder that holds most of the files: the table's own, one in it, the one above it, or one beside it."""
    inside, above = _folders(home), parent(home)
    deeper = [inner for folder in inside[:_FOLDERS_ENTERED] for inner in _folders(folder)]
    # Each split's folder may number its files from 1.
    near = sorted([*inside, *deeper], key=lambda folder: split[:3] not in relative(folder, home).lower())
    candidates = [home, *near[:_FOLDERS_TRIED], above, *_folders(above)]

    def holds_most(folder: str) -> bool:
        # A column of links may be of no use from here, and the rest of the table still is.
        with contextlib.suppress(Unreachable):
            found = statuses_of([joined(folder, name) for name in names])
            return sum(bool(status and not status.is_folder) for status in found) > len(names) / 2
        return False

    # A folder of targets may have files of the same names, so it comes last.
    ranked = sorted(candidates, key=lambda folder: any(name in file_name(folder).lower() for name in layout_targets()))
    return next(filter(holds_most, [home] if all(map(is_remote, names)) else ranked), None)


def _folders(folder: str) -> list[str]:
    with contextlib.suppress(PipeError):
        inside = entries(folder)
        return sorted(name for name, holds_files in inside.items() if holds_files)[:_FOLDERS_TRIED]
    return []
