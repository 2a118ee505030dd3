"""Adds `dedupe` to a first spec whose held-out splits share records with train."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.loading import load_spec
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.core.kinds import BYTES, CONSTANT
from pipeline_cli.core.wording import counted
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.io.locations.access import statuses_of
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.io.tables.hashing import hash_bytes
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.supervision.identifiers import is_lasting_id, repeat_by_chance
from pipeline_cli.steps.decode import path_of
from pipeline_cli.steps.duplicates.repeats import column_hashes, combined

# `init` must stay quick. Larger data is left to `pipe audit`.
_MOST_BYTES_HASHED = 2**28
_MOST_RECORDS = 2_000_000
# Leaving out more of train's distinct records than this share is for the user to decide.
_MOST_LEFT_OUT = 0.6


def add_dedupe(draft: SpecDraft) -> None:
    """The step goes first, but for the filters, where it compares the source's own fields."""
    try:
        planner = Planner.open(load_spec({"source": draft.source, **({"split": draft.split} if draft.split else {})}))
    except PipeError:
        return
    if planner.errors or "train" not in planner.rows or len(planner.rows) < 2 or planner.table.length > _MOST_RECORDS:
        return
    decode = _first_decode(draft)
    if not (found := _hashes_of_rows(planner, draft) if decode is None else _hashes_of_files(planner, decode)):
        return
    step, hashes = found
    train = hashes[planner.rows["train"]]
    held_out = np.concatenate([hashes[rows] for split, rows in planner.rows.items() if split != "train"])
    is_shared = np.isin(train, held_out)
    if is_shared.any() and len(np.unique(train[~is_shared])) >= (1 - _MOST_LEFT_OUT) * len(np.unique(train)):
        place = next(number for number, (it, _) in enumerate(draft.steps) if "filter" not in it)
        comment = f"train has {counted(int(is_shared.sum()), 'record')} that a held-out split has too"
        draft.steps.insert(place, (step, comment))


def _first_decode(draft: SpecDraft) -> dict[str, Any] | None:
    for step, _ in draft.steps:
        if step == "decode" or (isinstance(step, dict) and "decode" in step):
            return step["decode"] if isinstance(step, dict) and isinstance(step["decode"], dict) else {}
    return None


def _hashes_of_rows(planner: Planner, draft: SpecDraft) -> tuple[Any, np.ndarray] | None:
    """The step, and what it would make of each record. A copy may well have an id of its own."""
    table, rows = planner.table, np.arange(planner.table.length)
    usual = [name for name, field in table.fields.items() if field.kind != CONSTANT]
    names = draft.learned_from or [name for name in usual if not is_lasting_id(table, name, rows)]
    if not names or table.path_fields or sum(table.columns[name].nbytes for name in names) > _MOST_BYTES_HASHED:
        return None
    hashes = {name: column_hashes(table.columns[name], table.fields[name], rows) for name in names}
    if repeat_by_chance(table, hashes):
        return None
    return "dedupe" if names == usual else {"dedupe": {"fields": names}}, combined([*hashes.values()], table.length)


def _hashes_of_files(planner: Planner, decode: dict[str, Any]) -> tuple[Any, np.ndarray] | None:
    """The same for records that are files. Only those that have the size of another are read."""
    table, name = planner.table, decode.get("field", "path")
    if name not in table.columns or table.fields[name].shape:
        return None
    step, rows = {"dedupe": {"fields": [name]}}, np.arange(table.length)
    if table.fields[name].kind == BYTES:
        is_small = table.columns[name].nbytes <= _MOST_BYTES_HASHED
        return (step, column_hashes(table.columns[name], table.fields[name], rows)) if is_small else None
    files = [path_of(decode.get("root"), path) for path in table.all_values(name)]
    # Rows that name one file, as its captions do, differ in something else.
    if any(map(is_remote, files)) or any(_has_repeats(files, rows) for rows in table.split_rows.values()):
        return None
    sizes = {file: status.size for file, status in zip(files, statuses_of(files), strict=True) if status}
    counts = Counter(sizes.values())
    suspects = [file for file, size in sizes.items() if counts[size] > 1]
    if sum(sizes[file] for file in suspects) > _MOST_BYTES_HASHED:
        return None
    digests = {file: hashed.sha256 for file, hashed in FileHashes(planner.store).of(suspects).items() if hashed}
    return step, hash_bytes(digests.get(file) or ascii(file).encode() for file in files)


def _has_repeats(files: list[str], rows: np.ndarray) -> bool:
    return len({files[row] for row in rows.tolist()}) < len(rows)
