"""Reads any records of a plan that ends at some stop, with the engine's own kernels, and names the bad ones."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.passes.common import is_recordwise
from pipeline_cli.compiler.passes.fuse import is_fusable
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sizes import record_bytes
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.engine.bad_records import RecordFailure
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.fusing import fused
from pipeline_cli.engine.order import order
from pipeline_cli.engine.readers import first_op
from pipeline_cli.engine.work import Op, Work, chained
from pipeline_cli.steps.base import Node, ReadPass
from pipeline_cli.steps.blocks import (
    KEY,
    POSITION_MASK,
    Block,
    Record,
    Stream,
    concatenate,
    length,
    pieces,
    uniform_runs,
)
from pipeline_cli.steps.kernels import Reader, RecordError

_BYTES_AT_ONCE = 2**27  # of records that are held for one page, or in one block of a search
_MOST_AT_ONCE = 2**12  # records in such a block
_MOST_COSTLY_AT_ONCE = 64  # so that progress is seen, and a search that has been left stops soon


@dataclass(frozen=True)
class Shown:
    """A record, or what is wrong with it."""

    key: int
    record: Record | None = None
    fault: Diagnostic | None = None
    # Its number in the epoch, and that of its batch, from 0, where those are known.
    place: int | None = None
    batch: int | None = None

    @property
    def position(self) -> int:
        return self.key & POSITION_MASK


@dataclass
class _Uncached:
    """A context in which `cache` holds nothing."""

    seed: int
    patience: int
    empty: Any = np.empty

    def cached(self, node: Node, first: ReadPass) -> Iterator[Block]:
        return first()


class _Noting:
    """A reader that notes the records for which it is asked."""

    def __init__(self, reader: Reader, keys: list[int]) -> None:
        self._reader, self._keys, self.block, self.release = reader, keys, reader.block, reader.release

    def record(self, key: int) -> Record:
        record = self._reader.record(key)
        self._keys.append(key)
        return record


class Records:
    """A plan's records. It stores none, and a bad one stops no other.

    The optimiser works out the epoch's order on keys. Each record then goes by itself through the maps and filters at
    the head of the plan. The `tail` has the steps that need others too, such as a batch that pads.
    """

    def __init__(self, engine: Engine, plan: Plan, *, notes_partners: bool = False) -> None:
        """With `notes_partners`, `partners` gets the keys of the other records that the last step reads."""
        program = engine.program(_without_caches(plan).without_store().locally())
        self.plan, self.flow, self._table = program.plan, plan.result, engine.planner.table
        self._context, self.partners = _Uncached(plan.seed, program.running.patience), list[int]()
        nodes = [node for node in self.plan.nodes if node.traits.kind != "prefetch"]
        if all(is_recordwise(node) or _only_stacks(node) for node in nodes):
            nodes = list(filter(is_recordwise, nodes))
        if notes_partners and nodes:
            readers: Any = tuple(_Noting(reader, self.partners) for reader in nodes[-1].readers)
            nodes[-1] = replace(nodes[-1], readers=readers)
        head = list(itertools.takewhile(is_recordwise, nodes))
        self.tail = nodes[len(head) :]
        first = first_op(self.plan, self.plan.table.columns, head, engine.planner.store)
        self._head = chained([first, fused(head, plan.seed)])
        self.is_costly = any(node.traits.costly for node in plan.nodes)
        fitting = _BYTES_AT_ONCE // max(record_bytes(plan, plan.result), 1)
        self.most_at_once = max(1, min(fitting, _MOST_COSTLY_AT_ONCE if self.is_costly else _MOST_AT_ONCE))

    @property
    def is_keyed(self) -> bool:
        """Whether any record can be made without those before it, at most with the rest of its batch."""
        return all(map(is_fusable, self.tail))

    @property
    def may_drop(self) -> bool:
        return any(node.traits.may_drop for node in self.plan.nodes)

    @property
    def order(self) -> Stream:
        return order(self.plan, self._context)

    def blocks(self, keys: Stream, epoch: int, bad: list[Shown], tick: Callable[[int], None]) -> Iterator[Block]:
        """The elements that come of these keys. Bad records go to `bad`, and `tick` is told how many were read."""
        stack = self.tail[0] if self.tail and self.tail[0].traits.kind == "stack" else None

        def read(epoch: int) -> Iterator[Block]:
            for whole in keys(epoch):
                for part in whole[KEY] if stack else (it[KEY] for it in pieces(whole, self.most_at_once)):
                    tick(len(part))
                    blocks = list(self._read(part, bad))
                    if stack and blocks:
                        batch = concatenate(blocks)
                        yield from stack.step.stacked(batch, length(batch), np.empty)  # type: ignore[attr-defined]
                    else:
                        yield from blocks

        stream: Stream = read
        for node in self.tail[bool(stack) :]:
            if is_fusable(node):
                stream = functools.partial(self._mapped, stream, fused([node], self.plan.seed), bad)
            else:
                stream = node.step.stream(stream, node, self._context)
        try:
            yield from stream(epoch)
        except RecordError as cause:
            key = cause.key or 0
            fault = self.plan.table.fault(key & POSITION_MASK, str(cause.code), cause.message, cause.hint)
            bad.append(Shown(key, fault=fault))

    def alone(self, keys: np.ndarray) -> list[Shown]:
        """These records as the head of the plan leaves them, whether or not an epoch has them."""
        found = list[Shown]()
        for key in keys:
            found += [self.shown(block, 0) for block in list(self._read(key[None], found))]
        return found

    def _read(self, keys: np.ndarray, bad: list[Shown]) -> Iterator[Block]:
        """A failure may name a record's parent or partner, so the keys are halved down to the one that meets it."""
        work = Work()
        block = self._head({KEY: keys}, work)
        if not (failures := _failures(work)):
            yield from filter(length, [block])
        elif len(keys) == 1:
            bad.append(Shown(int(keys[0]), fault=failures[0].diagnostic(self._table)))
        else:
            for half in np.array_split(keys, 2):
                yield from self._read(half, bad)

    def _mapped(self, upstream: Stream, op: Op, bad: list[Shown], epoch: int) -> Iterator[Block]:
        for block in upstream(epoch):
            while length(block):
                work = Work()
                result = op(block, work)
                bad += [Shown(it.key, fault=it.diagnostic(self._table)) for it in _failures(work)]
                yield from filter(length, [result])
                done = length(result) + len(work.skipped) + 1 if work.fatal else length(block)
                block = {name: values[done:] for name, values in block.items()}

    def unbatched(self, block: Block) -> Iterator[tuple[Block, int]]:
        """Blocks of single records, each of one shape, with how many of them make a batch, or 0."""
        for run in uniform_runs(block):
            lead = run[KEY].shape
            flat = {name: it.reshape(math.prod(lead), *it.shape[len(lead) :]) for name, it in run.items()}
            yield flat, math.prod(lead[1:]) if len(lead) > 1 else 0

    def shown(self, block: Block, row: int, place: int | None = None, batch: int | None = None) -> Shown:
        """A copy, which does not keep its whole block in memory."""
        values = {name: block[name][row] for name in self.flow.schema.fields if name in block}
        record = {name: it.copy() if isinstance(it, np.ndarray) else it for name, it in values.items()}
        return Shown(int(block[KEY][row]), record, place=place, batch=batch)


def _failures(work: Work) -> Sequence[RecordFailure]:
    return [*work.skipped, *filter(None, [work.fatal])]


def _only_stacks(node: Node) -> bool:
    """Whether it is a batch that leaves every record in, and as it is."""
    is_whole = node.traits.kind == "stack" or (node.traits.kind == "batch" and node.after.batch[0] is None)
    return is_whole and not node.traits.pads and all(it.is_static for it in node.passed_on().values())


def _without_caches(plan: Plan) -> Plan:
    """Before any random step, a cache changes no record."""
    fixed = list(itertools.takewhile(lambda node: not node.traits.random, plan.nodes))
    kept = [node for node in fixed if node.traits.kind != "cache"]
    return replace(plan, nodes=(*kept, *plan.nodes[len(fixed) :]))
