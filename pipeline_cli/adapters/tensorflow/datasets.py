"""Wraps a program in a tf.data.Dataset, whose graph fetches its blocks through one NumPy function.

TensorFlow adopts the aligned buffers without a copy. tf.data costs time per element and per field, so small elements
cross many at once, and text crosses as codes.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops import map_op

from pipeline_cli.adapters.tensorflow import failures, interrupts, shutdown
from pipeline_cli.compiler.plan.sizes import record_bytes
from pipeline_cli.core import buffers
from pipeline_cli.core.diagnostics import PipeError, notices
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Dataset, Tensor
from pipeline_cli.engine.loader.ranks import PART_FIELDS
from pipeline_cli.engine.order import Place
from pipeline_cli.engine.program import Program
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.steps.blocks import KEY, Block, Record, elements, uniform_runs

# AutoGraph would rewrite the source of every function that is traced here, which takes longer than tracing.
without_autograph = tf.autograph.experimental.do_not_convert
# NumPy's functions, for tensors.
tensors = tf.experimental.numpy
# Takes a place, and `check_interrupt` by name.
Blocks = Callable[..., Iterator[Block]]
# Smaller elements cross into the graph many at a time, and are cut apart there.
_LARGE_ELEMENT_BYTES = 2**19


@without_autograph
def dataset_of(
    program: Program,
    start: Callable[[], Place],
    finish: Callable[[Record], Any] | None = None,
    *,
    whole: bool = True,
    parts: Blocks | None = None,
    for_user: bool = False,
) -> Dataset:
    """`start` is asked where each iteration begins, and `whole` promises that this is never within an epoch.

    `finish` makes an element of a record with its key. It may be given several, stacked. `parts` gives one
    machine's blocks, with their shares, in place of the program's.
    """
    plan, flow = program.plan, program.plan.result
    is_stacked = record_bytes(plan, flow) * math.prod(flow.batch_sizes) < _LARGE_ELEMENT_BYTES
    lead = (None, *flow.batch) if is_stacked else flow.batch
    fields = _fields_given(program)
    if parts:
        fields |= PART_FIELDS
    shapes = {name: None if field.shape is None else (*lead, *field.shape) for name, field in fields.items()}
    iterations = _Iterations(parts or program.blocks, start, fields, is_stacked, for_user)

    def fetch(token: Tensor) -> tuple[Tensor, ...]:
        more, *values = tf.numpy_function(iterations.fetch, [token], [tf.bool, *(it.dtype for it in fields.values())])
        more.set_shape([])
        return more, *values

    def shaped(_: Tensor, *values: Tensor) -> Any:
        record = dict(zip(fields, values, strict=True))
        for name, value in record.items():
            value.set_shape(shapes[name])
            if name in program.codes:
                text = plan.table.columns[name]
                assert isinstance(text, Text)
                record[name] = tf.gather(tf.constant(text.words(), tf.string), tf.cast(value, tf.int32))
        return finish(record) if finish else {name: record[name] for name in flow.schema.fields}

    # An iteration begins at the first read, which matters since Keras makes iterators that it never reads.
    tokens = map_on_reader_thread(tf.data.Dataset.range(1), lambda _: tf.py_function(iterations.begin, [], tf.int64))
    # TensorFlow never lets go of a Python function, and so not of the program either.
    weakref.finalize(tokens, program.release).atexit = False
    # A dataset inside `flat_map` is set up anew in each epoch, so that holds nothing but the token.
    repeated = tokens.flat_map(lambda token: tf.data.Dataset.from_tensors(token).repeat())
    fetched = map_on_reader_thread(repeated, fetch).take_while(lambda more, *_: more)
    dataset = map_on_reader_thread(fetched, shaped)
    if any(node.traits.kind == "prefetch" for node in plan.nodes):
        dataset = dataset.prefetch(2 if is_stacked else 1)
    if is_stacked:
        # `unbatch` would copy each element.
        dataset = dataset.flat_map(_one_by_one)
    if whole and flow.count.exact:
        size = tf.data.INFINITE_CARDINALITY if flow.count.size is None else flow.count.size
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(size))
    return interrupts.Interruptible(dataset.with_options(_options()))


def _one_by_one(*stacked: Any) -> Dataset:
    """tf.data spreads a tuple over the arguments, and passes anything else as one."""
    return tf.data.Dataset.from_tensor_slices(stacked if len(stacked) > 1 else stacked[0])


def map_on_reader_thread(dataset: Dataset, function: Callable[..., Any]) -> Dataset:
    """`map` would block one of TensorFlow's few inter-op threads, which a user's function and the model need."""
    return map_op._MapDataset(dataset, function, use_inter_op_parallelism=False, preserve_cardinality=True)


def _fields_given(program: Program) -> dict[str, Field]:
    """As they leave the program, which is before the steps that are left to the model's device."""
    plan = program.plan
    fields = {**plan.result.schema.fields, KEY: Field("int64")}
    for node in reversed(plan.on_device):
        fields |= {name: node.before.schema.fields[name] for name in node.written() if name in fields}
    for name, codes in program.codes.items():
        if name in fields:
            fields[name] = replace(fields[name], dtype=codes.dtype.name)
    return fields


