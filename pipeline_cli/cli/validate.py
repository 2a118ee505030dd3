from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

import typer

from pipeline_cli import limits
from pipeline_cli.cli.arguments import Overrides
from pipeline_cli.cli.diagnostic_formats import as_github, as_json, as_sarif, print_diagnostics
from pipeline_cli.cli.terminal import print_json, say
from pipeline_cli.diagnostics import Diagnostic, counted
from pipeline_cli.lint import check
from pipeline_cli.sources.paths import walk

_LOOKS_LIKE_SPEC = re.compile(rb"""(^|[{,]\s*|\A\xef\xbb\xbf)["']?(source|extends|transforms)["']?\s*:""", re.MULTILINE)


class ReportFormat(StrEnum):
    text = "text"
    json = "json"
    github = "github"
    sarif = "sarif"


def validate(
    specs: Annotated[
        list[str] | None, typer.Argument(metavar="SPEC...", help="Specs, or folders of them.", show_default=False)
    ] = None,
    no_data: Annotated[bool, typer.Option("--no-data", help="Open no data, as in CI that has none.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    overrides: Overrides = None,
    format: Annotated[ReportFormat, typer.Option("--format", help="How to print the findings.")] = ReportFormat.text,
) -> None:
    """Check specs for mistakes, without TensorFlow and without running their code."""
    paths: list[str | None] = []
    found: list[Diagnostic] = []
    for named in specs or [""]:
        inside = list(_specs_in(named)) if os.path.isdir(named) else [named]
        paths += [path or None for path in inside]
        found += [] if inside else [Diagnostic("no-spec", "there is no spec in this folder", named)]
    for path in dict.fromkeys(paths):
        found += check.validate(path, overrides or (), with_data=not no_data).diagnostics
    found = list(dict.fromkeys(found))
    counts = Counter(diagnostic.severity for diagnostic in found)
    ok = not counts["error"] and not (strict and counts["warning"])
    if format == ReportFormat.json:
        print_json(as_json(found, ok=ok))
    elif format == ReportFormat.sarif:
        print_json(as_sarif(found))
    elif format == ReportFormat.github:
        for diagnostic in found:
            print(as_github(diagnostic))
    else:
        print_diagnostics(found, error=False)
        tally = " and ".join(counted(counts[kind], kind) for kind in ("error", "warning") if counts[kind])
        say(f"{tally or 'No problems'} in {counted(len(set(paths)), 'spec')}.", "green" if ok else "red")
    if not ok:
        raise typer.Exit(1)


def _specs_in(folder: str) -> Iterator[str]:
    """YAML files of other tools are passed over."""
    for path in walk(folder):
        if path.lower().endswith((".yaml", ".yml")) and os.path.isfile(path):
            with open(path, "rb") as file:
                if _LOOKS_LIKE_SPEC.search(file.read(limits.SPEC_BYTES)):
                    yield path
