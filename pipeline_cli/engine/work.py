"""What a fused function is made of, and what one call of it is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline_cli import buffers
from pipeline_cli.engine.faults import Fault
from pipeline_cli.threads import Threads
from pipeline_cli.transforms.blocks import Block, length
from pipeline_cli.transforms.kernels import Room


def any_room(name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return buffers.empty(shape, dtype)


@dataclass
class Work:
    threads: Threads = field(default_factory=lambda: Threads(0))
    # Where fields go that no later step changes. It may give a part of the batch.
    final_room: Room = any_room
    skipped: list[Fault] = field(default_factory=list)
    # What stops the run. The records before it are still given.
    fatal: Fault | None = None
    # The time spent in steps that take long for each record, which decides the size of later blocks.
    slow_seconds: float = 0.0

    def room(self, final: frozenset[str]) -> Room:
        return lambda name, shape, dtype: (self.final_room if name in final else any_room)(name, shape, dtype)

    def survives(self, fault: Fault) -> bool:
        """Notes the fault, and says whether the records after it are still wanted."""
        if fault.node.traits.may_drop and fault.node.traits.kind == "map":
            self.skipped.append(fault)
            return True
        self.fatal = fault
        return False


# Gives the block with other fields, and perhaps fewer records. Fields that it does not know pass through.
Op = Callable[[Block, Work], Block]


def chained(ops: Sequence[Op]) -> Op:
    def run(block: Block, work: Work) -> Block:
        for op in ops:
            if not length(block := op(block, work)):
                break
        return block

    return run
