"""Steps that hold elements without changing them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from pipeline_cli.core.options import Positive, option
from pipeline_cli.steps.base import Node, Scope, Step, StreamContext, Traits
from pipeline_cli.steps.blocks import EPOCH_SHIFT, EPOCHS, KEY, Block, Stream
from pipeline_cli.steps.flow import Flow


class Cache(Step):
    """Runs the steps before it once, and gives their first epoch again in every later one."""

    name = "cache"
    effect = "cache"
    main = "where"
    selects_records = True

    where: Literal["memory", "disk"] = option(
        "In memory for one process, or in the store for later runs too.", "memory"
    )

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("cache", persists=self.where == "disk")

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        def in_epoch(epoch: int) -> Iterator[Block]:
            # Later steps draw anew in each epoch.
            shift = epoch * node.before.passes % EPOCHS << EPOCH_SHIFT
            for block in running.cached(node, lambda: upstream(0)):
                keys = block[KEY]
                yield block | {KEY: [it + shift for it in keys] if isinstance(keys, list) else keys + shift}

        return in_epoch


class Prefetch(Step):
    """Prepares later elements while the current one is in use. An optimised plan always ends with one."""

    name = "prefetch"
    effect = "prefetch"
    main = "buffer"

    buffer: Positive | None = option("How many elements to hold. By default, a few blocks for each thread.", None)

    @property
    def buffer_size(self) -> int | None:
        return self.buffer

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("prefetch")

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        # The engine's threads work ahead by themselves, and take the buffer from the plan.
        return upstream
