"""Decides from the lengths of texts alone which of them share a row.

A piece is the part of one text that lies in one row.
"""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# To fill one row, at most this many sizes are tried in search of two pieces that fit exactly.
_SIZES_TRIED = 64


class Pieces(NamedTuple):
    """All pieces, row after row."""

    # The number of each one's text, where in that it begins, and how many tokens it has.
    texts: np.ndarray
    offsets: np.ndarray
    sizes: np.ndarray
    # How many pieces each row has.
    per_row: np.ndarray


def concatenated(lengths: np.ndarray, width: int) -> Pieces:
    """The texts end to end, cut wherever a row is full. There must be some, and none may be empty."""
    columns = ((np.cumsum(lengths, dtype=np.int64) - lengths) % width).astype(np.int32)
    texts, offsets, sizes = _cut(lengths, width, columns)
    begins_row = (offsets > 0) | (columns[texts] == 0)
    return Pieces(texts, offsets, sizes, np.diff(np.flatnonzero(begins_row), append=len(sizes)))


def best_fitted(lengths: np.ndarray, width: int) -> Pieces:
    """The same texts in few rows, with only those cut that are longer than a row.

    The work grows with the number of different lengths, since rows are planned as patterns of sizes. The pieces of
    each size are then dealt to its places, in the order of their texts.
    """
    texts, offsets, sizes = _cut(lengths, width, np.zeros(len(lengths), np.int32))
    patterns = list(_patterns(np.bincount(sizes), width))
    # NumPy sorts types of 16 bits in linear time.
    narrow = np.min_scalar_type(width)
    places = np.concatenate([np.tile(np.array(pattern, narrow), rows) for pattern, rows in patterns])
    order = np.empty(len(sizes), np.int32)
    order[np.argsort(places, kind="stable")] = np.argsort(sizes.astype(narrow), kind="stable")
    per_row = np.repeat([len(pattern) for pattern, _ in patterns], [rows for _, rows in patterns])
    return Pieces(texts[order], offsets[order], sizes[order], per_row)


def _cut(lengths: np.ndarray, width: int, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The text, offset and size of each piece, where each text begins at that column of a row."""
    counts = (columns + lengths - 1) // width + 1
    texts = np.repeat(np.arange(len(lengths), dtype=np.int32), counts)
    numbers = np.arange(len(texts), dtype=np.int32) - (np.cumsum(counts, dtype=np.int32) - counts)[texts]
    row_starts = numbers * width - columns[texts]
    offsets = np.maximum(row_starts, 0)
    return texts, offsets, np.minimum(row_starts + width, lengths[texts]) - offsets


def _patterns(counts: np.ndarray, width: int) -> Iterator[tuple[list[int], int]]:
    """The sizes in a row, and how many rows have just those. `counts` tells how many pieces there are of each size."""
    sizes = np.flatnonzero(counts).tolist()
    left = dict(zip(sizes, counts[sizes].tolist(), strict=True))
    while sizes:
        used = _one_row(sizes, left, width)
        rows = min(left[size] // times for size, times in used.items())
        yield list(used.elements()), rows
        for size, times in used.items():
            left[size] -= rows * times
            if not left[size]:
                del left[size], sizes[bisect.bisect_left(sizes, size)]


def _one_row(sizes: list[int], left: dict[int, int], width: int) -> Counter[int]:
    """Takes the largest piece that fits, again and again, unless that leaves a gap which two others would fill."""
    used: Counter[int] = Counter()
    room, below = width, len(sizes)
    while below := bisect.bisect_right(sizes, room, hi=below):
        size = sizes[below - 1]
        if used and 0 < room - size < sizes[0] and (pair := _exact_pair(sizes, left, used, room)):
            used.update(pair)
            break
        # The last piece of a size that fits is weighed by itself.
        times = min(left[size] - used[size], max(room // size - 1, 1))
        used[size] += times
        room -= size * times
        if used[size] == left[size]:
            below -= 1
    return used


def _exact_pair(sizes: list[int], left: dict[int, int], used: Counter[int], room: int) -> tuple[int, int] | None:
    """The most even pair is tried first, since small pieces are the easiest to place later."""
    half = bisect.bisect_right(sizes, room // 2)
    for size in reversed(sizes[max(half - _SIZES_TRIED, 0) : half]):
        other = room - size
        if left[size] > used[size] and left.get(other, 0) - used[other] >= (2 if other == size else 1):
            return size, other
    return None
