"""What must hold before a search begins. It needs neither TensorFlow nor Optuna."""

from __future__ import annotations

import importlib.util
import os
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from pipeline_cli.atomic_writes import FOLDER_LOCK, is_scratch
from pipeline_cli.diagnostics import Mistake, refusal
from pipeline_cli.lint.search import tuned_score
from pipeline_cli.plan.planner import Planner
from pipeline_cli.versions.changes import changes_between
from pipeline_cli.versions.file_hashes import FileHashes
from pipeline_cli.versions.locks import read_lock, write_lock
from pipeline_cli.versions.settings import NEUTRAL_KEYS
from pipeline_cli.versions.snapshots import Snapshot, take_snapshot
from pipeline_cli.wording import install_hint

# The spec and the data that the search began with, in the format of pipe.lock.
_SNAPSHOT = "search.lock"
_FREE_KEYS = NEUTRAL_KEYS | {"tune.trials", "tune.prune"}


def search_metric(planner: Planner) -> str:
    """Raises PipeError unless the spec can be searched."""
    spec, train, tune = planner.spec, planner.spec.document.train, planner.spec.document.tune
    if train is None:
        raise spec.refusal(Mistake("missing-key", "this spec has no `train` section"))
    if spec.document.runtime.strategy == "multi_worker":
        message, hint = "a trial runs on one machine", "To share a search, start it with --resume on each."
        raise spec.refusal(Mistake("invalid-value", message, hint, ("runtime", "strategy")))
    if tune is None:
        hint = "For example, tune: {space: {train.optimizer.learning_rate: {low: 1e-4, high: 0.1, log: true}}}"
        raise spec.refusal(Mistake("missing-key", "this spec has no `tune` section", hint))
    if "validation" not in planner.rows:
        message = "a search chooses by validation, which this spec does not have"
        raise spec.refusal(Mistake("no-validation", message, "Give `split` a `validation` share.", ("tune",)))
    if importlib.util.find_spec("optuna") is None:
        raise spec.refusal(Mistake("missing-library", "a search needs Optuna", install_hint("tune"), ("tune",)))
    return tuned_score(tune, train)


def claim_search(planner: Planner, folder: Path, *, resume: bool) -> None:
    """Makes the folder a search's, or checks that it is this one's."""
    snapshot = take_snapshot(planner, FileHashes(planner.store))
    is_empty = folder.is_dir() and all(map(is_scratch, folder.iterdir()))
    if folder.exists() and not is_empty and not (folder / _SNAPSHOT).exists():
        raise refusal(
            "run-exists", "this is neither an empty folder nor a search", folder, hint="Choose another --output."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / FOLDER_LOCK):
        if not (folder / _SNAPSHOT).exists():
            write_lock(folder / _SNAPSHOT, {os.path.basename(planner.spec.path): snapshot})
            return
    if not resume:
        hint = "Choose another --output, or add --resume to go on with it or to join it."
        raise refusal("run-exists", "this folder holds a search", folder, hint=hint)
    for before in read_lock(folder / _SNAPSHOT).values():
        if changes := changes_between(_without_free_keys(before), _without_free_keys(snapshot)):
            reasons = "; ".join(change.message for change in changes)
            message = f"this search cannot go on, since its spec or data changed: {reasons}"
            raise refusal("changed-run", message, folder, hint="Undo the change, or choose a new --output.")


def _without_free_keys(snapshot: Snapshot) -> Snapshot:
    settings = {key: value for key, value in snapshot.settings.items() if key not in _FREE_KEYS}
    return replace(snapshot, settings=settings)
