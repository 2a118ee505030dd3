"""Checks a spec and claims a folder before a search begins, without importing a learner or Optuna."""

from __future__ import annotations

import importlib.util
import json
import os
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import SpecError, refusal
from pipeline_cli.core.wording import install_hint
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.io.atomic_writes import FOLDER_LOCK, is_scratch, write_text
from pipeline_cli.learning.rules.search import tuned_score
from pipeline_cli.learning.runs.permissions import keep_as_private_as_data
from pipeline_cli.learning.runs.upgrades import with_earlier_defaults
from pipeline_cli.learning.snapshots.changes import changes_between
from pipeline_cli.learning.snapshots.locks import read_lock, write_lock
from pipeline_cli.learning.snapshots.settings import NEUTRAL_KEYS, differing, settings
from pipeline_cli.learning.snapshots.snapshots import Snapshot, take_snapshot

# The spec and the data that the search began with, in the format of pipe.lock.
_SNAPSHOT = "search.lock"
# Holds the folder's version. Version 1 has no such file, and its spec has the defaults of a run folder of version 2.
_FORMAT = "format.json"
_FORMAT_VERSION = 2
_FREE_KEYS = NEUTRAL_KEYS | {"tune.trials", "tune.prune"}


def search_metric(planner: Planner) -> str:
    """Raises PipeError unless the spec can be searched."""
    spec, train, tune = planner.spec, planner.spec.document.train, planner.spec.document.tune
    if train is None:
        raise spec.refusal(SpecError("missing-key", "this spec has no `train` section"))
    if spec.document.runtime.strategy == "multi_worker":
        message, hint = "a trial runs on one machine", "To share a search, start it with --resume on each."
        raise spec.refusal(SpecError("invalid-value", message, hint, ("runtime", "strategy")))
    if tune is None:
        hint = "For example, tune: {space: {train.optimizer.learning_rate: {low: 1e-4, high: 0.1, log: true}}}"
        raise spec.refusal(SpecError("missing-key", "this spec has no `tune` section", hint))
    if "validation" not in planner.rows:
        message = "a search chooses by validation, which this spec does not have"
        raise spec.refusal(SpecError("no-validation", message, "Give `split` a `validation` share.", ("tune",)))
    if importlib.util.find_spec("optuna") is None:
        raise spec.refusal(SpecError("missing-library", "a search needs Optuna", install_hint("tune"), ("tune",)))
    return tuned_score(tune, train)


def as_searched(spec: Spec, folder: Path) -> Spec:
    """The spec with the defaults that the folder's search began with."""
    has_earlier_defaults = (folder / _SNAPSHOT).exists() and not (folder / _FORMAT).exists()
    return with_earlier_defaults(spec) if has_earlier_defaults else spec


def claim_search(written: Spec, planner: Planner, folder: Path, *, resume: bool) -> None:
    """Makes the folder a search's, or checks that it is this one's. The planner's spec is `as_searched`."""
    snapshot = take_snapshot(planner, FileHashes(planner.store))
    is_empty = folder.is_dir() and all(is_scratch(path) or path.name == _FORMAT for path in folder.iterdir())
    if folder.exists() and not is_empty and not (folder / _SNAPSHOT).exists():
        raise refusal(
            "run-exists", "this is neither an empty folder nor a search", folder, hint="Choose another --output."
        )
    folder.mkdir(parents=True, exist_ok=True)
    keep_as_private_as_data(folder, planner)
    with FileLock(folder / FOLDER_LOCK):
        if not (folder / _SNAPSHOT).exists():
            write_text(folder / _FORMAT, json.dumps({"format_version": _FORMAT_VERSION}) + "\n")
            write_lock(folder / _SNAPSHOT, {os.path.basename(planner.spec.path): snapshot})
            return
    if not resume:
        hint = "Choose another --output, or add --resume to go on with it or to join it."
        raise refusal("run-exists", "this folder holds a search", folder, hint=hint)
    # An earlier default is no change.
    free = _FREE_KEYS.union(differing(settings(written.document), snapshot.settings))
    for before in read_lock(folder / _SNAPSHOT).values():
        if changes := changes_between(_without_keys(before, free), _without_keys(snapshot, free)):
            reasons = "; ".join(change.message for change in changes)
            message = f"this search cannot go on, since its spec or data changed: {reasons}"
            raise refusal("changed-run", message, folder, hint="Undo the change, or choose a new --output.")


def _without_keys(snapshot: Snapshot, keys: frozenset[str]) -> Snapshot:
    return replace(snapshot, settings={key: value for key, value in snapshot.settings.items() if key not in keys})
