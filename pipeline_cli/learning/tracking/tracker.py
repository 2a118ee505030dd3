"""Follows a run with its folds, or a search with its trials, and says what MLflow should log of each."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.atomic_writes import FOLDER_LOCK
from pipeline_cli.learning.learner import EpochWatcher
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.snapshots.settings import settings
from pipeline_cli.learning.tracking.connection import Connection, require_mlflow
from pipeline_cli.learning.tracking.contents import as_metrics, as_params, copy_files

if TYPE_CHECKING:
    from pipeline_cli.learning.experiments.tuning import SearchWatcher

# In the folder of a run or a search. It holds the key with which its MLflow run is tagged.
_KEY_FILE = "mlflow.json"
_TRIAL_STATUSES = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


class Tracker:
    """Is told how a run or a search goes. This one logs nothing, as for a spec without `train.mlflow`."""

    def watching(self, watcher: EpochWatcher, child: str | None = None) -> EpochWatcher:
        """For the run's own epochs, or for those of a fold or a trial, such as "fold 2/5"."""
        return watcher

    def watching_trials(self, watcher: SearchWatcher) -> SearchWatcher:
        return watcher

    def finished(self, folder: RunFolder, values: Mapping[str, Any] | None = None) -> None:
        """With the finished run. For a search that is the best, with the `values` that it has for the space."""


@contextlib.contextmanager
def tracking(spec: Spec, folder: RunFolder, *, is_search: bool = False, is_chief: bool = True) -> Iterator[Tracker]:
    """Marks the run in MLflow by how the block ends. Raises PipeError only on entry."""
    if not (is_chief and spec.document.train and spec.document.train.mlflow):
        yield Tracker()
        return
    require_mlflow(spec)
    tracker, status = _MlflowTracker(spec, folder, is_search=is_search), "KILLED"
    try:
        yield tracker
        status = "FINISHED"
    except Exception:
        status = "FAILED"
        raise
    finally:
        tracker.close(status)


