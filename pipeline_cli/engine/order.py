"""Works out which records come, and in what order, from the plan and the epoch alone.

The result is keys. A key is one integer that holds an epoch and a record's position in the source.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.steps.base import StreamContext
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block, Stream, key_blocks, length
from pipeline_cli.steps.mixing.mix_parts import MixParts
from pipeline_cli.steps.mixing.shares import Shares


@dataclass(frozen=True)
class Place:
    """Where an iteration starts."""

    epoch: int = 0
    # How many of the epoch's elements lie before it, and the key of the last record in those.
    elements: int = 0
    last_key: int | None = None


def order(plan: Plan, running: StreamContext) -> Stream:
    """Blocks of keys alone, after the steps that work on positions."""
    stream: Stream = functools.partial(key_blocks, plan.rows if plan.only is None else plan.only)
    if (expanding := plan.expanded_by) and plan.only is None:
        if not isinstance(expanding.step, MixParts):
            (parents,) = plan.upstream[expanding.id]
            stream = expanding.step.stream(order(parents, running), expanding, running)
        elif shares := expanding.step.mixture.shares:
            stream = _drawn(shares, plan)
    for node in plan.on_positions:
        if node.keep is None:
            stream = node.step.stream(stream, node, running)
        else:
            stream = functools.partial(_kept, stream, node.keep)
    return stream


def _drawn(shares: Shares, plan: Plan) -> Stream:
    """Spreading the parts over the epoch is wasted on a shuffle that sorts all keys anew."""
    following = next((node for node in plan.on_positions if node.keep is None), None)
    spread = not (following and following.traits.sorts_by_key)
    return lambda epoch: ({KEY: keys} for keys in shares.keys(epoch, spread=spread))


def _kept(upstream: Stream, keep: np.ndarray, epoch: int) -> Iterator[Block]:
    return filter(length, ({KEY: block[KEY][keep[block[KEY] & POSITION_MASK]]} for block in upstream(epoch)))


def after_key(blocks: Iterable[Block], key: int) -> Iterator[Block]:
    """The keys that follow the first occurrence of this one."""
    blocks = iter(blocks)
    for block in blocks:
        found = np.flatnonzero(block[KEY] == key)
        if len(found):
            rest = block[KEY][found[0] + 1 :]
            if len(rest):
                yield {KEY: rest}
            yield from blocks
