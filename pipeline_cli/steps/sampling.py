"""Chooses the records from which planning takes a sample, so that it does not fetch a whole data set for that."""

from __future__ import annotations

import os

import numpy as np

from pipeline_cli.core.kinds import PATH
from pipeline_cli.io.locations.access import member_range
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.io.locations.shards import Shard, outgrows_store
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.shards import sharding_of
from pipeline_cli.steps.flow import Flow


def rows_to_sample(flow: Flow, field: str) -> np.ndarray:
    """The split's positions, or only its first shard's where each value costs the fetching and unpacking of a shard."""
    rows, shard = flow.fit_rows, _remote_shard(flow, field)
    if not (shard and flow.source_table and (sharding := sharding_of(flow.source_table))):
        return rows
    numbers = sharding.numbers[flow.source_positions(rows)]
    size = shard.stored.size * int(np.count_nonzero(np.bincount(sharding.numbers)))
    return rows[numbers == numbers[0]] if outgrows_store(size, shard.store.budget) else rows


def _remote_shard(flow: Flow, field: str) -> Shard | None:
    """One that holds values of the field, or files that it names."""
    column = flow.index[field]() if field in flow.index and len(flow.fit_rows) else None
    if not isinstance(column, Text):
        return None
    if flow.schema.fields[field].kind != PATH:
        return next((part for part in column.data.parts if isinstance(part, Shard) and part.is_remote), None)
    path = os.fsdecode(column.take(flow.fit_rows[:1]).flat[0])
    return member[0] if is_remote(path) and (member := member_range(path)) else None
