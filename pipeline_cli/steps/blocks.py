"""A block is some consecutive elements of a stream: for each field an array, or a list where shapes vary."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.io.tables.columns import Column
from pipeline_cli.io.tables.tensors import padded_parts, parse

# The hidden field with each record's key, from which its random draws follow.
KEY = "__key__"
# The hidden field with a filter's answer.
OK = "__ok__"
# From its low bits up, a key holds the position, the part of the record that `unbatch` made, and the epoch.
POSITION_BITS = 31
POSITION_MASK = 2**POSITION_BITS - 1
EPOCH_SHIFT = 45
PARTS = 2 ** (EPOCH_SHIFT - POSITION_BITS)
EPOCHS = 2 ** (63 - EPOCH_SHIFT)
# The most elements in a block that a step gives after holding a whole pass, so that no copy is large.
_ELEMENTS_AT_ONCE = 2**14
# In one block of an epoch's order, which is a megabyte however large the split.
KEYS_AT_ONCE = 2**17

Block = dict[str, Any]
# One element's value for each field.
Record = dict[str, Any]
# Gives an epoch's blocks.
Stream = Callable[[int], Iterator[Block]]
# Gives an array of a shape and a type, to be filled.
Allocator = Callable[[tuple[int, ...], Any], np.ndarray]


def length(block: Block) -> int:
    return len(block[KEY])


def values_at(column: Column, field: Field, rows: np.ndarray) -> Any:
    """A column's values in these rows, as a block holds them."""
    values = column.take(rows)
    return values if field.is_static else [parse(value) for value in values]


def select(block: Block, rows: slice | np.ndarray) -> Block:
    """A slice gives views, and indices give copies."""
    if isinstance(rows, slice):
        return {name: values[rows] for name, values in block.items()}
    return {
        name: [values[row] for row in rows.tolist()] if isinstance(values, list) else values[rows]
        for name, values in block.items()
    }


def concatenate(blocks: Sequence[Block], empty: Allocator = np.empty) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return {name: _joined([block[name] for block in blocks], empty) for name in blocks[0]}


def _joined(parts: list[Any], empty: Allocator) -> Any:
    if any(isinstance(part, list) or part.shape[1:] != parts[0].shape[1:] for part in parts):
        return list(itertools.chain.from_iterable(parts))
    return np.concatenate(parts, out=empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype))


def in_multiples(blocks: Iterable[Block], size: int, empty: Allocator = np.empty) -> Iterator[Block]:
    """Blocks of whole multiples of the size, and last whatever is left. Only what straddles two blocks is copied."""
    held: list[Block] = []
    count = 0
    for block in blocks:
        start = min(size - count, length(block)) if held else 0
        if held:
            held, count = [*held, select(block, slice(start))], count + start
        if count == size:
            yield concatenate(held, empty)
            held, count = [], 0
        end = length(block) - (length(block) - start) % size
        if end > start:
            yield select(block, slice(start, end))
        if end < length(block):
            held, count = [select(block, slice(end, None))], length(block) - end
    if held:
        yield concatenate(held, empty)


def pieces(block: Block, size: int) -> Iterator[Block]:
    return (select(block, slice(start, start + size)) for start in range(0, length(block), size))


def in_order(block: Block, rows: np.ndarray) -> Iterator[Block]:
    """These rows of a large block, as several blocks."""
    return (select(block, rows[start : start + _ELEMENTS_AT_ONCE]) for start in range(0, len(rows), _ELEMENTS_AT_ONCE))


def key_blocks(keys: np.ndarray, epoch: int = 0) -> Iterator[Block]:
    """The keys, moved on by this many epochs. Each block is a copy, so that it does not keep the others in memory."""
    shift = epoch % EPOCHS << EPOCH_SHIFT
    return ({KEY: keys[start : start + KEYS_AT_ONCE] + shift} for start in range(0, len(keys), KEYS_AT_ONCE))


def sliced(blocks: Iterable[Block], part: slice) -> Iterator[Block]:
    """The same part of the stream as of a list. It asks for no block past the end."""
    start, stop, step = part.start or 0, part.stop, part.step or 1
    if stop == 0:
        return
    for block in blocks:
        size = length(block)
        if start < size:
            yield select(block, slice(start, stop, step))
        if stop is not None:
            stop -= size
            if stop <= 0:
                return
        start = start - size if start >= size else (start - size) % step


def uniform_runs(block: Block) -> Iterator[Block]:
    """The block without lists: cut wherever a shape changes."""
    listed = [name for name, values in block.items() if isinstance(values, list)]
    if not listed:
        yield block
        return
    start = 0
    for _, run in itertools.groupby(zip(*([value.shape for value in block[name]] for name in listed), strict=True)):
        end = start + len(list(run))
        part, start = select(block, slice(start, end)), end
        yield part | {name: np.stack(part[name]) if length(part) > 1 else part[name][0][None] for name in listed}


def elements(blocks: Iterable[Block]) -> Iterator[Record]:
    for block in blocks:
        if len(block) == 1:
            # This is the usual case for a kernel on single records, and several times faster.
            ((name, column),) = block.items()
            yield from ({name: value} for value in column)
            continue
        for values in zip(*block.values(), strict=True):
            yield dict(zip(block, values, strict=True))


def first_keys(block: Block) -> np.ndarray:
    """A batch goes by the key of its first record."""
    keys = block[KEY]
    return np.array([it.flat[0] for it in keys]) if isinstance(keys, list) else keys.reshape(len(keys), -1)[:, 0]


def pack(block: Block) -> bytes:
    lists = {name: len(values) if isinstance(values, list) else None for name, values in block.items()}
    arrays = []
    for values in block.values():
        arrays += values if isinstance(values, list) else [values]
    padded = list(map(padded_parts, arrays))
    head = json.dumps([lists, [sum(map(len, parts)) for parts in padded]]).encode()
    head += b" " * (-len(head) % 8)
    return b"".join([len(head).to_bytes(8, "little"), head, *(part.data for parts in padded for part in parts)])


def unpack(data: bytes) -> Block:
    start = 8 + int.from_bytes(data[:8], "little")
    lists, sizes = json.loads(data[8:start])
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=start))
    arrays = (parse(memoryview(data)[first:last]) for first, last in bounds)
    return {name: next(arrays) if n is None else list(itertools.islice(arrays, n)) for name, n in lists.items()}
