"""Times whole passes over a dataset."""

from __future__ import annotations

import collections
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from pipeline_cli.engine.order import Place
from pipeline_cli.engine.program import Program
from pipeline_cli.steps.blocks import KEY

# Reads the next epoch. Now and then, and at the end, it gives the records and the bytes so far.
PassReader = Callable[[], Iterator[tuple[int, int]]]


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


def time_passes(program: Program, read_pass: PassReader, epochs: int, progress: Callable[[int], None]) -> list[Pass]:
    results: list[Pass] = []
    for _ in range(epochs):
        start, first, totals = time.perf_counter(), None, (0, 0)
        for totals in read_pass():
            first = first or time.perf_counter() - start
            progress(sum(done.records for done in results) + totals[0])
        seconds, (count, size) = time.perf_counter() - start, totals
        results.append(Pass(count, seconds, count / seconds, size / 1e6 / seconds, first or seconds))
        if len(results) == 1 and epochs > 1:
            # The store may take several passes to fill. Those are not timed, so the later ones show the usual speed.
            for epoch in range(1, program.plan.filling_passes):
                collections.deque(program.blocks(Place(epoch)), 0)
    return results


def engine_pass(program: Program) -> PassReader:
    """Reads the engine's blocks themselves, with no framework."""
    epochs = itertools.count()

    def read() -> Iterator[tuple[int, int]]:
        records = size = 0
        for block in program.blocks(Place(next(epochs))):
            records += sum(map(np.size, block[KEY])) if isinstance(block[KEY], list) else block[KEY].size
            size += sum(_bytes(values) for name, values in block.items() if name != KEY)
            yield records, size

    return read


def _bytes(values: Any) -> int:
    """Of an array, a list of arrays that differ in shape, or a text."""
    if isinstance(values, bytes):
        return len(values)
    if isinstance(values, list) or values.dtype == object:
        return sum(map(_bytes, values if isinstance(values, list) else values.flat))
    return int(values.nbytes)
