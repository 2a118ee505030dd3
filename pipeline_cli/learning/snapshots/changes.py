"""Says in sentences how two snapshots differ."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pipeline_cli.core.variables import is_same_setting
from pipeline_cli.core.wording import listing, quoted
from pipeline_cli.learning.snapshots.file_lists import file_changes
from pipeline_cli.learning.snapshots.profiles import value_changes
from pipeline_cli.learning.snapshots.record_lists import count_changes, record_changes
from pipeline_cli.learning.snapshots.settings import beside_variables, differing, setting_text
from pipeline_cli.learning.snapshots.snapshots import Snapshot
from pipeline_cli.learning.supervision.classes import ClassCounts

KINDS = ("spec", "files", "schema", "records", "splits", "classes", "values")
# As a share of the records. Less is not worth telling, unless the class is rare.
_LEAST_SHIFT_OF_A_CLASS = 0.02


@dataclass(frozen=True)
class Change:
    """One difference between two snapshots. Its `kind` is one of KINDS."""

    kind: str
    message: str


def changes_between(old: Snapshot, new: Snapshot) -> list[Change]:
    found: list[Change] = []

    def add(kind: str, messages: Iterable[str]) -> None:
        found.extend(Change(kind, message) for message in messages)

    add("spec", _setting_changes(old, new))
    add("files", file_changes(old.files, new.files))
    add("schema", _field_changes(old, new))
    add("records", count_changes(old.records, new.records))
    for target, balance in new.classes.items():
        if target in old.classes:
            add("classes", _class_changes(target, old.classes[target], balance))
    # A run with no lock of its own has neither a list of its records nor figures of its values.
    if old.members and new.members:
        if not _has_retyped_text(old, new):
            found += [Change(kind, message) for kind, message in record_changes(old.members, new.members)]
        for name, profile in new.fields.items():
            if name in old.fields:
                add("values", value_changes(name, old.fields[name], profile, (old.length, new.length)))
    return sorted(found, key=lambda change: KINDS.index(change.kind))


def _has_retyped_text(old: Snapshot, new: Snapshot) -> bool:
    """Then no record's hash is what it was, as after a spreadsheet has turned 007 into 7."""
    kinds = ({old.fields[name].type, profile.type} for name, profile in new.fields.items() if name in old.fields)
    return any("string" in pair and len(pair) > 1 for pair in kinds)


def _setting_changes(old: Snapshot, new: Snapshot) -> Iterator[str]:
    for key in differing(old.settings, new.settings):
        before, after = (side.settings.get(key, side.all_settings.get(key)) for side in (old, new))
        if before == after or is_same_setting(before, after):
            continue
        if not key.startswith("code of "):
            was, is_now = map(setting_text, beside_variables([before, after]))
            yield f"{key} was {was}, and is {is_now}"
        elif before and after:
            yield f"the {key} changed"


def _field_changes(old: Snapshot, new: Snapshot) -> Iterator[str]:
    for name in {**old.fields, **new.fields}:
        if name not in old.fields:
            yield f"'{name}' is a new field, of {new.fields[name].type}"
        elif name not in new.fields:
            yield f"the field '{name}' is gone"
        elif old.fields[name].type != new.fields[name].type:
            yield f"'{name}' was {old.fields[name].type}, and is {new.fields[name].type}"


def _class_totals(balance: ClassCounts, splits: set[str]) -> dict[str, int]:
    """Of the classes that occur in these splits."""
    totals = {name: sum(counts.get(split, 0) for split in splits) for name, counts in balance.items()}
    return {name: total for name, total in totals.items() if total}


def _class_changes(target: str, old: ClassCounts, new: ClassCounts) -> Iterator[str]:
    old_splits, new_splits = ({split for counts in side.values() for split in counts} for side in (old, new))
    before, after = (_class_totals(side, old_splits & new_splits) for side in (old, new))
    if added := [f"{quoted(name)} ({count:,})" for name, count in after.items() if name not in before]:
        yield f"'{target}' has new classes: {listing(added, 8)}"
    if gone := [quoted(name) for name in before if name not in after]:
        yield f"'{target}' no longer has {listing(gone, 8)}"
    totals = sum(before.values()), sum(after.values())
    shares = [(name, before[name] / totals[0], after[name] / totals[1]) for name in after if name in before]
    shares.sort(key=lambda share: -abs(share[2] - share[1]))
    shifted = [
        f"{quoted(name)} from {was:.1%} to {now:.1%}"
        for name, was, now in shares
        if abs(now - was) >= min(_LEAST_SHIFT_OF_A_CLASS, was / 4)
    ]
    if shifted:
        yield f"the balance of '{target}' moved: {listing(shifted, 8)}"
