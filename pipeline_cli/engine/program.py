"""A program is a plan that is ready to run."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from pipeline_cli.compiler.passes.common import is_recordwise
from pipeline_cli.compiler.passes.fuse import fused_runs, is_fusable
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core import buffers
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.core.threads import Threads, thread_count
from pipeline_cli.engine.bad_records import ErrorLog
from pipeline_cli.engine.caching.caches import InMemory, OnDisk, cache_for
from pipeline_cli.engine.caching.storing import StoredOp
from pipeline_cli.engine.fetching_ahead import FetchAhead
from pipeline_cli.engine.fusing import fused, reading
from pipeline_cli.engine.order import Place, after_key, order
from pipeline_cli.engine.readers import first_op, release_readers, with_readers
from pipeline_cli.engine.stage import Stacking, Stage
from pipeline_cli.engine.work import Op, chained
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Dense
from pipeline_cli.steps.base import Node, ReadPass
from pipeline_cli.steps.blocks import POSITION_MASK, Allocator, Block, Stream, sliced
from pipeline_cli.steps.kernels import RecordError

_ELEMENTS_AHEAD = 2  # made before they are asked for, unless a step asks for more
_SMALLEST_SHARED_BYTES = 2**10  # per record; smaller fields are cheaper to copy than to share between threads
_RECORDS_TRIED = 2**12  # before a stream whose random steps drop everything is taken to be empty


class Remote(Protocol):
    """Workers on other machines, which do the reading, the plan's stored nodes and `nodes`."""

    nodes: list[Node]

    def blocks(self, keys: Iterator[Block], check_interrupt: Callable[[], None]) -> Iterator[Block]:
        """The workers' results for these keys, in order."""

    def completing(self, locally: Op) -> Op:
        """Does here what a worker has left undone in a block."""


# What serves `runtime.service`. It is given the plan, the store, the address, and the most seconds to wait.
registered_remotes = ExtensionPoint[Callable[[Plan, Store, str, float], Remote]]("remotes")


@dataclass
class _Running:
    """The StreamContext that a program gives to its steps."""

    seed: int
    patience: int
    caches: Mapping[str, InMemory | OnDisk]
    empty: Allocator

    def cached(self, node: Node, first: ReadPass) -> Iterator[Block]:
        return self.caches[node.id].blocks(first)


