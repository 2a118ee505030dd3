"""`pipe lock` records a spec's data in a lock."""

from __future__ import annotations

import os
from typing import Annotated

import typer

from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat
from pipeline_cli.cli.opening import snapshot_of_spec
from pipeline_cli.cli.rendering.terminal import print_json, say
from pipeline_cli.compiler.spec.loading import default_spec
from pipeline_cli.core.diagnostics import shown_path
from pipeline_cli.core.wording import counted


def lock(
    specs: Annotated[
        list[str] | None, typer.Argument(metavar="SPEC...", help="By default, the usual one.", show_default=False)
    ] = None,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
) -> None:
    """Record the spec's data in pipe.lock beside it, for `validate --locked` and `diff`."""
    from pipeline_cli.learning.snapshots.locks import lock_beside, other_specs, write_lock

    results = []
    for given in specs or [default_spec()]:
        spec = os.path.abspath(os.path.expanduser(given))
        path = lock_beside(spec)
        others, snapshot = other_specs(path), snapshot_of_spec(spec, overrides)
        write_lock(path, others | {os.path.basename(spec): snapshot})
        results.append(
            {
                "spec": shown_path(spec),
                "lock": shown_path(path),
                "files": snapshot.files.count,
                "records": snapshot.length,
            }
        )
        if format == PrintFormat.text:
            amounts = f"{counted(snapshot.length, 'record')} in {counted(snapshot.files.count, 'file')}"
            say(f"Locked {shown_path(spec)}, with {amounts}, in {shown_path(path)}")
    if format == PrintFormat.json:
        print_json({"locked": results})
