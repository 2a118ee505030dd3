"""How two snapshots differ, in sentences."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline_cli.diagnostics import listing, quoted
from pipeline_cli.plan.supervised.classes import Balance
from pipeline_cli.versions.file_lists import file_changes
from pipeline_cli.versions.profiles import value_changes
from pipeline_cli.versions.record_lists import count_changes, record_changes
from pipeline_cli.versions.settings import differing, setting_text
from pipeline_cli.versions.snapshots import Snapshot

KINDS = ("spec", "files", "schema", "records", "splits", "classes", "values")
_LEAST_SHIFT_OF_A_CLASS = 0.02


@dataclass(frozen=True)
class Change:
    kind: str
    message: str


def changes_between(old: Snapshot, new: Snapshot) -> list[Change]:
    found = [Change("spec", it) for it in _settings(old, new)]
    found += [Change("files", it) for it in file_changes(old.files, new.files)]
    found += [Change("schema", it) for it in _fields(old, new)]
    found += [Change("records", it) for it in count_changes(old.records, new.records)]
    if old.members and new.members and not _has_retyped_text(old, new):
        found += [Change(*it) for it in record_changes(old.members, new.members)]
    for name in (name for name in new.classes if name in old.classes):
        found += [Change("classes", it) for it in _classes(name, old.classes[name], new.classes[name])]
    # A run with no lock of its own has no figures of its values.
    for name in (name for name in new.fields if name in old.fields and old.members and new.members):
        shifts = value_changes(name, old.fields[name], new.fields[name], (old.length, new.length))
        found += [Change("values", it) for it in shifts]
    return sorted(found, key=lambda change: KINDS.index(change.kind))


def _has_retyped_text(old: Snapshot, new: Snapshot) -> bool:
    """Then no record's hash is what it was, as after a spreadsheet has turned 007 into 7."""
    kinds = ({old.fields[name].type, about.type} for name, about in new.fields.items() if name in old.fields)
    return any("string" in pair and len(pair) > 1 for pair in kinds)


def _settings(old: Snapshot, new: Snapshot) -> Iterator[str]:
    for key in differing(old.settings, new.settings):
        before, after = (it.settings.get(key, it.all_settings.get(key)) for it in (old, new))
        if before == after:
            continue
        if key.startswith("code of ") and before and after:
            yield f"the {key} changed"
        elif not key.startswith("code of "):
            yield f"{key} was {setting_text(before)}, and is {setting_text(after)}"


def _fields(old: Snapshot, new: Snapshot) -> Iterator[str]:
    for name in {**old.fields, **new.fields}:
        if name not in old.fields:
            yield f"'{name}' is a new field, of {new.fields[name].type}"
        elif name not in new.fields:
            yield f"the field '{name}' is gone"
        elif old.fields[name].type != new.fields[name].type:
            yield f"'{name}' was {old.fields[name].type}, and is {new.fields[name].type}"


def _classes(target: str, old: Balance, new: Balance) -> Iterator[str]:
    splits = {split for it in old.values() for split in it} & {split for it in new.values() for split in it}
    before, after = (
        {name: count for name, counts in side.items() if (count := sum(counts.get(split, 0) for split in splits))}
        for side in (old, new)
    )
    if added := [f"{quoted(name)} ({count:,})" for name, count in after.items() if name not in before]:
        yield f"'{target}' has new classes: {listing(added, 8)}"
    if gone := [quoted(name) for name in before if name not in after]:
        yield f"'{target}' no longer has {listing(gone, 8)}"
    totals = sum(before.values()), sum(after.values())
    shares = {name: (before[name] / totals[0], after[name] / totals[1]) for name in after if name in before}
    shifted = [
        f"{quoted(name)} from {was:.1%} to {now:.1%}"
        for name, (was, now) in sorted(shares.items(), key=lambda it: -abs(it[1][1] - it[1][0]))
        if abs(now - was) >= min(_LEAST_SHIFT_OF_A_CLASS, was / 4)
    ]
    if shifted:
        yield f"the balance of '{target}' moved: {listing(shifted, 8)}"