class Program:
    """Gives an optimised plan's elements, an epoch at a time, through `blocks`.

    A block is a dict of arrays with a row for each element. It starts as keys alone, which say what records come in
    what order (see `order`), and then goes through the `segments`. The first reads the records' fields. A segment is
    either a Stage, which runs neighbouring maps and filters as one function on threads, or a single step on the whole
    stream, such as one that shuffles in a buffer.
    """

    def __init__(
        self,
        plan: Plan,
        store: Store,
        log: ErrorLog,
        remote: Remote | None = None,
        codes: Mapping[str, Dense] | None = None,
    ) -> None:
        """`codes` are read in place of some text columns that no step touches."""
        plan = with_readers(plan, store)
        self.plan, self._log, self._store, self._remote, self.codes = plan, log, store, remote, codes or {}
        caches = {node.id: cache_for(plan, node, store, log) for node in plan.nodes if node.traits.kind == "cache"}
        self.running = _Running(plan.seed, _patience(plan), caches, buffers.empty)
        self._stored: StoredOp | None = None
        nodes = plan.nodes[len(remote.nodes) :] if remote else plan.nodes
        runs = fused_runs(nodes) if plan.fused else [[node] for node in nodes]
        first = runs.pop(0) if plan.fused and runs and is_fusable(runs[0][0]) else []
        # Each run of nodes, with its stage unless it works on the stream.
        self.segments: list[tuple[list[Node], Stage | None]] = [(first, self._first_stage(first))]
        for run in runs:
            stage = self._stage(fused(run, plan.seed), run) if is_fusable(run[0]) else None
            self.segments.append((run, stage))
        self._fetch_ahead = FetchAhead(plan, self._stored.lacking if self._stored else lambda positions: positions)

    def _first_stage(self, nodes: list[Node]) -> Stage:
        """Reads the records, or takes them from the store or the workers, and applies these nodes."""
        plan, stacking = self.plan, None
        for place, node in enumerate(nodes):
            if node.traits.kind == "stack":
                nodes, rest = nodes[:place], nodes[place + 1 :]
                before = [*plan.stored, *nodes]
                given = before[-1].passed_on() if before else plan.fields_read
                shared = frozenset(name for name, field in given.items() if _is_worth_sharing(field))
                stacking = Stacking(node, fused(rest, plan.seed), shared)
                break
        remote_nodes = self._remote.nodes if self._remote else ()
        columns = {**plan.table.columns, **self.codes}
        if self._remote:
            op = reading(columns, plan.fields_read, [*plan.stored, *remote_nodes, *nodes])
            op = self._remote.completing(chained([op, fused([*plan.stored, *remote_nodes], plan.seed)]))
        else:
            op = first_op(plan, columns, nodes, self._store)
            self._stored = op if isinstance(op, StoredOp) else None
        return self._stage(chained([op, fused(nodes, plan.seed)]), [*plan.stored, *nodes], stacking)

    def _stage(self, op: Op, nodes: Sequence[Node], stacking: Stacking | None = None) -> Stage:
        is_slow = any(node.traits.takes != "batch" for node in nodes)
        return Stage(op, self.plan.block, self._log, is_slow=is_slow, stacking=stacking)

    @property
    def _stream_kinds(self) -> list[str]:
        return [node.traits.kind for node in self.plan.nodes if node.traits.kind not in ("map", "filter", "prefetch")]

    @property
    def follows_order(self) -> bool:
        """Whether each element of the order gives one element."""
        drops = any(node.traits.may_drop for node in (*self.plan.stored, *self.plan.nodes))
        return self._stream_kinds in ([], ["stack"]) and not drops

    @property
    def can_narrow(self) -> bool:
        """Whether a part of a batch of keys gives that same part of the batch."""
        nodes = self.plan.nodes
        sees_batch = any(node.traits.pads or (node.traits.kind == "map" and not is_recordwise(node)) for node in nodes)
        return self.follows_order and self._stream_kinds == ["stack"] and not sees_batch

    def blocks(
        self,
        place: Place | None = None,
        *,
        narrow: Callable[[Iterator[Block]], Iterator[Block]] = iter,
        check_interrupt: Callable[[], None] = lambda: None,
    ) -> Iterator[Block]:
        """An epoch from some place on. `narrow` changes the blocks of keys. `check_interrupt` may end a wait."""
        place = place or Place()
        threads = Threads(thread_count() if self.plan.threaded else 0, check_interrupt)
        keys_of = order(self.plan, self.running)
        skip_keys, to_discard = self._skipping_to(place)

        def keys(epoch: int) -> Iterator[Block]:
            blocks = narrow(skip_keys(keys_of(epoch)))
            return self._remote.blocks(blocks, threads.check_interrupt) if self._remote else self._fetch_ahead(blocks)

        stream: Stream = keys
        for nodes, stage in self.segments:
            stream = self.through(stream, nodes, stage, threads)
        try:
            yield from sliced(stream(place.epoch), slice(to_discard, None)) if to_discard else stream(place.epoch)
        except RecordError as cause:
            position = (cause.key or 0) & POSITION_MASK
            raise PipeError(self.plan.table.fault(position, str(cause.code), cause.message, cause.hint)) from None
        finally:
            threads.close()

    def _skipping_to(self, place: Place) -> tuple[Callable[[Iterator[Block]], Iterator[Block]], int]:
        """What drops the keys before the place, and how many elements must instead be made and thrown away."""
        if self.follows_order:
            return functools.partial(sliced, part=slice(place.elements, None)), 0
        if place.elements and place.last_key is not None and self._stream_kinds in ([], ["batch"]):
            return functools.partial(after_key, key=place.last_key), 0
        return iter, place.elements

    def through(self, upstream: Stream, nodes: Sequence[Node], stage: Stage | None, threads: Threads) -> Stream:
        """The stream after one segment."""
        if stage is None:
            return nodes[0].step.stream(upstream, nodes[0], self.running)
        plan = self.plan
        ahead = self.prefetch_elements * math.prod(plan.result.batch_sizes) if plan.threaded else 0
        earlier = (*plan.on_positions, *plan.nodes[: plan.nodes.index(nodes[0]) if nodes else 0])
        is_endless = any(flow.count.size is None for flow in (plan.source, *(node.after for node in earlier)))
        patience = self.running.patience if is_endless else None
        return lambda epoch: stage.blocks(upstream(epoch), threads, ahead, patience)

    @property
    def prefetch_elements(self) -> int:
        asked = [node.step.buffer_size for node in self.plan.nodes if node.traits.kind == "prefetch"]
        return max([_ELEMENTS_AHEAD, *filter(None, asked)])

    def release(self) -> None:
        """Lets go of what is held between epochs. The program can still run."""
        release_readers(self.plan)
        for holder in (*self.running.caches.values(), self._stored):
            if holder:
                holder.release()


def _patience(plan: Plan) -> int:
    """How many empty passes end a `repeat`. One is enough, unless a step draws anew in each."""
    varies = any(node.traits.random or not node.traits.pure for node in (*plan.on_positions, *plan.nodes))
    if plan.parts:
        # Each epoch of a mix has other records.
        return 1 + max(_RECORDS_TRIED, len(plan.rows)) // max(plan.source.count.bound, 1)
    return 1 + _RECORDS_TRIED // max(len(plan.rows), 1) if varies else 1


def _is_worth_sharing(field: Field) -> bool:
    return field.is_static and not field.is_text and field.nbytes >= _SMALLEST_SHARED_BYTES
