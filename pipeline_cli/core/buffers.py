"""Allocates large arrays in reused memory. They are aligned, so TensorFlow and JAX adopt them without a copy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

_ALIGNMENT = 64  # bytes; what TensorFlow and JAX ask for
_SMALLEST_POOLED = 2**16  # bytes; malloc reuses smaller pieces by itself
_MOST_BYTES_FREE = 2**28  # that the pools keep; a few large batches
# Unused memory with its address, by size. Fresh memory costs a page fault for every 4 kB, which is more than
# filling it does. There is no lock, since the garbage collector may return a buffer in the middle of anything.
_free: dict[int, list[tuple[np.ndarray, int]]] = {}


class _PooledBuffer:
    """Owns an array, and so all its views. Its memory returns to the pool when the last of them has gone."""

    def __init__(self, size: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._pool = _free.setdefault(size, [])
        try:
            memory, address = self._pool.pop()
        except IndexError:
            if sum(each * len(pool) for each, pool in list(_free.items())) > _MOST_BYTES_FREE:
                _empty_pools()
            memory = aligned((size,), np.uint8)
            address = memory.ctypes.data
        self._pool_limit = max(1, _MOST_BYTES_FREE // size)
        self._allocation = memory, address
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": dtype.str, "data": (address, False)}

    def __del__(self) -> None:
        # This also runs if allocating failed.
        if hasattr(self, "_allocation") and len(self._pool) < self._pool_limit:
            self._pool.append(self._allocation)


def _empty_pools() -> None:
    for pool in list(_free.values()):
        pool.clear()


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Its memory is used again once the last view of it has gone."""
    dtype = np.dtype(dtype)
    size = int(math.prod(shape)) * dtype.itemsize
    if size < _SMALLEST_POOLED or dtype.hasobject:
        return np.empty(shape, dtype)
    # Sizes are rounded up by at most a quarter, so that photos of many shapes share memory.
    unit = 1 << (size.bit_length() - 3)
    return np.asarray(_PooledBuffer(size + -size % unit, tuple(shape), dtype))
