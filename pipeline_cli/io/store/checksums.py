"""Checksums of an array's bytes, a block at a time, so that a large array is checked only where it is read."""

from __future__ import annotations

import numpy as np
import xxhash

_BLOCK_BYTES = 2**20


def checksum(data: np.ndarray | bytes) -> int:
    return xxhash.xxh3_64_intdigest(data)  # type: ignore[arg-type]


class BlockHasher:
    """Takes an array's bytes as they are written."""

    def __init__(self) -> None:
        self._done: list[int] = []
        self._block, self._filled = xxhash.xxh3_64(), 0

    def add(self, data: memoryview) -> None:
        while len(data):
            part, data = data[: _BLOCK_BYTES - self._filled], data[_BLOCK_BYTES - self._filled :]
            self._block.update(part)
            self._filled += len(part)
            if self._filled == _BLOCK_BYTES:
                self._done.append(self._block.intdigest())
                self._block, self._filled = xxhash.xxh3_64(), 0

    def sums(self) -> list[int]:
        return [*self._done, self._block.intdigest()]


class BlockVerifier:
    """Compares bytes with the sums that were taken when they were written. Each block is checked once."""

    def __init__(self, data: np.ndarray, sums: list[int]) -> None:
        if len(sums) != len(data) // _BLOCK_BYTES + 1:
            raise ValueError("the array has another length than it was written with")
        self._data, self._sums = data, sums
        self._is_unchecked = np.ones(len(sums), bool)

    def are_intact(self, starts: np.ndarray, ends: np.ndarray) -> bool:
        """Whether these ranges of bytes are as they were written."""
        if not self._is_unchecked.any():
            return True
        # A block is touched where more ranges have begun than have ended.
        edges = len(self._sums) + 1
        opened = np.bincount(starts // _BLOCK_BYTES, minlength=edges)
        closed = np.bincount(ends // _BLOCK_BYTES + 1, minlength=edges)
        for block in np.flatnonzero((np.cumsum(opened - closed)[:-1] > 0) & self._is_unchecked).tolist():
            if checksum(self._data[block * _BLOCK_BYTES :][:_BLOCK_BYTES]) != self._sums[block]:
                return False
            self._is_unchecked[block] = False
        return True

    def is_intact(self) -> bool:
        return self.are_intact(np.array([0]), np.array([len(self._data)]))
