"""The step that puts elements in a random order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import PrivateAttr, model_validator

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.options import Positive, invalid, option
from pipeline_cli.io.tables.shards import sharding_of
from pipeline_cli.steps.base import Node, Scope, Step, StreamContext, Traits, refuse_after_batch
from pipeline_cli.steps.blocks import KEY, Block, Stream, concatenate, first_keys, in_order, key_blocks, length, select
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.randomness import hashed, philox, salt, sorted_by_hash
from pipeline_cli.steps.stream.shard_order import ShardOrder

# A value of this many bytes is held by itself, and not as a row of an array.
_LARGE_BYTES = 2**10


class Shuffle(Step):
    """A new order in each epoch. With no `buffer` it permutes the whole split, at no cost in memory.

    With `shards` it draws from a few files at a time, which suits remote data that is larger than the store.
    """

    name = "shuffle"
    effect = "shuffle"
    main = "buffer"
    train_only = True
    selects_records = True

    buffer: Positive | None = option("Draw from a window of this many elements, as tf.data's shuffle does.", None)
    shards: Positive | None = option(
        "Draw from this many of the source's files, or of the archives that hold them, at a time.", None
    )
    _batch: int = PrivateAttr(1)

    @model_validator(mode="after")
    def _draws_in_one_way(self) -> Self:
        if self.buffer and self.shards:
            hint = "Leave `buffer` out: the records of those shards are permuted whole, and none is held."
            raise invalid("a shuffle takes `buffer` or `shards`, and not both", hint, at=("buffer",))
        return self

    def followed_by(self, later: Sequence[Step]) -> Self:
        """With `shards`, it arranges each batch for the ranks that share it."""
        if not self.shards:
            return self
        step = self.model_copy()
        step._batch = next((it.batch_size for it in later if it.batch_size and it.applies_to("train")), 1)
        return step

    def shard_order(self, node: Node, seed: int) -> ShardOrder | None:
        """None without `shards`, and where the records lie in no shards, so that it permutes them all."""
        flow = node.before
        if not (self.shards and flow.source_table and flow.length and (sharding := sharding_of(flow.source_table))):
            return None
        rows = flow.fit_rows if flow.positions is None else flow.positions
        is_due = np.zeros(flow.length, bool)
        is_due[rows] = True
        shards = (
            sharding.numbers[flow.source_positions(np.arange(flow.length))] if flow.expansions else sharding.numbers
        )
        return ShardOrder(
            np.flatnonzero(is_due), shards, sharding.firsts, self.shards, self._batch, salt(seed, node.id)
        )

    @property
    def buffer_size(self) -> int | None:
        return self.buffer

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        if self.shards:
            refuse_after_batch(self, flow)
        if self.buffer is None and flow.count.size is None:
            raise SpecError("invalid-order", "an endless stream cannot be permuted whole", "Shuffle before `repeat`.")
        return replace(flow, in_order=False)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("order", random=True, sorts_by_key=self.buffer is None)

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        salted, window = salt(running.seed, node.id), self.buffer
        if order := self.shard_order(node, running.seed):
            return lambda epoch: _by_shards(upstream(epoch), order, epoch)
        if window is None:
            return lambda epoch: _sorted(upstream(epoch), salted)
        return lambda epoch: _through_buffer(upstream(epoch), window, salted, epoch)


def _with_large_values_apart(block: Block) -> Block:
    """Large values each by themselves, so that moving them about copies nothing, and holding one holds no other."""
    return {
        name: values if isinstance(values, list) or values[:1].nbytes < _LARGE_BYTES else [it.copy() for it in values]
        for name, values in block.items()
    }


def _sorted(blocks: Iterable[Block], salted: int) -> Iterator[Block]:
    """Holds all elements, and yields them in the order of their keys' hashes."""
    # Keys that come alone are held once: a bytearray grows without a second copy, and is sorted where it lies.
    held, keys = list[Block](), bytearray()
    for block in blocks:
        if len(block) == 1 and isinstance(block[KEY], np.ndarray) and block[KEY].ndim == 1:
            keys += np.ascontiguousarray(block[KEY], np.int64).data
        else:
            held.append(_with_large_values_apart(block))
    if keys:
        yield from key_blocks(sorted_by_hash(np.frombuffer(keys, np.int64), salted, in_place=True))
    elif held:
        whole = concatenate(held)
        held.clear()
        yield from in_order(whole, np.argsort(hashed(first_keys(whole), salted), kind="stable"))


def _by_shards(blocks: Iterable[Block], order: ShardOrder, epoch: int) -> Iterator[Block]:
    """Holds all elements, which are mostly keys alone, and yields them a few shards at a time."""
    if held := list(map(_with_large_values_apart, blocks)):
        whole = concatenate(held)
        held.clear()
        yield from in_order(whole, np.argsort(order.ranks(first_keys(whole), epoch), kind="stable"))


def _through_buffer(blocks: Iterable[Block], window: int, salted: int, epoch: int) -> Iterator[Block]:
    """The order that tf.data's shuffle gives: each place takes one of the next `window` elements."""
    held: list[Block] = []
    count = done = 0

    def draw(number: int) -> Block:
        nonlocal held, count, done
        whole, places, order = concatenate(held), np.arange(number), list(range(count))
        others = places + philox(salted, epoch, done, number) % np.minimum(window, count - places)
        for place, other in enumerate(others.tolist()):
            order[place], order[other] = order[other], order[place]
        rows = np.array(order)
        held, count, done = [select(whole, rows[number:])], count - number, done + number
        return select(whole, rows[:number])

    for block in blocks:
        held.append(_with_large_values_apart(block))
        count += length(block)
        # Each draw goes over the whole window, so it waits until it can give a fair part of that.
        if count > window + window // 8:
            yield draw(count - window)
    if count:
        yield draw(count)
