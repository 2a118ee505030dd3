"""Times a plan: whole passes, and then each of its steps alone."""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import psutil
import tensorflow as tf

from pipeline_cli import passes
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.sizes import record_bytes
from pipeline_cli.runtime.devices import Placement
from pipeline_cli.runtime.engine import Engine
from pipeline_cli.runtime.lowering import Lowering, plain_python
from pipeline_cli.runtime.reading import epoch_keys, fields_read, read_source
from pipeline_cli.transforms.base import KEY, Dataset, Record, Stream, Tensor

_SAMPLE_BYTES, _SAMPLE_RECORDS, _COSTLY_SAMPLE_RECORDS = 2**27, 2**16, 256
_CHUNK_SECONDS = 0.2


@dataclass(frozen=True)
class Pass:
    records: int
    seconds: float
    records_per_second: float
    megabytes_per_second: float
    seconds_to_first_batch: float


@dataclass(frozen=True)
class Stage:
    step: str
    microseconds_per_record: float
    share: float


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


def time_passes(lowering: Lowering, placement: Placement, epochs: int, progress: Callable[[int], None]) -> list[Pass]:
    dataset = placement.feeding(
        lowering.dataset(itertools.count().__next__, _numbers_only if placement.kind == "gpu" else dict)
    )
    records, size = tf.Variable(0, dtype=tf.int64), tf.Variable(0, dtype=tf.int64)

    @tf.function(autograph=False)
    def advance(iterator: Iterator[Record], most: Tensor) -> None:
        def consume(done: Tensor) -> list[Tensor]:
            element = next(iterator)
            records.assign_add(tf.size(element.pop(KEY), tf.int64))
            size.assign_add(tf.add_n(list(map(_bytes, element.values()))) if element else 0)
            return [done + 1]

        tf.while_loop(lambda done: done < most, consume, [0], parallel_iterations=1)

    advance.get_concrete_function(iter(dataset), tf.constant(1))
    results: list[Pass] = []
    for _ in range(epochs):
        records.assign(0)
        size.assign(0)
        start, first, most = time.perf_counter(), None, 1
        iterator = iter(dataset)
        with lowering.log.explaining(), contextlib.suppress(tf.errors.OutOfRangeError):
            while True:
                began = time.perf_counter()
                advance(iterator, tf.constant(most))
                first = first or time.perf_counter() - start
                most *= 4 if time.perf_counter() - began < _CHUNK_SECONDS / 4 else 1
                progress(sum(done.records for done in results) + int(records))
        seconds, count = time.perf_counter() - start, int(records)
        results.append(Pass(count, seconds, count / seconds, int(size) / 1e6 / seconds, first or seconds))
    return results


def _numbers_only(record: Record) -> Record:
    """Text cannot be copied to a GPU."""
    return {name: value for name, value in record.items() if value.dtype != tf.string}


def _bytes(value: Tensor) -> Tensor:
    if value.dtype == tf.string:
        return tf.reduce_sum(tf.cast(tf.strings.length(value), tf.int64))
    return tf.size(value, tf.int64) * value.dtype.size


@plain_python
def time_stages(engine: Engine, plan: Plan, *, optimize: bool) -> list[Stage]:
    """The cost of each step in a first pass, on a sample of its own input held in memory."""
    plan = passes.optimize(plan.without_store()) if optimize else plan
    nodes = [replace(node, fused=node.fused and node.traits.kind == "batch") for node in plan.nodes]
    nodes = [node for node in nodes if node.traits.kind not in ("prefetch", "cache") and not node.traits.truncates]
    lowering, epoch = Lowering(plan, engine.planner.store, engine.log), tf.constant(0, tf.int64)
    costs: dict[str, float] = {}
    with engine.log.explaining():
        keys = epoch_keys(plan, lowering)(epoch)
        for node in plan.on_positions:
            alone = epoch_keys(replace(plan, on_positions=(node,)), lowering)
            costs[_label(costs, node.step.name)] = _best(lambda alone=alone: alone(epoch)) / max(len(plan.rows), 1)  # type: ignore[misc]
        widest = max(record_bytes(plan, flow) for flow in (plan.source, *(node.after for node in nodes)))
        most = _COSTLY_SAMPLE_RECORDS if any(node.traits.costly for node in nodes) else _SAMPLE_RECORDS
        keys = keys[: max(1, min(most, _SAMPLE_BYTES // max(widest, 1)))]
        count = max(len(keys), 1)
        sample = read_source(plan, keys, plan.block, engine.log)
        costs["read"] = _marginal(lambda times: sample.repeat(times)) / count
        for group, stage in lowering.stages(fields_read(plan), nodes):
            held = sample.cache()
            _drain(held)
            name = _label(costs, group[0].step.name) if group else "read"
            costs[name] = costs.get(name, 0) + _stage_seconds(stage, held, epoch) / count
            sample = stage(lambda _, held=held: held)(epoch)  # type: ignore[misc]
    total = sum(costs.values()) or 1
    return [Stage(name, seconds * 1e6, seconds / total) for name, seconds in costs.items()]


def _label(taken: dict[str, float], name: str) -> str:
    return name if name not in taken else f"{name} ({sum(other.startswith(name) for other in taken) + 1})"


def _stage_seconds(stage: Callable[[Stream], Stream], held: Dataset, epoch: Tensor) -> float:
    return max(0.0, _marginal(lambda times: stage(lambda _: held.repeat(times))(epoch)) - _marginal(held.repeat))


def _marginal(repeated: Callable[[int], Dataset]) -> float:
    """Seconds for one more pass over a sample, which leaves out the cost of starting."""
    once = repeated(1)
    short = _best(lambda: _drain(once))
    times = 1 + min(20, math.ceil(_CHUNK_SECONDS / 2 / short))
    often = repeated(times)
    return max(0.0, _best(lambda: _drain(often)) - short) / (times - 1)


def _drain(dataset: Dataset) -> None:
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    dataset.with_options(options).reduce(0, lambda count, _: count + 1)


def _best(work: Callable[[], object]) -> float:
    times = []
    for _ in range(2):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
