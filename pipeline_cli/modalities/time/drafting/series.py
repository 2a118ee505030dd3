"""Finds the columns that tell a long table's series apart."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.time.drafting.columns import codes_of, is_named_as_series, unit_named

Key = tuple[str, ...]
_MOST_COLUMNS_TRIED = 12
_MOST_COLUMNS_IN_KEY = 4
# With fewer rows than this for each of its values, a column names records, and no series.
_FEWEST_ROWS = 3
# A series has a row at nearly all of the table's times from its first to its last. The rows of rainy days do not.
_LEAST_DENSITY = 0.8
# Series with many gaps are still told by a column without which this share of the rows would repeat a time.
_LEAST_SHARE_PARTED = 0.2
# The rows of a few times are enough to reject most keys.
_ROWS_SAMPLED = 20_000


class SeriesFinder:
    """Tries sets of columns as the key of a series, the fewest and the likeliest first."""

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        """`names` are the columns that are neither the time nor the target."""
        self._table, self._codes = table, functools.cache(functools.partial(codes_of, table))
        names = [name for name in names if not table.fields[name].is_float and not unit_named(name)]
        names.sort(key=lambda name: (not is_named_as_series(name), not table.fields[name].is_text))
        fitting = (name for name in names if 1 < self._count(name) <= table.length / _FEWEST_ROWS)
        self._names = list(itertools.islice(fitting, _MOST_COLUMNS_TRIED))

    def _count(self, name: str) -> int:
        return int(self._codes(name).max()) + 1

    def _keys(self) -> Iterator[Key]:
        for size in range(_MOST_COLUMNS_IN_KEY + 1):
            yield from itertools.combinations(self._names, size)

    def _is_label(self, name: str) -> bool:
        return self._table.fields[name].is_text or is_named_as_series(name)

    def numbers(self, key: Key, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The series of each row, counted from 0."""
        numbers = np.zeros(self._table.length, np.int64)[rows]
        for name in key:
            numbers = np.unique(numbers * self._count(name) + self._codes(name)[rows], return_inverse=True)[1]
        return numbers

    def by_times(self, times: np.ndarray) -> tuple[Key, int]:
        """The key that leaves the fewest rows at a time that their series has already, and the count of those."""
        ranks, length = np.unique(times, return_inverse=True)[1], self._table.length
        sample = np.flatnonzero(ranks % (length // _ROWS_SAMPLED + 1) == 0)

        def repeats(key: Key, rows: np.ndarray) -> int:
            return len(rows) - len(np.unique(self.numbers(key, rows) * length + ranks[rows]))

        sampled = functools.cache(lambda key: repeats(key, sample))

        def is_likely(key: Key) -> bool:
            series = self.numbers(key)
            parted = [sampled(tuple(it for it in key if it != name)) - sampled(key) for name in key]
            if length < _FEWEST_ROWS * (series.max() + 1) or not all(parted):
                return False
            parts_many = all(map(self._is_label, key)) and min(parted) >= _LEAST_SHARE_PARTED * len(sample)
            return parts_many or _density(series, ranks) >= _LEAST_DENSITY

        best: Key = ()
        for key in self._keys():
            if sampled(best) and sampled(key) < sampled(best) and is_likely(key):
                best = key
        # Series that follow each other, or are each measured at moments of their own, repeat no time.
        for name in () if best else filter(is_named_as_series, self._names):
            if _density(self._codes(name), ranks) >= _LEAST_DENSITY or _takes_turns(self._codes(name), ranks):
                best = (name,)
                break
        return self._in_order(best), repeats(best, np.arange(length))

    def by_order(self) -> Key:
        """With no time: the key of the most series that lie each in one block, or that take turns."""
        rows, best, most = np.arange(self._table.length), Key(), 1
        for key in self._keys():
            if key and all(map(self._is_label, key)):
                series = self.numbers(key)
                count = series.max() + 1
                is_in_blocks = np.count_nonzero(np.diff(series)) < count
                if most < count <= len(rows) / _FEWEST_ROWS and (is_in_blocks or _takes_turns(series, rows)):
                    best, most = key, count
        return self._in_order(best or tuple(filter(is_named_as_series, self._names)))

    def _in_order(self, key: Key) -> Key:
        return tuple(name for name in self._table.fields if name in key)


def _density(series: np.ndarray, ranks: np.ndarray) -> float:
    """The share that has a row, of the table's times from each series' first to its last."""
    first, last = np.full(series.max() + 1, len(ranks)), np.zeros(series.max() + 1, np.int64)
    np.minimum.at(first, series, ranks)
    np.maximum.at(last, series, ranks)
    return float(len(ranks) / (last - first + 1).sum())


def _takes_turns(series: np.ndarray, ranks: np.ndarray) -> bool:
    """Whether each round of rows has about one of each series."""
    count = series.max() + 1
    rounds = np.arange(len(series)) // count
    return bool(len(np.unique(rounds * count + series[np.argsort(ranks, kind="stable")])) >= 0.9 * len(series))
