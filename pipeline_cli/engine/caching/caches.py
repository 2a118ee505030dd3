"""Keeps one whole pass, in order, for a `cache` step that the store of single records cannot replace."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from pipeline_cli.compiler.passes.store_prefix import opened_fields
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sizes import record_bytes
from pipeline_cli.core.diagnostics import Diagnostic, notices
from pipeline_cli.engine.bad_records import ErrorLog
from pipeline_cli.engine.caching.entry_keys import path_columns, steps_key, steps_label
from pipeline_cli.io.locations.access import stamp_files
from pipeline_cli.io.store.entries import DiskDraft, Entry
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.stored import ColumnWriter, stored_column
from pipeline_cli.steps.base import Node, ReadPass
from pipeline_cli.steps.blocks import KEY, Block, pack, unpack


def cache_for(plan: Plan, cache: Node, store: Store, log: ErrorLog) -> InMemory | OnDisk:
    if not (cache.traits.persists and plan.store_budget) or cache.before.count.size is None:
        return InMemory()
    before = [*plan.on_positions, *plan.stored, *itertools.takewhile(lambda it: it.id != cache.id, plan.nodes)]
    if unknown := [name for node in before for name in opened_fields(node) if name not in node.before.index]:
        message = "Caching in memory: only running tells which files '%s' names, so edits could be missed."
        notices.warning(message, unknown[0])
        return InMemory()
    return OnDisk(plan, before, cache, store, log)


class InMemory:
    """Holds the blocks of the first pass that is read to its end."""

    def __init__(self) -> None:
        self._blocks: list[Block] | None = None

    def blocks(self, first: ReadPass) -> Iterator[Block]:
        if self._blocks is not None:
            yield from self._blocks
            return
        held = []
        for block in first():
            # Keys that are held would keep the working copies of their shards.
            own = block | {KEY: block[KEY].copy()}
            held.append({name: _read_only(values) for name, values in own.items()})
            yield held[-1]
        self._blocks = held

    def release(self) -> None:
        self._blocks = None


def _read_only(values: np.ndarray | list[np.ndarray]) -> object:
    """A read-only view tells the loader that its caller must get a copy."""
    if isinstance(values, list):
        return list(map(_read_only, values))
    view = values.view()
    view.flags.writeable = False
    return view


class OnDisk:
    """Writes the blocks of the first pass to the store, where later runs find them too."""

    def __init__(self, plan: Plan, before: list[Node], cache: Node, store: Store, log: ErrorLog) -> None:
        files = [
            stamp_files(paths.addresses(dict.fromkeys(paths.column.take(plan.rows).flat)))
            for paths in path_columns(before)
        ]
        self._key = digest("cache", steps_key(plan, before, cache.passed_on()), digest_array(plan.rows), files)
        self._label = f"{plan.split} of {steps_label(plan, [it for it in before if it.traits.kind != 'stack'])}"
        records = cache.before.count.bound * int(np.prod(cache.before.batch_sizes))
        self._expected_bytes = records * record_bytes(plan, cache.before, cache.passed_on())
        self._rows, self._steps, self._store, self._log = plan.rows, {node.id for node in before}, store, log
        self._entry: Entry | None = None
        self._gave_up = self._announced = False

    def blocks(self, first: ReadPass) -> Iterator[Block]:
        # Another run may finish the entry at any time.
        self._entry = self._entry or self._store.open(self._key)
        if self._entry:
            return self._read(self._entry)
        return first() if self._gave_up else self._written(first())

    def _read(self, entry: Entry) -> Iterator[Block]:
        for position, step, found in entry.facts["skipped"]:
            self._log.skip(position, step, Diagnostic(**found))
        for number in range(entry.facts["blocks"]):
            column = stored_column(entry, "blocks")
            assert isinstance(column, Text)
            row = slice(number, number + 1)
            yield unpack(*column.data.spans(column.starts[row], column.ends[row]))

    def _written(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Passes the blocks on as it stores them. If the disk fails, the rest still come."""
        draft: DiskDraft | None = None
        # The block that was being written when the disk failed.
        held: list[Block] = []
        try:
            draft = self._store.draft(self._key, self._label, self._expected_bytes)
            if not self._announced:
                self._announced = True
                self._store.announce(self._label, self._expected_bytes)
            writer, count = ColumnWriter(draft), 0
            for block in blocks:
                held, count = [block], count + 1
                writer.append("blocks", Text.coded(np.zeros(1, np.int64), [pack(block)]))
                yield held.pop()
            self._entry = draft.commit({"blocks": count, "skipped": self._skipped()})
            self._store.evict(self._store.budget)
        except OSError as error:
            self._gave_up = True
            self._store.report_failure(self._label, error)
        finally:
            if draft:
                draft.abandon()
        yield from itertools.chain(held, blocks)

    def _skipped(self) -> list[object]:
        """The bad records that the entry lacks, which later runs must still report."""
        # Other iterations may add to the log meanwhile.
        skipped = dict(self._log.skipped)
        bad = {position: [step, asdict(found)] for position, (step, found) in skipped.items() if step in self._steps}
        positions = np.intersect1d(np.array(list(bad), np.int64), self._rows).tolist()
        return [[position, *bad[position]] for position in positions]

    def release(self) -> None:
        self._entry = None
