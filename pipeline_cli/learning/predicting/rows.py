"""Lays predictions out as rows, one for each record of the input and in its order.

Where a step makes several records of one, each of those parts has a row.
"""

from __future__ import annotations

import functools
import heapq
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import shown_path
from pipeline_cli.core.safe_text import spreadsheet_cell
from pipeline_cli.io.tables.columns import to_label
from pipeline_cli.io.tables.dates.zones import date_text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import parse
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.predicting.additions import Additions
from pipeline_cli.learning.predicting.options import PLAIN, PredictOptions
from pipeline_cli.learning.predicting.parts import Parts
from pipeline_cli.learning.predicting.prediction_file import WriteRows
from pipeline_cli.learning.tasks.base import Cells, Task
from pipeline_cli.sources.mix import MixedTable

# The number of a record's file, and its line or row there.
_Order = tuple[int, int]
_BY_ORDER = operator.itemgetter(0)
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


def kept_names(names: Sequence[str], taken: Collection[str]) -> list[str]:
    """The columns of some fields of the input. One that is `taken` gets `_input`, as often as it needs to be new."""
    used, columns = {*taken, *names}, []
    for name in names:
        column = name
        while name in taken and column in used:
            column += "_input"
        used.add(column)
        columns.append(column)
    return columns


def _in_rows(columns: Sequence[tuple[str, Cells]], cell: Callable[[Any], Any]) -> list[tuple[Any, ...]]:
    return list(zip(*(map(cell, cells) for _, cells in columns), strict=True))


class _Places:
    """The first columns of a row, which name its record: a path, or a number and perhaps a file, and then any part."""

    def __init__(self, table: Table, part_columns: Sequence[str], cell: Callable[[Any], Any]) -> None:
        self._table, self._part_columns, self._cell = table, part_columns, cell
        self._by_path, origins = bool(table.path_fields), table.origins
        if isinstance(table, MixedTable):
            self._by_path = self._by_path and all(table.path_fields[0] in it.path_fields for it in table.parts.values())
        self._files = list(origins.files) if origins else []
        self._lines = origins.rows() if origins else np.arange(table.length) + 1
        self._sizes = origins.sizes if origins else [table.length]
        has_files = len(self._files) > 1 or isinstance(table, MixedTable)
        self.names = [*(["path"] if self._by_path else ["file", "row"] if has_files else ["row"]), *part_columns]

    def of(self, parts: Parts, positions: np.ndarray) -> list[list[Any]]:
        places = self._of_records(parts.sources(positions))
        if not self._part_columns:
            return places
        columns, nothing = parts.columns(positions), [None] * len(positions)
        cells = zip(*(columns.get(name, nothing) for name in self._part_columns), strict=True)
        return [[*place, *more] for place, more in zip(places, cells, strict=True)]

    def _of_records(self, positions: np.ndarray) -> list[list[Any]]:
        if self._by_path:
            paths = self._table.columns[self._table.path_fields[0]].take(positions)
            return [[self._cell(shown_path(path.decode(errors="surrogateescape")))] for path in paths]
        if isinstance(self._table, MixedTable):
            found = map(self._table.locate, positions.tolist())
            return [[file and self._cell(shown_path(file)), line] for file, line in found]
        if len(self._files) < 2:
            return [[line] for line in self._lines[positions].tolist()]
        names = [self._cell(shown_path(file)) for file in self._files]
        return [[names[number], line] for number, line in self.order(positions)]

    def order(self, positions: np.ndarray) -> list[_Order]:
        numbers = np.searchsorted(np.cumsum(self._sizes), positions, side="right")
        return list(zip(numbers.tolist(), self._lines[positions].tolist(), strict=True))

    def of_unread(self) -> list[tuple[_Order, list[Any]]]:
        """Those of the records that the source could not read, in order."""
        numbers, found = {file: number for number, file in enumerate(self._files)}, []
        for fault in sorted(self._table.faults, key=lambda it: str(it.file)):
            file, line = self._cell(shown_path(str(fault.file))), fault.line or None
            if self._by_path:
                place = [None if self._files else file]
            else:
                place = [file, line] if len(self._files) > 1 else [line]
            found.append(((numbers.get(str(fault.file), len(numbers)), line or 0), place))
        return sorted(found, key=_BY_ORDER)


