"""A Delta table keeps the files of its earlier versions, which only its log tells from the present ones."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from pipeline_cli.diagnostics import Diagnostic
from pipeline_cli.locations.access import children, read_bytes, with_prefetch
from pipeline_cli.locations.addresses import is_remote, is_web, parent, parents
from pipeline_cli.locations.failures import Unreachable
from pipeline_cli.wording import counted


def stale_files(files: Sequence[str]) -> Iterator[Diagnostic]:
    """A warning for each table whose log has removed some of these files."""
    read = set(files)
    for table in sorted({table for folder in set(map(parent, files)) for table in _possible_tables(folder)}):
        if stale := sorted(read & _removed(table)):
            message = (
                f"this Delta table has removed {counted(len(stale), 'file')}, whose old rows are read all the same"
            )
            hint = "VACUUM the table, or export its present version as plain Parquet."
            yield Diagnostic("stale-files", message, stale[0], hint=hint, severity="warning")


def _possible_tables(folder: str) -> Iterator[str]:
    """The folder and those above it. Each remote one costs a request, so those end at one that is no partition."""
    if is_web(folder):
        return
    for table in (folder, *parents(folder)):
        yield table
        if is_remote(table) and "=" not in table.rpartition("/")[2]:
            return


def _removed(table: str) -> set[str]:
    removed, log = set(), os.path.join(table, "_delta_log")
    # The log is no data, so one that cannot be read stops nothing.
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, Unreachable):
        commits = sorted(f"{log}/{name}" for name in children(log) if name.endswith(".json"))
        for commit in with_prefetch(commits):
            for action in map(json.loads, read_bytes(commit).splitlines()):
                if "remove" in action:
                    removed.add(os.path.join(table, unquote(action["remove"]["path"])))
                elif "add" in action:
                    removed.discard(os.path.join(table, unquote(action["add"]["path"])))
    return removed
