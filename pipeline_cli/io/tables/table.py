"""A source's records: a schema, a length, columns by position, and where each record came from."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.kinds import PATH
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.tables.columns import Column, Text, at_rows, to_label
from pipeline_cli.io.tables.dates.zones import date_text
from pipeline_cli.io.tables.hashing import hash_values

# Given a position and some fields, reads that record's values. Raises RecordError.
Fetch = Callable[[int, Collection[str]], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Scan:
    """What one reading of all of a data set's records has shown."""

    # For each field that has no column, the `hash_values` of every record.
    hashes: Mapping[str, np.ndarray]
    faults: Sequence[Diagnostic]


@dataclass(frozen=True)
class Origins:
    """The files that gave the records, in order, with how many each gave."""

    files: Sequence[str]
    sizes: Sequence[int]
    # Each record's line in a text file. In other files, records are numbered from 1.
    lines: np.ndarray | None = None
    # What each record is called inside its file.
    names: Text | None = None

    def rows(self) -> np.ndarray:
        if self.lines is not None:
            return self.lines
        return np.arange(sum(self.sizes)) - np.repeat(np.cumsum([0, *self.sizes])[:-1], self.sizes) + 1

    def find(self, position: int) -> tuple[str, int]:
        ends = np.cumsum(self.sizes)
        owner = int(np.searchsorted(ends, position, side="right"))
        row = position - (ends[owner] - self.sizes[owner]) + 1 if self.lines is None else self.lines[position]
        return self.files[owner], int(row)


@dataclass(frozen=True, eq=False)
class Table:
    """What a source gives: its records as typed columns, each of which is read by position.

    A record's position is its number in the table, from 0. Splits, shuffles and counts work on positions alone. Large
    values stay where they are: a photo is a path here, until a step decodes it.
    """

    fields: Mapping[str, Field]
    columns: Mapping[str, Column]
    length: int
    # Changes whenever the records may have.
    key: str
    # None where each record is a file of its own, or stands in the spec.
    origins: Origins | None = None
    splits: Mapping[str, np.ndarray] | None = None
    # Records that could not be read, and so are not in the table.
    faults: Sequence[Diagnostic] = ()
    # An estimate of the further records in files that could not be read to their end.
    lost: int = 0
    remarks: Sequence[Diagnostic] = ()
    # Every file that was read to make the table.
    inputs: Sequence[str] = ()
    # The state of each of those files before it was read, to tell whether it has changed since.
    stamps: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Whether the records are a program's own objects, and come from no file.
    is_in_memory: bool = False
    # Whether its values may change while `key` does not, so that nothing made of them may be stored.
    may_change: bool = False
    # Of a table in memory, to tell whether another process has the same records. Files have none: they may be moved.
    content_hash: str | None = None
    # If it is given, records are read through it. `columns` then has only single values, each at the cost of a pass.
    fetch: Fetch | None = None
    # It comes with `fetch`, and reads every record when it is first called.
    scan: Callable[[], Scan] | None = None
    # Steps such as `explode` make records with positions past `length`. This gives the ones that they were made from.
    source_positions: Callable[[np.ndarray], np.ndarray] = np.asarray

    @property
    def schema(self) -> Schema:
        return Schema(self.fields)

    @property
    def path_fields(self) -> list[str]:
        return [name for name, field in self.fields.items() if field.kind == PATH]

    @property
    def split_rows(self) -> Mapping[str, np.ndarray]:
        """As `splits`, but a table that does not come divided is all train."""
        return self.splits or {"train": np.arange(self.length)}

    def plus(self, name: str, field: Field, column: Column) -> Table:
        return replace(self, fields={**self.fields, name: field}, columns={**self.columns, name: column})

    def minus(self, name: str) -> Table:
        fields = {other: field for other, field in self.fields.items() if other != name}
        return replace(self, fields=fields, columns={other: it for other, it in self.columns.items() if other != name})

    def only(self, kept: np.ndarray) -> Table:
        """With just these rows, which come in order."""
        origins, splits = self.origins, self.splits
        if splits:
            is_kept = np.zeros(self.length, bool)
            is_kept[kept] = True
            splits = {name: np.searchsorted(kept, rows[is_kept[rows]]) for name, rows in splits.items()}
        if origins:
            sizes = np.diff(np.searchsorted(kept, np.cumsum([0, *origins.sizes]))).tolist()
            names = origins.names and origins.names.recoded(origins.names.codes[kept])
            origins = Origins(origins.files, sizes, origins.rows()[kept], names)
        return replace(
            self,
            columns={name: at_rows(column, kept) for name, column in self.columns.items()},
            length=len(kept),
            origins=origins,
            splits=splits,
        )

    def without(self, faults: Mapping[int, Diagnostic]) -> Table:
        """With the records at these positions as faults."""
        if not faults:
            return self
        table = self.only(np.delete(np.arange(self.length), list(faults)))
        return replace(table, faults=[*self.faults, *(faults[position] for position in sorted(faults))])

    def hashes(self, name: str, rows: np.ndarray) -> np.ndarray:
        """One number for each of these rows, from its value."""
        if self.scan and name not in self.columns:
            return self.scan().hashes[name][rows]
        return hash_values(self.columns[name], rows, self.fields[name].nbytes)

    def all_values(self, name: str) -> np.ndarray:
        return self.columns[name].take(np.arange(self.length))

    def value(self, name: str, position: int) -> object:
        return to_label(self.columns[name].take(np.array([position]))[0])

    def shown(self, name: str, position: int) -> object:
        """The value, with a date as text."""
        value, zone = self.value(name, position), self.fields[name].zone
        return date_text(value, zone) if zone and isinstance(value, int) else value

    def locate(self, position: int) -> tuple[str | None, int | None]:
        """The file and row that a message about this record should name."""
        position = int(self.source_positions(np.array([position]))[0])
        if position >= self.length:
            return None, None
        if self.path_fields and not self.fetch and isinstance(self.columns[self.path_fields[0]], Text):
            path = str(self.value(self.path_fields[0], position))
            if path:
                return path, None
        return self.origins.find(position) if self.origins else (None, position + 1)

    def row_fault(self, position: int, code: str, message: str, hint: str | None = None) -> Diagnostic:
        """As `fault`, but at the record's row in the table's own file, and not at a file that the record names."""
        without_paths = replace(self, fields={}) if self.origins else self
        return without_paths.fault(position, code, message, hint)

    def fault(self, position: int, code: str, message: str, hint: str | None = None) -> Diagnostic:
        position = int(self.source_positions(np.array([position]))[0])
        file, row = self.locate(position)
        if row is not None and self.origins and self.origins.names:
            message = f"record {quoted(to_label(self.origins.names.take(np.array([position]))[0]))}: {message}"
        if file is None and row is not None:
            return Diagnostic(code, f"record {row}: {message}", hint=hint)
        found = Diagnostic(code, message, file, row, hint=hint)
        return at_index(found) if self.is_in_memory else found


@dataclass(frozen=True, eq=False, kw_only=True)
class DerivedTable(Table):
    """The records that a step such as `explode` has made. Messages name those of the `source` that they came from."""

    source: Table

    def locate(self, position: int) -> tuple[str | None, int | None]:
        return self.source.locate(position)

    def fault(self, position: int, code: str, message: str, hint: str | None = None) -> Diagnostic:
        return self.source.fault(position, code, message, hint)


def at_index(found: Diagnostic) -> Diagnostic:
    """With its row as a program would write it, from 0: `data[7]` for the eighth."""
    return found if found.line is None else replace(found, file=f"{found.file}[{found.line - 1}]", line=None)
