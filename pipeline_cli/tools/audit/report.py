"""Runs every registered check of an audit, and gathers their problems and summaries."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.rules.rule import unsilenced
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.learning.audits import AuditCheck, TextTable, registered_audit_checks
from pipeline_cli.tools.audit.decoding import read_files


def audit(planner: Planner, progress: Callable[[int, int], None]) -> tuple[list[Diagnostic], dict[str, Any]]:
    """The problems, and the summary as JSON can hold it. `progress` is given the files done, and their total."""
    context = read_files(planner, progress)
    for check in _checks():
        context.summary |= check.summary(context)
    problems = [problem for check in _checks() for problem in check.problems(context)]
    return unsilenced([*problems, *context.unchecked], planner.spec), context.summary


def summary_lines(summary: dict[str, Any]) -> Iterator[str | TextTable]:
    for check in _checks():
        yield from check.lines(summary)


def _checks() -> list[AuditCheck]:
    return sorted(registered_audit_checks, key=lambda check: check.rank)
