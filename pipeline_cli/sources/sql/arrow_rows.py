"""Makes a table of a query's Arrow batches, in flat memory, which the order of their rows does not change."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.fields import Field
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.store.transient import TransientStore, nameless_file
from pipeline_cli.io.tables.arrow import filled, matches, to_numpy
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind, Cells
from pipeline_cli.io.tables.dates.zones import DAY
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.values import cells_of
from pipeline_cli.sources.objects.values import DATE_WITH_GAPS, date_field
from pipeline_cli.sources.parquet.arrow_cells import arrow_cells
from pipeline_cli.sources.reading.spool import hashed_table
from pipeline_cli.sources.sql.errors import unreadable_column
from pipeline_cli.sources.sql.sorting import is_decimal, sorted_positions, taken

# Rows are turned into columns about this many bytes at a time.
_BLOCK_BYTES = 2**23
_MICROSECONDS = 10**6
# The years 1 to 9999, in seconds since 1970.
_FIRST_SECOND = -62_135_596_800
_LAST_SECOND = 253_402_300_799


def table_of_batches(given: Iterable[pa.RecordBatch], name: str, as_text: Collection[str], store: Store) -> Table:
    """Messages call the rows `name`, and number them as they were given. Raises SpecError or OSError."""
    batches = _spooled(given, store)
    if not batches:
        return Table({}, {}, 0, "")
    order, columns = sorted_positions(batches), pa.Table.from_batches(batches)
    # Knowing the gaps and the fractions beforehand saves reading the rows again when a type widens.
    gaps = {key for key in columns.column_names if columns[key].null_count}
    decimals = [field.name for field in columns.schema if is_decimal(field.type)]
    fractions = {key for key in decimals if any(map(_has_fraction, columns[key].chunks))}
    dates = [field.name for field in columns.schema if pa.types.is_temporal(field.type) and field.name not in as_text]

    def cells(key: str, array: pa.Array, kind: CellKind) -> Cells:
        is_text = key in as_text or (kind.base == "text" and not kind.field.spelling)
        if pa.types.is_temporal(array.type):
            seconds = _seconds(key, array)
            if key in dates:
                numbers = np.where(to_numpy(array.is_null()), np.nan, seconds) if key in gaps else seconds
                return Cells.of_numbers(numbers, dtype=numbers.dtype.name)
        if key in decimals and not is_text:
            return arrow_cells(array.storage.cast(pa.float64()), False) if key in fractions else _whole(array.storage)
        if pa.types.is_list(array.type) and not len(array.flatten()):
            return _empty_lists(array)
        return arrow_cells(array, is_text or kind.field.is_text)

    def read(kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
        for positions, block in _blocks(batches, order):
            found = {key: cells(key, block[key], kinds.get(key, CellKind())) for key in block.column_names}
            for key in gaps:
                if not found[key].kind.shape:
                    found[key] = replace(found[key], kind=replace(found[key].kind, gaps=True))
            yield Chunk(0, positions + 1, found)

    table = hashed_table(TransientStore.on_disk_of(store), "", name, [name], read)
    date_fields: dict[str, Field] = {key: DATE_WITH_GAPS if key in gaps else date_field(None) for key in dates}
    notes = [_gaps_note(key, name) for key in dates if key in gaps]
    for key in dates:
        if pa.types.is_timestamp(columns[key].type) and any(map(_has_microseconds, columns[key].chunks)):
            message = f"'{key}' loses its fractions of a second, since a date is whole seconds"
            notes.append(Diagnostic("date-column", message, name, severity="note"))
    return replace(table, fields={**table.fields, **date_fields}, remarks=notes)


def _spooled(batches: Iterable[pa.RecordBatch], store: Store) -> list[pa.RecordBatch]:
    """The same batches, mapped from a file that has no name."""
    with nameless_file(store) as file:
        writer = None
        for batch in filter(len, batches):
            writer = writer or pa.ipc.new_stream(file, batch.schema)
            writer.write_batch(batch)
        if writer is None:
            return []
        writer.close()
        file.flush()
        return list(pa.ipc.open_stream(pa.py_buffer(np.memmap(file, np.uint8, "r"))))


def _blocks(batches: Sequence[pa.RecordBatch], order: np.ndarray) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
    """Some positions at a time, with their rows. Arrow's `take` on a whole table would first copy all of it."""
    firsts = np.cumsum([0, *map(len, batches)])
    size = sum(_payload_bytes(array) for batch in batches for array in batch.columns)
    length = max(1, _BLOCK_BYTES * len(order) // size)
    for start in range(0, len(order), length):
        positions = order[start : start + length].astype(np.int64)
        moves = np.argsort(positions)
        runs = np.split(positions[moves], np.searchsorted(positions[moves], firsts[1:-1]))
        pieces = [taken(batch, run - first) for batch, run, first in zip(batches, runs, firsts, strict=False)]
        back = np.empty_like(moves)
        back[moves] = np.arange(len(moves))
        yield positions, taken(pa.concat_batches(pieces), back)


def _payload_bytes(array: pa.Array) -> int:
    """About its size. Unlike `nbytes`, the sum over batches does not depend on which rows each has."""
    size = 8 * len(array)
    if pa.types.is_list(array.type):
        return size + _payload_bytes(array.flatten())
    if pa.types.is_string(array.type) or pa.types.is_binary(array.type):
        return size + int(pc.sum(pc.binary_length(array)).as_py() or 0)
    return size


def _has_fraction(decimals: pa.Array) -> bool:
    """NaN and the infinities count too, since only a float holds them."""
    return bool(matches(decimals.storage.drop_null(), "[.nN]").any())


def _has_microseconds(times: pa.Array) -> bool:
    return bool((filled(times.view(pa.int64())) % _MICROSECONDS).any())


def _empty_lists(lists: pa.Array) -> Cells:
    """They keep the type of their items, which no value tells."""
    kind = arrow_cells(pa.nulls(0, lists.type.value_type), False).kind
    return Cells([np.zeros(0)] * len(lists), replace(kind, shape=(None,)))


def _whole(decimals: pa.Array) -> Cells:
    """Whole numbers that int64 cannot hold stay text, since they are codes."""
    try:
        return arrow_cells(decimals.cast(pa.int64()), False)
    except pa.ArrowInvalid:
        return cells_of(decimals.to_pylist(), as_text=True)


def _seconds(name: str, dates: pa.Array) -> np.ndarray:
    """Since 1970, and 0 for NULL. A time with no zone is taken for UTC."""
    if pa.types.is_date32(dates.type):
        seconds = filled(dates.view(pa.int32())).astype(np.int64) * DAY
    else:
        seconds = filled(dates.view(pa.int64())) // _MICROSECONDS
    if seconds.min() < _FIRST_SECOND or seconds.max() > _LAST_SECOND:
        hint = "Leave such rows out, or make them NULL, as with NULLIF(x, 'infinity')."
        raise unreadable_column(name, "holds infinity, or a date outside the years 1 to 9999", hint)
    return seconds


def _gaps_note(column: str, name: str) -> Diagnostic:
    message = f"some dates of '{column}' are NULL, so it is seconds or NaN, and has no parts such as weekday()"
    hint = f"Fill them with COALESCE, or with `columns: {{{column}: {{dtype: date, default: 2024-01-31}}}}`."
    return Diagnostic("date-column", message, name, hint=hint, severity="note")
