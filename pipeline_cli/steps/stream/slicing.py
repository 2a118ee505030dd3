"""Steps that keep some elements by their place in the stream."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import model_validator

from pipeline_cli.core.options import Natural, Positive, invalid, option
from pipeline_cli.steps.base import Node, Scope, Step, StreamContext, Traits
from pipeline_cli.steps.blocks import Stream, sliced
from pipeline_cli.steps.flow import Flow


class Slicing(Step):
    """The base of steps that keep a slice of the stream."""

    main = "count"
    effect = "slice"
    selects_records = True

    @abstractmethod
    def part(self) -> slice: ...

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        after = flow.sliced(self.part())
        if after.positions is None or flow.passes > 1:
            return after
        return replace(after, fit_rows=self._fit_rows(flow))

    def _fit_rows(self, before: Flow) -> np.ndarray:
        if before.in_order and len(before.fit_rows) == before.count.size:
            return before.fit_rows[self.part()]
        return before.fit_rows

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("order")

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        return lambda epoch: sliced(upstream(epoch), self.part())


class Take(Slicing):
    """Keeps the first elements."""

    name = "take"
    keeps_one_stretch = True
    count: Natural = option("How many to keep.")

    def part(self) -> slice:
        return slice(self.count)


class Skip(Slicing):
    """Leaves out the first elements."""

    name = "skip"
    keeps_one_stretch = True
    count: Natural = option("How many to leave out.")

    def part(self) -> slice:
        return slice(self.count, None)


class Shard(Slicing):
    """Keeps every `count`th element. With one seed, the shards are disjoint and cover the split in every epoch."""

    name = "shard"
    skipped_when_fitting = True
    count: Positive = option("How many shards there are.")
    index: Natural = option("Which one to keep, from 0.", 0)

    @model_validator(mode="after")
    def _index_exists(self) -> Self:
        if self.index >= self.count:
            raise invalid(f"'index' should be below the count, {self.count}; got {self.index}", at=("index",))
        return self

    def part(self) -> slice:
        return slice(self.index, None, self.count)

    def _fit_rows(self, before: Flow) -> np.ndarray:
        return before.fit_rows
