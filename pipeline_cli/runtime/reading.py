"""Reads records by position, in blocks, from columns in memory or in mapped files."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections import deque
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from pipeline_cli.diagnostics import PipeError
from pipeline_cli.plan.plan import Plan
from pipeline_cli.runtime.failures import ErrorLog
from pipeline_cli.schema import Field
from pipeline_cli.store.mapping import guard_of
from pipeline_cli.tables.columns import Column, Dense, Text
from pipeline_cli.transforms.base import EPOCH_SHIFT, KEY, POSITION_MASK, Dataset, Graph, Record, Tensor

# Given positions, says which of them to keep (None for all), and gives each field's column and its rows there.
Locator = Callable[[np.ndarray], tuple[np.ndarray | None, Mapping[str, tuple[Column, np.ndarray]]]]

_READERS = 2
_ALIGNMENT, _LARGE, _MOST_FREE_BUFFERS = 64, 2**16, 8
_EPOCHS = 2 ** (63 - EPOCH_SHIFT)


def epoch_keys(plan: Plan, graph: Graph) -> Callable[[Tensor], Tensor]:
    """The keys of an epoch's records in order, after the steps that work on positions."""

    def keys_of(epoch: Tensor) -> Tensor:
        keys = _from_python(lambda number: plan.rows + (int(number) % _EPOCHS << EPOCH_SHIFT), epoch)
        for node in plan.on_positions:
            if node.keep is not None:
                keys = _from_python(lambda values, keep=node.keep: values[keep[values & POSITION_MASK]], keys)
            else:
                keys = tf.reshape(node.step.reorder(keys, epoch, node, graph), [-1])
        return keys

    return keys_of


def _from_python(function: Callable[..., np.ndarray], argument: Tensor) -> Tensor:
    return tf.ensure_shape(tf.numpy_function(function, [argument], tf.int64), [None])


def fields_read(plan: Plan) -> dict[str, Field]:
    return {name: about for name, about in plan.table.fields.items() if plan.fields is None or name in plan.fields}


def varying(fields: Mapping[str, Field]) -> dict[str, Tensor]:
    """The fields that travel in blocks as serialised tensors."""
    return {name: tf.TensorSpec(about.shape, about.dtype) for name, about in fields.items() if not about.is_static}


def block_specs(fields: Mapping[str, Field]) -> dict[str, Tensor]:
    packed = tf.TensorSpec([None], tf.string)
    return {
        name: tf.TensorSpec([None, *(about.shape or ())], about.dtype) if about.is_static else packed
        for name, about in fields.items()
    }


def read_source(plan: Plan, keys: Tensor, block: int, log: ErrorLog) -> Dataset:
    fields, columns = fields_read(plan), plan.table.columns

    def locate(positions: np.ndarray) -> tuple[None, dict[str, tuple[Column, np.ndarray]]]:
        return None, {name: (columns[name], positions) for name in fields}

    return read_blocks(keys, block, fields, locate, {name: columns[name] for name in fields}, log)


def read_blocks(
    keys: Tensor, block: int, fields: Mapping[str, Field], locate: Locator, known: Mapping[str, Column], log: ErrorLog
) -> Dataset:
    """Where a `known` column has few words, only their codes pass through Python."""
    coded = {name: column for name, column in known.items() if isinstance(column, Text) and _repeats_words(column)}
    specs = block_specs(fields)
    dtypes = [tf.int64 if name in coded else spec.dtype for name, spec in specs.items()]

    buffers = {name: _Buffers() for name in fields}

    def gather(block_keys: np.ndarray) -> list[np.ndarray]:
        try:
            return taken(block_keys)
        except PipeError as error:
            raise log.fail(error) from None

    def taken(block_keys: np.ndarray) -> list[np.ndarray]:
        kept, places = locate(block_keys & POSITION_MASK)
        values = [
            coded[name].codes[places[name][1]].astype(np.int64) if name in coded else buffers[name].take(*places[name])
            for name in fields
        ]
        return [block_keys if kept is None else block_keys[kept], *values]

    def read(start: Tensor) -> Record:
        tensors = tf.numpy_function(gather, [keys[start : start + block]], [tf.int64, *dtypes])
        record = dict(zip([KEY, *fields], tensors, strict=True))
        record[KEY].set_shape([None])
        for name, spec in specs.items():
            record[name].set_shape(spec.shape)
        return record | {
            name: tf.gather(tf.constant(text.words(), tf.string), record[name]) for name, text in coded.items()
        }

    return tf.data.Dataset.range(0, tf.size(keys, tf.int64), block).map(read, _READERS, deterministic=True)


def _repeats_words(text: Text) -> bool:
    return text.is_compact and len(text.starts) * 4 < len(text)


class _Buffers:
    """Lends out aligned arrays, which TensorFlow adopts without a copy. Reusing them saves a page fault per 4 kB."""

    def __init__(self) -> None:
        self._free: deque[np.ndarray] = deque(maxlen=_MOST_FREE_BUFFERS)

    def take(self, column: Column, rows: np.ndarray) -> np.ndarray:
        if not (isinstance(column, Dense) and len(column.parts) == 1) or guard_of(column.parts[0]):
            return column.take(rows)
        [array] = column.parts
        shape = (len(rows), *array.shape[1:])
        size = math.prod(shape) * array.itemsize
        if size < _LARGE or array.dtype != column.dtype or not (array.flags.c_contiguous and array.flags.aligned):
            return column.take(rows)
        space = self._space(size + _ALIGNMENT)
        lent = np.ndarray(shape, array.dtype, space, -space.ctypes.data % _ALIGNMENT)
        weakref.finalize(lent, self._free.append, space)
        return array.take(rows, axis=0, out=lent, mode="clip")

    def _space(self, size: int) -> np.ndarray:
        with contextlib.suppress(IndexError):
            if len(space := self._free.pop()) >= size:
                return space
        return np.empty(size, np.uint8)
