"""`pipe audit`: reads all of a spec's data, and prints what the registered checks find."""

from __future__ import annotations

from collections import Counter

import typer

from pipeline_cli.api import announce_source
from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat, SpecPath
from pipeline_cli.cli.rendering.terminal import print_json, print_table, say, say_parts, showing_progress, waiting
from pipeline_cli.core.diagnostics import Diagnostic, raise_errors, shown_path
from pipeline_cli.core.wording import counted
from pipeline_cli.learning.checking import build

# So many problems of each code are printed. The JSON has them all.
_LISTED_PER_CODE = 25


def audit(spec: SpecPath = None, overrides: Overrides = None, format: OutputFormat = PrintFormat.text) -> None:
    """Read all the data, and list bad files, leaks between splits or of the target, and conflicting labels."""
    from pipeline_cli.tools.audit import report

    with waiting("Reading the source"):
        checked = build(spec, overrides or (), tolerant=True)
    raise_errors(checked.diagnostics)
    assert checked.planner is not None
    announce_source(checked.planner, warnings=False, faults=False)
    with showing_progress("Reading files") as progress:
        problems, summary = report.audit(checked.planner, progress)
    ok = not any(problem.severity == "error" for problem in problems)
    if format == PrintFormat.json:
        listed = [
            {
                "file": it.file and shown_path(it.file),
                "row": it.line,
                "severity": it.severity,
                "code": it.code,
                "message": it.message,
            }
            for it in problems
        ]
        print_json({"ok": ok, "problems": listed, **summary})
    else:
        for line in (*report.summary_lines(summary), ""):
            if isinstance(line, str):
                say(line)
            else:
                print_table(line.header, line.rows)
        _print_problems(problems)
    if not ok:
        raise typer.Exit(1)


def _print_problems(problems: list[Diagnostic]) -> None:
    seen: Counter[str] = Counter()
    for problem in problems:
        seen[problem.code] += 1
        if seen[problem.code] <= _LISTED_PER_CODE:
            style = "red" if problem.severity == "error" else "yellow"
            place = f" {problem.where}:" if problem.file else ""
            say_parts([(f"{problem.severity}[{problem.code}]", style), (f"{place} {problem.message}", None)])
    for code, count in seen.items():
        if count > _LISTED_PER_CODE:
            say(f"... and {count - _LISTED_PER_CODE:,} more {code}; --format json lists them all.")
    say(_verdict(problems), "bold")


def _verdict(problems: list[Diagnostic]) -> str:
    from pipeline_cli.tools.audit.file_fields import NOT_CHECKED

    severities = Counter(problem.severity for problem in problems if problem.code != NOT_CHECKED)
    found = " and ".join(counted(count, kind) for kind, count in sorted(severities.items()))
    if any(problem.code == NOT_CHECKED for problem in problems):
        return f"{found or 'Nothing wrong'} in what was checked, which is not everything."
    return f"{found or 'No problems'}."