class _MlflowTracker(Tracker):
    """Opens no run in MLflow until training has begun, so a command that is refused leaves no trace there."""

    def __init__(self, spec: Spec, folder: RunFolder, *, is_search: bool) -> None:
        document = spec.document
        self._connection, self._folder, self._is_search = Connection(spec.path), folder, is_search
        self._name = Path(folder.shown).name or str(document.name)
        self._settings = {"name": document.name, **settings(document, with_defaults=True)}
        searched = tuple(f"{key}." for key in document.tune.space) if is_search and document.tune else ()
        # A trial has values of its own for those.
        self._settings = {key: it for key, it in self._settings.items() if not f"{key}.".startswith(searched)}
        # A folder with no checkpoint starts from the beginning, and perhaps with another spec.
        self._is_resumed = is_search or folder.has_trained
        # Only a program that has imported MLflow can have a run open.
        active = sys.modules["mlflow"].active_run() if "mlflow" in sys.modules else None
        self._given = active.info.run_id if active else os.environ.get("MLFLOW_RUN_ID") or None
        self._is_lent = active is not None
        # The runs that are open: the main one under None, and a fold or a trial under its name.
        self._keys: dict[str | None, str] = {}

    def key(self, child: str | None = None) -> str:
        """Opens the run, if this is the first that is heard of it."""
        if child not in self._keys:
            within = self.key() if child else self._given
            self._keys[child] = f"{within}/{child}" if child else self._lasting_key()
            own = {"name": child or self._name, "params": as_params(self._settings), "is_lent": self._is_lent}
            self._connection.call("open", key=self._keys[child], within=within, **own)
        return self._keys[child]

    def _lasting_key(self) -> str:
        folder, key = self._folder, uuid.uuid4().hex
        # Several processes may share a search. A run's folder is locked already, or finished.
        lock = FileLock(folder.path / FOLDER_LOCK) if self._is_search else contextlib.nullcontext()
        # A folder that cannot be written to can still be logged.
        with contextlib.suppress(OSError, PipeError), lock:
            with contextlib.suppress(PipeError, LookupError, TypeError, ValueError, AttributeError):
                if self._is_resumed:
                    return uuid.UUID(folder.read(_KEY_FILE)["key"]).hex
            folder.write(_KEY_FILE, {"key": key})
            folder.publish()
        return key

    def watching(self, watcher: EpochWatcher, child: str | None = None) -> EpochWatcher:
        if not self._is_search and (folds := [key for name, key in self._keys.items() if name]):
            # Folds are trained in turn, so the earlier ones are done.
            self._connection.call("end", keys=folds, status="FINISHED")
        return _Epochs(self, child, watcher)

    def watching_trials(self, watcher: SearchWatcher) -> SearchWatcher:
        return _Trials(self, watcher)

    def log_epochs(self, child: str | None, history: Sequence[Mapping[str, Any]]) -> None:
        entries = [(entry["epoch"], _now(), as_metrics({**entry, "epoch": None})) for entry in history]
        self._connection.call("epochs", key=self.key(child), entries=entries)

    def _log_scores(self, child: str | None, scores: Mapping[str, Any]) -> None:
        self._connection.call("scores", key=self.key(child), scores=as_metrics(scores), moment=_now())

    def log_trial(self, trial: Mapping[str, Any]) -> None:
        """The cause of a failure is left out, since it may quote a record."""
        name = f"trial {trial['trial']}"
        key, values = self.key(name), as_params(trial["values"])
        self._connection.call("open", key=key, within=self.key(), name=name, params=values)
        self._log_scores(name, {"validation": trial["validation"]})
        self._connection.call("tags", key=key, tags={"pipe.state": trial["state"]})
        self._connection.call("end", keys=[key], status=_TRIAL_STATUSES[trial["state"]])

    def finished(self, folder: RunFolder, values: Mapping[str, Any] | None = None) -> None:
        metrics = folder.read("metrics.json")
        if values:
            best = as_params({f"best.{key}": value for key, value in values.items()})
            self._connection.call("tags", key=self.key(), tags=best)
        else:
            # Some epochs may be of a time when the option was off, or the tracker down.
            self.log_epochs(None, metrics["history"])
        self._log_scores(None, metrics)
        for number, scores in enumerate(metrics.get("folds", ()), 1):
            self._log_scores(f"fold {number}/{len(metrics['folds'])}", {"validation": scores})
        try:
            copy_files(folder, self._connection.scratch)
        except (OSError, PipeError) as error:
            self._connection.warn(f"its files could not be copied: {error_text(error)}")
        else:
            self._connection.call("files", key=self.key(), folder=str(self._connection.scratch))

    def close(self, status: str) -> None:
        self._connection.call("end", keys=None, status=status)
        # After Ctrl-C the user wants the prompt back, and the sender needs no help to finish.
        self._connection.close(waits=bool(self._keys) and status != "KILLED")


@dataclass(frozen=True)
class _Epochs:
    """Passes progress on to a watcher, and logs each epoch."""

    tracker: _MlflowTracker
    child: str | None
    watcher: EpochWatcher

    def stepped(self, epoch: int, steps: int, total: int | None, loss: float) -> None:
        self.tracker.key(self.child)
        self.watcher.stepped(epoch, steps, total, loss)

    def finished_epoch(self, entry: dict[str, Any]) -> None:
        self.tracker.log_epochs(self.child, [entry])
        self.watcher.finished_epoch(entry)


@dataclass(frozen=True)
class _Trials:
    """Passes a search's progress on to a watcher, and logs each trial as a child of its run."""

    tracker: _MlflowTracker
    watcher: SearchWatcher

    def of_trial(self, number: int, epochs: int) -> EpochWatcher:
        return self.tracker.watching(self.watcher.of_trial(number, epochs), f"trial {number}")

    def finished_trial(self, trial: dict[str, Any]) -> None:
        self.tracker.log_trial(trial)
        self.watcher.finished_trial(trial)


def _now() -> int:
    """In milliseconds. It is taken here, since the sender may be far behind."""
    return time.time_ns() // 10**6
