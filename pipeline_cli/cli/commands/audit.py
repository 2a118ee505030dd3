"""`pipe audit`: reads all of a spec's data, and prints what the registered checks find."""

from __future__ import annotations

from collections import Counter

import typer

from pipeline_cli.api import announce_source
from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat, SpecPath
from pipeline_cli.cli.rendering.terminal import print_json, print_table, say, say_parts, showing_progress, waiting
from pipeline_cli.core.diagnostics import Diagnostic, raise_errors, shown_path
from pipeline_cli.learning.checking import build

# So many problems of each code are printed. The JSON has them all.
_LISTED_PER_CODE = 25


def audit(spec: SpecPath = None, overrides: Overrides = None, format: OutputFormat = PrintFormat.text) -> None:
    """Read all the data, and list bad files, leaks between splits or of the target, and conflicting labels.

    It decodes every file that the spec decodes or lists. With no `decode`, it also opens the images, sounds, texts and
    arrays that a column names or holds. It does not run your functions, and says under `not-checked` what it could not
    open. It also prints the class balance, the missing values, the sizes of images, sounds and texts, and the files
    that the source leaves out.

    These are errors:

    - `unreadable-file`, `missing-file`, `bad-row` and `bad-value`: a record that cannot be read.
    - `split-leak`: the same pixels, samples or bytes in two splits. The same table row in two splits is a warning, and
      the first 20 are listed.
    - `mask-size`: a mask of another size than its image.
    - `unknown-mask-value`: a value that is beyond `classes` or far above the others, and is not `ignore_class`. It is a
      warning if the mask is not a target.
    - `box-outside`: a box that is inverted, or over 1.5 pixels outside its image.
    - `orphan-annotation`: a COCO annotation or a YOLO label file with no image.
    - `image-size`: a COCO or VOC image whose declared size is not the file's, for no plain cause.

    [The rule reference](rules.md#warnings-from-an-audit) lists the warnings. Three of them are found as follows:

    - `target-leak` names a feature that copies the target, recodes it, rises or falls with it, or separates its
      classes. It also names up to six features whose sum or difference gives the target.
    - `near-duplicate` takes candidates from a perceptual hash, without comparing all pairs, and then compares their
      grey thumbnails.
    - `contamination` compares what `tokenize` or `chat` is given, or else all fields of text, with words as `dedupe`
      reads them. A number, a symbol or a character of Chinese counts as half a word. Boilerplate is ignored: system
      messages, and any six words that are in at least three `train` records and also in three different held-out texts
      or in most of `train`. Memory grows with the held-out splits, and not with `train`.
    """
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
        say(report.verdict(problems), "bold")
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