class Rows:
    """Writes a row for each of the `parts`: its place, its tasks' columns, and the fields that are `kept`."""

    def __init__(
        self,
        write: WriteRows,
        tasks: Sequence[Task],
        parts: Parts,
        kept: Table | None,
        options: PredictOptions,
        additions: Additions,
        cell: Callable[[Any], Any] = csv_cell,
    ) -> None:
        self._write, self._tasks, self._parts, self._kept = write, tasks, parts, kept
        self._options, self._additions, self._cell = options, additions, cell
        self._places = _Places(parts.source, parts.column_names, cell)
        answers = [name for name, _ in answer_columns(tasks, additions.placeholders(tasks, 0), options, additions)]
        names = [*self._places.names, *answers]
        self.header = list(map(cell, [*names, *kept_names(list(kept.fields) if kept else [], names)]))
        self._no_answer, self._next, self.predicted = [None] * len(answers), 0, 0
        # A record that could not be read still gets its row, in its place.
        unread = self._places.of_unread()
        self._unread = [(order, place + [None] * (len(self.header) - len(place))) for order, place in unread]

    def add(self, positions: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None:
        """Positions come in order. Any that were passed over get an empty prediction."""
        self.predicted += len(positions)
        answers = dict(zip(positions.tolist(), _in_rows(self._answers(positions, outputs), self._cell), strict=True))
        self._fill(self._parts.rows_up_to(int(positions[-1])), answers)

    def finish(self) -> None:
        self._fill(len(self._parts.in_order), {})
        self._write(row for _, row in self._unread)

    def _answers(self, positions: np.ndarray, outputs: Mapping[str, np.ndarray]) -> list[tuple[str, Cells]]:
        return answer_columns(self._tasks, outputs, self._options, self._additions)

    def _fill(self, end: int, answers: dict[int, tuple[Any, ...]]) -> None:
        parts, own, self._next = self._parts, self._parts.in_order[self._next : end], end
        if not len(own):
            return
        places = zip(own.tolist(), self._places.of(parts, own), strict=True)
        rows = [[*place, *answers.get(at, self._no_answer)] for at, place in places]
        if kept := self._kept:
            passed = _in_rows([(name, self._kept_values(kept, name, own)) for name in kept.fields], self._cell)
            rows = [[*row, *more] for row, more in zip(rows, passed, strict=True)]
        if self._unread:
            order = self._places.order(parts.sources(own))
            due = [it for it in self._unread if it[0] < order[-1]]
            self._unread = self._unread[len(due) :]
            rows = [row for _, row in heapq.merge(zip(order, rows, strict=True), due, key=_BY_ORDER)]
        self._write(rows)

    def _kept_values(self, kept: Table, name: str, positions: np.ndarray) -> Cells:
        """A field that a step has set for each part, such as the item of a list, has the part's own value."""
        parts, sources = self._parts, self._parts.sources(positions)
        if name not in parts.own_fields:
            return field_cells(kept, name, sources)
        values = zip(field_cells(parts.table, name, positions), (positions != sources).tolist(), strict=True)
        return [value if is_part else None for value, is_part in values]


class ScoredRows:
    """Lays out scored records for a file: their predictions, their targets, and what they were scored in."""

    def __init__(self, table: Table, tasks: Sequence[Task], parts: Iterable[Parts], scored_in: str) -> None:
        """`parts` are those of each split or fold, and `scored_in` is the last column's name."""
        part_columns = dict.fromkeys(name for it in parts for name in it.column_names)
        self._tasks, self._places = tasks, _Places(table, list(part_columns), csv_cell)
        no_records = Additions().placeholders(tasks, 0)
        names = [name for name, _ in self._columns(no_records, no_records)]
        self.header = list(map(csv_cell, [*self._places.names, *names, scored_in]))

    def of(self, split: str | int, parts: Parts, batch: ScoredBatch) -> list[list[Any]]:
        cells = _in_rows(self._columns(batch.outputs, batch.targets), csv_cell)
        places = self._places.of(parts, batch.positions)
        return [[*place, *row, split] for place, row in zip(places, cells, strict=True)]

    def _columns(self, outputs: Mapping[str, np.ndarray], targets: Mapping[str, np.ndarray]) -> list[tuple[str, Cells]]:
        truths = [(task, task.target_columns(targets[task.field])) for task in self._tasks]
        return [*answer_columns(self._tasks, outputs, PLAIN, Additions()), *_named(self._tasks, truths)]


def field_cells(table: Table, name: str, positions: np.ndarray) -> Cells:
    field, values = table.fields[name], table.columns[name].take(positions)
    if field.shape:
        return [str(list(map(to_label, np.ravel(it if field.is_static else parse(it))))) for it in values]
    if field.zone:
        return [date_text(value, field.zone) if value == value else None for value in values]
    if field.is_text:
        return list(map(to_label, values))
    return [None if isinstance(value, float | np.floating) and np.isnan(value) else value for value in values]
