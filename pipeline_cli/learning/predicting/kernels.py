"""Runs a plan's kernels, which are built once, on any number of small tables."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline_cli.compiler.passes.drop_unused import drop_unused_fields
from pipeline_cli.compiler.passes.fuse import fused_runs, is_fusable
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core import buffers
from pipeline_cli.core.diagnostics import PipeError, SpecError
from pipeline_cli.core.threads import Threads, thread_count
from pipeline_cli.engine.bad_records import ErrorLog
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.fusing import fused, reading
from pipeline_cli.engine.stage import Stage
from pipeline_cli.engine.work import Op, Work, chained
from pipeline_cli.io.tables.table import Table
from pipeline_cli.steps.base import Node, ReadPass
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block, Stream, length
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.kernels import RecordError

# The most records that one thread decodes at once, and so holds.
_SLOW_RECORDS_AT_ONCE = 16
_THIS_THREAD = Threads(0)


def is_by_record(plan: Plan) -> bool:
    """Whether its steps need to know nothing of a table beforehand, as a window or a step that expands does."""
    return all(
        node.traits.kind in ("map", "batch", "prefetch") or node.step.effect == "unbatch" for node in plan.nodes
    ) and not any(node.traits.looks_up or node.traits.reads_others for node in plan.nodes)


class _Streaming:
    """The StreamContext of the steps that batch."""

    patience, empty = 1, staticmethod(buffers.empty)

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def cached(self, node: Node, first: ReadPass) -> Iterator[Block]:
        return first()


class Kernels:
    """The fused kernels of a plan that has no data and `is_by_record`. Several threads may run them at once.

    They are those that the engine would build. It adds a store, and reads ahead, which pays only for a large input.
    """

    def __init__(self, engine: Engine, plan: Plan) -> None:
        """Raises PipeError."""
        self._plan, self._streaming = plan, _Streaming(plan.seed)
        nodes = drop_unused_fields(plan).nodes
        try:
            for node in nodes:
                node.step.prepare()
            # Each run of maps with its op, and each other node by itself.
            self._segments = [(run, fused(run, plan.seed) if is_fusable(run[0]) else None) for run in fused_runs(nodes)]
        except SpecError as error:
            raise engine.planner.spec.refusal(error) from None
        self._fields = {name: it for name, it in plan.source.schema.fields.items() if name in (plan.fields or ())}
        self._is_slow = any(node.traits.costly for node in nodes)

    def plan_for(self, table: Table, *, with_files: bool) -> Plan:
        """The plan with this table. `with_files` lets each `decode` tell a record's file, as the index would."""
        plan = replace(self._plan, table=table, rows=np.arange(table.length))
        if not with_files:
            return plan
        index = {name: functools.partial(table.columns.__getitem__, name) for name in self._fields}
        nodes = [
            replace(node, before=replace(node.before, index=index)) if isinstance(node.step, Decode) else node
            for node in plan.nodes
        ]
        return replace(plan, nodes=tuple(nodes))

    def blocks(self, table: Table, log: ErrorLog) -> Iterator[Block]:
        """Blocks of batches, in the table's order. Raises PipeError."""
        threads = Threads(thread_count()) if self._is_slow and table.length > 1 else _THIS_THREAD
        read: Op | None = reading(table.columns, self._fields, ())
        stream: Stream = lambda _: iter([{KEY: np.arange(table.length)}])  # noqa: E731
        for nodes, op in self._segments:
            if ops := list(filter(None, [read, op])):
                stream, read = functools.partial(_through, stream, chained(ops), log, threads), None
            if op is None:
                stream = nodes[0].step.stream(stream, nodes[0], self._streaming)
        try:
            yield from stream(0)
        except RecordError as cause:
            position = (cause.key or 0) & POSITION_MASK
            raise PipeError(table.fault(position, str(cause.code), cause.message, cause.hint)) from None
        finally:
            if threads.count:
                threads.close()


def _through(upstream: Stream, op: Op, log: ErrorLog, threads: Threads, epoch: int) -> Iterator[Block]:
    if threads.count:
        yield from Stage(op, _SLOW_RECORDS_AT_ONCE, log, is_slow=True).blocks(upstream(epoch), threads, 0, None)
        return
    for block in upstream(epoch):
        work = Work(threads)
        result = op(block, work)
        for failure in work.skipped:
            log.skip_failed(failure)
        if work.fatal:
            raise log.error_for(work.fatal)
        if length(result):
            yield result
