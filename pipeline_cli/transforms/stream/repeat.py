from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline_cli.options import Positive, option
from pipeline_cli.schema import Count
from pipeline_cli.transforms.base import Node, Running, Scope, Step, Traits
from pipeline_cli.transforms.blocks import Block, Stream
from pipeline_cli.transforms.flow import Flow

_MOST_MEMBERS = 20_000_000


class Repeat(Step):
    """Makes more passes. Each is a new epoch, with its own order and random draws."""

    name = "repeat"
    main = "count"
    train_only = True
    selects_records = True

    count: Positive | None = option("How many passes. By default, endless.", None)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        size, positions = flow.count.size, flow.positions
        if not size:
            return flow
        if self.count is None:
            is_even = positions is not None and bool(flow.batch) and positions.min() == positions.max()
            return replace(flow, count=Count(None, flow.count.exact), positions=positions if is_even else None)
        tiled = np.tile(positions, self.count) if positions is not None and size * self.count <= _MOST_MEMBERS else None
        count = Count(size * self.count, flow.count.exact)
        return replace(flow, count=count, positions=tiled, passes=flow.passes * self.count)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("repeat")

    def stream(self, upstream: Stream, node: Node, running: Running) -> Stream:
        def passes(epoch: int) -> Iterator[Block]:
            count, empty_passes = self.count, 0
            for number in itertools.count(epoch) if count is None else range(epoch * count, (epoch + 1) * count):
                empty_passes += 1
                for block in upstream(number):
                    empty_passes = 0
                    yield block
                if empty_passes >= running.patience and count is None:
                    return

        return passes
