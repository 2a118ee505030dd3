"""Large arrays whose memory is reused. They are aligned, so TensorFlow and JAX adopt them without a copy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

_ALIGNMENT, _SMALLEST_POOLED, _MOST_BYTES_FREE = 64, 2**16, 2**28
# By size. Fresh memory costs a page fault for every 4 kB, which is more than filling it does.
# There is no lock, since a loan may end in the middle of anything.
_free: dict[int, list[tuple[np.ndarray, int]]] = {}


class _Loan:
    """The owner of an array, and so of all its views."""

    def __init__(self, size: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._pool = _free.setdefault(size, [])
        try:
            self._space = self._pool.pop()
        except IndexError:
            if sum(each * len(spaces) for each, spaces in list(_free.items())) > _MOST_BYTES_FREE:
                _forget()
            memory = aligned((size,), np.uint8)
            self._space = memory, memory.ctypes.data
        self._most = max(1, _MOST_BYTES_FREE // size)
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": dtype.str, "data": (self._space[1], False)}

    def __del__(self) -> None:
        if hasattr(self, "_most") and len(self._pool) < self._most:
            self._pool.append(self._space)


def _forget() -> None:
    for spaces in list(_free.values()):
        spaces.clear()


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Its memory is lent again once the last view of it has gone."""
    dtype = np.dtype(dtype)
    size = int(math.prod(shape)) * dtype.itemsize
    if size < _SMALLEST_POOLED or dtype.hasobject:
        return np.empty(shape, dtype)
    # Sizes are rounded up by at most a quarter, so that photos of many shapes share memory.
    unit = 1 << size.bit_length() - 3
    return np.asarray(_Loan(-(-size // unit) * unit, tuple(shape), dtype))
