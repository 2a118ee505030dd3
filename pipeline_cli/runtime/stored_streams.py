"""The two streams that come from the store: a plan's prefix, by position, and a `cache: disk`, in order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from pipeline_cli.passes.store_prefix import stored_bytes
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.sizes import record_bytes
from pipeline_cli.runtime.failures import ErrorLog
from pipeline_cli.runtime.reading import read_blocks, varying
from pipeline_cli.runtime.storing import Recording
from pipeline_cli.schema import Field
from pipeline_cli.store.shelf import Store
from pipeline_cli.tables.columns import Column
from pipeline_cli.tables.stored import stored_column
from pipeline_cli.transforms.base import KEY, POSITION_MASK, Dataset, Node, Stream, Tensor
from pipeline_cli.transforms.packing import pack, unpack, varying_specs

_CACHE_BLOCK_BYTES = 2**22
_ELEMENT_KEY = "__element_key__"


def stored_prefix(
    plan: Plan, keys_of: Callable[[Tensor], Tensor], compute: Callable[[Tensor], Dataset], store: Store, log: ErrorLog
) -> Stream:
    """Blocks of records after `plan.stored`. `compute` makes those records from a vector of keys."""
    fields = plan.stored[-1].passed_on()
    names = [name for name in fields if any(name in (node.traits.writes or ()) for node in plan.stored)]
    from_source = {name: plan.table.columns[name] for name in fields if name not in names}
    covered = np.sort(keys_of(tf.constant(0, tf.int64)).numpy())
    recording = Recording(plan, plan.stored, covered, names, stored_bytes(plan, plan.stored), store, log)

    @functools.cache
    def opened() -> tuple[np.ndarray, dict[str, Column]]:
        assert recording.entry is not None
        positions = stored_column(recording.entry, KEY).take(np.arange(recording.length)) & POSITION_MASK
        rows = np.full(plan.table.length, -1)
        rows[positions] = np.arange(len(positions))
        return rows, {name: stored_column(recording.entry, name) for name in names}

    def locate(positions: np.ndarray) -> tuple[np.ndarray, dict[str, tuple[Column, np.ndarray]]]:
        rows, columns = opened()
        stored_rows = rows[positions]
        kept = stored_rows >= 0
        positions, stored_rows = positions[kept], stored_rows[kept]
        places = {name: (column, positions) for name, column in from_source.items()}
        return kept, places | {name: (column, stored_rows) for name, column in columns.items()}

    def stream(epoch: Tensor) -> Dataset:
        keys = keys_of(epoch)

        def read() -> Dataset:
            blocks = read_blocks(keys, plan.block, fields, locate, from_source, log)
            may_be_empty = any(node.traits.may_drop for node in plan.stored)
            return blocks.filter(lambda block: tf.size(block[KEY]) > 0) if may_be_empty else blocks

        def fill() -> Dataset:
            records = compute(keys)
            if packed := varying(fields):
                records = records.map(lambda record: pack(record, packed))
            return recording.tee(records.batch(plan.block).prefetch(1), names, tf.size(keys, tf.int64))

        return recording.either(read, fill)

    return stream


def disk_cache(
    plan: Plan, nodes: Sequence[Node], cache: Node, elements: Dataset, store: Store, log: ErrorLog
) -> Callable[[], Dataset]:
    """`elements`, which `nodes` gave in epoch 0."""
    specs, count = elements.element_spec, cache.before.count
    packed = varying_specs(specs)
    size = record_bytes(plan, cache.before) * int(np.prod(cache.before.batch_sizes))
    block = max(1, min(1024, _CACHE_BLOCK_BYTES // max(size, 1)))
    stand_ins = {name: _ELEMENT_KEY if name == KEY else name for name in specs}
    fields = {
        stand_ins[name]: Field("string") if name in packed else Field(spec.dtype.name, tuple(spec.shape))
        for name, spec in specs.items()
    }
    typed = [f"{name}: {about}" for name, about in fields.items()]
    recording = Recording(plan, nodes, plan.rows, typed, size * count.bound, store, log)

    def locate(rows: np.ndarray) -> tuple[None, dict[str, tuple[Column, np.ndarray]]]:
        assert recording.entry is not None
        return None, {name: (stored_column(recording.entry, name), rows) for name in fields}

    def read() -> Dataset:
        length = tf.reshape(tf.numpy_function(lambda: np.int64(recording.length), [], tf.int64), [])
        return read_blocks(tf.range(length), block, fields, locate, {}, log)

    def fill() -> Dataset:
        numbered = elements.enumerate().map(
            lambda number, element: {stand_ins[name]: it for name, it in pack(element, packed).items()} | {KEY: number}
        )
        total = count.size if count.exact and count.size is not None else -1
        return recording.tee(numbered.batch(block), list(fields), tf.constant(total, tf.int64))

    def cached() -> Dataset:
        rows = recording.either(read, fill).unbatch()
        return rows.map(lambda row: unpack({name: row[stand_in] for name, stand_in in stand_ins.items()}, packed))

    return cached
