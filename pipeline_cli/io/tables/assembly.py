"""Builds a table from chunks of rows in bounded memory, typing each column from all of its rows.

Chunks are written as they come, in the types seen so far. If a later chunk widens a type, the rest
is read for its types alone and the files are read again.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, refusal
from pipeline_cli.core.fields import Field, field_from_json, field_to_json
from pipeline_cli.io.store.entries import Draft, Entry
from pipeline_cli.io.tables.cells import CellKind, Cells
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.stored import ColumnWriter, stored_column
from pipeline_cli.io.tables.table import Origins, Table


@dataclass(frozen=True)
class Chunk:
    """Consecutive records of one file. A column that a chunk lacks is missing in all of its rows."""

    file: int
    lines: np.ndarray
    columns: Mapping[str, Cells] = dataclasses.field(default_factory=dict)
    # Errors are records left out; anything milder is a remark on the file.
    diagnostics: Sequence[Diagnostic] = ()

    @classmethod
    def of_diagnostics(cls, file: int, *diagnostics: Diagnostic) -> Chunk:
        """A chunk with no records."""
        return cls(file, np.zeros(0, np.int64), diagnostics=diagnostics)

    def without(self, unwanted: np.ndarray) -> Chunk:
        if not unwanted.any():
            return self
        columns = {name: cells.without(unwanted) for name, cells in self.columns.items()}
        return replace(self, lines=self.lines[~unwanted], columns=columns)


# Gives the chunks of all files. Its argument holds each column's kind so far, and is updated between chunks.
# A column whose kind is text must be given as text, so that a cell such as 1.10 keeps its spelling.
Reader = Callable[[Mapping[str, CellKind]], Iterator[Chunk]]


def assemble(files: Sequence[str], read: Reader, draft: Draft) -> dict[str, Any]:
    """Fills the draft, and returns the facts that `assembled_table` needs."""
    kinds: dict[str, CellKind] = {}
    while (facts := _attempt(files, read, kinds, draft)) is None:
        draft.discard()
    if arrow := sys.modules.get("pyarrow"):
        # Its allocator would keep what the reading has used for as long as the process runs.
        arrow.default_memory_pool().release_unused()
    return facts


def _attempt(files: Sequence[str], read: Reader, kinds: dict[str, CellKind], draft: Draft) -> dict[str, Any] | None:
    """None if a type widened after rows were written. `kinds` then holds the final types, for the next attempt."""
    writer, sizes = ColumnWriter(draft), [0] * len(files)
    diagnostics: list[Diagnostic] = []
    written: dict[str, tuple[Field, bool]] | None = None
    reader_kinds = {name: _for_reader(kind) for name, kind in kinds.items()}
    is_writing = True
    draft.append("lines", np.zeros(0, np.int64))
    for chunk in read(reader_kinds):
        length = len(chunk.lines)
        diagnostics += chunk.diagnostics
        columns = {name: chunk.columns.get(name) or Cells.absent(length) for name in {**kinds, **chunk.columns}}
        for name, cells in columns.items():
            try:
                kinds[name] = kinds.get(name, CellKind(gaps=any(sizes))).widen(cells.kind)
            except ValueError as error:
                raise refusal("bad-value", f"'{name}' {error}", files[chunk.file], int(chunk.lines[0])) from None
            reader_kinds[name] = _for_reader(kinds[name])
        sizes[chunk.file] += length
        if not length:
            continue
        fields = {name: kind.field for name, kind in kinds.items()}
        if written is None:
            written = _forms(fields)
        # A number has lost its spelling, which a text column must keep.
        lost_spelling = any(
            _is_plain_text(fields[name]) and _is_numbers(cells) for name, cells in chunk.columns.items()
        )
        is_writing = is_writing and _forms(fields) == written and not lost_spelling
        if is_writing:
            draft.append("lines", chunk.lines.astype(np.int64, copy=False))
            for name, cells in columns.items():
                writer.append(name, cells.stored_as(fields[name]))
    fields = {name: kind.field for name, kind in kinds.items()}
    if not is_writing or written not in (None, _forms(fields)):
        return None
    if written is None:
        for name, field in fields.items():
            writer.append(name, Cells.absent(0).stored_as(field))
    return {
        "fields": {name: field_to_json(field) for name, field in fields.items()},
        "sizes": sizes,
        "diagnostics": [asdict(diagnostic) for diagnostic in diagnostics],
    }


def _for_reader(kind: CellKind) -> CellKind:
    """Booleans with gaps are stored as text, but must still be read as booleans to get one spelling."""
    return replace(kind, gaps=False) if kind.base == "bool" else kind


def _is_plain_text(field: Field) -> bool:
    return field.is_text and not field.spelling


def _forms(fields: Mapping[str, Field]) -> dict[str, tuple[Field, bool]]:
    """What decides how columns are stored. Fields compare equal whatever their spelling, so that is added."""
    return {name: (field, _is_plain_text(field)) for name, field in fields.items()}


def _is_numbers(cells: Cells) -> bool:
    return cells.kind.base in ("bool", "int", "float") and not isinstance(cells.values, Text)


def assembled_table(entry: Entry, files: Sequence[str], key: str) -> Table:
    fields = {name: field_from_json(stored) for name, stored in entry.facts["fields"].items()}
    diagnostics = [Diagnostic(**diagnostic) for diagnostic in entry.facts["diagnostics"]]
    return Table(
        fields,
        {name: stored_column(entry, name) for name in fields},
        sum(entry.facts["sizes"]),
        key,
        Origins(files, entry.facts["sizes"], entry.arrays["lines"]),
        faults=[diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"],
        remarks=[diagnostic for diagnostic in diagnostics if diagnostic.severity != "error"],
        inputs=files,
    )
