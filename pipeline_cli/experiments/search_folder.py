"""What must hold before a search begins. It needs neither TensorFlow nor Optuna."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path

from filelock import FileLock

from pipeline_cli.atomic_writes import PARTIAL
from pipeline_cli.diagnostics import Mistake, install_hint, refusal
from pipeline_cli.lint.search import tuned_score
from pipeline_cli.plan.planner import Planner
from pipeline_cli.versions.changes import changes_between
from pipeline_cli.versions.file_hashes import FileHashes
from pipeline_cli.versions.locks import read_lock, write_lock
from pipeline_cli.versions.snapshots import take_snapshot

_LOCK = "search.lock"
_FREE_KEYS = (
    "tune.trials ",
    "tune.prune ",
    "ignore ",
    "runtime.device ",
    "runtime.strategy ",
    "runtime.service",
    "runtime.store ",
    "runtime.xla ",
)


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
    is_empty = folder.is_dir() and all(it.name.startswith((PARTIAL, ".lock", _LOCK)) for it in folder.iterdir())
    if folder.exists() and not is_empty and not (folder / _LOCK).exists():
        raise refusal(
            "run-exists", "this is neither an empty folder nor a search", folder, hint="Choose another --output."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if not (folder / _LOCK).exists():
            write_lock(folder / _LOCK, {os.path.basename(planner.spec.path): snapshot})
            return
    if not resume:
        hint = "Choose another --output, or add --resume to go on with it or to join it."
        raise refusal("run-exists", "this folder holds a search", folder, hint=hint)
    changes = [it for before in read_lock(folder / _LOCK).values() for it in changes_between(before, snapshot)]
    if reasons := [it.message for it in changes if not (it.kind == "spec" and it.message.startswith(_FREE_KEYS))]:
        message = f"this search cannot go on, since its spec or data changed: {'; '.join(reasons)}"
        raise refusal("changed-run", message, folder, hint="Undo the change, or choose a new --output.")
