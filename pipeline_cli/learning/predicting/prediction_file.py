"""Writes the CSV file of predictions, and never over a file that holds anything else."""

from __future__ import annotations

import contextlib
import csv
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.safe_text import printable, spreadsheet_cell
from pipeline_cli.io.atomic_writes import replacing, standard_stream
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.predicting.parts import PART

WriteRows = Callable[[Iterable[Iterable[Any]]], None]
# Of a vector's columns, as in prediction_0.
_NUMBERING = re.compile(r"_\d+$")
_BOUND = re.compile("(^|_)(lower|upper)$")
# In characters.
_LONGEST_HEADER = 2**20


class _Lines:
    """Writes the rows that `csv` makes. A terminal is shown control characters, and a file or a pipe gets them."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._is_terminal = file, file.isatty()

    def write(self, row: str) -> None:
        # `csv` quotes a lone carriage return only where its rows end in one, so they do until here.
        row = row.removesuffix("\r\n")
        self._file.write((printable(row) if self._is_terminal else row) + "\n")


@contextlib.contextmanager
def writing_rows(
    output: Path | None, table: Table, targets: Sequence[str] = (), columns: Sequence[str] = ()
) -> Iterator[WriteRows]:
    """To standard output, a device or a FIFO as they come, or to a file that appears only once it is whole.

    It replaces only earlier predictions, which the names of the `targets`, or of its `columns`, help it to recognise.
    """
    with contextlib.ExitStack() as stack:
        file = standard_stream(output) if output else sys.stdout
        if file is None:
            assert output is not None
            _refuse_to_lose(output, table, targets, columns)
            path = stack.enter_context(replacing(output))
            file = stack.enter_context(open(path, "w", newline="", encoding="utf-8", errors="surrogateescape"))
        yield csv.writer(_Lines(file), lineterminator="\r\n").writerows


def _is_of_predictions(header: str, targets: Sequence[str], columns: Sequence[str]) -> bool:
    try:
        names = next(csv.reader([header]))
    except csv.Error:
        return False
    if columns and _without_bounds(names) == _without_bounds(columns):
        return True
    for name, following in itertools.pairwise(names[1:]):
        stem = _NUMBERING.sub("", name)
        if following in (f"{name}_probability", "probability" if stem == "prediction" else f"{stem}_probability"):
            return True
    if len(targets) < 2:
        return False
    # Several numbers have no probabilities. After `path`, their names could as well head the user's own labels.
    first = re.escape(spreadsheet_cell(targets[0]))
    return re.match(rf'(file,)?row,({PART},)?"?{first}(_0)?"?,', header) is not None


def _without_bounds(names: Sequence[str]) -> list[str]:
    return [name for name in names if not _BOUND.search(name)]


def _refuse_to_lose(output: Path, table: Table, targets: Sequence[str], columns: Sequence[str]) -> None:
    if output.is_file():
        with open(output, encoding="utf-8", errors="replace") as existing:
            header = existing.readline(_LONGEST_HEADER)
        is_input = any(output.samefile(file) for file in table.inputs if os.path.exists(file))
        if is_input or (header and not _is_of_predictions(header, targets, columns)):
            message = "this file holds something other than predictions"
            raise refusal("file-exists", message, output, hint="Choose another --output.")
    elif output.is_dir():
        raise refusal("file-exists", "this is a folder", output, hint="Give --output a file's name.")
