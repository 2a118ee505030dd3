"""An array as bytes that tell its type and shape. Run folders hold hashes of these, so the layout must stay."""

from __future__ import annotations

import functools
import itertools
import math
import struct

import numpy as np

from pipeline_cli.io.tables.columns import objects, to_bytes

# The type's name and the rank. Each size follows, and for text each word's length, and then the data.
_HEAD = struct.Struct("<12si")


def serialize(array: np.ndarray) -> bytes:
    return b"".join(part.data for part in _in_parts(array))


def padded_parts(array: np.ndarray) -> list[np.ndarray]:
    """The same bytes in pieces, and then padding that keeps the next array aligned."""
    parts = _in_parts(array)
    return [*parts, np.zeros(-sum(map(len, parts)) % 8, np.uint8)]


def _in_parts(array: np.ndarray) -> list[np.ndarray]:
    """An array of numbers is not copied."""
    head = _HEAD.pack(_name(array.dtype), array.ndim) + struct.pack(f"<{array.ndim}q", *array.shape)
    if array.dtype != object:
        return [np.frombuffer(head, np.uint8), np.ascontiguousarray(array).reshape(-1).view(np.uint8)]
    words = [to_bytes(word) for word in array.flat]
    return [np.frombuffer(b"".join([head, struct.pack(f"<{len(words)}q", *map(len, words)), *words]), np.uint8)]


def parse(data: bytes | memoryview) -> np.ndarray:
    """Numbers are a view of the data."""
    name, rank = _HEAD.unpack_from(data)
    shape, start, dtype = struct.unpack_from(f"<{rank}q", data, _HEAD.size), _HEAD.size + 8 * rank, _dtype(name)
    if not dtype.hasobject:
        return np.ndarray(shape, dtype, data, start)
    lengths = struct.unpack_from(f"<{math.prod(shape)}q", data, start)
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=start + 8 * len(lengths)))
    return objects([bytes(data[first:last]) for first, last in bounds]).reshape(shape)


@functools.cache
def _name(dtype: np.dtype) -> bytes:
    return dtype.name.encode()


@functools.cache
def _dtype(name: bytes) -> np.dtype:
    return np.dtype(name.rstrip(b"\0").decode())
