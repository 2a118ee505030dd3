"""The step that makes several passes over a split."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline_cli.core.fields import Count
from pipeline_cli.core.options import Positive, option
from pipeline_cli.steps.base import Node, Scope, Step, StreamContext, Traits
from pipeline_cli.steps.blocks import Block, Stream
from pipeline_cli.steps.flow import Flow

# Past this many elements, listing their positions would take too much memory.
_MOST_ELEMENTS_LISTED = 20_000_000


class Repeat(Step):
    """Makes more passes. Each is a new epoch, with its own order and random draws."""

    name = "repeat"
    effect = "repeat"
    skipped_when_fitting = True
    main = "count"
    train_only = True
    selects_records = True

    count: Positive | None = option("How many passes. By default, endless.", None)

    @property
    def repeats(self) -> int | None:
        return self.count

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        size = flow.count.size
        if not size:
            return flow
        if self.count is None:
            lengths = flow.batch_lengths if flow.has_even_batches else None
            return replace(flow, count=Count(None, flow.count.exact), positions=None, batch_lengths=lengths)
        return replace(
            flow,
            count=Count(size * self.count, flow.count.exact),
            positions=_tiled(flow.positions, self.count),
            batch_lengths=_tiled(flow.batch_lengths, self.count),
            passes=flow.passes * self.count,
        )

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("repeat")

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        def passes(epoch: int) -> Iterator[Block]:
            count, empty_passes = self.count, 0
            numbers = itertools.count(epoch) if count is None else range(epoch * count, (epoch + 1) * count)
            for number in numbers:
                empty_passes += 1
                for block in upstream(number):
                    empty_passes = 0
                    yield block
                if empty_passes >= running.patience and count is None:
                    return

        return passes


def _tiled(values: np.ndarray | None, count: int) -> np.ndarray | None:
    if values is None or len(values) * count > _MOST_ELEMENTS_LISTED:
        return None
    return np.tile(values, count)
