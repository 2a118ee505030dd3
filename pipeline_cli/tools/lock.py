"""Checks a spec and its data against their lock."""

from __future__ import annotations

import itertools
import os
from dataclasses import replace

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, Severity
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.learning.snapshots.changes import changes_between
from pipeline_cli.learning.snapshots.locks import lock_beside, read_lock
from pipeline_cli.learning.snapshots.snapshots import take_snapshot

_HINT = "If that is meant, run `pipe lock` and commit the result."
_STALE: tuple[str, Severity] = "stale-lock", "warning"
_CHANGED: tuple[str, Severity] = "changed-data", "error"


def check_lock(planner: Planner) -> list[Diagnostic]:
    """Other data is an error. Other settings that leave the data as it is are a warning."""
    path, name = lock_beside(planner.spec.path), os.path.basename(planner.spec.path)
    try:
        locked = read_lock(path)
        if name not in locked:
            return [Diagnostic("no-lock", f"this lock has no {name}", str(path), hint=f"Run `pipe lock {name}`.")]
        changes = changes_between(locked[name], take_snapshot(planner, FileHashes(planner.store)))
    except PipeError as error:
        return list(error.diagnostics)
    found = []
    for kind, group in itertools.groupby(changes, lambda change: change.kind):
        message = f"since {name} was locked, {'; '.join(change.message for change in group)}"
        code, severity = _STALE if kind == "spec" else _CHANGED
        found.append(Diagnostic(code, message, str(path), severity=severity))
    if found:
        found[-1] = replace(found[-1], hint=_HINT)
    return found
