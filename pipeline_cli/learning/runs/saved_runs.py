"""What a run folder says of its spec and data, read without TensorFlow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.locations.access import is_file, size_of
from pipeline_cli.io.locations.addresses import absolute, is_remote
from pipeline_cli.io.locations.remote.mirrors import mirrored
from pipeline_cli.learning.runs.provenance import MOST_BYTES_HASHED
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.runs.upgrades import without_earlier_defaults
from pipeline_cli.learning.snapshots.file_hashes import FileHashes
from pipeline_cli.learning.snapshots.file_lists import FileList
from pipeline_cli.learning.snapshots.locks import LOCK, read_lock
from pipeline_cli.learning.snapshots.profiles import Profile, type_text
from pipeline_cli.learning.snapshots.settings import settings
from pipeline_cli.learning.snapshots.snapshots import Snapshot, take_snapshot


def refuse_unless_run(address: str) -> None:
    if not is_file(f"{absolute(address)}/run.json"):
        hint = "`pipe run` makes one, under runs/ by default."
        raise refusal("bad-run", "this is not a run folder", address, hint=hint)


@contextlib.contextmanager
def saved_run(address: str) -> Iterator[RunFolder]:
    """Also words what is wrong with files that are JSON, but not a run's."""
    refuse_unless_run(address)
    with mirrored(address, writes=False) as mirror:
        try:
            yield RunFolder.of(mirror, with_checkpoint=False)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise refusal("bad-run", f"this is not a whole run folder: {error!r}", mirror.path) from None


def snapshot_for_run(planner: Planner, hashes: FileHashes) -> Snapshot | None:
    """None if it would take fetching large remote files once more."""
    remote_bytes = sum(size_of(file) for file in planner.table.inputs if is_remote(file))
    return take_snapshot(planner, hashes) if remote_bytes <= MOST_BYTES_HASHED else None


def snapshot_of_run(folder: RunFolder) -> tuple[str | None, Snapshot]:
    """With the name of its spec's file, if the run has a lock."""
    facts, document = folder.facts(), folder.with_own_code(folder.saved_spec()).document
    own: dict[str, Any] = {"settings": settings(document), "all_settings": settings(document, with_defaults=True)}
    if folder.has_earlier_defaults:
        own["settings"] = without_earlier_defaults(own["settings"])
    if (folder.path / LOCK).exists():
        [(name, snapshot)] = read_lock(folder.path / LOCK).items()
        return name, replace(snapshot, **own)
    data = folder.read("data.json")
    checksums = {name: stamp.split()[1] for name, stamp in data["files"].items()}
    counts = dict(zip(facts["classes"], facts.get("class_counts") or (), strict=False))
    balance = {name: {"train": count} for name, count in counts.items()}
    return None, Snapshot(
        length=sum(data["records"].values()),
        records=data["records"],
        fields={name: Profile(type=type_text(field)) for name, field in folder.source_fields().items()},
        classes={facts["target"]: balance} if balance and facts["task"] == "classification" else {},
        files=FileList({name: crc if len(crc) == 8 else "" for name, crc in checksums.items()}),
        members=None,
        **own,
    )
