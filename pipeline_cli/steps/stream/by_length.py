"""The step that `batch: {by_length}` puts before itself, to bring records of like length together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline_cli.steps.base import Node, Scope, Step, StreamContext, Traits
from pipeline_cli.steps.blocks import KEY, Block, Stream, in_multiples, length, pieces, select
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.randomness import hashed, salt

# A larger pool leaves less padding, but holds more memory and makes the order less random.
_MOST_BATCHES_POOLED = 64
_FEWEST_BATCHES_POOLED = 4
_POOL_BYTES = 2**28


class ByLength(Step):
    """Stands before a batch. It sorts pools of records by their length, and in train shuffles each pool's batches."""

    name = "by_length"
    main = "field"
    selects_records = True

    field: str
    size: int

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return replace(flow, in_order=False)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits(reads=frozenset([self.field]))

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        batch_bytes = self.size * node.before.schema.fields[self.field].usual_bytes
        pool = self.size * min(max(_POOL_BYTES // batch_bytes, _FEWEST_BATCHES_POOLED), _MOST_BATCHES_POOLED)
        salted = salt(running.seed, node.id)

        def sorted_pools(epoch: int) -> Iterator[Block]:
            for block in (part for whole in in_multiples(upstream(epoch), pool) for part in pieces(whole, pool)):
                # What does not fill a batch stays last, so that `drop_remainder` does not always drop the longest.
                full = length(block) // self.size * self.size
                lengths = list(map(len, block[self.field][:full]))
                batches = np.argsort(lengths, kind="stable").reshape(-1, self.size)
                if node.scope.split == "train":
                    batches = batches[np.argsort(hashed(block[KEY][batches[:, 0]], salted))]
                yield select(block, np.append(batches, np.arange(full, length(block))))

        return sorted_pools
