"""Cuts every batch into consecutive parts, one for each of several trainers."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.engine.loader.short_batches import ShortBatches
from pipeline_cli.engine.order import Place
from pipeline_cli.engine.program import Program
from pipeline_cli.steps.blocks import KEY, Block, Record, elements, length, uniform_runs

SHARE = "__share__"  # a hidden field: each record's share in the whole batch
CHECKSUM = "__checksum__"  # a hidden field: of the whole batch's keys
PART_FIELDS = {SHARE: Field("float32"), CHECKSUM: Field("int64")}


@dataclass(frozen=True)
class Part:
    """One rank's records of one batch."""

    # With no record of its own, a rank still gets the batch's first, for its types and shapes.
    batch: Record
    size: int
    whole_size: int
    # Of the whole batch, if that was read.
    keys: np.ndarray | None
    # How many of the plan's batches were joined into the whole one.
    batches: int = 1

    @property
    def last_key(self) -> int | None:
        return None if self.keys is None else int(self.keys.flat[-1])


@dataclass(frozen=True)
class Rank:
    """One of `count` trainers that share each batch, numbered from 0."""

    number: int
    count: int

    def _rows(self, size: int) -> slice:
        if self.number >= size:
            return slice(1)
        each, more = divmod(size, self.count)
        start = self.number * each + min(self.number, more)
        return slice(start, start + (each + 1 if self.number < more else each))

    def parts(
        self,
        program: Program,
        place: Place,
        check_interrupt: Callable[[], None] = lambda: None,
        short_batches: ShortBatches | None = None,
    ) -> Iterator[Part]:
        """This rank's part of each batch. Where the steps allow it, the other ranks' records are not read."""
        wholes: deque[tuple[int, int]] = deque()

        def joined(blocks: Iterator[Block]) -> Iterator[tuple[Block, int]]:
            return short_batches.joined(blocks, place) if short_batches else ((block, 1) for block in blocks)

        def narrowed(blocks: Iterator[Block]) -> Iterator[Block]:
            for run, batches in joined(run for block in blocks for run in uniform_runs(block)):
                size = run[KEY].shape[1]
                wholes.extend([(size, batches)] * length(run))
                yield {KEY: run[KEY][:, self._rows(size)]}

        if program.can_narrow:
            for batch in elements(program.blocks(place, narrow=narrowed, check_interrupt=check_interrupt)):
                whole, batches = wholes.popleft()
                yield Part(batch, len(batch[KEY]) if self.number < whole else 0, whole, None, batches)
            return
        one_by_one = (
            {name: values[None] for name, values in batch.items()}
            for batch in elements(program.blocks(place, check_interrupt=check_interrupt))
        )
        for block, batches in joined(one_by_one):
            keys = block[KEY][0]
            batch = {name: values[0, self._rows(len(keys))] for name, values in block.items()}
            yield Part(batch, len(batch[KEY]) if self.number < len(keys) else 0, len(keys), keys, batches)

    def blocks(
        self, program: Program, place: Place, check_interrupt: Callable[[], None], *, in_step: bool
    ) -> Iterator[Block]:
        """The parts with their hidden fields. `in_step` keeps the empty ones, so all ranks take as many steps."""
        for part in self.parts(program, place, check_interrupt):
            if part.size or in_step:
                shares = np.full(part.batch[KEY].shape, 1 / part.whole_size if part.size else 0, np.float32)
                checksum = 0 if part.keys is None else zlib.crc32(part.keys.tobytes())
                batch = {**part.batch, SHARE: shares, CHECKSUM: np.full(shares.shape, checksum, np.int64)}
                yield {name: values[None] for name, values in batch.items()}
