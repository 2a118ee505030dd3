"""Reads records by position with TensorFlow ops alone, as a service worker must."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline_cli.diagnostics import refusal
from pipeline_cli.store.entries import Draft
from pipeline_cli.store.fingerprints import digest
from pipeline_cli.store.shelf import Store
from pipeline_cli.tables.columns import Column, Text
from pipeline_cli.tables.stored import ColumnWriter
from pipeline_cli.tables.table import Table
from pipeline_cli.transforms.base import Tensor

# A smaller table travels inside the graph. A larger one is written to the store, for workers to map.
LARGEST_EMBEDDED = 2**22
_CHUNK_BYTES = 2**24

Gather = Callable[[Tensor], Tensor]


def column_readers(table: Table, names: Sequence[str], store: Store) -> dict[str, Gather]:
    is_small = sum(table.columns[name].nbytes for name in names) <= LARGEST_EMBEDDED
    return {name: _embedded(table.columns[name]) if is_small else _exported(table, name, store) for name in names}


def _embedded(column: Column) -> Gather:
    if isinstance(column, Text):
        return lambda rows: tf.gather(
            tf.constant(column.words(), tf.string), tf.gather(column.codes.astype(np.int64), rows)
        )
    return lambda rows: tf.gather(column.whole(), rows)


def _exported(table: Table, name: str, store: Store) -> Gather:
    column = table.columns[name]

    def export(draft: Draft) -> dict[str, Any]:
        writer, step = ColumnWriter(draft), max(1, _CHUNK_BYTES * len(column) // max(column.nbytes, 1))
        for start in range(0, len(column), step):
            values = column.take(np.arange(start, min(start + step, len(column))))
            writer.append(name, Text.of(values.flat, values.shape) if isinstance(column, Text) else values)
        # An empty string is read as one byte, which must exist even at the end.
        draft.append(f"data:{name}", np.zeros(1, np.uint8))
        return {}

    entry = store.remember(digest("export", table.key, name), f"'{name}' for service workers", export)
    if not entry.files:
        hint = "Point PIPE_CACHE_DIR at a folder that the workers can read, and leave the store on."
        raise refusal("not-on-service", f"'{name}' is too large to send to workers, and cannot be stored", hint=hint)

    def mapped(part: str, rows: Tensor) -> Tensor:
        array, file = entry.arrays[f"{part}:{name}"], str(entry.files[f"{part}:{name}"])
        return tf.gather(
            tf.raw_ops.ImmutableConst(dtype=array.dtype.name, shape=array.shape, memory_region_name=file), rows
        )

    def words(rows: Tensor) -> Tensor:
        codes, file = tf.cast(mapped("codes", rows), tf.int64), str(entry.files[f"data:{name}"])
        if len(entry.arrays[f"data:{name}"]) <= LARGEST_EMBEDDED:
            starts = mapped("starts", codes)
            return tf.strings.substr(entry.arrays[f"data:{name}"].tobytes(), starts, mapped("ends", codes) - starts)
        flat = tf.reshape(codes, [-1])
        spans = mapped("starts", flat), mapped("ends", flat)
        found = tf.map_fn(lambda span: _read_range(file, *span), spans, fn_output_signature=tf.string)
        return tf.reshape(found, tf.shape(codes))

    return words if isinstance(column, Text) else lambda rows: mapped("values", rows)


def _read_range(file: str, start: Tensor, end: Tensor) -> Tensor:
    """The only op that reads part of a file wants the file to be records of one length."""
    length = tf.maximum(end - start, 1)
    rest = (tf.constant(tf.io.gfile.stat(file).length, tf.int64) - start) % length
    records = tf.data.FixedLengthRecordDataset(file, length, header_bytes=start, footer_bytes=rest, buffer_size=length)
    return tf.strings.substr(records.take(1).get_single_element(), tf.constant(0, tf.int64), end - start)
