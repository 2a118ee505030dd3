"""Writes a stream into the store while it is first read, and reads it from there afterwards."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

import numpy as np
import tensorflow as tf

from pipeline_cli.accents import as_on_disk
from pipeline_cli.diagnostics import Diagnostic, notices, size_text
from pipeline_cli.passes.store_prefix import opened_fields
from pipeline_cli.plan.plan import Plan
from pipeline_cli.runtime.failures import ErrorLog
from pipeline_cli.store.entries import FORMAT_VERSION, DiskDraft, Entry
from pipeline_cli.store.fingerprints import digest, digest_array, stamp_files
from pipeline_cli.store.shelf import Store
from pipeline_cli.tables.columns import Text
from pipeline_cli.tables.stored import ColumnWriter, stored_column
from pipeline_cli.transforms.base import KEY, Dataset, Node, Record, Tensor
from pipeline_cli.transforms.packing import blank

# A pass that is abandoned leaves its draft behind, so only the newest few are kept.
_MOST_DRAFTS = 2


def _entry_key(plan: Plan, nodes: Sequence[Node], rows: np.ndarray, fields: Sequence[str]) -> str:
    """Covers the records, the steps, the types that they write, and the state of every file that the steps open."""
    files = []
    for node in nodes:
        root = os.fsencode(getattr(node.step, "root", None) or "")
        for name in (name for name in _may_name_files(node) if name in node.before.index):
            paths = dict.fromkeys(node.before.index[name]().take(rows).flat)
            files.append(stamp_files(as_on_disk(os.fsdecode(os.path.join(root, path))) for path in paths))
    steps = [(node.step.fingerprint(), node.scope.learned, node.scope.skip_errors, node.after.batch) for node in nodes]
    types = [{name: str(about) for name, about in node.written().items()} for node in nodes]
    seed = [plan.seed, [node.id for node in nodes]] if any(node.traits.random for node in nodes) else None
    return digest(
        FORMAT_VERSION, tf.__version__, plan.table.key, digest_array(rows), steps, types, seed, sorted(fields), files
    )


def _may_name_files(node: Node) -> list[str]:
    """A function may open whatever text it is given."""
    fields, traits = node.before.schema.fields, node.traits
    given = [name for name in fields if traits.takes == "element" and (traits.reads is None or name in traits.reads)]
    texts = [name for name in given if fields[name].is_text and fields[name].is_static and fields[name].role != "bytes"]
    return list(dict.fromkeys([*opened_fields(node), *texts]))


class Recording:
    """One entry of the store, which the first complete pass fills."""

    def __init__(
        self,
        plan: Plan,
        nodes: Sequence[Node],
        rows: np.ndarray,
        fields: Sequence[str],
        size: int,
        store: Store,
        log: ErrorLog,
    ) -> None:
        self.entry: Entry | None = None
        self._store, self._log, self._covered, self._expected_bytes = store, log, rows, size
        self._key, self._steps = _entry_key(plan, nodes, rows, fields), {node.id for node in nodes}
        steps = " + ".join(node.step.name for node in nodes) or "reading"
        self._label = f"{plan.split} of '{plan.name}' after {steps}"
        self._passes: dict[int, tuple[DiskDraft, ColumnWriter]] = {}
        self._rows: dict[int, int] = {}
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self._gave_up, self._announced = not store.enabled, False

    @property
    def length(self) -> int:
        assert self.entry is not None
        return len(stored_column(self.entry, KEY))

    def is_ready(self) -> bool:
        """Another run may finish the entry at any time."""
        self.entry = self.entry or self._store.open(self._key)
        for position, step, fault in self.entry.facts["skipped"] if self.entry else ():
            self._log.skip(position, step, Diagnostic(**fault))
        return self.entry is not None

    def either(self, read: Callable[[], Dataset], fill: Callable[[], Dataset]) -> Dataset:
        if self.is_ready():
            return read()
        return tf.cond(tf.reshape(tf.numpy_function(self.is_ready, [], tf.bool), []), read, fill)

    def tee(self, blocks: Dataset, names: Sequence[str], total: Tensor) -> Dataset:
        """Passes the blocks on. The entry is done at `total` rows, or else where the stream ends."""
        number = tf.numpy_function(self._begin, [], tf.int64)

        def write(pass_number: np.ndarray, rows: np.ndarray, *arrays: np.ndarray) -> bool:
            return self._write(int(pass_number), int(rows), dict(zip([KEY, *names], arrays, strict=True)))

        def passing(block: Record) -> Record:
            done = tf.numpy_function(write, [number, total, *(block[name] for name in (KEY, *names))], tf.bool)
            with tf.control_dependencies([done]):
                return block | {KEY: tf.identity(block[KEY])}

        def ending(_: Tensor) -> Tensor:
            return tf.reshape(tf.numpy_function(lambda it: self._commit(int(it)) and False, [number], tf.bool), [])

        nothing = blank(blocks.element_spec)
        ended = tf.data.Dataset.from_tensors(nothing).filter(ending)
        return blocks.map(passing).concatenate(ended)

    def _begin(self) -> np.int64:
        with self._lock:
            number = next(self._numbers)
            self._rows[number] = 0
            for old in list(self._rows)[:-_MOST_DRAFTS]:
                self._abandon(old)
        return np.int64(number)

    def _abandon(self, number: int) -> None:
        self._rows.pop(number, None)
        if number in self._passes:
            self._passes.pop(number)[0].abandon()

    def _write(self, number: int, total: int, arrays: Mapping[str, np.ndarray]) -> bool:
        with self._lock:
            if self._gave_up or number not in self._rows:
                return False
            try:
                writer = self._writer(number)
                for name, array in arrays.items():
                    is_text = array.dtype == object
                    writer.append(
                        name,
                        Text.coded(np.arange(array.size).reshape(array.shape), array.ravel()) if is_text else array,
                    )
            except OSError as error:
                return self._give_up(number, error)
            self._rows[number] += len(arrays[KEY])
            is_complete = self._rows[number] == total
        return self._commit(number) if is_complete else True

    def _writer(self, number: int) -> ColumnWriter:
        if number not in self._passes:
            draft = self._store.draft(self._key, self._label, self._expected_bytes)
            self._passes[number] = draft, ColumnWriter(draft)
            if not self._announced:
                self._announced = True
                notices.info(
                    "Storing %s (about %s) in %s", self._label, size_text(self._expected_bytes), self._store.root
                )
        return self._passes[number][1]

    def _commit(self, number: int) -> bool:
        with self._lock:
            if number not in self._passes:
                return False
            draft = self._passes[number][0]
            try:
                entry = draft.commit({"skipped": self._skipped()})
            except OSError as error:
                return self._give_up(number, error)
            self.entry = self.entry or entry
            self._abandon(number)
        self._store.evict(self._store.budget)
        return True

    def _skipped(self) -> list[object]:
        """The bad records that the entry lacks, which later runs must still report."""
        faults = {position: it for position, it in dict(self._log.skipped).items() if it[0] in self._steps}
        positions = np.intersect1d(np.array(list(faults), np.int64), self._covered).tolist()
        return [[position, faults[position][0], asdict(faults[position][1])] for position in positions]

    def _give_up(self, number: int, error: OSError) -> bool:
        self._gave_up = True
        self._abandon(number)
        self._store.report_failure(self._label, error)
        return False
