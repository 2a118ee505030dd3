"""The spec or the run that is being viewed, opened anew whenever one of its files is saved."""

from __future__ import annotations

import contextlib
import os
import secrets
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.compose import base_of
from pipeline_cli.compiler.spec.functions import users_of_code
from pipeline_cli.compiler.spec.loading import Spec, load_spec
from pipeline_cli.core.diagnostics import Diagnostic, PipeError
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.checking import build, validate, validate_open
from pipeline_cli.learning.runs.own_code import refuse_foreign_code
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.steps.computed.user_code import code_files
from pipeline_cli.tools.view.jobs import Job, Jobs, Progress


@dataclass(frozen=True)
class Subject:
    """What `pipe view` was given: the file of a spec, which may be that of a `run`."""

    path: str
    overrides: Sequence[str] = ()
    run: RunFolder | None = None
    trust_code: bool = False

    def spec(self) -> Spec:
        """Raises PipeError, as for a run whose code is not to be trusted."""
        if not (run := self.run):
            return load_spec(self.path, self.overrides)
        if not self.trust_code:
            refuse_foreign_code(run.saved_spec().document, run.path / "code", run.facts().get("code_signature"))
        return run.spec(self.overrides)


@dataclass(frozen=True)
class Opened:
    """A spec with all that is wrong with it. It has no `engine` if that keeps its records from being read."""

    diagnostics: Sequence[Diagnostic]
    engine: Engine | None = None
    # Held while plans are completed, since that changes the planner.
    lock: threading.RLock = field(default_factory=threading.RLock)


class Version:
    """The subject as it was last saved, with all the work that has been done on it."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.name, self.jobs = subject, secrets.token_hex(8), Jobs()
        self.wants_audit = False
        # The spec, and then those that it extends.
        self.files = [subject.path]
        self._stamps = {subject.path: _stamp(subject.path)}
        while (base := base_of(self.files[-1])) and base not in self._stamps:
            self.files.append(base)
            self._stamps[base] = _stamp(base)
        if subject.run:
            self._watch(str(subject.run.path / "run.json"))
        self.opening: Job[Opened] = self.jobs.once("opening", self._opened)

    @property
    def is_outdated(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())

    @property
    def state(self) -> str:
        """It changes when pages should be redrawn. A run's new epoch does that, without its data being read anew."""
        run = self.subject.run
        return f"{self.name}-{hash(_stamp(str(run.path / 'metrics.json')))}" if run else self.name

    def _watch(self, path: str) -> None:
        # Another thread may be going through the old one.
        self._stamps = {path: _stamp(path), **self._stamps}

    def _opened(self, progress: Progress) -> Opened:
        progress("Reading the source")
        try:
            spec = self.subject.spec()
            for _, user in users_of_code(spec.document):
                for path in code_files(user.function, user.folder).values():
                    self._watch(str(path))
            if run := self.subject.run:
                engine = run.engine_as_trained(spec)
                return Opened(validate_open(engine.planner).diagnostics, engine)
        except PipeError as error:
            return Opened(error.diagnostics)
        checked = validate(spec, self.subject.overrides, with_data=True)
        if checked.planner and not _has_errors(checked.diagnostics):
            return Opened(checked.diagnostics, Engine(checked.planner))
        if not checked.planner and (planner := _without_bad_rows(spec)):
            return Opened([*checked.diagnostics, *validate_open(planner).diagnostics], Engine(planner))
        return Opened(checked.diagnostics)


class Watcher:
    """Looks at the files whenever a browser asks, so that nothing runs while no page is open."""

    def __init__(self, subject: Subject) -> None:
        self._version, self._lock = Version(subject), threading.Lock()

    def latest(self, *, anew: bool = False) -> Version:
        with self._lock:
            if anew or self._version.is_outdated:
                earlier = self._version
                earlier.jobs.stop()
                self._version = Version(earlier.subject)
                # A reload reads the data anew, so the audit is made again: its records may have moved.
                self._version.wants_audit = earlier.wants_audit and not earlier.is_outdated
            return self._version


def _stamp(path: str) -> object:
    with contextlib.suppress(OSError, ValueError):
        found = os.stat(path)
        return found.st_mtime_ns, found.st_size, found.st_ino
    return None


def _has_errors(diagnostics: Sequence[Diagnostic]) -> bool:
    return any(it.severity == "error" for it in diagnostics)


def _without_bad_rows(spec: Spec) -> Planner | None:
    """If all that is wrong is rows that the source cannot read, the others can still be looked at."""
    checked = build(spec, (), tolerant=True)
    return checked.planner if checked.planner and not _has_errors(checked.diagnostics) else None
