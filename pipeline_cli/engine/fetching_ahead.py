"""Starts to fetch remote records well before a thread needs them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.engine.holding_shards import RemoteShards, ShardHolder, remote_files, scattering_node, small_blocks
from pipeline_cli.io.locations.access import expect
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block

_RECORDS_AHEAD = 256  # enough requests under way to hide a bucket's latency


class FetchAhead:
    """Delays a stream of keys, and meanwhile asks for the remote bytes that they will need."""

    def __init__(self, plan: Plan, lacking: Callable[[np.ndarray], np.ndarray]) -> None:
        """`lacking` gives those of some positions that the store does not hold."""
        self._lacking = lacking
        self._files = remote_files(plan)
        shards = None if scattering_node(plan) else RemoteShards.of(plan)
        self._holder = ShardHolder(shards, lacking) if shards else None
        columns = [plan.table.columns[name] for name in plan.fields_read]
        self._columns = [column for column in columns if isinstance(column, Text) and column.data.is_remote]

    def __call__(self, keys: Iterator[Block]) -> Iterator[Block]:
        if self._holder:
            keys = self._holder(keys)
        return self._delayed(keys) if self._files or self._columns else keys

    def _delayed(self, keys: Iterator[Block]) -> Iterator[Block]:
        waiting: deque[Block] = deque()
        records = 0
        for piece in small_blocks(keys):
            self._expect(self._lacking(piece[KEY].reshape(-1) & POSITION_MASK))
            waiting.append(piece)
            records += piece[KEY].size
            while records - waiting[0][KEY].size >= _RECORDS_AHEAD:
                records -= waiting[0][KEY].size
                yield waiting.popleft()
        yield from waiting

    def _expect(self, positions: np.ndarray) -> None:
        for paths in self._files:
            expect(paths.addresses(paths.column.take(positions).flat))
        for column in self._columns:
            column.expect(positions)
