"""Finds the records that `dedupe` leaves out, where that takes too long for the planner, and keeps the answer."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pipeline_cli.compiler.passes.common import is_recordwise
from pipeline_cli.compiler.plan.duplicates import is_indexed
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import SpecError, notices
from pipeline_cli.core.threads import thread_count
from pipeline_cli.engine.caching.entry_keys import steps_label
from pipeline_cli.engine.expanding import reading_key
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.engine.program import Program
from pipeline_cli.io.locations.access import stamp_files
from pipeline_cli.io.store.entries import Draft, Entry
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.store.transient import TransientStore
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.hashing import hash_bytes
from pipeline_cli.steps.base import Node, Scope
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block, length, values_at
from pipeline_cli.steps.decode import path_of
from pipeline_cli.steps.duplicates.dedupe import Dedupe
from pipeline_cli.steps.duplicates.likeness import Likeness
from pipeline_cli.steps.duplicates.repeats import Signatures, combined, repeated_positions, value_hashes
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import bytes_of

ProgramOf = Callable[[Plan], Program]
# A block that is taken from the index stays within both limits, unless it is one record.
_RECORDS_AT_ONCE = 2**16
_BYTES_AT_ONCE = 2**24
# So many files are held by a thread while it sketches them.
_FILES_AT_ONCE = 8


def each_record_once(plan: Plan, names: Sequence[str], program_of: ProgramOf) -> Iterator[Block]:
    """These fields of every record that the plan could give in any epoch, in the order of their positions."""
    flow = plan.result
    rows = np.unique(flow.fit_rows)
    if not is_indexed(plan, names):
        nodes = tuple(node for node in plan.nodes if is_recordwise(node) or node.traits.kind == "expand")
        result = flow.removing(flow.schema.fields.keys() - names).thinned()
        yield from program_of(replace(plan, nodes=nodes, result=result, pending=None, only=rows).locally()).blocks()
        return
    columns, fields = {name: flow.index[name]() for name in names}, flow.schema.fields
    for start in range(0, len(rows), _RECORDS_AT_ONCE):
        some = rows[start : start + _RECORDS_AT_ONCE]
        sizes = np.full(len(some), sum(fields[name].nbytes for name in names))
        for column in columns.values():
            if isinstance(column, Text):
                codes = column.codes[some].reshape(len(some), -1)
                sizes += (column.ends[codes] - column.starts[codes]).sum(1, np.int64)
        for part in np.split(some, np.flatnonzero(np.diff(np.cumsum(sizes) // _BYTES_AT_ONCE)) + 1):
            yield {KEY: part} | {name: values_at(column, fields[name], part) for name, column in columns.items()}


def find_repeats(step: Dedupe, plans: Sequence[Plan], store: Store, program_of: ProgramOf) -> np.ndarray:
    """The positions that the step leaves out after the first plan. The others are held out. Raises SpecError."""
    step = step.model_copy(update={"fields": step.compared(plans[0].result)})
    for plan in plans:
        if absent := [name for name in step.compared(plan.result) if name not in plan.result.schema.fields]:
            message = f"{plan.split} has no field '{absent[0]}' here, so train cannot be compared with it"
            raise SpecError("unknown-field", message, "Name `fields` that every split has.")
    likeness, alike = step.likeness(plans[0].result)
    splits = [_ComparedSplit(step, plan, likeness, alike, store, program_of) for plan in plans]

    def fill(draft: Draft) -> dict[str, Any]:
        own, *held_out = (split.signatures() for split in splits)
        draft.append("repeats", repeated_positions(own, held_out, likeness, step.near))
        return {}

    keys = [split.key for split in splits]
    key = digest("repeats", step.near, keys) if all(keys) else None
    return _remembered(store, key, f"the repeats in {splits[0].label}", fill).arrays["repeats"]


def _remembered(store: Store, key: str | None, label: str, fill: Callable[[Draft], dict[str, Any]]) -> Entry:
    return (store if key else TransientStore.on_disk_of(store)).remember(key or "", label, fill)


@dataclass(frozen=True)
class _ComparedSplit:
    """One split's plan up to `dedupe`, and the making of its signatures."""

    step: Dedupe
    plan: Plan
    likeness: Likeness | None
    # The fields that the likeness compares.
    alike: Sequence[str]
    store: Store
    program_of: ProgramOf

    @property
    def flow(self) -> Flow:
        return self.plan.result

    @property
    def label(self) -> str:
        return f"{self.plan.split} of {steps_label(self.plan, self.plan.nodes)}"

    @cached_property
    def _roots(self) -> Mapping[str, str | None]:
        return self.step.path_fields(self.flow)

    @cached_property
    def key(self) -> str | None:
        """None unless the same spec and files are sure to give the same signatures. Any `near` can share them."""
        flow, step = self.flow, self.step.model_copy(update={"near": None, "splits": None})
        node = Node(step, step.name, None, Scope(), flow, flow, step.traits(flow, Scope()))
        key = reading_key(self.plan, node)
        if not key or self.plan.table.may_change or not self._roots.keys() <= flow.index.keys():
            return None
        files = []
        for name, root in self._roots.items():
            values = values_at(flow.index[name](), flow.schema.fields[name], flow.fit_rows)
            files.append(stamp_files(file for value in values for file in _addresses(root, value)))
        return digest("signatures", key, files, self.likeness and self.likeness.name, list(self.alike))

    def signatures(self) -> Signatures:
        arrays = _remembered(self.store, self.key, f"the hashes of {self.label}", self._fill).arrays
        return Signatures(**arrays) if arrays else Signatures(np.zeros(0, np.int64), np.zeros(0, np.uint64))

    def _fill(self, draft: Draft) -> dict[str, Any]:
        notices.info("Reading %s once to find the records that 'dedupe' leaves out", self.plan.split)
        names = self.step.compared(self.flow)
        with ThreadPoolExecutor(thread_count()) as threads:
            for block in filter(length, each_record_once(self.plan, names, self.program_of)):
                hashes = {name: self._hashes(name, block[name]) for name in names}
                draft.append("positions", block[KEY] & POSITION_MASK)
                draft.append("hashes", combined(list(hashes.values()), length(block)))
                if self.likeness:
                    equal = [hashes[name] for name in names if name not in self.alike]
                    draft.append("groups", combined(equal, length(block)))
                    records = list(zip(*(block[name] for name in self.alike), strict=True))
                    size = _FILES_AT_ONCE if self._roots else -(-len(records) // thread_count())
                    tasks = (records[start : start + size] for start in range(0, len(records), size))
                    draft.append("sketches", np.concatenate(list(threads.map(self._sketches, tasks))))
        return {}

    def _hashes(self, name: str, values: Any) -> np.ndarray:
        if name not in self._roots:
            return value_hashes(values)
        named = [_addresses(self._roots[name], value) for value in values]
        found = FileHashes(self.store).of(file for files in named for file in files)
        # Files that cannot be read are no copies of each other. They stay, for the step that opens them to report.
        digests = {file: hashed.sha256 if hashed else ascii(file).encode() for file, hashed in found.items()}
        return hash_bytes(b"".join(digests[file] for file in files) for files in named)

    def _sketches(self, records: Sequence[tuple[Any, ...]]) -> np.ndarray:
        assert self.likeness is not None
        if self._roots:
            records = [tuple(map(self._content, self.alike, record)) for record in records]
        return self.likeness.sketches(records)

    def _content(self, name: str, value: Any) -> Any:
        if name not in self._roots:
            return value
        with contextlib.suppress(ValueError):
            return bytes_of(path_of(self._roots[name], value)) if value else b""
        return b""


def _addresses(root: str | None, value: bytes | np.ndarray) -> list[str]:
    """Of one path or a list of them. An empty one is a gap."""
    return [path_of(root, path) for path in (value.flat if isinstance(value, np.ndarray) else [value]) if path]
