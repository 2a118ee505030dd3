"""Sorts rows that lie in Arrow batches on disk by their columns, from left to right, holding only numbers for them.

Each round reads one key for each row that still ties with another. So where the first column is an id, there is one.
Splits follow from this order, so it must stay as it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline_cli.io.tables.arrow import filled, numbers_to_arrow, string_buffers, to_numpy
from pipeline_cli.io.tables.hashing import hash_bytes

# Text is in order as far as this many bytes. Texts that begin alike, and arrays, go by a hash.
_BYTES_COMPARED = 64
_KEY_BYTES = 8
_SIGN_BIT = np.uint64(1 << 63)
# Gives a uint64 for each value.
_Key = Callable[[pa.Array], np.ndarray]


def is_decimal(type: pa.DataType) -> bool:
    """ADBC gives PostgreSQL's `numeric` as text in a type of its own, since it may have any number of digits."""
    return isinstance(type, pa.OpaqueType) and type.type_name == "numeric"


def sorted_positions(batches: Sequence[pa.RecordBatch]) -> np.ndarray:
    """The rows' positions in all batches end to end, in order. NULL comes first, and NaN after all numbers."""
    firsts = np.cumsum([0, *map(len, batches)])
    order = np.arange(firsts[-1], dtype=np.min_scalar_type(-firsts[-1]))
    # Whether each place in `order` holds another row than the place before it, by the keys so far.
    is_new = np.zeros(len(order) + 1, bool)
    is_new[[0, -1]] = True
    for arrays, key in _rounds(batches):
        if is_new.all():
            break
        if is_new[1:-1].any():
            places = ~(is_new[:-1] & is_new[1:])
            rows, starts = order[places], is_new[:-1][places]
            keys = _keys_at(rows, arrays, firsts, key)[rows]
            moves = np.lexsort((keys, np.cumsum(starts, dtype=np.min_scalar_type(len(starts)))))
            order[places], keys = rows[moves], keys[moves]
            is_new[:-1][places] = starts | np.r_[True, keys[1:] != keys[:-1]]
        else:
            # All rows tie so far, as in the first round. Sorting in place takes a third of the memory.
            keys = _keys_at(order, arrays, firsts, key)
            order[:] = np.argsort(keys)
            keys.sort()
            is_new[1:-1] = keys[1:] != keys[:-1]
    return order


def _rounds(batches: Sequence[pa.RecordBatch]) -> Iterator[tuple[list[pa.Array], _Key]]:
    for number, type in enumerate(batches[0].schema.types):
        arrays = [batch.column(number) for batch in batches]
        if any(array.null_count for array in arrays):
            yield arrays, lambda array: to_numpy(array.is_valid()).astype(np.uint64)
        if is_decimal(type):
            arrays = [array.storage for array in arrays]
            yield arrays, lambda array: _of_numbers(array.cast(pa.float64()))
        if pa.types.is_primitive(type):
            yield arrays, _of_numbers
        elif pa.types.is_nested(type):
            yield arrays, _of_any
        else:
            longest = max(pc.max(pc.binary_length(array)).as_py() or 0 for array in arrays)
            for start in range(0, min(longest, _BYTES_COMPARED), _KEY_BYTES):
                yield arrays, functools.partial(_of_text, start=start)
            # Bytes may end in zeros, which `_of_text` takes for padding.
            if longest > _BYTES_COMPARED or pa.types.is_binary(type):
                yield arrays, _of_any


def _keys_at(rows: np.ndarray, arrays: list[pa.Array], firsts: np.ndarray, key: _Key) -> np.ndarray:
    """A key for each position. It is 0 at those that are not among `rows`."""
    is_wanted, keys = np.zeros(firsts[-1], bool), np.zeros(firsts[-1], np.uint64)
    is_wanted[rows] = True
    for array, first in zip(arrays, firsts, strict=False):
        wanted = np.flatnonzero(is_wanted[first : first + len(array)])
        if len(wanted):
            keys[first + wanted] = key(array if len(wanted) == len(array) else taken(array, wanted))
    return keys


def taken(values: pa.Array | pa.RecordBatch, positions: np.ndarray) -> pa.Array | pa.RecordBatch:
    return values.take(numbers_to_arrow(np.ascontiguousarray(positions, np.int64)))


def _of_numbers(array: pa.Array) -> np.ndarray:
    if pa.types.is_temporal(array.type):
        array = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    values = filled(array)
    if values.dtype.kind != "f":
        return values.astype(np.int64).view(np.uint64) ^ _SIGN_BIT
    bits = values.astype(np.float64).view(np.uint64)
    # NaN comes with either sign.
    bits = np.where(np.isnan(values), bits & ~_SIGN_BIT, bits)
    return np.where(bits & _SIGN_BIT, ~bits, bits | _SIGN_BIT)


def _of_text(array: pa.Array, start: int) -> np.ndarray:
    """Eight bytes of each text from `start` on, padded with zeros."""
    bounds, data = string_buffers(array)
    keys = np.zeros((len(array), _KEY_BYTES), np.uint8)
    for place in range(_KEY_BYTES if len(data) else 0):
        at = bounds[:-1] + (start + place)
        keys[:, place] = data.take(at, mode="clip") * (at < bounds[1:])
    return keys.view(">u8")[:, 0].astype(np.uint64)


def _of_any(array: pa.Array) -> np.ndarray:
    values = array.to_pylist() if pa.types.is_nested(array.type) else array.view(pa.binary()).to_pylist()
    return hash_bytes(value if isinstance(value, bytes) else ascii(value).encode() for value in values)
