"""All that `pipe run` and `Pipeline.train` do alike: the cluster, the folder, the training and the folds."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from pipeline_cli.adapters.tensorflow.cluster.layout import find_layout
from pipeline_cli.adapters.tensorflow.cluster.team import Team, joined
from pipeline_cli.compiler.plan.folds import divide_into_folds
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import PipeError, notices
from pipeline_cli.core.wording import listing
from pipeline_cli.io.atomic_writes import temporary_folder
from pipeline_cli.io.locations.mirrors import mirrored
from pipeline_cli.learning.experiments.folds import cross_validate
from pipeline_cli.learning.learner import EpochWatcher, Learner
from pipeline_cli.learning.runs.run_folder import RunFolder, default_folder
from pipeline_cli.learning.runs.upgrades import with_earlier_defaults
from pipeline_cli.learning.tracking.tracker import Tracker, tracking
from pipeline_cli.learning.training.training import train


class Caller(Protocol):
    """What differs between the command, which has a process to itself, and a call from a user's program."""

    def validated(self, spec: Spec) -> Planner:
        """Opens the data and applies the rules. Shows their warnings, and raises PipeError for their errors."""

    def learner(self, document: Document, team: Team | None) -> Learner:
        """The spec's learner, with its library ready for use."""

    def watcher(self, epochs: int, fold: str | None) -> EpochWatcher:
        """For the run's own model, or for that of a fold such as "fold 2/5"."""

    def interrupted(self, interrupt: KeyboardInterrupt, address: str) -> None:
        """Says how to resume the run at this address."""

    def stop_process(self, error: PipeError) -> None:
        """Called on any thread when another machine is lost, since the main one may then wait for ever."""


@dataclass(frozen=True)
class Trained:
    """A finished run. On a machine that is not the chief, its folder is a scratch one."""

    metrics: dict[str, Any]
    folder: RunFolder
    team: Team | None
    # Whether it was begun here, so that all the code in its folder is the spec's own.
    is_new: bool

    @property
    def is_chief(self) -> bool:
        return self.team is None or self.team.is_chief


@contextlib.contextmanager
def trained_run(
    spec: Spec, caller: Caller, output: str | None, *, resume: bool, folds: int | None, optimize: bool = True
) -> Iterator[Trained]:
    """Trains on entry. The folder and the cluster stay open until the block ends. Raises PipeError."""
    address = output or str(default_folder(str(spec.document.name), resume=resume))
    with _cluster_joined(spec, caller) as team, _run_folder(address, team) as folder:
        is_new, keeps_defaults = not folder.has_trained, resume and folder.has_earlier_defaults
        if team.from_chief(keeps_defaults) if team else keeps_defaults:
            spec = with_earlier_defaults(spec)
        planner = caller.validated(spec)
        with tracking(planner.spec, folder, is_chief=team is None or team.is_chief) as tracker:
            metrics = _train(planner, caller, tracker, team, folder, folds, resume=resume, optimize=optimize)
            tracker.finished(folder)
        if stale := folder.stale_exports():
            notices.warning("The run has trained further since the export of %s. Export again.", listing(stale))
        yield Trained(metrics, folder, team, is_new)


@contextlib.contextmanager
def _cluster_joined(spec: Spec, caller: Caller) -> Iterator[Team | None]:
    """Machines meet before they read their data, so that a slow one is not taken for absent."""
    runtime, is_valid = spec.document.runtime, all(it.severity != "error" for it in spec.diagnostics)
    layout = find_layout() if runtime.strategy == "multi_worker" and is_valid else None
    if layout is None or len(layout.addresses) == 1:
        yield None
        return
    with joined(layout, runtime.cluster_timeout, caller.stop_process) as team:
        yield team


@contextlib.contextmanager
def _run_folder(address: str, team: Team | None) -> Iterator[RunFolder]:
    """Of several machines the chief alone writes to the address, and the others get a scratch folder."""
    if team and not team.is_chief:
        with temporary_folder() as scratch:
            yield RunFolder(scratch)
        return
    with mirrored(address, writes=True) as mirror:
        yield RunFolder.of(mirror, with_checkpoint=True)


def _train(
    planner: Planner,
    caller: Caller,
    tracker: Tracker,
    team: Team | None,
    folder: RunFolder,
    folds: int | None,
    *,
    resume: bool,
    optimize: bool,
) -> dict[str, Any]:
    """Returns the metrics."""
    assert planner.spec.document.train is not None
    if resume and not folds and folder.is_started:
        folds = folder.facts()["folds"]
    divided, epochs = divide_into_folds(planner, folds) if folds else [], planner.spec.document.train.epochs
    learner = caller.learner(planner.spec.document, team)
    try:
        watcher = tracker.watching(caller.watcher(epochs, None))
        metrics = train(planner, folder, learner, watcher, resume=resume, optimize=optimize, folds=folds)
        if not folds:
            return metrics
        names = (f"fold {number}/{folds}" for number in itertools.count(1))
        watchers = (tracker.watching(caller.watcher(epochs, name), name) for name in names)
        return cross_validate(planner, divided, folder, learner, watchers, optimize=optimize)
    except KeyboardInterrupt as interrupt:
        if (team is None or team.is_chief) and folder.checkpoint.exists():
            caller.interrupted(interrupt, folder.shown)
        raise
