"""Leaves long values of bytes in their files, so that the table holds only where each starts and ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.io.locations.access import size_of
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.io.locations.contents import Content
from pipeline_cli.io.locations.shards import outgrows_store
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Bytes, Text
from pipeline_cli.io.tables.table import Table

LONGEST_COPIED = 1024
# These begin the names of the columns that hold each value's start and end in its file.
SPAN = "\0span:"
SPAN_END = "\0end:"


def are_too_large_to_store(files: Sequence[str], store: Store) -> bool:
    """Whether these are remote files of which even values that are costly to get at are better left where they lie."""
    return all(map(is_remote, files)) and outgrows_store(sum(map(size_of, files)), store.budget)


def with_spans_resolved(
    table: Table, sizes: Sequence[int], opened: Callable[[int, int], np.ndarray | Content]
) -> Table:
    """Turns each pair of columns of starts and ends into a column of the bytes between them.

    `opened` gives a file's bytes, from its number and from how many of them are needed.
    """
    names = [name.removeprefix(SPAN) for name in table.columns if name.startswith(SPAN)]
    spans = {name: (_places(table, SPAN + name), _places(table, SPAN_END + name)) for name in names}
    if not (spans and table.length):
        return table
    numbers = np.flatnonzero(sizes)
    counts = np.array(sizes)[numbers]
    ends = np.maximum.reduce([own_ends for _, own_ends in spans.values()])
    last_ends = np.maximum.reduceat(ends, np.cumsum(counts) - counts)
    parts = list(map(opened, numbers.tolist(), last_ends.tolist()))
    firsts = np.repeat(np.cumsum([0, *(part.size for part in parts)])[:-1], counts)
    resolved = replace(table, fields={}, columns={})
    for name, field in table.fields.items():
        if name.startswith(SPAN):
            starts, ends = np.add(spans[name.removeprefix(SPAN)], firsts)
            column = Text(np.arange(table.length), starts, ends, Bytes(*parts))
            resolved = resolved.plus(name.removeprefix(SPAN), Field("string", kind=BYTES), column)
        elif not name.startswith(SPAN_END):
            resolved = resolved.plus(name, field, table.columns[name])
    return resolved


def _places(table: Table, name: str) -> np.ndarray:
    """A record that has no such value has an empty one."""
    return np.nan_to_num(table.all_values(name)).astype(np.int64)
