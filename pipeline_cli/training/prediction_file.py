"""The CSV file of predictions."""

from __future__ import annotations

import contextlib
import csv
import heapq
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from pipeline_cli.diagnostics import refusal, shown_path
from pipeline_cli.files import replacing, spreadsheet_cell, standard_stream
from pipeline_cli.tables.table import Table
from pipeline_cli.training.scoring import Scored
from pipeline_cli.training.targets import Goal

WriteRows = Callable[[Iterable[Iterable[Any]]], None]


class _LineFeeds:
    """`csv` quotes a lone carriage return only where its rows end in one, so they do until they are written."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, row: str) -> None:
        self._file.write(row.removesuffix("\r\n") + "\n")


@contextlib.contextmanager
def writing_rows(output: Path | None, table: Table) -> Iterator[WriteRows]:
    """To standard output, a device or a FIFO as they come, or to a file that appears only once it is whole."""
    with contextlib.ExitStack() as stack:
        file = standard_stream(output) if output else sys.stdout
        if file is None:
            assert output is not None
            path = output if _is_stream(output) else stack.enter_context(_replacing_predictions(output, table))
            file = stack.enter_context(open(path, "w", newline="", encoding="utf-8", errors="surrogateescape"))
        yield csv.writer(_LineFeeds(file), lineterminator="\r\n").writerows


def _is_stream(output: Path) -> bool:
    try:
        return not stat.S_ISREG(output.stat().st_mode)
    except FileNotFoundError:
        return False


def _replacing_predictions(output: Path, table: Table) -> contextlib.AbstractContextManager[Path]:
    if output.exists():
        with open(output, encoding="utf-8", errors="replace") as existing:
            header = existing.readline(200)
        is_input = any(output.samefile(file) for file in table.inputs if os.path.exists(file))
        if is_input or (header and ",prediction,probability" not in header):
            message = "this file holds something other than predictions"
            raise refusal("file-exists", message, output, hint="Choose another --output.")
    output.resolve().parent.mkdir(parents=True, exist_ok=True)
    return replacing(output)


class PredictionFile:
    def __init__(self, write: WriteRows, table: Table, goal: Goal, *, with_target: bool = False) -> None:
        self.predicted = 0
        self._write, self._table = write, table
        self._labels = [spreadsheet_cell(name) for name in goal.classes]
        self._by_path, origins = bool(table.path_fields), table.origins
        self._files = list(origins.files) if origins else []
        self._lines = origins.rows() if origins else np.arange(table.length) + 1
        self._ends = np.cumsum(origins.sizes if origins else [table.length])
        self._next = 0
        numbers = {file: number for number, file in enumerate(self._files)}
        # Records that the source could not read still get their row, in their place.
        self._unread = sorted(
            (numbers.get(str(it.file), len(numbers)), it.line or 0, str(it.file)) for it in table.faults
        )
        place = ["path"] if self._by_path else ["file", "row"] if len(self._files) > 1 else ["row"]
        write([[*place, "prediction", "probability", *(["target", "split"] if with_target else [])]])

    def add(self, positions: np.ndarray, outputs: np.ndarray) -> None:
        """Positions come in order. Any that were passed over get an empty prediction."""
        self.predicted += len(positions)
        self._fill(int(positions[-1]) + 1, dict(zip(positions.tolist(), self._answers(outputs), strict=True)))

    def finish(self) -> None:
        self._fill(self._table.length, {})
        self._write([*self._unread_place(fault), "", ""] for fault in self._unread)

    def add_scored(self, split: str, batch: Scored) -> None:
        targets = [self._labels[index] for index in batch.targets] if self._labels else batch.targets
        rows = zip(self._places(batch.positions), self._answers(batch.outputs), targets, strict=True)
        self._write([*place, *answer, target, split] for place, answer, target in rows)

    def _fill(self, end: int, answers: dict[int, tuple[Any, Any]]) -> None:
        positions = np.arange(self._next, end)
        self._next = end
        rows = [
            [*place, *answers.get(at, ("", ""))]
            for at, place in zip(positions.tolist(), self._places(positions), strict=True)
        ]
        if self._unread and rows:
            order = list(zip(self._owners(positions), self._lines[positions].tolist(), strict=True))
            due = [fault for fault in self._unread if fault[:2] < order[-1]]
            self._unread = self._unread[len(due) :]
            blanks = [(fault[:2], [*self._unread_place(fault), "", ""]) for fault in due]
            rows = [row for _, row in heapq.merge(zip(order, rows, strict=True), blanks, key=lambda pair: pair[0])]
        self._write(rows)

    def _owners(self, positions: np.ndarray) -> list[int]:
        return list(np.searchsorted(self._ends, positions, side="right").tolist())

    def _places(self, positions: np.ndarray) -> list[list[Any]]:
        if self._by_path:
            paths = self._table.columns[self._table.path_fields[0]].take(positions)
            return [[spreadsheet_cell(shown_path(path.decode(errors="surrogateescape")))] for path in paths]
        lines = self._lines[positions].tolist()
        if len(self._files) < 2:
            return [[line] for line in lines]
        names = [spreadsheet_cell(shown_path(file)) for file in self._files]
        return [[names[owner], line] for owner, line in zip(self._owners(positions), lines, strict=True)]

    def _unread_place(self, fault: tuple[int, int, str]) -> list[Any]:
        file = spreadsheet_cell(shown_path(fault[2]))
        if self._by_path:
            return ["" if self._files else file]
        return [file, fault[1] or ""] if len(self._files) > 1 else [fault[1] or ""]

    def _answers(self, outputs: np.ndarray) -> list[tuple[Any, Any]]:
        if not self._labels:
            return [(value, "") for value in outputs[:, 0]]
        pairs = zip(outputs.argmax(1).tolist(), outputs.max(1).tolist(), strict=True)
        return [(self._labels[index], f"{chance:.6g}") if chance == chance else ("", "") for index, chance in pairs]
