"""Times each step of a plan, by itself and on one thread."""

from __future__ import annotations

import functools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.compiler import passes
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sizes import record_bytes
from pipeline_cli.core.threads import Threads
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.order import order
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import KEY, Block, Stream, sliced

_SAMPLE_BYTES = 2**27  # the most that a step's sample holds in memory
_SAMPLE_RECORDS = 2**16  # enough to time the quickest steps
_COSTLY_SAMPLE_RECORDS = 256  # enough for slow steps, which would take minutes on more


@dataclass(frozen=True)
class StepCost:
    """The time that one step takes for a record, and its share of all steps' time."""

    step: str
    microseconds_per_record: float
    share: float


def time_steps(engine: Engine, plan: Plan, *, optimize: bool) -> list[StepCost]:
    costs: dict[str, float] = {}
    seen: Counter[str] = Counter()
    for node, seconds in seconds_per_record(engine, plan, optimize=optimize):
        name = node.step.name if node else "read"
        seen[name] += 1
        costs[name if seen[name] == 1 else f"{name} ({seen[name]})"] = seconds
    total = sum(costs.values()) or 1
    return [StepCost(name, seconds * 1e6, seconds / total) for name, seconds in costs.items()]


def seconds_per_record(engine: Engine, plan: Plan, *, optimize: bool) -> Iterator[tuple[Node | None, float]]:
    """For a first pass, each step on a sample of its own input held in memory. None is the reading of the source."""
    plan = plan.without_store().locally()
    plan = passes.optimize(plan) if optimize else passes.runnable(plan)
    on_positions = [node for node in plan.on_positions if node.keep is not None or _is_timed(node, "order")]
    nodes = [
        replace(node, traits=replace(node.traits, kind="batch")) if node.traits.kind == "stack" else node
        for node in plan.nodes
    ]
    nodes = [node for node in nodes if _is_timed(node, "map", "filter", "order", "batch", "other")]
    plan = replace(plan, on_positions=tuple(on_positions), nodes=tuple(nodes), fused=False, threaded=False)
    program = engine.program(plan, optimize=False)
    for node in on_positions:
        alone = order(replace(plan, on_positions=(node,)), program.running)
        yield node, _timed(functools.partial(alone, 0))[0] / max(len(plan.rows), 1)
    widest = max(record_bytes(plan, flow) for flow in (plan.source, *(node.after for node in nodes)))
    most = _COSTLY_SAMPLE_RECORDS if any(node.traits.costly for node in nodes) else _SAMPLE_RECORDS
    size = max(1, min(most, _SAMPLE_BYTES // max(widest, 1)))
    sample = list(sliced(order(plan, program.running)(0), slice(size)))
    count = max(sum(np.size(block[KEY]) for block in sample), 1)
    for run, stage in program.segments:
        stream = program.through(_replaying(sample), run, stage, Threads(0))
        seconds, sample = _timed(functools.partial(stream, 0))
        yield run[0] if run else None, seconds / count


def _replaying(blocks: list[Block]) -> Stream:
    return lambda epoch: iter(blocks)


def _is_timed(node: Node, *kinds: str) -> bool:
    return node.traits.kind in kinds and node.step.effect != "slice"


def _timed(blocks: Callable[[], Iterator[Block]]) -> tuple[float, list[Block]]:
    """The better of two times without holding the blocks, which would cost page faults, and then the blocks."""
    best, held = math.inf, list(blocks())
    for _ in range(2):
        start = time.perf_counter()
        for _ in blocks():
            pass
        best = min(best, time.perf_counter() - start)
    return best, held
