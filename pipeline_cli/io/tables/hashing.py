"""64-bit hashes of values, which their file and format do not change. Runs and locks keep them, so they must stay."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np

from pipeline_cli.io.tables.columns import Column, Text

_CHUNK_BYTES = 2**24


def hash_values(column: Column, rows: np.ndarray, width: int) -> np.ndarray:
    if isinstance(column, Text):
        codes = column.codes[rows]
        used, of_word = np.zeros(len(column.starts), bool), np.zeros(len(column.starts), np.uint64)
        used[codes] = True
        words_per_chunk = min(2**16, _CHUNK_BYTES * len(used) // (column.data.nbytes + 1))
        for chunk in _chunks(np.flatnonzero(used), words_per_chunk):
            of_word[chunk] = hash_bytes(column.words(chunk))
        return of_word[codes] if codes.ndim == 1 else hash_bytes(row.tobytes() for row in of_word[codes])
    return np.concatenate([_of_numbers(column.take(chunk)) for chunk in _chunks(rows, _CHUNK_BYTES // (width or 1))])


def _of_numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        # Zero has two forms, and NaN has many.
        values = np.where(np.isnan(values), np.nan, values + 0)
    if values.ndim > 1:
        return hash_bytes(row.tobytes() for row in values)
    # Whole numbers are floats in a file where they have gaps.
    floats = values.astype(np.float64)
    if values.dtype.kind == "f":
        return floats.view(np.uint64)
    return np.where(np.abs(floats) < 2**53, floats.view(np.uint64), values.astype(np.uint64))


def hash_bytes(values: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join([hashlib.sha256(value).digest()[:8] for value in values]), "<u8")


def _chunks(values: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(values, len(values) // max(size, 1) + 1)


def mix_bits(bits: np.ndarray) -> np.ndarray:
    """MurmurHash3's last step, after an offset that keeps zero from staying zero."""
    bits = bits + np.uint64(1)
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        bits = (bits ^ (bits >> np.uint64(33))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(33))
