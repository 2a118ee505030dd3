"""A Delta table keeps the files of its earlier versions, which only its log tells from the present ones."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from pipeline_cli.diagnostics import Diagnostic, counted


def stale_files(files: Sequence[str]) -> Iterator[Diagnostic]:
    """A warning for each table whose log has removed some of these files."""
    read = {Path(file) for file in files}
    for table in sorted({folder for parent in {file.parent for file in read} for folder in (parent, *parent.parents)}):
        if stale := sorted(read & _removed(table)):
            message = (
                f"this Delta table has removed {counted(len(stale), 'file')}, whose old rows are read all the same"
            )
            hint = "VACUUM the table, or export its present version as plain Parquet."
            yield Diagnostic("stale-files", message, str(stale[0]), hint=hint, severity="warning")


def _removed(table: Path) -> set[Path]:
    removed = set()
    # The log is no data, so one that cannot be read stops nothing.
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        for commit in sorted((table / "_delta_log").glob("*.json")):
            for action in map(json.loads, commit.read_bytes().splitlines()):
                if "remove" in action:
                    removed.add(table / unquote(action["remove"]["path"]))
                elif "add" in action:
                    removed.discard(table / unquote(action["add"]["path"]))
    return removed
