"""The step that begins the plan of a mix. It stands for all the parts' own steps, and draws the epochs of train."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from pipeline_cli.core.fields import Field
from pipeline_cli.steps.base import Node, Scope, Step, Traits
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator, RecordError
from pipeline_cli.steps.mixing.shares import Shares


@dataclass(frozen=True)
class PlacedPart:
    """Where a part's records lie among the positions of the mix."""

    # Where its source's records begin.
    first: int
    # The positions that its steps give, in its own plan. They are the source's, unless a step makes many of one.
    own: range
    # Where those begin in the mix.
    start: int

    @property
    def shift(self) -> int:
        return self.start - self.own.start


@dataclass(frozen=True, eq=False)
class Mixture:
    """What the planner has worked out about one split of a mix."""

    parts: Sequence[PlacedPart] = ()
    # None in a held-out split, which takes each record once.
    shares: Shares | None = None
    # Gives whatever decides the parts' results.
    fingerprint: Callable[[], object] = list
    # Roughly how long the parts' costly steps take for a record.
    nanoseconds: float = 0.0

    @cached_property
    def _by_start(self) -> tuple[np.ndarray, np.ndarray]:
        numbers = sorted((part.start, number) for number, part in enumerate(self.parts) if part.own)
        return np.array([start for start, _ in numbers[1:]], np.int64), np.array([number for _, number in numbers])

    def owners(self, keys: np.ndarray) -> np.ndarray:
        """The number of each record's part."""
        starts, numbers = self._by_start
        return numbers[starts.searchsorted(keys & POSITION_MASK, "right")]


class MixParts(Step):
    """Gives the records of all parts, as their own steps leave them. The node has a reader for each part."""

    name = "mix"
    main = "parts"

    # Each part's weight and steps, as text. A loader's state holds them, and so fits no other mix.
    parts: dict[str, list[str]]
    records: int | None = None
    _mixture: Mixture = PrivateAttr()
    _traits: Traits = PrivateAttr()

    def of(self, mixture: Mixture, traits: Traits) -> MixParts:
        step = self.model_copy()
        step._mixture, step._traits = mixture, traits
        return step

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return self._traits

    @property
    def mixture(self) -> Mixture:
        return self._mixture

    def fingerprint(self) -> object:
        return [self.name, self._mixture.fingerprint()]

    def nanoseconds(self, node: Node, size: int) -> float:
        return self._mixture.nanoseconds

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        """Sets the fields that some part's index lacks."""
        mixture, fields = self._mixture, node.written()
        readers = [(it, part.shift, part.first) for it, part in zip(node.readers, mixture.parts, strict=True)]

        def run(block: Block, allocate: FieldAllocator) -> Block:
            keys = block[KEY]
            owners = mixture.owners(keys)
            order, ends = owners.argsort(kind="stable"), np.bincount(owners).cumsum().tolist()
            keys, result = keys[order], _unfilled(fields, len(keys), allocate)
            for (reader, shift, first), start, end in zip(readers, [0, *ends], ends, strict=False):
                if end > start:
                    try:
                        found = reader.block(keys[start:end] - shift)
                    except RecordError as error:
                        raise error.shifted(first) from None
                    for name, values in result.items():
                        _put(values, order[start:end], found[name])
            return result

        return BlockKernel(run)


def _unfilled(fields: Mapping[str, Field], count: int, allocate: FieldAllocator) -> Block:
    return {
        name: allocate(name, (count, *field.sizes), field.array_type) if field.is_static else [None] * count
        for name, field in fields.items()
    }


def _put(values: Any, rows: np.ndarray, found: Any) -> None:
    if isinstance(values, list) or isinstance(found, list):
        for row, value in zip(rows.tolist(), found, strict=True):
            values[row] = value
    else:
        values[rows] = found
