"""Trains inside a user's program or notebook, which must be as it was afterwards."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol

from pipeline_cli.adapters.tensorflow.cluster.team import Team
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, notices, raise_errors
from pipeline_cli.io.atomic_writes import temporary_folder
from pipeline_cli.learning.checking import validate, validate_open
from pipeline_cli.learning.learner import EpochWatcher, Learner, learner_for
from pipeline_cli.learning.runs.given_code import with_sources
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.training.agreement import share_run
from pipeline_cli.tools.displays.notebook import NotebookProgress, is_in_notebook
from pipeline_cli.tools.displays.terminal import Epochs, bar_on, print_above
from pipeline_cli.tools.training.job import trained_run

# The options of `pipe run` that hints name, as Python has them.
_ARGUMENTS = {"--output": "`output`", "--resume": "`resume=True`", "--folds": "`folds`"}
# Seeds and the logger are the whole process's, so threads that train take turns.
_turn = threading.RLock()


class _Progress(Protocol):
    def note(self, text: str) -> None: ...

    def watcher(self, epochs: int, fold: str | None) -> EpochWatcher: ...

    def close(self, outcome: str) -> None: ...


def train_in_program(
    planner: Planner, output: str | None, *, resume: bool, folds: int | None, progress: bool
) -> tuple[str, bool]:
    """Returns the finished run's address, and whether its code is sure to be this program's. Raises PipeError."""
    with _turn, _showing(progress) as shown, contextlib.ExitStack() as stack:
        spec = with_sources(planner.spec)
        caller = _Program(replace(planner, spec=spec, learned={}, errors={}, plans={}), shown, stack)
        try:
            with trained_run(spec, caller, output, resume=resume, folds=folds) as trained:
                folder = trained.folder if trained.is_chief else _lasting_folder()
                if trained.team:
                    share_run(trained.team, folder)
        except PipeError as error:
            raise PipeError(*map(_with_arguments, error.diagnostics)) from None
        notices.info("The model and report.html are in %s", folder.shown)
        return folder.shown, trained.is_new


class _Program:
    """The `Caller` for a planner that has read its data already."""

    def __init__(self, planner: Planner, progress: _Progress, stack: contextlib.ExitStack) -> None:
        self._planner, self._stack, self.watcher = planner, stack, progress.watcher

    def validated(self, spec: Spec) -> Planner:
        # A run of an earlier release has other defaults, which may read the source in another way.
        checked = validate_open(self._planner) if spec is self._planner.spec else validate(spec, (), with_data=True)
        raise_errors(checked.diagnostics)
        assert checked.planner is not None
        for found in checked.diagnostics:
            # `load` has told of the source's own.
            if found not in self._planner.table.remarks:
                level = logging.WARNING if found.severity == "warning" else logging.INFO
                notices.log(level, "%s[%s]: %s", found.severity, found.code, found)
        return checked.planner

    def learner(self, document: Document, team: Team | None) -> Learner:
        learner = learner_for(document)
        self._stack.enter_context(learner.isolated(in_cluster=team is not None))
        return learner(document, team)

    def interrupted(self, interrupt: KeyboardInterrupt, address: str) -> None:
        advice = f"To go on, call train(output={address!r}, resume=True)"
        notices.info("Stopped. %s", advice)
        interrupt.add_note(advice)

    def stop_process(self, error: PipeError) -> None:
        notices.error("%s", _with_arguments(error.diagnostics[0]))
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)


def _with_arguments(found: Diagnostic) -> Diagnostic:
    hint = found.hint
    for option, argument in _ARGUMENTS.items():
        hint = hint and hint.replace(option, argument)
    return replace(found, hint=hint)


def _lasting_folder() -> RunFolder:
    """For a copy of the chief's run, until the program ends."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return RunFolder(stack.enter_context(temporary_folder()))


@contextlib.contextmanager
def _showing(is_wanted: bool) -> Iterator[_Progress]:
    if not is_wanted:
        yield _NoProgress()
        return
    progress: _Progress = NotebookProgress() if is_in_notebook() else _TerminalProgress()
    outcome = "Stopped"
    try:
        with _unlogged_notices(progress.note):
            yield progress
        outcome = "Finished"
    finally:
        progress.close(outcome)


@contextlib.contextmanager
def _unlogged_notices(show: Callable[[str], None]) -> Iterator[None]:
    """Shows the notices that are below the program's logging level. Its handlers get what they always do."""
    level, logged = notices.level, notices.getEffectiveLevel()

    def is_logged(record: logging.LogRecord) -> bool:
        if record.levelno < logged:
            show(record.getMessage())
        return record.levelno >= logged

    notices.addFilter(is_logged)
    notices.setLevel(min(logged, logging.INFO))
    try:
        yield
    finally:
        notices.setLevel(level)
        notices.removeFilter(is_logged)


class _TerminalProgress:
    """As `pipe run` shows it, on standard error. A log gets the lines, and no bar."""

    def __init__(self) -> None:
        from rich.console import Console

        self._bar = bar_on(Console(stderr=True, force_jupyter=False))

    def note(self, text: str) -> None:
        print_above(self._bar, text, "dim")

    def watcher(self, epochs: int, fold: str | None) -> EpochWatcher:
        return Epochs.of_run(self._bar, epochs, fold)

    def close(self, outcome: str) -> None:
        self._bar.stop()


class _NoProgress:
    def note(self, text: str) -> None: ...

    def watcher(self, epochs: int, fold: str | None) -> EpochWatcher:
        return self

    def stepped(self, epoch: int, steps: int, total: int | None, loss: float) -> None: ...

    def finished_epoch(self, entry: dict[str, Any]) -> None: ...

    def close(self, outcome: str) -> None: ...
