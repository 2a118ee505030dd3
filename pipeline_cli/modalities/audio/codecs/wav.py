"""Reads the commonest kind of sound, mono 16-bit WAV with the shortest header, without a library.

libsndfile takes longer to open such a file than this takes to read it.
"""

from __future__ import annotations

import os
import struct

import numpy as np

_HEADER = struct.Struct("<4s4x8sIHHI4xHH4sI")
_SCALE = np.float32(2**-15)
_PASSED_OVER = 31  # files after one of another kind; most are alike, and a look in vain costs a quarter of a read


class WavReader:
    """Tries `read_start` only as long as the files suit it. libsndfile gives the same samples, so threads may race."""

    def __init__(self) -> None:
        self._to_pass_over = 0

    def __call__(self, source: str | bytes, rate: int, out: np.ndarray) -> bool:
        if self._to_pass_over > 0:
            self._to_pass_over -= 1
            return False
        is_read = read_start(source, rate, out)
        if not is_read and isinstance(source, str):
            self._to_pass_over = _PASSED_OVER
        return is_read


def read_start(source: str | bytes, rate: int, out: np.ndarray) -> bool:
    """Fills `out`, padded with zeros, if this is such a sound at this rate. Any other is left to libsndfile."""
    size = _HEADER.size + 2 * len(out)
    content = source[:size] if isinstance(source, bytes) else _first_bytes(source, size)
    if len(content) <= _HEADER.size:
        return False
    *header, data_bytes = _HEADER.unpack_from(content)
    count = min(data_bytes // 2, len(out))
    if (
        header != [b"RIFF", b"WAVEfmt ", 16, 1, 1, rate, 2, 16, b"data"]
        or not 0 < 2 * count <= len(content) - _HEADER.size
    ):
        return False
    np.multiply(np.frombuffer(content, "<i2", count, _HEADER.size), _SCALE, out[:count])
    out[count:] = 0
    return True


def _first_bytes(path: str, size: int) -> bytes:
    """Empty unless it is a plain local file."""
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
