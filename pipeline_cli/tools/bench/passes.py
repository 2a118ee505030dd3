"""Times whole passes over a dataset."""

from __future__ import annotations

import collections
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import psutil
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.datasets import dataset_of
from pipeline_cli.adapters.tensorflow.devices import Placement
from pipeline_cli.adapters.tensorflow.failures import explaining
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.engine.order import Place
from pipeline_cli.engine.program import Program
from pipeline_cli.steps.blocks import KEY, Record

_CHUNK_SECONDS = 0.2  # inside the graph, between updates of the progress bar


@dataclass(frozen=True)
class Pass:
    """The timings of one whole pass over a split."""

    records: int
    seconds: float
    records_per_second: float
    megabytes_per_second: float
    seconds_to_first_batch: float


@contextlib.contextmanager
def watching_memory() -> Iterator[list[int]]:
    """Its one item is the most memory in use so far, mapped files aside."""
    process, done, peak = psutil.Process(), threading.Event(), [0]

    def watch() -> None:
        while True:
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - getattr(memory, "shared", 0))
            if done.wait(0.05):
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def time_passes(program: Program, placement: Placement, epochs: int, progress: Callable[[int], None]) -> list[Pass]:
    starts = map(Place, itertools.count()).__next__
    dataset = placement.feeding(dataset_of(program, starts, _numbers_only if placement.kind == "gpu" else dict))
    records, size = tf.Variable(0, dtype=tf.int64), tf.Variable(0, dtype=tf.int64)

    @tf.function(autograph=False)
    def advance(iterator: Iterator[Record], most: Tensor) -> None:
        def consume(done: Tensor) -> list[Tensor]:
            element = next(iterator)
            records.assign_add(tf.size(element.pop(KEY), tf.int64))
            if element:
                size.assign_add(tf.add_n(list(map(_bytes, element.values()))))
            return [done + 1]

        tf.while_loop(lambda done: done < most, consume, [0], parallel_iterations=1)

    advance.get_concrete_function(iter(dataset), tf.constant(1))
    results: list[Pass] = []
    for _ in range(epochs):
        records.assign(0)
        size.assign(0)
        start, first, most = time.perf_counter(), None, 1
        iterator = iter(dataset)
        with explaining(), contextlib.suppress(tf.errors.OutOfRangeError):
            while True:
                began = time.perf_counter()
                advance(iterator, tf.constant(most))
                first = first or time.perf_counter() - start
                if time.perf_counter() - began < _CHUNK_SECONDS / 4:
                    most *= 4
                progress(sum(done.records for done in results) + int(records))
        seconds, count = time.perf_counter() - start, int(records)
        results.append(Pass(count, seconds, count / seconds, int(size) / 1e6 / seconds, first or seconds))
        if len(results) == 1 and epochs > 1:
            # The store may take several passes to fill. Those are not timed, so the later ones show the usual speed.
            for epoch in range(1, program.plan.filling_passes):
                collections.deque(program.blocks(Place(epoch)), 0)
    return results


def _numbers_only(record: Record) -> Record:
    """Text cannot be copied to a GPU."""
    return {name: value for name, value in record.items() if value.dtype != tf.string}


def _bytes(value: Tensor) -> Tensor:
    if value.dtype == tf.string:
        return tf.reduce_sum(tf.cast(tf.strings.length(value), tf.int64))
    return tf.size(value, tf.int64) * value.dtype.size
