"""Leaves long values of bytes, such as images, in remote Parquet files that are too large for the store.

Parquet compresses its values, so they have no range in the file. Their spans are counted in the file's unpacked form
instead: the long values of its first row, then those of its second, and so on.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.locations.access import content_of, stamp_file
from pipeline_cli.io.locations.contents import Content
from pipeline_cli.io.locations.shards import Shard
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.parquet.arrow_cells import flattened
from pipeline_cli.sources.reading.spans import LONGEST_COPIED, SPAN, SPAN_END, with_spans_resolved

_ROWS_AT_ONCE = 64  # of long values, which bounds the memory
_BUFFER_BYTES = 2**20  # without a buffer, Arrow reads a whole row group's column at once


def long_names(arrays: Mapping[str, pa.Array]) -> list[str]:
    """The columns of bytes whose values are long, to judge by these rows."""
    binary = {name: array for name, array in arrays.items() if array.type in (pa.binary(), pa.large_binary())}
    return [name for name, array in binary.items() if _lengths(array).mean() > LONGEST_COPIED]


def _values(array: pa.Array) -> pa.Array:
    """A missing value is empty."""
    return array.cast(pa.large_binary()).fill_null(b"")


def _lengths(array: pa.Array) -> np.ndarray:
    return np.asarray(pc.binary_length(_values(array)))


class Spans:
    """Counts one file's long values, as its rows come in order."""

    def __init__(self) -> None:
        self._size = 0

    def in_place_of(self, names: Sequence[str], arrays: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        """The arrays, with the starts and the ends of the named ones in their place."""
        if not names:
            return dict(arrays)
        if absent := [name for name in names if name not in arrays]:
            raise pa.ArrowInvalid(f"it has no column '{absent[0]}', as the first file has")
        lengths = np.stack([_lengths(arrays[name]) for name in names], 1)
        ends = self._size + np.cumsum(lengths).reshape(lengths.shape)
        self._size += int(lengths.sum())
        result = {}
        for name, array in arrays.items():
            if name in names:
                number = names.index(name)
                result[SPAN + name] = pa.array(ends[:, number] - lengths[:, number])
                result[SPAN_END + name] = pa.array(ends[:, number])
            else:
                result[name] = array
        return result


def with_long_bytes(table: Table, files: Sequence[str], sizes: Sequence[int], store: Store) -> Table:
    """With a column of bytes for each pair of columns that `Spans` gave."""
    names = [name.removeprefix(SPAN) for name in table.fields if name.startswith(SPAN)]

    def opened(number: int, size: int) -> Content:
        file = files[number]
        unpack = functools.partial(_unpacked, file, names)
        return Shard.packed(file, f"{stamp_file(file)},{names}", content_of(file), unpack, size, store)

    return with_spans_resolved(table, sizes, opened)


def _unpacked(file: str, names: Sequence[str], stored: Content) -> Iterator[bytes]:
    try:
        with stored.open() as stream:
            parquet = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False):
                arrays = dict(flattened(dict(zip(batch.schema.names, batch.columns, strict=True))))
                rows = zip(*(_values(arrays[name]).to_pylist() for name in names), strict=True)
                yield b"".join(itertools.chain.from_iterable(rows))
    except pa.ArrowException as error:
        raise refusal("unreadable-file", f"the file cannot be read as Parquet: {error}", file) from None
