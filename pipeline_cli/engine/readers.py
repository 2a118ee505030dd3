"""Readers, through which a kernel gets other records than its own: a tile's image, or the partners in a mosaic."""

from __future__ import annotations

import tempfile
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.compiler.passes.common import is_repeatable
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.wording import error_text
from pipeline_cli.engine.bad_records import EarlierFailure, RecordFailure
from pipeline_cli.engine.caching.entry_keys import steps_label
from pipeline_cli.engine.caching.storing import StoredOp
from pipeline_cli.engine.fusing import fused, reading
from pipeline_cli.engine.spilling import Spill
from pipeline_cli.engine.work import Op, Work, chained
from pipeline_cli.io.store.mapping import is_mapped
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Column, Dense
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import EPOCH_SHIFT, KEY, POSITION_MASK, Block, Record, length
from pipeline_cli.steps.kernels import LeftOut

# What a reader may hold of the records that it gave last. One that lies in the store's files takes no memory.
_BYTES_HELD = 2**28
_RECORDS_HELD = 2**14
# It holds this many however large they are, since threads may work on the end of one record and the start of the next.
_LARGE_RECORDS_HELD = 2
# Threads that ask for one record wait for each other at one of these locks, and so decode it once.
_LOCKS = 64
# A smaller record is computed again about as fast as it is written and read back.
_SMALLEST_SPILLED_BYTES = 2**16
# The store maps its files anew as they grow, and a held view keeps its mapping. So after this many records have been
# computed, the views are taken again, before the mappings use up the address space.
_MAPPINGS_HELD = 256


def with_readers(plan: Plan, store: Store, *, is_scattered: bool = False) -> Plan:
    """With a reader for each upstream plan on the node that needs it. See `PlanReader` for `is_scattered`."""
    is_scattered |= any(node.step.effect in ("shuffle", "resample") for node in plan.on_positions)

    def readers(node: Node) -> tuple[PlanReader, ...]:
        for_children = is_scattered and node.step.effect == "expand"
        return tuple(PlanReader(it, store, is_scattered=for_children) for it in plan.upstream[node.id])

    def bound(nodes: Sequence[Node]) -> tuple[Node, ...]:
        return tuple(replace(node, readers=readers(node)) if node.id in plan.upstream else node for node in nodes)

    return replace(plan, stored=bound(plan.stored), nodes=bound(plan.nodes)) if plan.upstream else plan


def first_op(
    plan: Plan, columns: Mapping[str, Column], later: Sequence[Node], store: Store, *, views: bool = False
) -> Op:
    """Gives a block of keys its fields, as they are after the plan's stored steps."""
    if plan.stored:
        return StoredOp.of(plan, columns, later, store, views=views)
    return reading(columns, plan.fields_read, later)


