"""`pipe validate` checks specs, prints what it finds, and with `--fix` mends what it safely can."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated

import typer

from pipeline_cli.cli.arguments import Overrides
from pipeline_cli.cli.rendering.diagnostic_formats import (
    as_github,
    as_json,
    as_sarif,
    diagnostic_as_json,
    print_diagnostics,
)
from pipeline_cli.cli.rendering.terminal import print_json, say
from pipeline_cli.compiler.rules.rule import unsilenced
from pipeline_cli.compiler.spec.fixes import with_placed_fixes, write_fixes
from pipeline_cli.compiler.spec.loading import default_spec
from pipeline_cli.compiler.spec.recognition import is_yaml
from pipeline_cli.core.diagnostics import Diagnostic, SpecError
from pipeline_cli.core.edits import Edit
from pipeline_cli.core.wording import counted
from pipeline_cli.learning import checking as check
from pipeline_cli.sources.finding.globbing import walk
from pipeline_cli.tools.spec_folders import Collection


class ReportFormat(StrEnum):
    """The values of `--format`."""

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
    specs_only: Annotated[
        bool, typer.Option("--specs-only", help="Treat named files as a folder's: pass over other tools' YAML.")
    ] = False,
    locked: Annotated[bool, typer.Option("--locked", help="Fail if the data is not that of pipe.lock.")] = False,
    fix: Annotated[bool, typer.Option("--fix", help="Mend plain slips in the specs, and check again.")] = False,
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Call a `python` source, to check its data.")
    ] = False,
    overrides: Overrides = None,
    format: Annotated[ReportFormat, typer.Option("--format", help="How to print the findings.")] = ReportFormat.text,
) -> None:
    """Check specs for mistakes, without TensorFlow and without running their code.

    [The rule reference](rules.md) lists what is checked. `--no-data` also tolerates unset variables in paths, and notes
    the checks that it left out.

    A file that you name must be a whole spec. In a folder, or with `--specs-only`, each YAML file is judged by its
    keys:

    - A spec is checked, even if its `source` is misspelt or missing, or its YAML is broken.
    - A partial file that a spec in the folder, or below the current one, `extends` is checked for what it has, both
      alone and as part of that spec.
    - Another tool's file, such as a workflow, a Compose file or a Hydra config, is passed over. `--specs-only` passes
      if no file is a spec.

    ### Fixes

    `--fix` prints each edit and checks again, and its exit status is that of the last check. It makes these edits:

    - It respells a key, step, type, choice or field that is one letter, or one swap of letters, from exactly one valid
      name. It leaves names with other digits, and fields inside an expression.
    - It moves a `shuffle` that follows `batch` before it, unless a step between them selects or holds records.
    - It swaps a random step and the `cache` right after it, or an endless `repeat` and the `cache` right after it.
    - It moves `prefetch` to the end.
    - It removes the target from among other `features`.

    The edit goes into the file that holds the key, which may be one that the spec `extends`. Comments, layout and line
    ends stay, and the file is replaced atomically. `--fix` never adds to `ignore`, and leaves a value that comes from a
    variable or that a YAML alias shares. It cannot be used with `--set`, under which no fixes are reported either.

    Without `--fix`, SARIF gives each edit under a result's `fixes`, and JSON under a diagnostic's `fix`:

    ```json
    {"file": "pipe.yaml", "action": "move", "path": ["transforms", 1], "value": 0, "sure": true}
    ```

    | `action` | At `path` |
    |---|---|
    | `set` | Gives the key the `value` |
    | `remove` | Takes out the key, or the list's item |
    | `insert` | Puts the `value` into the list |
    | `move` | Makes the `value` the new key, or the item's new position |

    A guess about the data, such as `escape`, or `skip_footer` for a last row that looks like totals, has `"sure":
    false`. It is reported, and `--fix` does not make it.
    """
    if locked and no_data:
        raise typer.BadParameter("the lock is checked against the data, so leave out --no-data", param_hint="--locked")
    if fix and overrides:
        raise typer.BadParameter("it mends the files as they are written, so leave out --set", param_hint="--fix")
    check_one = functools.partial(
        _check_one, overrides=overrides or [], with_data=not no_data, locked=locked, trust_code=trust_code
    )
    total, found = _check(specs or [""], check_one, specs_only=specs_only)
    fixed: list[Diagnostic] = []
    tried: set[tuple[Edit, str]] = set()
    # One slip can hide the next, as a misspelt step hides its options.
    while fix and (mended := write_fixes(found, tried)):
        for diagnostic in mended:
            say(f"Fixed {diagnostic.code} at {diagnostic.where}: {diagnostic.fix}", error=format != ReportFormat.text)
        fixed += mended
        total, found = _check(specs or [""], check_one, specs_only=specs_only)
    counts = Counter(diagnostic.severity for diagnostic in found)
    ok = not counts["error"] and not (strict and counts["warning"])
    if format == ReportFormat.json:
        print_json(as_json(found, ok=ok) | ({"fixed": list(map(diagnostic_as_json, fixed))} if fix else {}))
    elif format == ReportFormat.sarif:
        print_json(as_sarif(found))
    elif format == ReportFormat.github:
        for diagnostic in found:
            print(as_github(diagnostic))
    else:
        print_diagnostics(found, error=False)
        tally = " and ".join(counted(counts[kind], kind) for kind in ("error", "warning") if counts[kind])
        say(f"{tally or 'No problems'} in {counted(total, 'spec')}.", "green" if ok else "red")
    if not ok:
        raise typer.Exit(1)


def _check_one(name: str, *, overrides: list[str], with_data: bool, locked: bool, trust_code: bool) -> list[Diagnostic]:
    checked = check.validate(name or None, overrides, with_data=with_data, trust_code=trust_code)
    # `--set` can add and remove steps, after which an edit's keys are not those of any file.
    if not overrides and any(found.fix for found in checked.diagnostics):
        checked.diagnostics = with_placed_fixes(checked.diagnostics, name or default_spec())
    if not (locked and (planner := checked.planner)) or planner.errors or planner.spec.diagnostics:
        return checked.diagnostics
    if checked.is_withheld:
        error = SpecError("not-checked", "the lock cannot be checked without calling the source", "Add --trust-code.")
        return [*checked.diagnostics, planner.spec.locate(error.under("source"))]
    from pipeline_cli.tools.lock import check_lock

    return [*checked.diagnostics, *unsilenced(check_lock(planner), planner.spec)]


def _check(
    names: list[str], check_one: Callable[[str], list[Diagnostic]], *, specs_only: bool
) -> tuple[int, list[Diagnostic]]:
    """How many specs were checked, and what was found."""
    listed = {name: list(filter(is_yaml, walk(name))) for name in names if os.path.isdir(name)}
    listed |= {name: [name] for name in names if specs_only and os.path.isfile(name)}
    collection = Collection((file for files in listed.values() for file in files), check_one)
    by_spec: dict[str, list[Diagnostic]] = {}
    empty = []
    for name in dict.fromkeys(names):
        if name not in listed:
            by_spec[name] = check_one(name)
            continue
        paths = [path for path in listed[name] if collection.has_spec(path, search=specs_only)]
        by_spec |= {path: collection.check(path) for path in paths if path not in by_spec}
        if not paths and not specs_only:
            empty.append(Diagnostic("no-spec", "there is no spec in this folder", name))
    return len(by_spec), list(dict.fromkeys([*empty, *(it for found in by_spec.values() for it in found)]))
