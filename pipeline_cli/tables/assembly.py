"""Builds a table from chunks of rows in bounded memory, typing each column from all of its rows.

Chunks are written as they come, in the types seen so far. If a later chunk widens a type, the rest
is read for its types alone and the files are read again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from pipeline_cli.diagnostics import Diagnostic, refusal
from pipeline_cli.schema import Field, field_from_json, field_to_json
from pipeline_cli.store.entries import Draft, Entry
from pipeline_cli.tables.cells import Cells, Kind
from pipeline_cli.tables.columns import Text
from pipeline_cli.tables.stored import ColumnWriter, stored_column
from pipeline_cli.tables.table import Origins, Table


@dataclass(frozen=True)
class Chunk:
    """Consecutive records of one file. A column that a chunk lacks is missing in all of its rows."""

    file: int
    lines: np.ndarray
    columns: Mapping[str, Cells] = field(default_factory=dict)
    # Errors are records left out; anything milder is a remark on the file.
    diagnostics: Sequence[Diagnostic] = ()

    @classmethod
    def remarking(cls, file: int, *diagnostics: Diagnostic) -> Chunk:
        """With no records."""
        return cls(file, np.zeros(0, np.int64), diagnostics=diagnostics)

    def without(self, unwanted: np.ndarray) -> Chunk:
        if not unwanted.any():
            return self
        columns = {name: cells.without(unwanted) for name, cells in self.columns.items()}
        return replace(self, lines=self.lines[~unwanted], columns=columns)


# Is given the kinds seen so far, which grow while it reads, and must spell out columns that are text.
Reader = Callable[[Mapping[str, Kind]], Iterator[Chunk]]


def assemble(files: Sequence[str], read: Reader, draft: Draft) -> dict[str, Any]:
    """Fills the draft, and returns the facts that `assembled_table` needs."""
    kinds: dict[str, Kind] = {}
    while (facts := _attempt(files, read, kinds, draft)) is None:
        draft.discard()
    return facts


def _attempt(files: Sequence[str], read: Reader, kinds: dict[str, Kind], draft: Draft) -> dict[str, Any] | None:
    writer, sizes = ColumnWriter(draft), [0] * len(files)
    diagnostics: list[Diagnostic] = []
    written: dict[str, tuple[Field, bool]] | None = None
    shown = {name: _for_reader(kind) for name, kind in kinds.items()}
    usable = True
    draft.append("lines", np.zeros(0, np.int64))
    for chunk in read(shown):
        length = len(chunk.lines)
        diagnostics += chunk.diagnostics
        columns = {name: chunk.columns.get(name) or Cells.absent(length) for name in {**kinds, **chunk.columns}}
        for name, cells in columns.items():
            try:
                kinds[name] = kinds.get(name, Kind(gaps=any(sizes))).widen(cells.kind)
            except ValueError as error:
                raise refusal("bad-value", f"'{name}' {error}", files[chunk.file], int(chunk.lines[0])) from None
            shown[name] = _for_reader(kinds[name])
        sizes[chunk.file] += length
        if not length:
            continue
        fields = {name: kind.field for name, kind in kinds.items()}
        written = _forms(fields) if written is None else written
        # A number has lost its spelling, which a text column must keep.
        respell = any(_is_plain_text(fields[name]) and _is_numbers(cells) for name, cells in chunk.columns.items())
        usable = usable and _forms(fields) == written and not respell
        if usable:
            draft.append("lines", chunk.lines.astype(np.int64, copy=False))
            for name, cells in columns.items():
                writer.append(name, cells.settled(fields[name]))
    fields = {name: kind.field for name, kind in kinds.items()}
    if not usable or written not in (None, _forms(fields)):
        return None
    if written is None:
        for name, about in fields.items():
            writer.append(name, Cells.absent(0).settled(about))
    return {
        "fields": {name: field_to_json(about) for name, about in fields.items()},
        "sizes": sizes,
        "diagnostics": [asdict(found) for found in diagnostics],
    }


def _for_reader(kind: Kind) -> Kind:
    """Booleans with gaps are stored as text, but must still be read as booleans to get one spelling."""
    return replace(kind, gaps=False) if kind.base == "bool" else kind


def _is_plain_text(about: Field) -> bool:
    return about.is_text and not about.spelling


def _forms(fields: Mapping[str, Field]) -> dict[str, tuple[Field, bool]]:
    return {name: (about, _is_plain_text(about)) for name, about in fields.items()}


def _is_numbers(cells: Cells) -> bool:
    return cells.kind.base in ("bool", "int", "float") and not isinstance(cells.values, Text)


def assembled_table(entry: Entry, files: Sequence[str], key: str) -> Table:
    fields = {name: field_from_json(about) for name, about in entry.facts["fields"].items()}
    diagnostics = [Diagnostic(**found) for found in entry.facts["diagnostics"]]
    return Table(
        fields,
        {name: stored_column(entry, name) for name in fields},
        sum(entry.facts["sizes"]),
        key,
        Origins(files, entry.facts["sizes"], entry.arrays["lines"]),
        faults=[found for found in diagnostics if found.severity == "error"],
        remarks=[found for found in diagnostics if found.severity != "error"],
        inputs=files,
    )
