"""Defines an op, the function that a stage calls on a block, and the state of one such call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline_cli.core import buffers
from pipeline_cli.core.threads import Stopped, Threads
from pipeline_cli.engine.bad_records import EarlierFailure, RecordFailure
from pipeline_cli.steps.blocks import Block, length
from pipeline_cli.steps.kernels import FieldAllocator, LeftOut


def allocate_new(name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return buffers.empty(shape, dtype)


@dataclass
class Work:
    """The state of one call of an op: where its results go, and what went wrong."""

    # Those of the iteration that the call is for, if there is one.
    threads: Threads | None = None
    # Allocates the fields that no later step changes. It may give a part of the batch.
    allocate_final: FieldAllocator = allocate_new
    skipped: list[RecordFailure] = field(default_factory=list)
    # What stops the run. The records before it are still given.
    fatal: RecordFailure | None = None
    # The time spent in steps that take long for each record, which decides the size of later blocks.
    slow_seconds: float = 0.0

    def check_wanted(self) -> None:
        """Raises Stopped once the iteration has ended."""
        if self.threads and self.threads.is_closed:
            raise Stopped

    def allocator(self, final: frozenset[str]) -> FieldAllocator:
        """Puts the `final` fields in their last place, and the others in new arrays."""

        def allocate(name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
            return self.allocate_final(name, shape, dtype) if name in final else buffers.empty(shape, dtype)

        return allocate

    @contextlib.contextmanager
    def in_new_arrays(self) -> Iterator[None]:
        """For working on a piece of the block, which would otherwise be written at the start of the whole."""
        saved, self.allocate_final = self.allocate_final, allocate_new
        try:
            yield
        finally:
            self.allocate_final = saved

    def survives(self, failure: RecordFailure) -> bool:
        """Notes the failure, and says whether the records after it are still wanted."""
        if isinstance(failure.cause, LeftOut):
            return True
        if isinstance(failure.cause, EarlierFailure):
            failure = failure.cause.failure
        if failure.node.traits.may_drop and failure.node.traits.kind == "map":
            self.skipped.append(failure)
            return True
        self.fatal = failure
        return False


# Gives the block with other fields, and perhaps fewer records. Fields that it does not know pass through.
Op = Callable[[Block, Work], Block]


def chained(ops: Sequence[Op]) -> Op:
    def run(block: Block, work: Work) -> Block:
        for op in ops:
            block = op(block, work)
            if not length(block):
                break
        return block

    return run
