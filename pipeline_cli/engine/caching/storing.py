"""Takes records from the store where it has them, and else computes them and adds them to it."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from pipeline_cli.compiler.passes.store_prefix import stored_bytes, written_by
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core import buffers
from pipeline_cli.core.fields import Field
from pipeline_cli.engine.caching.entry_keys import PathColumn, path_columns, steps_key, steps_label
from pipeline_cli.engine.fusing import fused, left_alone, reading
from pipeline_cli.engine.work import Work, allocate_new, chained
from pipeline_cli.io.locations.access import stamps_of
from pipeline_cli.io.store.entries import no_room
from pipeline_cli.io.store.records import Damaged, RecordLog, Values
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Column
from pipeline_cli.io.tables.tensors import padded_parts, parse
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block, concatenate, length, select
from pipeline_cli.steps.kernels import FieldAllocator

# A hidden field: a record's place in the block before any were dropped.
_ROW = "__row__"
# Smaller values are cheaper to copy than to give one by one.
_SMALLEST_VIEWED_BYTES = 2**12


@dataclass(frozen=True)
class PlannedEntry:
    """The entry of the store that keeps the results of a plan's stored steps."""

    key: str
    label: str
    length: int
    expected_bytes: int
    share: float

    @classmethod
    def of(cls, plan: Plan) -> PlannedEntry:
        key, label = steps_key(plan, plan.stored, _fields_kept(plan.stored)), steps_label(plan, plan.stored)
        return cls(key, label, plan.table.length, stored_bytes(plan, plan.stored), plan.stored_share)


def _fields_kept(nodes: Sequence[Node]) -> dict[str, Field]:
    written = written_by(nodes)
    return {name: field for name, field in nodes[-1].passed_on().items() if name in written}


