"""Tells which shard each record lies in: the archive that holds its file, or else the file that it was read from."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline_cli.io.locations.addresses import archives_above
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.table import Table

_PATHS_AT_ONCE = 2**16  # held as objects, which bounds the memory


class Sharding(NamedTuple):
    """How a table's records are divided into shards."""

    # By position, the number of the record's shard.
    numbers: np.ndarray
    # The archives that hold the records' files. Empty where the shards are the source's own files.
    archives: list[str]
    # For a mix, the number of each part's first shard.
    firsts: Sequence[int] = (0,)


_known = weakref.WeakKeyDictionary[Table, Sharding | None]()


def sharding_of(table: Table) -> Sharding | None:
    """None where each record is a file of its own, or comes from no file."""
    if table not in _known:
        # A mix's table has `parts`.
        parts: list[Table] = list(getattr(table, "parts", {}).values())
        _known[table] = _of_parts(parts) if parts else _by_archive(table) or _by_origin(table)
    return _known[table]


def _of_parts(parts: Sequence[Table]) -> Sharding | None:
    """A part that lies in no shards counts as one."""
    if not any(map(sharding_of, parts)):
        return None
    own = [sharding_of(part) or Sharding(np.zeros(part.length, np.int32), []) for part in parts]
    firsts = np.cumsum([0, *(it.numbers.max(initial=0) + 1 for it in own[:-1])]).tolist()
    numbers = np.concatenate([it.numbers + first for it, first in zip(own, firsts, strict=True)])
    return Sharding(numbers, [archive for it in own for archive in it.archives], firsts)


def _by_origin(table: Table) -> Sharding | None:
    if not table.origins:
        return None
    sizes = table.origins.sizes
    return Sharding(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), [])


def _by_archive(table: Table) -> Sharding | None:
    """Files that lie in no archive, beside others that do, count as one more shard."""
    column = table.columns.get(table.path_fields[0]) if table.path_fields and not table.fetch else None
    if not isinstance(column, Text) or column.codes.ndim != 1:
        return None
    archives = {"": 0}

    @functools.cache
    def number_of(folder: bytes) -> int:
        outermost = min(archives_above(f"{os.fsdecode(folder)}/"), key=len, default="")
        return archives.setdefault(outermost, len(archives))

    numbers = np.empty(table.length, np.int32)
    for start in range(0, table.length, _PATHS_AT_ONCE):
        rows = np.arange(start, min(start + _PATHS_AT_ONCE, table.length))
        numbers[rows] = [number_of(path.rpartition(b"/")[0]) for path in column.take(rows)]
    return Sharding(numbers, list(archives)[1:]) if len(archives) > 1 else None
