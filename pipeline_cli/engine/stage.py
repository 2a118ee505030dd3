"""A stage is the part of a program that runs in parallel.

A program is a plan that is ready to run. Records pass through it in blocks: dicts of arrays, with a row for each
element. Each record has a key, an integer whose high bits hold its epoch, and whose low bits its position in the
source. An op is a function from a block to a block, made of the kernels of neighbouring steps.
"""

from __future__ import annotations

import functools
import itertools
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np

from pipeline_cli.core import buffers
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.core.threads import Latch, Threads
from pipeline_cli.engine.bad_records import ErrorLog, RecordFailure
from pipeline_cli.engine.work import Op, Work, allocate_new
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import (
    EPOCH_SHIFT,
    KEY,
    Allocator,
    Block,
    concatenate,
    first_keys,
    length,
    select,
    uniform_runs,
)
from pipeline_cli.steps.kernels import RecordError

# Long enough to outweigh a part's own cost, and short enough for threads to share one batch.
_PART_SECONDS = 0.06
_FIRST_PART_RECORDS = 4  # few, so that slow steps give a result, and are timed, soon
_PARTS_PER_THREAD = 3  # under way at once, so that no thread waits for the consumer


class _Stacks(Protocol):
    """The step of a node whose kind is `stack`."""

    def stacked(self, block: Block, size: int, empty: Allocator, /) -> Iterable[Block]: ...


@dataclass(frozen=True)
class Stacking:
    """How a stage that is given batches of keys ends: `node` stacks the records, and `then` takes the batches."""

    node: Node
    then: Op
    # The large fields of one shape, which all parts of a batch write into one array.
    shared: frozenset[str]


