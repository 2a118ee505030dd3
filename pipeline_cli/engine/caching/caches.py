"""Keeps one whole pass, in order, for a `cache` step that the store of single records cannot replace."""

from __future__ import annotations

import contextlib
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
from pipeline_cli.io.store.entries import DiskDraft, Entry
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.stored import ColumnWriter, stored_column
from pipeline_cli.steps.base import Node, ReadPass
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block, pack, unpack


def cache_for(plan: Plan, cache: Node, store: Store, log: ErrorLog) -> InMemory | OnDisk:
    if not (cache.traits.persists and plan.store_budget) or cache.before.count.size is None:
        return InMemory()
    before = [*plan.on_positions, *plan.stored, *itertools.takewhile(lambda it: it.id != cache.id, plan.nodes)]
    nodes = [node for _, steps in _with_upstream(plan, before) for node in steps]
    if unknown := [name for node in nodes for name in opened_fields(node) if name not in node.before.index]:
        message = "Caching in memory: only running tells which files '%s' names, so edits could be missed."
        notices.warning(message, unknown[0])
        return InMemory()
    return OnDisk(plan, before, cache, store, log)


def _with_upstream(plan: Plan, nodes: list[Node]) -> Iterator[tuple[Plan, list[Node]]]:
    """Also the plans that it reads records from, such as a tile's images or a mix's parts, each with its nodes."""
    yield plan, nodes
    for other in itertools.chain.from_iterable(plan.upstream.values()):
        yield from _with_upstream(other, [*other.on_positions, *other.stored, *other.nodes])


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
        plans = list(_with_upstream(plan, before))
        files = [paths.stamp(it.rows) for it, nodes in plans for paths in path_columns(nodes)]
        upstream = [(steps_key(it, nodes, ()), digest_array(it.rows)) for it, nodes in plans[1:]]
        own = steps_key(plan, before, cache.passed_on())
        self._key = digest("cache", own, digest_array(plan.rows), files, *upstream)
        self._label = f"{plan.split} of {steps_label(plan, [it for it in before if it.traits.kind != 'stack'])}"
        records = cache.before.count.bound * int(np.prod(cache.before.batch_sizes))
        self._expected_bytes = records * record_bytes(plan, cache.before, cache.passed_on())
        self._plan, self._store, self._log = plan, store, log
        self._steps = {node.id for _, nodes in plans for node in nodes}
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
        with self._giving_up_on_failure():
            draft = self._store.draft(self._key, self._label, self._expected_bytes)
        if draft is None:
            yield from blocks
            return
        if not self._announced:
            self._announced = True
            self._store.announce(self._label, self._expected_bytes)
        writer, count = ColumnWriter(draft), 0
        try:
            # An OSError from the blocks themselves is no failure of the store, and must end the run.
            for block in blocks:
                count += 1
                with self._giving_up_on_failure():
                    writer.append("blocks", Text.coded(np.zeros(1, np.int64), [pack(block)]))
                yield block
                if self._gave_up:
                    break
            if not self._gave_up:
                with self._giving_up_on_failure():
                    self._entry = draft.commit({"blocks": count, "skipped": self._skipped()})
                    self._store.evict(self._store.budget)
        finally:
            draft.abandon()
        yield from blocks

    @contextlib.contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._gave_up = True
            self._store.report_failure(self._label, error)

    def _skipped(self) -> list[object]:
        """The bad records that the entry lacks, which later runs must still report."""
        # Other iterations may add to the log meanwhile.
        bad = [[at, step, asdict(it)] for at, (step, it) in dict(self._log.skipped).items() if step in self._steps]
        is_own = np.isin([at & POSITION_MASK for at, *_ in bad], self._plan.table.source_positions(self._plan.rows))
        return list(itertools.compress(bad, is_own))

    def release(self) -> None:
        self._entry = None
