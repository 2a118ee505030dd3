"""Reads and writes pipe.lock: JSON with a snapshot for each spec, laid out so that a small change is a few lines."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, StringConstraints, ValidationError, model_validator

from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.io.atomic_writes import write_text
from pipeline_cli.learning.snapshots.file_lists import BUCKETS, FileList
from pipeline_cli.learning.snapshots.profiles import Profile
from pipeline_cli.learning.snapshots.record_lists import BITS, RecordList
from pipeline_cli.learning.snapshots.snapshots import Snapshot

LOCK = "pipe.lock"
LOCK_VERSION = 1
# These keep a lock small enough to commit. Past them it holds sums of the files, and a sample of the records.
_MOST_FILES_LISTED = 5000
_MOST_RECORDS_LISTED = 4096
# The lines over which each split's hashes are spread.
_LINES_OF_RECORDS = 16
_DAMAGED_HINT = "Restore it, or delete it and run `pipe lock`."
_Hash = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{24}$")]
_Sums = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,12}( [0-9a-f]{16}){2}$")]
_Hashes = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{10} ?)+$")]


class _Members(BaseModel):
    fields: list[Any]
    one_in: int = Field(gt=0, le=2**BITS)
    digests: dict[str, str]
    hashes: dict[str, list[_Hashes]] = Field(min_length=1)


class _Locked(BaseModel):
    # Names stay as they are, since a file's need not be Unicode.
    settings: dict[Any, Any]
    source_records: NonNegativeInt
    records: dict[str, NonNegativeInt]
    fields: dict[Any, Profile]
    classes: dict[Any, dict[Any, dict[str, NonNegativeInt]]]
    files: dict[Any, _Hash] | None = None
    file_sums: list[_Sums] | None = Field(None, min_length=BUCKETS, max_length=BUCKETS)
    members: _Members

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.files is None and self.file_sums is None:
            raise ValueError("it has no files")
        if any((profile.missing or 0) > self.source_records for profile in self.fields.values()):
            raise ValueError("a field is missing in more records than there are")
        return self

    def snapshot(self) -> Snapshot:
        members, sums = self.members, map(str.split, self.file_sums or ())
        files = FileList(self.files, [(int(count), int(a, 16), int(b, 16)) for count, a, b in sums])
        hashes = {
            split: np.unique(np.array([int(word[:10], 16) for word in " ".join(lines).split()], np.uint64))
            for split, lines in members.hashes.items()
        }
        listed = RecordList(members.fields, hashes, members.digests, members.one_in)
        return Snapshot(self.settings, self.source_records, self.records, self.fields, self.classes, files, listed)


class _Lock(BaseModel):
    specs: dict[Any, _Locked]


def lock_beside(spec: str) -> Path:
    return Path(spec).with_name(LOCK)


def read_lock(path: Path) -> dict[str, Snapshot]:
    """By the name of the spec's file. Raises PipeError."""
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        hint = "`pipe lock` writes one." if isinstance(error, FileNotFoundError) else None
        raise refusal("no-lock", f"the lock cannot be read: {error.strerror}", path, hint=hint) from None
    except json.JSONDecodeError as error:
        is_conflict = "\n<<<<<<< " in f"\n{error.doc}"
        raise _damaged(path, "it holds a merge conflict" if is_conflict else error.msg, error.lineno) from None
    except (ValueError, RecursionError):
        raise _damaged(path, "it is not JSON") from None
    version = data.get("lock_version") if isinstance(data, dict) else None
    if type(version) is not int:
        raise _damaged(path, "it has no lock_version")
    if version != LOCK_VERSION:
        message = f"this lock has format version {version}, and this pipe reads up to {LOCK_VERSION}"
        raise refusal("bad-lock", message, path, hint="Upgrade pipe.")
    try:
        return {name: locked.snapshot() for name, locked in _Lock.model_validate(data).specs.items()}
    except ValidationError as failure:
        first = failure.errors()[0]
        raise _damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _damaged(path: Path, cause: str, line: int | None = None) -> PipeError:
    return refusal("bad-lock", f"this lock is damaged, or is none: {cause}", path, line, hint=_DAMAGED_HINT)


def write_lock(path: Path, snapshots: Mapping[str, Snapshot]) -> None:
    specs = {name: _as_data(snapshots[name]) for name in sorted(snapshots)}
    write_text(path, _laid_out({"lock_version": LOCK_VERSION, "specs": specs}, "") + "\n")


def other_specs(path: Path) -> dict[str, Snapshot]:
    """What the lock holds of the specs that are still beside it."""
    locked = read_lock(path) if path.exists() else {}
    return {name: snapshot for name, snapshot in locked.items() if os.path.exists(path.parent / name)}


class _OneLine(dict[str, Any]):
    """Is written on one line."""


def _as_data(snapshot: Snapshot) -> dict[str, Any]:
    assert snapshot.members is not None
    files, members = snapshot.files, snapshot.members.at_most(_MOST_RECORDS_LISTED)
    file_section: dict[str, Any]
    if files.hashes is not None and files.count <= _MOST_FILES_LISTED:
        file_section = {"files": files.hashes}
    else:
        file_section = {"file_sums": tuple(f"{count} {a:016x} {b:016x}" for count, a, b in files.sums)}
    return {
        "settings": dict(snapshot.settings),
        "source_records": snapshot.length,
        "records": _OneLine(snapshot.records),
        "fields": {name: _OneLine(profile.model_dump(exclude_none=True)) for name, profile in snapshot.fields.items()},
        "classes": {
            target: {name: _OneLine(counts) for name, counts in balance.items()}
            for target, balance in snapshot.classes.items()
        },
        **file_section,
        "members": {
            "fields": list(members.fields),
            "one_in": members.one_in,
            "digests": _OneLine(members.digests),
            "hashes": {split: _lines_of(hashes) for split, hashes in members.hashes.items()},
        },
    }


def _lines_of(hashes: np.ndarray) -> tuple[str, ...]:
    """A hash stays on the same line, whatever others come and go."""
    parts = (hashes[hashes % _LINES_OF_RECORDS == line] for line in range(_LINES_OF_RECORDS))
    return tuple(" ".join(f"{it:010x}" for it in part.tolist()) for part in parts if len(part))


def _laid_out(value: Any, indent: str) -> str:
    """A dict or a tuple has a line for each item."""
    deeper = indent + "  "
    if type(value) is dict and value:
        items = (
            f"{deeper}{json.dumps(key, ensure_ascii=False)}: {_laid_out(item, deeper)}" for key, item in value.items()
        )
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if type(value) is tuple and value:
        return "[\n" + ",\n".join(deeper + json.dumps(item) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False)
