from __future__ import annotations

from dataclasses import replace

import numpy as np

from pipeline_cli.options import Positive, option
from pipeline_cli.schema import Count
from pipeline_cli.transforms.base import Dataset, Graph, Node, Scope, Step, Stream, Tensor, Traits
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.packing import blank

_MOST_MEMBERS = 20_000_000


class Repeat(Step):
    """Makes more passes. Each is a new epoch, with its own order and random draws."""

    name = "repeat"
    main = "count"
    train_only = True
    selects_records = True

    count: Positive | None = option("How many passes. By default, endless.", None)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        size, members = flow.count.size, flow.members
        if not size:
            return flow
        if self.count is None:
            is_even = members is not None and bool(flow.batch) and members.min() == members.max()
            return replace(flow, count=Count(None, flow.count.exact), members=members if is_even else None)
        tiled = np.tile(members, self.count) if members is not None and size * self.count <= _MOST_MEMBERS else None
        count = Count(size * self.count, flow.count.exact)
        return replace(flow, count=count, members=tiled, passes=flow.passes * self.count)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("repeat")

    def lower(self, upstream: Stream, node: Node, graph: Graph) -> Stream:
        import tensorflow as tf

        def passes(epoch: Tensor) -> Dataset:
            if self.count is not None:
                return tf.data.Dataset.range(epoch * self.count, (epoch + 1) * self.count).flat_map(upstream)
            epochs = tf.data.Dataset.range(epoch, 2**62 if node.before.count.size != 0 else 0)
            return epochs.flat_map(upstream) if node.before.count.exact else _unless_empty(epochs, upstream)

        return passes


def _unless_empty(epochs: Dataset, upstream: Stream) -> Dataset:
    """Repeating a stream that turns out empty would spin for ever, so a mark ends each pass, and may not come first.

    Looking ahead with an iterator inside the graph can deadlock on a machine with few cores.
    """
    import tensorflow as tf

    def marked(epoch: Tensor) -> Dataset:
        elements = upstream(epoch)
        mark = tf.data.Dataset.from_tensors((False, blank(elements.element_spec)))
        return elements.map(lambda element: (True, element)).concatenate(mark)

    passes = epochs.flat_map(marked).enumerate().take_while(lambda number, pair: pair[0] | (number > 0))
    return passes.filter(lambda _, pair: pair[0]).map(lambda _, pair: pair[1])
