"""Runs every registered check of an audit, and gathers their problems and summaries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.rules.rule import unsilenced
from pipeline_cli.core.diagnostics import Diagnostic, PipeError
from pipeline_cli.core.wording import counted
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.audits import AuditCheck, TextTable, registered_audit_checks
from pipeline_cli.tools.audit.decoding import read_files
from pipeline_cli.tools.audit.file_fields import NOT_CHECKED, not_checked


def audit(planner: Planner, progress: Callable[[int, int], None]) -> tuple[list[Diagnostic], dict[str, Any]]:
    """The problems, and the summary as JSON can hold it. `progress` is given the files done, and their total."""
    unchecked = []
    try:
        Engine(planner).find_repeats()
    except PipeError as error:
        # A bad record must not keep the audit from listing them all.
        message = f"the records that `dedupe` leaves out were checked too, since it stopped at {error.diagnostics[0]}"
        unchecked.append(not_checked(planner, message))
    context = read_files(planner, progress)
    for check in _checks():
        context.summary |= check.summary(context)
    problems = [problem for check in _checks() for problem in check.problems(context)]
    return unsilenced([*problems, *unchecked, *context.unchecked], planner.spec), context.summary


def summary_lines(summary: dict[str, Any]) -> Iterator[str | TextTable]:
    for check in _checks():
        yield from check.lines(summary)


def verdict(problems: list[Diagnostic]) -> str:
    severities = Counter(problem.severity for problem in problems if problem.code != NOT_CHECKED)
    found = " and ".join(counted(count, kind) for kind, count in sorted(severities.items()))
    if any(problem.code == NOT_CHECKED for problem in problems):
        return f"{found or 'Nothing wrong'} in what was checked, which is not everything."
    return f"{found or 'No problems'}."


def _checks() -> list[AuditCheck]:
    return sorted(registered_audit_checks, key=lambda check: check.rank)