class Stage:
    """Calls one op on threads, a little ahead of the consumer, and gives the results in order.

    It cuts the incoming blocks into jobs, and a job that is a large batch into parts, one for each call. It times the
    calls, and sizes later parts by that. Bad records are reported in the order of the records, whichever thread met
    them first.
    """

    def __init__(
        self, op: Op, most_records: int, log: ErrorLog, *, is_slow: bool, stacking: Stacking | None = None
    ) -> None:
        """The op is given at most `most_records` at once, and at first only a few if it `is_slow`."""
        self.op, self.stacking, self._most_records, self._log = op, stacking, most_records, log
        self.part_size = min(most_records, _FIRST_PART_RECORDS) if is_slow else most_records
        self._is_size_a_guess = is_slow

    def blocks(self, upstream: Iterable[Block], threads: Threads, ahead: int, patience: int | None) -> Iterator[Block]:
        """Works on at least `ahead` records that have not been asked for.

        An endless stream has a `patience`: the number of epochs with no result after which it ends.
        """
        empty_since = None
        for job in self._started(upstream, threads, ahead):
            threads.wait(job.done)
            for failure in job.skipped:
                self._log.skip_failed(failure)
            yield from job.results
            if isinstance(job.failure, RecordFailure):
                raise self._log.error_for(job.failure)
            if job.failure:
                raise job.failure
            if job.results or patience is None:
                empty_since = None
                continue
            # If the steps drop every record of several epochs in a row, an endless stream would never give any.
            epochs = job.keys >> EPOCH_SHIFT
            empty_since = epochs.max() if empty_since is None else empty_since
            if epochs.min() > empty_since + patience:
                return

    def _started(self, upstream: Iterable[Block], threads: Threads, ahead: int) -> Iterator[_Job]:
        """Starts jobs ahead, and gives the oldest whenever it is done or enough are under way."""
        pending: deque[_Job] = deque()
        parts = records = added = 0
        try:
            for block in self._cut(upstream):
                job = _Job(self, block, threads)
                pending.append(job)
                parts, records, added = parts + job.parts, records + job.records, added + 1
                if self._is_size_a_guess and parts > _PARTS_PER_THREAD * threads.count:
                    # The threads have enough to do, and more parts of the first, small size would only cost time.
                    threads.wait(pending[0].has_timing)
                # A finished job is given at once, but only after two more have started, so the queue still fills.
                while pending and (
                    not threads.count
                    or (added > 1 and pending[0].done.is_set())
                    or (parts > _PARTS_PER_THREAD * threads.count and records - pending[0].records >= ahead)
                ):
                    parts, records, added = parts - pending[0].parts, records - pending[0].records, 0
                    yield pending.popleft()
        except PipeError:
            # What came before the failure is still due.
            yield from pending
            raise
        while pending:
            yield pending.popleft()

    def _cut(self, upstream: Iterable[Block]) -> Iterator[Block]:
        for whole in upstream:
            runs = uniform_runs(whole) if self.stacking else [whole]
            for block in runs:
                start, records_each = 0, np.size(block[KEY][0])
                # The part size is read anew each time, since the threads keep adjusting it.
                while start < length(block):
                    end = start + max(1, self.part_size // records_each)
                    yield select(block, slice(start, end))
                    start = end

    def adjust_part_size(self, records: int, seconds: float, slow_seconds: float) -> None:
        """Sizes later parts so that their slow steps take long enough to outweigh the rest."""
        wanted = max(_PART_SECONDS, 4 * (seconds - slow_seconds))
        self.part_size = max(1, min(self._most_records, int(records * wanted / max(slow_seconds, 1e-9))))
        self._is_size_a_guess = False


class _Job:
    """The work on some elements, or on one batch in several parts. The thread that ends last joins the parts."""

    def __init__(self, stage: Stage, block: Block, threads: Threads) -> None:
        self.done, self.has_timing, self.keys = Latch(), Latch(), first_keys(block)
        self.results: list[Block] = []
        self.skipped: list[RecordFailure] = []
        self.failure: RecordFailure | BaseException | None = None
        self._stage, self._threads, self._lock = stage, threads, threading.Lock()
        self._batch_size = np.size(block[KEY][0])
        self.records = length(block) * self._batch_size
        self.parts = self._unfinished = -(-self.records // stage.part_size) if stage.stacking else 1
        self._arrays: Block = {}
        self._outcomes: list[Any] = [None] * self.parts
        if stage.stacking:
            block = {name: values.reshape(-1) for name, values in block.items()}
        bounds = [length(block) * number // self.parts for number in range(self.parts + 1)]
        for number, (start, end) in enumerate(itertools.pairwise(bounds)):
            threads.submit(functools.partial(self._run, number, select(block, slice(start, end)), start))

    def _run(self, number: int, block: Block, start: int) -> None:
        try:
            self._outcomes[number] = self._part(block, start)
        except BaseException as error:
            self._outcomes[number] = error
        with self._lock:
            if not self.has_timing.is_set():
                self.has_timing.set()
            self._unfinished -= 1
            if self._unfinished:
                return
        try:
            self._finish()
        except BaseException as error:
            self.failure = error
        self._outcomes, self._arrays = [], {}
        self.done.set()

    def _part(self, block: Block, start: int) -> tuple[Block, Work]:
        stage, began, work = self._stage, time.perf_counter(), Work(self._threads)
        shared = stage.stacking.shared if stage.stacking and self.parts > 1 else frozenset()

        def allocate(name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
            if name not in shared:
                return buffers.empty(shape, dtype)
            with self._lock:
                if name not in self._arrays:
                    self._arrays[name] = buffers.empty((self.records, *shape[1:]), dtype)
                return self._arrays[name][start : start + shape[0]]

        work.allocate_final = allocate
        result = stage.op(block, work)
        if length(result):
            for name in shared:
                values = result.pop(name)
                # NumPy copies nothing where the values lie there already.
                allocate(name, (len(values), *values[0].shape), values[0].dtype)[...] = values
        records = length(block) * (1 if stage.stacking else self._batch_size)
        stage.adjust_part_size(records, time.perf_counter() - began, work.slow_seconds)
        # The closure would tie the job, and so its arrays, into a reference cycle.
        work.allocate_final = allocate_new
        return result, work

    def _finish(self) -> None:
        parts = []
        for outcome in self._outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
            block, work = outcome
            if length(block):
                parts.append(block)
            self.skipped += work.skipped
            if work.fatal:
                self.failure = work.fatal
                break
        stacking = self._stage.stacking
        if stacking is None:
            self.results = parts
        elif count := sum(map(length, parts)) // self._batch_size * self._batch_size:
            block = concatenate(parts, buffers.empty) | self._arrays
            self._stack(block if count == self.records else select(block, slice(count)), stacking)

    def _stack(self, block: Block, stacking: Stacking) -> None:
        step, work = cast(_Stacks, stacking.node.step), Work(self._threads)
        try:
            for batches in step.stacked(block, self._batch_size, buffers.empty):
                result = stacking.then(batches, work)
                if length(result):
                    self.results.append(result)
                if work.fatal:
                    break
        except RecordError as cause:
            work.fatal = RecordFailure(stacking.node, cause.key or 0, cause)
        self.failure = work.fatal or self.failure
