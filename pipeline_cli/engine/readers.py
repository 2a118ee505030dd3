"""Readers, through which a kernel gets other records than its own: a tile's image, or the partners in a mosaic."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.compiler.passes.common import is_repeatable
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.engine.bad_records import EarlierFailure
from pipeline_cli.engine.caching.storing import StoredOp
from pipeline_cli.engine.fusing import fused, reading
from pipeline_cli.engine.work import Op, Work, chained
from pipeline_cli.io.store.mapping import is_mapped
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Column
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block, Record, length
from pipeline_cli.steps.kernels import LeftOut

# What a reader may hold of the records that it gave last. One that lies in the store's files takes no memory.
_BYTES_HELD = 2**28
_RECORDS_HELD = 2**14
# It holds this many however large they are, since threads may work on the end of one record and the start of the next.
_LARGE_RECORDS_HELD = 2
# Threads that ask for one record wait for each other at one of these locks, and so decode it once.
_LOCKS = 64


def with_readers(plan: Plan, store: Store) -> Plan:
    """With a reader for each upstream plan on the node that needs it."""

    def bound(nodes: Sequence[Node]) -> tuple[Node, ...]:
        return tuple(
            replace(node, readers=tuple(PlanReader(it, store) for it in plan.upstream[node.id]))
            if node.id in plan.upstream
            else node
            for node in nodes
        )

    return replace(plan, stored=bound(plan.stored), nodes=bound(plan.nodes)) if plan.upstream else plan


def first_op(
    plan: Plan, columns: Mapping[str, Column], later: Sequence[Node], store: Store, *, views: bool = False
) -> Op:
    """Gives a block of keys its fields, as they are after the plan's stored steps."""
    if plan.stored:
        return StoredOp.of(plan, columns, later, store, views=views)
    return reading(columns, plan.fields_read, later)


class PlanReader:
    """Gives any of a plan's records by key, on the caller's thread. The plan's nodes are maps and filters."""

    def __init__(self, plan: Plan, store: Store) -> None:
        self.plan = plan = with_readers(plan, store)
        self._first = first_op(plan, plan.table.columns, plan.nodes, store, views=True)
        self._op = chained([self._first, fused(plan.nodes, plan.seed)])
        self._is_repeatable = all(map(is_repeatable, plan.nodes))
        # The most recently used last, each with its bytes.
        self._held: OrderedDict[int, tuple[Record, int]] = OrderedDict()
        self._bytes_held = 0
        self._lock, self._locks = threading.Lock(), [threading.Lock() for _ in range(_LOCKS)]

    def block(self, keys: np.ndarray) -> Block:
        work = Work()
        block = self._op({KEY: keys}, work)
        if failure := next(iter(work.skipped), work.fatal):
            raise EarlierFailure(failure)
        if length(block) < len(keys):
            raise LeftOut("an earlier filter leaves it out")
        return block

    def record(self, key: int) -> Record:
        name = key & POSITION_MASK if self._is_repeatable else key
        if (record := self._recalled(name)) is not None:
            return record
        with self._locks[name % _LOCKS]:
            if (record := self._recalled(name)) is None:
                record = {field: _shared(values[0]) for field, values in self.block(np.array([key])).items()}
                self._hold(name, record)
        return record

    def _recalled(self, name: int) -> Record | None:
        with self._lock:
            if name not in self._held:
                return None
            self._held.move_to_end(name)
            return self._held[name][0]

    def _hold(self, name: int, record: Record) -> None:
        size = sum(map(_bytes_in_memory, record.values()))
        with self._lock:
            self._held[name], self._bytes_held = (record, size), self._bytes_held + size
            while len(self._held) > _RECORDS_HELD or (
                self._bytes_held > _BYTES_HELD and len(self._held) > _LARGE_RECORDS_HELD
            ):
                self._bytes_held -= self._held.popitem(last=False)[1][1]

    def release(self) -> None:
        """Lets go of what is held between epochs. It can still read."""
        with self._lock:
            self._held.clear()
            self._bytes_held = 0
        release_readers(self.plan)
        if isinstance(self._first, StoredOp):
            self._first.release()


def release_readers(plan: Plan) -> None:
    for node in (*plan.stored, *plan.nodes):
        for reader in node.readers:
            reader.release()


def _shared(value: object) -> object:
    """A read-only view, since many records are made of it. That also tells the loader to give its caller a copy."""
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view


def _bytes_in_memory(value: object) -> int:
    if isinstance(value, bytes):
        return len(value)
    return value.nbytes if isinstance(value, np.ndarray) and not is_mapped(value) else 0
