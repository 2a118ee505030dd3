"""Reads passes through tf.data for `pipe bench`, inside a graph, as training does."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator

import tensorflow as tf

from pipeline_cli.adapters.tensorflow.datasets import dataset_of
from pipeline_cli.adapters.tensorflow.devices import Placement
from pipeline_cli.adapters.tensorflow.failures import explaining
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.engine.order import Place
from pipeline_cli.engine.program import Program
from pipeline_cli.steps.blocks import KEY, Record
from pipeline_cli.tools.bench.passes import PassReader

_CHUNK_SECONDS = 0.2  # inside the graph, between updates of the progress bar


def dataset_pass(program: Program, placement: Placement) -> PassReader:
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

    def read() -> Iterator[tuple[int, int]]:
        records.assign(0)
        size.assign(0)
        iterator, most = iter(dataset), 1
        with explaining(), contextlib.suppress(tf.errors.OutOfRangeError):
            while True:
                began = time.perf_counter()
                advance(iterator, tf.constant(most))
                if time.perf_counter() - began < _CHUNK_SECONDS / 4:
                    most *= 4
                yield int(records), int(size)
        yield int(records), int(size)

    return read


def _numbers_only(record: Record) -> Record:
    """Text cannot be copied to a GPU."""
    return {name: value for name, value in record.items() if value.dtype != tf.string}


def _bytes(value: Tensor) -> Tensor:
    if value.dtype == tf.string:
        return tf.reduce_sum(tf.cast(tf.strings.length(value), tf.int64))
    return tf.size(value, tf.int64) * value.dtype.size
