"""Lays predictions out as rows, one for each record of the input and in its order.

Where a step makes several records of one, each of those parts has a row.
"""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline_cli.core.diagnostics import shown_path
from pipeline_cli.core.safe_text import spreadsheet_cell
from pipeline_cli.io.tables.columns import to_label
from pipeline_cli.io.tables.dates.zones import date_text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import parse
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.predicting.additions import NO_ADDITIONS, Additions
from pipeline_cli.learning.predicting.options import PLAIN, PredictOptions
from pipeline_cli.learning.predicting.parts import Parts
from pipeline_cli.learning.predicting.prediction_file import WriteRows
from pipeline_cli.learning.tasks.base import Cells, Task
from pipeline_cli.sources.mix import MixedTable

_as_text = functools.lru_cache(2**12)(spreadsheet_cell)


def csv_cell(value: Any) -> Any:
    if type(value) is str:
        return _as_text(value)
    if type(value) is np.float32 and abs(value) >= 1e6:
        # NumPy writes an exponent from a million on, and Python only from 1e16.
        return float(str(value))
    return f"{value:.6g}" if type(value) is float else value


def column_name(tasks: Sequence[Task], task: Task, name: str) -> str:
    """With several targets, `prediction` is the target's own name, and the others start with that."""
    if len(tasks) == 1:
        return name
    return task.field + (name.removeprefix("prediction") if name.startswith("prediction") else f"_{name}")


def answer_columns(
    tasks: Sequence[Task], outputs: Mapping[str, np.ndarray], options: PredictOptions, additions: Additions
) -> list[tuple[str, Cells]]:
    """A model's outputs for some records, decoded into columns with their names."""
    found = [(task, task.columns(outputs[task.field])) for task in tasks]
    if len(found) == 1:
        # A single target always has this column, though it may be empty.
        found[0][1].setdefault("probability", [None] * len(outputs[tasks[0].field]))
    if options.probabilities:
        found += [(task, task.probabilities(outputs[task.field])) for task in tasks]
    found += [(task, additions.cells(task, outputs)) for task in tasks]
    return _named(tasks, found)


def _named(tasks: Sequence[Task], found: Sequence[tuple[Task, Mapping[str, Cells]]]) -> list[tuple[str, Cells]]:
    return [(column_name(tasks, task, name), cells) for task, columns in found for name, cells in columns.items()]


class _Unread(NamedTuple):
    """A record that the source could not read. It still gets its row, in its place."""

    file_number: int
    line: int
    file: str

    @property
    def order(self) -> tuple[int, int]:
        return self.file_number, self.line