class StoredOp:
    """An op that stands for the reading and the stored nodes. What only they need is read only to compute them."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        fields_read: Mapping[str, Field],
        nodes: Sequence[Node],
        seed: int,
        later: Sequence[Node],
        entry: PlannedEntry,
        files: list[PathColumn],
        store: Store,
        *,
        views: bool = False,
    ) -> None:
        """With `views`, and no later node, large values are given where they lie."""
        self._entry, self._files, self._store = entry, files, store
        self._fields = _fields_kept(nodes)
        # The shape, type and bytes of each field whose values have no header.
        self._raw = {name: (it.sizes, it.array_type, it.nbytes) for name, it in self._fields.items() if _is_raw(it)}
        self._gone = {*nodes[0].before.schema.fields} - (nodes[-1].passed_on().keys() - self._fields.keys())
        inputs = {name: field for name, field in fields_read.items() if name in self._gone}
        others = {name: field for name, field in fields_read.items() if name not in inputs}
        self._read_others = reading(columns, others, [*nodes, *later])
        self._compute = chained([reading(columns, inputs, nodes), fused(nodes, seed, later)])
        self._final = left_alone(self._fields, later)
        # A step on single records reads these where they lie, and gives a new value.
        self._viewed = set(later[0].written()) if later and later[0].traits.takes == "record" else set()
        if views and not later:
            self._viewed = {name for name, field in self._fields.items() if field.nbytes >= _SMALLEST_VIEWED_BYTES}
        self._log: RecordLog | None = None
        self._lock, self._gave_up = threading.Lock(), not store.enabled
        # How many records may be written, where the budget holds only a share of them.
        self._credit = 0.0
        self._bytes_left: int | None = None

    @classmethod
    def of(
        cls, plan: Plan, columns: Mapping[str, Column], later: Sequence[Node], store: Store, *, views: bool = False
    ) -> StoredOp:
        entry, files = PlannedEntry.of(plan), path_columns(plan.stored)
        return cls(columns, plan.fields_read, plan.stored, plan.seed, later, entry, files, store, views=views)

    def lacking(self, positions: np.ndarray) -> np.ndarray:
        if (log := self._log) and log.has_verified(positions):
            return positions[:0]
        return positions[~self._held(positions)[1]]

    def __call__(self, block: Block, work: Work) -> Block:
        block = self._read_others(block, work)
        positions = block[KEY] & POSITION_MASK
        if (log := self._log) and log.has_verified(positions):
            # The way of later passes, where NumPy's cost for each call is most of what holds the GIL.
            self._allowed(len(positions), 0)
            return self._read(log, block, work.allocator(self._final))
        log, is_held = self._held(positions)
        most = self._allowed(length(block), int((~is_held).sum()))
        if log is None or not is_held.any():
            return self._computed(block, work, most)
        if is_held.all():
            return self._read(log, block, work.allocator(self._final))
        block = block | {_ROW: np.arange(length(block))}
        with work.in_new_arrays():
            computed = self._computed(select(block, np.flatnonzero(~is_held)), work, most)
        if work.fatal:
            is_held[np.argmax(block[KEY] == work.fatal.first + work.fatal.key) :] = False
        read = self._read(log, select(block, np.flatnonzero(is_held)), allocate_new)
        both = concatenate([part for part in (computed, read) if length(part)] or [read], buffers.empty)
        return select(both, np.argsort(both.pop(_ROW)))

    def _allowed(self, asked: int, absent: int) -> int:
        """How many of the absent records may be written now. Each record that is asked for earns a share of one."""
        with self._lock:
            self._credit += self._entry.share * asked
            count = 0 if self._gave_up else min(absent, int(self._credit + 1e-6))
            self._credit -= count
        return count

    def _held(self, positions: np.ndarray) -> tuple[RecordLog | None, np.ndarray]:
        try:
            if log := self._opened():
                return log, log.holds(positions, self._stamps)
        except (Damaged, OSError):
            self._log = None
        return None, np.zeros(len(positions), bool)

    def _opened(self, label: str | None = None) -> RecordLog | None:
        entry = self._entry
        with self._lock:
            self._log = self._log or RecordLog.open(self._store, entry.key, entry.length, len(self._fields), label)
            return self._log

    def _stamps(self, positions: np.ndarray) -> np.ndarray:
        """For each record, a hash of the sizes and times of the files that it names."""
        stamps = np.zeros(len(positions), np.uint64)
        for files in self._files:
            for paths in files.column.take(positions).reshape(len(positions), -1).T:
                distinct = list(set(paths))
                states = dict(zip(distinct, map(str.encode, stamps_of(files.addresses(distinct))), strict=True))
                stamps[:] = list(map(xxhash.xxh3_64_intdigest, map(states.get, paths), stamps.tolist()))  # type: ignore[arg-type]
        return stamps.view(np.int64)

    def _read(self, log: RecordLog, block: Block, allocate: FieldAllocator) -> Block:
        block = {name: values for name, values in block.items() if name not in self._gone}
        positions = block[KEY] & POSITION_MASK
        if (is_kept := log.are_kept(positions)) is not None and not is_kept.all():
            block, positions = select(block, np.flatnonzero(is_kept)), positions[is_kept]
        for number, (name, field) in enumerate(self._fields.items()):
            data, starts, ends = log.spans(number, positions)
            if name in self._raw:
                block[name] = self._raw_values(name, data, starts, allocate)
            elif _is_run_of_integers(field) and (rows := _same_length(data, starts, ends)) is not None:
                block[name] = rows
            else:
                view = data.data
                values = [parse(view[start:end]) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
                block[name] = np.stack(values) if field.is_static and values else values
        return block

    def _raw_values(self, name: str, data: np.ndarray, starts: np.ndarray, allocate: FieldAllocator) -> Any:
        shape, dtype, size = self._raw[name]
        rows, offsets = np.divmod(starts, size)
        if np.count_nonzero(offsets):
            return [np.ndarray(shape, dtype, data, start) for start in starts.tolist()]
        records = np.ndarray((len(data) // size, *shape), dtype, data)
        if name in self._viewed:
            return [records[row, ...] for row in rows.tolist()]
        return records.take(rows, 0, allocate(name, (len(rows), *shape), dtype), "clip")

    def _computed(self, block: Block, work: Work, count: int) -> Block:
        """Also stores the first `count` records."""
        if not count:
            return self._compute(block, work)
        keys = block[KEY][:count]
        # Taken first, so that an edit during the read leaves the record out of date.
        stamps, result = self._stamps(keys & POSITION_MASK), self._compute(block, work)
        if not work.fatal:
            try:
                self._write(keys, stamps, result, [it.first + it.key for it in work.skipped])
            except (Damaged, FileNotFoundError):
                # The entry was cleared, and the next block begins it again.
                self._log = None
            except OSError as error:
                self._give_up(error)
        return result

    def _write(self, keys: np.ndarray, stamps: np.ndarray, result: Block, bad: list[int]) -> None:
        """A bad record is not noted, so that each run finds it and names it."""
        with self._lock:
            if self._bytes_left is None:
                self._bytes_left = self._store.make_room(self._entry.key, self._entry.expected_bytes)
                self._store.announce(self._entry.label, self._entry.expected_bytes)
        log, positions, size = self._opened(self._entry.label), keys & POSITION_MASK, 0
        assert log is not None
        if self._bytes_left < 0:
            raise no_room()
        # Seldom is a record dropped, and looking for one holds the GIL.
        is_kept = keys == result[KEY] if np.array_equal(keys, result[KEY]) else np.isin(keys, result[KEY])
        if count := int(is_kept.sum()):
            values = [_as_bytes(result[name][:count], field) for name, field in self._fields.items()]
            size += log.append(positions[is_kept], stamps[is_kept], values)
        if count < len(keys):
            is_dropped = ~is_kept & ~np.isin(keys, bad)
            if is_dropped.any():
                size += log.append(positions[is_dropped], stamps[is_dropped], None)
        self._bytes_left -= size

    def _give_up(self, error: OSError) -> None:
        with self._lock:
            if not self._gave_up:
                self._store.report_failure(self._entry.label, error)
            self._gave_up = True

    def release(self) -> None:
        self._log = None


def _is_raw(field: Field) -> bool:
    """Whether every value has the same number of bytes, and so needs no header."""
    return field.is_static and not field.is_text and 0 not in field.sizes


def _is_run_of_integers(field: Field) -> bool:
    """Whether it is a list of any length. Those are short and many, so they are stored and read a block at a time."""
    return field.is_integer and field.shape == (None,)


def _same_length(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray | None:
    """Stored runs as one array, if all have one length. Padded ones mostly do, and parsing each is far slower."""
    if not len(starts) or np.ptp(ends - starts):
        return None
    rows = np.lib.stride_tricks.sliding_window_view(data, ends[0] - starts[0])[starts]
    first = parse(rows[0].data)
    head = len(padded_parts(first)[0])
    if first.ndim != 1 or (rows[:, :head] != rows[0, :head]).any():
        return None
    return np.ascontiguousarray(rows[:, head : head + first.nbytes]).view(first.dtype)


def _as_bytes(values: Any, field: Field) -> Values:
    if _is_raw(field):
        return np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)
    if _is_run_of_integers(field) and isinstance(values, np.ndarray) and values.dtype == field.dtype and values.size:
        # Runs of one length share their header and their alignment.
        head, _, tail = padded_parts(values[0])
        data = np.ascontiguousarray(values).view(np.uint8)
        return np.hstack([np.tile(head, (len(data), 1)), data, np.tile(tail, (len(data), 1))])
    return [padded_parts(np.asarray(value, field.array_type)) for value in values]