class _Iterations:
    """The iterations under way. The graph holds a token for each."""

    def __init__(
        self, blocks: Blocks, start: Callable[[], Place], fields: dict[str, Field], is_stacked: bool, for_user: bool
    ) -> None:
        self._blocks, self._start, self._fields, self._is_stacked = blocks, start, fields, is_stacked
        self._for_user, self._tokens = for_user, itertools.count()
        self._open: dict[int, Iterator[Record]] = {}
        self._interrupt_checks: dict[int, Callable[[], None]] = {}

    def begin(self) -> Tensor:
        """Starts an iteration. TensorFlow frees the token's memory along with the iterator, and that ends it.

        `from_generator` also learns of an iterator's end, but it makes glibc map every large array afresh.
        """
        token = next(self._tokens)
        blocks: Any = self._blocks(self._start(), check_interrupt=lambda: self._interrupt_checks[token]())
        runs = itertools.chain.from_iterable(map(uniform_runs, blocks))
        self._open[token] = runs if self._is_stacked else elements(blocks)
        shutdown.open_iterations.add((self, token))
        memory = buffers.aligned((), np.int64)
        memory[...] = token
        weakref.finalize(memory, self._end, token, blocks).atexit = False
        return tf.experimental.dlpack.from_dlpack(memory.__dlpack__())

    def _end(self, token: int, blocks: Generator[Block]) -> None:
        del self._open[token]
        shutdown.open_iterations.discard((self, token))
        self._interrupt_checks.pop(token, None)
        blocks.close()

    def fetch(self, token: np.ndarray) -> list[Any]:
        self._interrupt_checks[int(token)] = interrupts.checker()
        try:
            record = next(self._open[int(token)], None)
        except PipeError as error:
            failures.remember(error)
            self._open[int(token)] = (
                _after_failure(error.diagnostics[0].code, str(error)) if self._for_user else iter(())
            )
            raise
        if record is None:
            return [False, *(np.zeros(0, field.array_type) for field in self._fields.values())]
        return [True, *(np.asarray(record[name], field.array_type) for name, field in self._fields.items())]


def _after_failure(code: str, cause: str) -> Iterator[Record]:
    """For a user's reader that goes on past an error, as `ignore_errors` does."""
    if code == "interrupted":
        notices.warning("%s, so the rest of its epoch is lost.", cause)
    else:
        message = "The rest of this epoch is lost; `on_error: skip` goes on past bad records. It ended at %s"
        notices.warning(message, cause)
    yield from ()


def _options() -> tf.data.Options:
    options = tf.data.Options()
    # The plan is already optimised, and tf.data's own rewrites would only delay each iterator's start.
    options.experimental_optimization.apply_default_optimizations = False
    # Ending an iterator can wait for the tuner's next round, which may take as long as the pass did.
    options.autotune.enabled = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return options