class PlanReader:
    """Gives any of a plan's records by key, on the caller's thread. The plan's nodes are maps and filters.

    It holds the records that it read last. A reader that `is_scattered` is asked for each record many times, spread
    over the whole epoch, as when tiles are shuffled. Large records that neither memory nor the store can hold then go
    to temporary files, so that each is still computed once.
    """

    def __init__(self, plan: Plan, store: Store, *, is_scattered: bool = False) -> None:
        self.plan = plan = with_readers(plan, store, is_scattered=is_scattered)
        self._first = first_op(plan, plan.table.columns, plan.nodes, store, views=True)
        self._op = chained([self._first, fused(plan.nodes, plan.seed)])
        self._is_repeatable = all(map(is_repeatable, plan.nodes))
        self._in_memory = _arrays_in_memory(plan)
        # The newest last, each with its bytes.
        self._held: OrderedDict[int, tuple[Record, int]] = OrderedDict()
        self._bytes_held = self._computed = self._epoch = 0
        # Records in temporary files, and the failures of bad ones, which each child would otherwise meet anew.
        self._lasting: dict[int, Record | RecordFailure] = {}
        self._spill, self._is_spill_announced = Spill() if is_scattered else None, False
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
                self._begin_epoch(name >> EPOCH_SHIFT)
                try:
                    record = self._kept(name, self._read(key))
                except EarlierFailure as error:
                    if error.failure.node.traits.may_drop:
                        self._lasting[name] = _without_traceback(error.failure)
                    raise
        return record

    def _read(self, key: int) -> Record:
        if self._in_memory:
            return {name: _shared(array[key & POSITION_MASK]) for name, array in self._in_memory.items()}
        return {name: _shared(values[0]) for name, values in self.block(np.array([key])).items()}

    def _recalled(self, name: int) -> Record | None:
        # It takes no lock, since every tile comes this way.
        if held := self._held.get(name):
            return held[0]
        found = self._lasting.get(name)
        if isinstance(found, RecordFailure):
            raise EarlierFailure(found)
        return found

    def _begin_epoch(self, epoch: int) -> None:
        """Forgets what was drawn for other epochs than this and its neighbours, on which threads may still work."""
        with self._lock:
            if epoch != self._epoch:
                self._epoch = epoch
                self._lasting = {name: it for name, it in self._lasting.copy().items() if _is_near(name, epoch)}
                self._forget([name for name in self._held if not _is_near(name, epoch)])

    def _kept(self, name: int, record: Record) -> Record:
        """The record as it is held from now on."""
        size = 0 if self._in_memory else sum(map(_bytes_in_memory, record.values()))
        is_over = size >= _SMALLEST_SPILLED_BYTES and self._bytes_held + size > _BYTES_HELD
        if is_over and self._spill and not self._is_in_store(name) and (spilled := self._spilled(record)):
            with self._lock:
                self._lasting[name] = spilled
            return spilled
        with self._lock:
            self._computed += size >= _SMALLEST_SPILLED_BYTES
            if self._computed >= _MAPPINGS_HELD:
                self._computed = 0
                self._forget([other for other, (_, held) in self._held.items() if held < _SMALLEST_SPILLED_BYTES])
            self._held[name], self._bytes_held = (record, size), self._bytes_held + size
            while len(self._held) > _RECORDS_HELD or (
                self._bytes_held > _BYTES_HELD and len(self._held) > _LARGE_RECORDS_HELD
            ):
                self._forget([next(iter(self._held))])
        return record

    def _forget(self, names: list[int]) -> None:
        for name in names:
            self._bytes_held -= self._held.pop(name)[1]

    def _is_in_store(self, name: int) -> bool:
        """Whether the store gives it as it is, with no step left to run."""
        if self.plan.nodes or not isinstance(self._first, StoredOp):
            return False
        return not len(self._first.lacking(np.array([name & POSITION_MASK])))

    def _spilled(self, record: Record) -> Record | None:
        """With its arrays in temporary files. If they cannot be, it warns and stops trying."""
        spill, subject = self._spill, steps_label(self.plan, [*self.plan.stored, *self.plan.nodes])
        arrays = {name: it for name, it in record.items() if isinstance(it, np.ndarray) and not it.dtype.hasobject}
        rest = sum(_bytes_in_memory(value) for name, value in record.items() if name not in arrays)
        if spill is None or rest >= _SMALLEST_SPILLED_BYTES:
            return None
        cause = "a program's own objects are written to disk only with `runtime: {store: true}`"
        if self.plan.store_budget or not self.plan.table.is_in_memory:
            try:
                record = record | {name: spill.put(array) for name, array in arrays.items() if _bytes_in_memory(array)}
            except OSError as error:
                cause = f"{tempfile.gettempdir()} (TMPDIR) cannot take it: {error_text(error)}"
            else:
                if not self._is_spill_announced:
                    self._is_spill_announced, folder = True, tempfile.gettempdir()
                    notices.info("Keeping %s in temporary files in %s, since the store does not", subject, folder)
                return record
        self._spill = None
        message = "warning: %s is computed again for each record made of it, since %s. To avoid that, shuffle earlier."
        notices.warning(message, subject, cause)
        return None

    def release(self) -> None:
        """Lets go of what is held between epochs. It can still read."""
        with self._lock:
            self._forget(list(self._held))
            self._lasting = {}
            self._spill = self._spill and Spill()
        release_readers(self.plan)
        if isinstance(self._first, StoredOp):
            self._first.release()


def _arrays_in_memory(plan: Plan) -> dict[str, np.ndarray]:
    """If the plan only reads a program's own arrays: those, whose rows need no copy."""
    if not plan.table.is_in_memory or plan.stored or plan.nodes:
        return {}
    arrays = {}
    for name, field in plan.fields_read.items():
        column = plan.table.columns[name]
        if not (field.is_static and type(column) is Dense and [it.dtype for it in column.parts] == [column.dtype]):
            return {}
        arrays[name] = column.parts[0]
    return arrays


def _is_near(key: int, epoch: int) -> bool:
    return abs((key >> EPOCH_SHIFT) - epoch) <= 1


def _without_traceback(failure: RecordFailure) -> RecordFailure:
    """The frames of one would hold the record's arrays."""
    failure.cause.__context__ = failure.cause.__cause__ = failure.cause.__traceback__ = None
    return failure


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
