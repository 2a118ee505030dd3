"""Steps that hold elements without changing them."""

from __future__ import annotations

from typing import Literal

from pipeline_cli.options import Positive, option
from pipeline_cli.transforms.base import EPOCH_SHIFT, KEY, Dataset, Graph, Node, Scope, Step, Stream, Tensor, Traits
from pipeline_cli.transforms.flow import Flow


class Cache(Step):
    """Runs the steps before it once, and gives their first epoch again in every later one."""

    name = "cache"
    main = "where"
    selects_records = True

    where: Literal["memory", "disk"] = option(
        "In memory for one process, or in the store for later runs too.", "memory"
    )

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("cache", persists=self.where == "disk")

    def lower(self, upstream: Stream, node: Node, graph: Graph) -> Stream:
        import tensorflow as tf

        first_epoch = tf.data.Dataset.range(1).flat_map(upstream)
        if node.traits.persists:
            cached = graph.cache_on_disk(node, first_epoch)
        else:
            # Built here, outside the function of the epoch, or every epoch would get an empty cache.
            held = first_epoch.cache()

            def cached() -> Dataset:
                return held

        def in_epoch(epoch: Tensor) -> Dataset:
            shift = epoch * node.before.passes * 2**EPOCH_SHIFT
            return cached().map(lambda element: element | {KEY: element[KEY] + shift})

        return in_epoch


class Prefetch(Step):
    """Prepares later elements while the current one is in use. An optimised plan always ends with one."""

    name = "prefetch"
    main = "buffer"

    buffer: Positive | None = option("How many elements to hold. By default it is tuned while running.", None)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("prefetch")

    def lower(self, upstream: Stream, node: Node, graph: Graph) -> Stream:
        import tensorflow as tf

        return lambda epoch: upstream(epoch).prefetch(self.buffer or tf.data.AUTOTUNE)
