"""Takes a snapshot of a spec and its data. A lock saves one, and a diff compares two."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.io.locations.access import check_stamps
from pipeline_cli.io.store.fingerprints import digest_array
from pipeline_cli.io.tables.columns import Dense
from pipeline_cli.io.tables.hashing import mix_bits
from pipeline_cli.learning.snapshots.file_lists import ABSENT, FileList
from pipeline_cli.learning.snapshots.opened_files import opened_files
from pipeline_cli.learning.snapshots.profiles import Profile, profile, type_text
from pipeline_cli.learning.snapshots.record_lists import BITS, RecordList
from pipeline_cli.learning.snapshots.settings import settings
from pipeline_cli.learning.supervision.classes import ClassCounts, class_balance, label_fields
from pipeline_cli.learning.supervision.identifiers import why_identifier
from pipeline_cli.sources.finding.roots import Roots
from pipeline_cli.steps.decode import path_of

# A snapshot counts at most this many classes,
_MOST_CLASSES = 2000
# and counts this many even where most have one record.
_FEW_CLASSES = 20


@dataclass(frozen=True)
class Snapshot:
    """A spec's settings, and its data's files, fields, classes and records as hashes and figures."""

    # Those that are not at their defaults.
    settings: Mapping[str, Any]
    # The source's records, and each split's before any step.
    length: int
    records: Mapping[str, int]
    fields: Mapping[str, Profile]
    # By target.
    classes: Mapping[str, ClassCounts]
    files: FileList
    # A run with no lock of its own has none.
    members: RecordList | None
    # With the defaults, where the spec itself is at hand.
    all_settings: Mapping[str, Any] = field(default_factory=dict)


def take_snapshot(planner: Planner, hashes: FileHashes) -> Snapshot:
    document, table = planner.spec.document, planner.table
    if document.on_error == "skip":
        # What an audit has left in one machine's store must not count.
        planner = replace(planner, store=replace(planner.store, budget=0), plans={})
    Engine(planner).find_repeats()
    rows, labels = {split: planner.plan(split).source_rows for split in planner.rows}, list(label_fields(planner))
    balances = {name: class_balance(planner, name) for name in labels}
    # Classes that are nearly one to a record would be the records themselves.
    most_classes = min(_MOST_CLASSES, max(_FEW_CLASSES, table.length // 2))
    classes = {name: balance for name, balance in balances.items() if 0 < len(balance) <= most_classes}
    profiles = {}
    for name, column_field in table.fields.items():
        if name not in table.columns:
            profiles[name] = Profile(type=type_text(column_field))
            continue
        describes = name not in classes and _is_measured(planner, name)
        profiles[name] = profile(column_field, table.columns[name], describes=describes)
    snapshot = Snapshot(
        settings(document),
        table.length,
        {split: len(planner.plan(split).rows) for split in planner.rows},
        profiles,
        classes,
        _files(planner, hashes),
        _members(planner, rows, labels, hashes),
        settings(document, with_defaults=True),
    )
    check_stamps(table.stamps)
    return snapshot


def _is_measured(planner: Planner, name: str) -> bool:
    """Ids and times move on as data grows, which is no news."""
    table, split = planner.table, planner.spec.document.split
    if split and name in (split.key, split.group, split.order_by):
        return False
    column = table.columns[name]
    is_number = isinstance(column, Dense) and table.fields[name].shape == ()
    return not (is_number and why_identifier(table, name, column, np.zeros(0, int), is_alone=False))


def _files(planner: Planner, hashes: FileHashes) -> FileList:
    table, opened = planner.table, opened_files(planner)
    columns = [table.columns[name] for name in table.path_fields if name in table.columns]
    cells = (path for column in columns for path in column.take(np.arange(table.length)).flat)
    found = hashes.of([*table.inputs, *(path_of("", path) for path in cells if path), *opened])
    roots = Roots([*planner.spec.document.source.roots(), *filter(None, set(opened.values()))])
    named = {
        roots.name(file): f"{hashed.crc:08x}{hashed.sha256[:8].hex()}" if hashed else ABSENT
        for file, hashed in found.items()
    }
    return FileList(dict(sorted(named.items())))


def _members(planner: Planner, rows: Mapping[str, np.ndarray], labels: list[str], files: FileHashes) -> RecordList:
    """A record stays the same one under another label, as a file does under another name."""
    table, every = planner.table, np.arange(planner.table.length)
    fields = [name for name in table.fields if name not in labels] or list(table.fields)
    unlabelled, whole = np.zeros((2, table.length), np.uint64)
    for name in sorted(table.fields):
        values = files.of_field(table, name, every)
        whole = mix_bits(whole ^ values)
        if name in fields:
            unlabelled = mix_bits(unlabelled ^ values)
    return RecordList(
        fields,
        {split: np.unique(unlabelled[positions] >> np.uint64(64 - BITS)) for split, positions in rows.items()},
        {split: digest_array(np.sort(whole[positions]))[:16] for split, positions in rows.items()},
    )