class Rows:
    """Writes a header, and then for each record its file or row number and its tasks' columns."""

    def __init__(
        self,
        write: WriteRows,
        table: Table,
        tasks: Sequence[Task],
        *,
        kept: Table | None = None,
        parts: Parts | None = None,
        options: PredictOptions = PLAIN,
        additions: Additions = NO_ADDITIONS,
        scored_in: str | None = None,
        part_columns: Sequence[str] = (),
        cell: Callable[[Any], Any] = csv_cell,
    ) -> None:
        """`kept` has fields to pass on. Scored records also get their targets, and a last column titled `scored_in`.

        Those come with the `parts` of their own split, so `part_columns` names the columns that any of them has.
        """
        self._parts = parts = parts or Parts(table)
        self._part_columns = part_columns or parts.column_names
        self.predicted = 0
        self._write, self._table, self._tasks, self._kept = write, table, tasks, kept
        self._options, self._additions, self._cell = options, additions, cell
        self._by_path, origins = bool(table.path_fields), table.origins
        if isinstance(table, MixedTable):
            self._by_path = self._by_path and all(table.path_fields[0] in it.path_fields for it in table.parts.values())
        self._files = list(origins.files) if origins else []
        self._lines = origins.rows() if origins else np.arange(table.length) + 1
        self._ends = np.cumsum(origins.sizes if origins else [table.length])
        self._next = 0
        numbers = {file: number for number, file in enumerate(self._files)}
        self._unread = sorted(
            _Unread(numbers.get(str(fault.file), len(numbers)), fault.line or 0, str(fault.file))
            for fault in table.faults
        )
        no_records = additions.placeholders(tasks, 0)
        place, answers = self._place_names(), [name for name, _ in self._answers(no_records)]
        header = [*place, *self._part_columns, *answers]
        if scored_in:
            header += [*(name for name, _ in self._targets(no_records)), scored_in]
        if kept:
            header += [f"{name}_input" if name in header else name for name in kept.fields]
        self._no_answer, self._nothing = [None] * len(answers), [None] * (len(header) - len(place))
        write([map(cell, header)])

    def add(self, positions: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None:
        """Positions come in order. Any that were passed over get an empty prediction."""
        self.predicted += len(positions)
        answers = dict(zip(positions.tolist(), self._in_rows(self._answers(outputs)), strict=True))
        self._fill(self._parts.rows_up_to(int(positions[-1])), answers)

    def finish(self) -> None:
        self._fill(len(self._parts.in_order), {})
        self._write([*self._unread_place(fault), *self._nothing] for fault in self._unread)

    def add_scored(self, split: str | int, parts: Parts, batch: ScoredBatch) -> None:
        cells = self._in_rows([*self._answers(batch.outputs), *self._targets(batch.targets)])
        places = self._places_of_parts(parts, batch.positions)
        self._write([*place, *row, split] for place, row in zip(places, cells, strict=True))

    def _answers(self, outputs: Mapping[str, np.ndarray]) -> list[tuple[str, Cells]]:
        return answer_columns(self._tasks, outputs, self._options, self._additions)

    def _targets(self, targets: Mapping[str, np.ndarray]) -> list[tuple[str, Cells]]:
        return _named(self._tasks, [(task, task.target_columns(targets[task.field])) for task in self._tasks])

    def _in_rows(self, columns: Sequence[tuple[str, Cells]]) -> list[tuple[Any, ...]]:
        return list(zip(*(map(self._cell, cells) for _, cells in columns), strict=True))

    def _fill(self, end: int, answers: dict[int, tuple[Any, ...]]) -> None:
        parts, own = self._parts, self._parts.in_order[self._next : end]
        self._next, positions = end, parts.sources(own)
        places = zip(own.tolist(), self._places_of_parts(parts, own), strict=True)
        rows = [[*place, *answers.get(at, self._no_answer)] for at, place in places]
        if kept := self._kept:
            passed = self._in_rows([(name, self._kept_values(kept, name, own)) for name in kept.fields])
            rows = [[*row, *more] for row, more in zip(rows, passed, strict=True)]
        if self._unread and rows:
            order = list(zip(self._file_numbers(positions), self._lines[positions].tolist(), strict=True))
            due = [fault for fault in self._unread if fault.order < order[-1]]
            self._unread = self._unread[len(due) :]
            blanks = [(fault.order, [*self._unread_place(fault), *self._nothing]) for fault in due]
            rows = [row for _, row in heapq.merge(zip(order, rows, strict=True), blanks, key=lambda pair: pair[0])]
        self._write(rows)

    def _kept_values(self, kept: Table, name: str, positions: np.ndarray) -> Cells:
        """A field that a step has set for each part, such as the item of a list, has the part's own value."""
        parts, sources = self._parts, self._parts.sources(positions)
        if name not in parts.own_fields:
            return field_cells(kept, name, sources)
        values = zip(field_cells(parts.table, name, positions), (positions != sources).tolist(), strict=True)
        return [value if is_part else None for value, is_part in values]

    def _places_of_parts(self, parts: Parts, positions: np.ndarray) -> list[list[Any]]:
        places = self._places(parts.sources(positions))
        if not self._part_columns:
            return places
        columns, nothing = parts.columns(positions), [None] * len(positions)
        cells = zip(*(columns.get(name, nothing) for name in self._part_columns), strict=True)
        return [[*place, *more] for place, more in zip(places, cells, strict=True)]

    def _file_numbers(self, positions: np.ndarray) -> list[int]:
        return list(np.searchsorted(self._ends, positions, side="right").tolist())

    def _place_names(self) -> list[str]:
        if self._by_path:
            return ["path"]
        return ["file", "row"] if len(self._files) > 1 or isinstance(self._table, MixedTable) else ["row"]

    def _places(self, positions: np.ndarray) -> list[list[Any]]:
        if self._by_path:
            paths = self._table.columns[self._table.path_fields[0]].take(positions)
            return [[self._cell(shown_path(path.decode(errors="surrogateescape")))] for path in paths]
        if isinstance(self._table, MixedTable):
            found = map(self._table.locate, positions.tolist())
            return [[file and self._cell(shown_path(file)), line] for file, line in found]
        lines = self._lines[positions].tolist()
        if len(self._files) < 2:
            return [[line] for line in lines]
        names = [self._cell(shown_path(file)) for file in self._files]
        return [[names[number], line] for number, line in zip(self._file_numbers(positions), lines, strict=True)]

    def _unread_place(self, fault: _Unread) -> list[Any]:
        file, line = self._cell(shown_path(fault.file)), fault.line or None
        if self._by_path:
            return [None if self._files else file]
        return [file, line] if len(self._files) > 1 else [line]


def field_cells(table: Table, name: str, positions: np.ndarray) -> Cells:
    field, values = table.fields[name], table.columns[name].take(positions)
    if field.shape:
        return [str(list(map(to_label, np.ravel(it if field.is_static else parse(it))))) for it in values]
    if field.zone:
        return [date_text(value, field.zone) for value in values]
    if field.is_text:
        return list(map(to_label, values))
    return [None if isinstance(value, float | np.floating) and np.isnan(value) else value for value in values]
