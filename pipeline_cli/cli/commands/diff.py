"""`pipe diff` says what changed between two specs, locks or runs."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline_cli.cli.opening import snapshot_of_spec
from pipeline_cli.cli.rendering.markdown import markdown_text
from pipeline_cli.cli.rendering.terminal import print_json, say
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.wording import listing
from pipeline_cli.io.locations.addresses import is_remote

if TYPE_CHECKING:
    from pipeline_cli.learning.snapshots.changes import Change
    from pipeline_cli.learning.snapshots.snapshots import Snapshot


_TITLES = {
    "spec": "Settings", "files": "Files", "schema": "Fields", "records": "Records",
    "splits": "Records that changed their split", "classes": "Classes", "values": "Values",
}  # fmt: skip


class DiffFormat(StrEnum):
    text = "text"
    json = "json"
    markdown = "markdown"


def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A spec, a lock or a run.", show_default=False)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="A spec, a lock or a run.", show_default=False)],
    format: Annotated[DiffFormat, typer.Option("--format", help="How to print the changes.")] = DiffFormat.text,
) -> None:
    """Say what changed in the settings and the data.

    It exits with 0 whether or not the two differ. Each change has one of these kinds:

    - `spec`: settings, by their keys for `--set`, and changed code.
    - `files`: files that changed, came, went or moved.
    - `schema`: fields that came, went or changed their type.
    - `records`: counts, and the records that each split gained and lost after its filters.
    - `splits`: records that moved between splits.
    - `classes`: new and lost classes, and shares that moved by 2 points or by a quarter.
    - `values`: new missing values, new and lost categories, and changes beyond chance: a share by 5 points, a mean by
      0.2 deviations, or a deviation by half.

    A record is identified by all its fields but the class, and a file by its content. So an edited row counts as lost
    and gained, and records are not matched once a field is added or removed, or turns from text to numbers.

    A run keeps a lock of its own. A run without one is compared by its settings, files, fields, counts and classes.
    """
    # What is saved is quick to read, so its faults come before any data is hashed.
    read = {address: _snapshots(address) for address in sorted({old, new}, key=_is_spec)}
    changes = _changes(read[old], read[new], (old, new))
    if format == DiffFormat.json:
        print_json({"changes": list(map(asdict, changes))})
        return
    if not changes:
        say("No changes.")
    for number, (kind, group) in enumerate(itertools.groupby(changes, lambda change: change.kind)):
        if number:
            say()
        if format == DiffFormat.markdown:
            print(f"### {_TITLES[kind]}\n", *(f"- {markdown_text(change.message)}" for change in group), sep="\n")
            continue
        say(_TITLES[kind], "bold")
        for change in group:
            say(f"  {change.message}")


def _is_spec(address: str) -> bool:
    return address.lower().endswith((".yaml", ".yml")) and not os.path.isdir(address)


def _snapshots(address: str) -> Mapping[str, Snapshot]:
    """By the name of the spec's file."""
    from pipeline_cli.learning.runs.run_folder import RunFolder
    from pipeline_cli.learning.snapshots.locks import read_lock

    if _is_spec(address):
        return {os.path.basename(address): snapshot_of_spec(address, None)}
    if not (is_remote(address) or os.path.isdir(address)):
        return read_lock(Path(address))
    with RunFolder.opened(address) as folder, folder.reporting_damage():
        name, snapshot = folder.snapshot()
    return {name or address: snapshot}


def _changes(old: Mapping[str, Snapshot], new: Mapping[str, Snapshot], addresses: tuple[str, str]) -> list[Change]:
    from pipeline_cli.learning.snapshots.changes import KINDS, Change, changes_between

    if len(old) == len(new) == 1:
        return changes_between(*old.values(), *new.values())
    shared, alone = [name for name in new if name in old], [_is_spec(it) or os.path.isdir(it) for it in addresses]
    if any(alone):
        if not shared:
            (name,), locked = (old, new) if alone[0] else (new, old)
            hint = f"It has {listing(list(locked)) or 'no spec'}."
            raise refusal("no-lock", f"this lock has no {name}", addresses[alone[0]], hint=hint)
        return changes_between(old[shared[0]], new[shared[0]])
    changes = [Change("spec", f"{name} is newly locked") for name in new if name not in old]
    changes += [Change("spec", f"{name} is no longer locked") for name in old if name not in new]
    for name in shared:
        changes += [replace(it, message=f"{name}: {it.message}") for it in changes_between(old[name], new[name])]
    return sorted(changes, key=lambda change: KINDS.index(change.kind))
