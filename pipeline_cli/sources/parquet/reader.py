"""Reads Parquet files into chunks, leaving out the columns that cannot be read."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.wording import alternatives, listing
from pipeline_cli.io.locations.compression import open_seekable
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind, Cells
from pipeline_cli.io.tables.values import UnfitValue
from pipeline_cli.sources.parquet.arrow_cells import arrow_cells, flattened
from pipeline_cli.sources.parquet.delta import DeltaFile
from pipeline_cli.sources.parquet.long_bytes import Spans, long_names
from pipeline_cli.sources.parquet.partitions import Partitions, partitions_of

_CHUNK_BYTES = 2**25


class ColumnsLeftOut(Exception):
    """The files must be read again from the first, without the columns that have just failed."""


@dataclass
class ParquetReader:
    """One reading of a source's Parquet files, which must all have the same columns."""

    files: list[str]
    fields: list[str] | None
    expected: Mapping[str, Field]
    # Those of the files that are part of a Delta table.
    delta_files: Mapping[str, DeltaFile]
    # Whether long values of bytes stay in the files, and the chunks have only their spans.
    leaves_bytes: bool = False
    _long_names: list[str] | None = None
    _first_names: list[str] | None = None
    _partitions: Partitions | None = None
    _left_out: dict[str, Diagnostic] = dataclasses.field(default_factory=dict)

    def read_file(self, number: int, kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
        if number == 0:
            yield Chunk.of_diagnostics(number, *self._left_out.values())
        file = self.files[number]
        try:
            with open_seekable(file) as stream:
                spans = Spans()
                for rows, nested in self._arrays(pq.ParquetFile(stream), file):
                    arrays = dict(flattened(nested))
                    if self.leaves_bytes:
                        self._long_names = long_names(arrays) if self._long_names is None else self._long_names
                        arrays = spans.in_place_of(self._long_names, arrays)
                    yield Chunk(number, rows, self._columns(arrays, kinds, file, rows))
        except pa.ArrowException as error:
            raise refusal("unreadable-file", f"the file cannot be read as Parquet: {error}", file) from None

    def _arrays(self, parquet: pq.ParquetFile, file: str) -> Iterator[tuple[np.ndarray, dict[str, pa.Array]]]:
        """The numbers of some rows, from 1, and their columns."""
        if delta := self.delta_files.get(file):
            yield from delta.batches(parquet, self._names(delta.schema.names, file), _rows_per_chunk(parquet.metadata))
            return
        row = 1
        for batch in self._batches(parquet, file):
            arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
            yield np.arange(row, row + len(batch)), arrays | self._partition_arrays(parquet, file, len(batch))
            row += len(batch)

    def _batches(self, parquet: pq.ParquetFile, file: str) -> Iterator[pa.RecordBatch]:
        names = self._names(parquet.schema_arrow.names, file)
        size = _rows_per_chunk(parquet.metadata)
        try:
            yield from parquet.iter_batches(size, columns=names)
        except (pa.ArrowException, OSError) as error:
            # Damage to one of several files is a fault of that file, not of a column.
            if len(self.files) > 1 and not isinstance(error, pa.ArrowNotImplementedError):
                raise
            causes = {name: cause for name in names if (cause := _failure(parquet, name, size))}
            if causes:
                faults = {name: _unreadable(name, cause, file) for name, cause in causes.items()}
                self._leave_out(faults, len(names))
            raise

    def _names(self, present: list[str], file: str) -> list[str]:
        known = [*present, *partitions_of(file)]
        for name in self.fields or ():
            if name not in known and not self.expected:
                raise refusal("unknown-field", f"no column '{name}'", file, hint=alternatives(name, known, "columns"))
        counts = Counter(present)
        # pandas saves its row labels under such names.
        names = [name for name in self.fields or counts if name in counts and not name.startswith("__index_level_")]
        if self._first_names is None:
            self._first_names = names
        if differing := sorted(set(self._first_names) ^ set(names)):
            raise refusal("column-mismatch", f"not all files have the columns {listing(differing)}", file)
        names = [name for name in names if name not in self._left_out]
        if repeated := [name for name in names if counts[name] > 1]:
            faults = {name: Diagnostic("column-mismatch", f"two columns are named '{name}'", file) for name in repeated}
            self._leave_out(faults, len(names))
        return names

    def _partition_arrays(self, parquet: pq.ParquetFile, file: str, length: int) -> dict[str, pa.Array]:
        if self._partitions is None:
            text = [name for name, field in self.expected.items() if field.is_text]
            self._partitions = Partitions(self.files, parquet.metadata.metadata or {}, text)
        return {
            name: self._partitions.column(name, value, length)
            for name, value in partitions_of(file).items()
            if name not in (self._first_names or ()) and (self.fields is None or name in self.fields)
        }

    def _columns(
        self, arrays: dict[str, pa.Array], kinds: Mapping[str, CellKind], file: str, rows: np.ndarray
    ) -> dict[str, Cells]:
        columns, faults = {}, {}
        for name, array in arrays.items():
            if name in self._left_out:
                continue
            kind = kinds.get(name, CellKind())
            try:
                cells = arrow_cells(array, kind.field.is_text)
                kind.widen(cells.kind)  # Raises ValueError if lists and single values mix.
            except UnfitValue as unfit:
                faults[name] = Diagnostic("bad-value", f"'{name}' {unfit}", file, int(rows[unfit.row]))
            except (pa.ArrowException, ValueError, OverflowError, KeyError) as error:
                faults[name] = _unreadable(name, f"{array.type}: {error}", file)
            else:
                columns[name] = cells
        if faults:
            self._leave_out(faults, len(faults) + len(columns))
        return columns

    def _leave_out(self, faults: dict[str, Diagnostic], column_count: int) -> NoReturn:
        """Raises PipeError if a faulty column is needed or no other is left, and otherwise ColumnsLeftOut."""
        needed = [*(self.fields or ()), *self.expected]
        for name, fault in faults.items():
            if len(faults) == column_count or any(name == wanted or name.startswith(f"{wanted}.") for wanted in needed):
                raise PipeError(fault)
            message = f"left out a column: {fault.message}"
            hint = "To be rid of this note, list the others as `fields`."
            self._left_out[name] = replace(fault, code="column-left-out", message=message, hint=hint, severity="note")
        raise ColumnsLeftOut


def _unreadable(name: str, cause: str, file: str) -> Diagnostic:
    return Diagnostic("unreadable-file", f"'{name}' cannot be read ({' '.join(cause.split())})", file)


def _failure(parquet: pq.ParquetFile, name: str, size: int) -> str | None:
    try:
        for _ in parquet.iter_batches(size, columns=[name]):
            pass
    except (pa.ArrowException, OSError) as error:
        return str(error)
    return None


def _rows_per_chunk(metadata: pq.FileMetaData) -> int:
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    return int(np.clip(_CHUNK_BYTES * metadata.num_rows // max(size, 1), 1, 2**16))
