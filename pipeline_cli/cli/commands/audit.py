from __future__ import annotations

from collections import Counter
from typing import Any

import typer

from pipeline_cli.api import announce_source
from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat, SpecPath
from pipeline_cli.cli.rendering.terminal import print_json, print_table, say, say_parts, showing_progress, waiting
from pipeline_cli.core.diagnostics import Diagnostic, raise_errors, shown_path
from pipeline_cli.core.wording import counted
from pipeline_cli.learning.checking import build

_LISTED_PER_CODE, _CLASSES_LISTED, _FILES_LISTED = 25, 40, 10


def audit(spec: SpecPath = None, overrides: Overrides = None, format: OutputFormat = PrintFormat.text) -> None:
    """Read all the data, and list bad files, leaks between splits or of the target, and conflicting labels."""
    from pipeline_cli.tools.audit import report

    with waiting("Reading the source"):
        checked = build(spec, overrides or (), tolerant=True)
    raise_errors(checked.diagnostics)
    assert checked.planner is not None
    announce_source(checked.planner, warnings=False, faults=False)
    with showing_progress("Reading files") as progress:
        result = report.audit(checked.planner, progress)
    ok = not any(problem.severity == "error" for problem in result.problems)
    if format == PrintFormat.json:
        problems = [
            {
                "file": it.file and shown_path(it.file),
                "row": it.line,
                "severity": it.severity,
                "code": it.code,
                "message": it.message,
            }
            for it in result.problems
        ]
        print_json({"ok": ok, "problems": problems, **result.summary})
    else:
        _print_summary(result.summary)
        _print_problems(result.problems)
    if not ok:
        raise typer.Exit(1)


def _print_summary(summary: dict[str, Any]) -> None:
    records, classes = summary["records"], list(summary["classes"].items())
    rows = [[name, *(f"{count:,}" for count in counts.values())] for name, counts in classes[:_CLASSES_LISTED]]
    if len(classes) > _CLASSES_LISTED:
        rows.append([f"({len(classes) - _CLASSES_LISTED:,} more)", *[""] * len(records)])
    print_table(["class" if classes else "", *records], [*rows, ["all records", *(f"{n:,}" for n in records.values())]])
    if missing := summary["missing"]:
        say()
        total = sum(records.values())
        print_table(
            ["field", "missing", "share"], [[name, f"{n:,}", f"{n / total:.1%}"] for name, n in missing.items()]
        )
    if images := summary["images"]:
        say()
        smallest, largest = (" x ".join(map(str, images[key])) for key in ("smallest", "largest"))
        sizes = counted(images["distinct"], "size")
        say(f"{counted(images['count'], 'image')} in {sizes}, from {smallest} to {largest}")
        print_table(
            ["height x width", "images"],
            [[" x ".join(map(str, it["size"])), f"{it['count']:,}"] for it in images["commonest"]],
        )
    if transparent := summary["transparent"]:
        say(f"{counted(transparent, 'image')} with transparent pixels, which `decode` lays on white by default")
    if sounds := summary["sounds"]:
        _print_sounds(sounds)
    if texts := summary["texts"]:
        _print_texts(texts)
    if left_out := summary["left_out"]:
        say()
        say(f"The source leaves out {counted(len(left_out), 'file')}:")
        for file in left_out[:_FILES_LISTED]:
            say(f"  {file}")
        if len(left_out) > _FILES_LISTED:
            say(f"  ... and {len(left_out) - _FILES_LISTED:,} more; --format json lists them all.")
    say()


def _print_sounds(sounds: dict[str, Any]) -> None:
    say()
    lengths = "from {shortest:.3g} to {longest:.4g} s, and {median:.3g} s at the median".format(**sounds)
    cut = f"; {sounds['cut']:.1%} are cut off" if sounds["cut"] else ""
    say(f"{counted(sounds['count'], 'sound')}, {lengths}{cut}")
    print_table(["rate in Hz", "channels", "sounds"], [[f"{n:,}" for n in it.values()] for it in sounds["rates"]])


def _print_texts(texts: list[dict[str, Any]]) -> None:
    say()
    rows = []
    for it in texts:
        counts = [f"{it[key]:,}" for key in ("count", "empty", "median", "longest")]
        shares = [f"{it[key]:.1%}" for key in ("cut", "lost", "unknown")]
        rows.append([it["field"], it["split"], *counts, f"{it['length']:,}" if it["length"] else "-", *shares])
    heads = ["texts", "empty", "median", "longest", "cut at", "texts cut", "tokens lost", "unknown"]
    print_table(["tokens of", "split", *heads], rows)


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
