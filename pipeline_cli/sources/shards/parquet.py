"""Shards as Parquet files, with a column for each field. An array is nested lists, and a missing value is null."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import BYTES, DATE
from pipeline_cli.io.locations.compression import open_seekable
from pipeline_cli.io.tables.columns import objects
from pipeline_cli.sources.shards.layout import BYTES_PER_READ, RECORDS_PER_READ, Columns, Piece, ShardFormat

_DATE = pa.timestamp("s", "UTC")


class ParquetShards(ShardFormat):
    """Each piece is a row group."""

    piece_bytes = 2**24
    # A page's size is a signed 32-bit number, and the page holds more than the value.
    largest_record = 2**30
    gives_spans = False
    needs_unicode = True

    def write(self, file: IO[bytes], pieces: Iterable[Piece]) -> None:
        empty = {name: np.zeros((0, *field.sizes), field.array_type) for name, field in self.fields.items()}
        # Files are compressed already and never repeat, and their least and greatest would be kept in the footer.
        plain = [name for name, field in self.fields.items() if field.kind != BYTES]
        has_files = len(plain) < len(self.fields)
        with pq.ParquetWriter(
            file,
            self._table(empty).schema,
            compression=dict.fromkeys(plain, "snappy") if has_files else "snappy",
            use_dictionary=plain,
            write_statistics=plain,
            write_page_checksum=True,
        ) as writer:
            for piece in pieces:
                writer.write_table(self._table(piece.columns))

    def _table(self, columns: Columns) -> pa.Table:
        return pa.table({name: _to_arrow(columns[name], field) for name, field in self.fields.items()})

    def read(self, address: str) -> Iterator[Columns]:
        with open_seekable(address) as stream, _as_value_errors():
            parquet = pq.ParquetFile(stream, page_checksum_verification=True)
            for group in range(parquet.num_row_groups):
                facts = parquet.metadata.row_group(group)
                size = np.clip(BYTES_PER_READ * facts.num_rows // max(facts.total_byte_size, 1), 1, RECORDS_PER_READ)
                for batch in parquet.iter_batches(int(size), [group]):
                    yield {name: _from_arrow(batch[name], field) for name, field in self.fields.items()}


@contextlib.contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise ValueError(str(error)) from None


def _to_arrow(values: Any, field: Field) -> pa.Array:
    if not field.shape:
        return _single_values(values, field)
    if isinstance(values, list):
        flat, shapes = np.concatenate([value.ravel() for value in values]), np.array([it.shape for it in values])
    else:
        flat, shapes = values.ravel(), np.tile(values.shape[1:], (len(values), 1))
    array = _text(flat, field) if field.is_text else pa.array(flat.astype(field.array_type, copy=False))
    for axis in reversed(range(len(field.shape))):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(1))
        array = pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), array)
    return array


def _single_values(values: Any, field: Field) -> pa.Array:
    if field.is_text:
        words = objects(values)
        return _text(words, field, is_missing=words == b"")
    array = pa.array(np.asarray(values, field.array_type), from_pandas=True)
    return array.cast(_DATE) if _is_date(field) else array


def _is_date(field: Field) -> bool:
    return field.kind == DATE and field.dtype == "int64" and not field.shape


def _text(words: Sequence[bytes] | np.ndarray, field: Field, is_missing: Any = None) -> pa.Array:
    array = pa.array(words, pa.large_binary(), mask=is_missing)
    return array if field.kind == BYTES else array.cast(pa.large_string())


def _from_arrow(array: pa.Array, field: Field) -> Any:
    if _is_date(field):
        array = array.cast(_DATE).cast(pa.int64())
    bounds = np.arange(len(array) + 1)
    for _ in field.shape or ():
        offsets = array.offsets.to_numpy()
        bounds, array = offsets[bounds] - offsets[0], array.flatten()
    if field.is_text:
        array = array.cast(pa.large_binary()).fill_null(b"")
    flat = array.to_numpy(zero_copy_only=False)
    if field.is_static:
        return flat.reshape(len(bounds) - 1, *field.sizes)
    return [flat[start:end] for start, end in itertools.pairwise(bounds.tolist())]


FORMAT = ParquetShards
