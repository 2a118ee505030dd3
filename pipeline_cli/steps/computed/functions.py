"""Calls a user's function on a record, with TensorFlow or NumPy values."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import HOST, Tensor, plain_message
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.core.redaction import without_hidden_values
from pipeline_cli.io.tables.columns import to_label
from pipeline_cli.steps.blocks import Block, Record
from pipeline_cli.steps.computed.user_code import USER_FAILURES, describe_failure

SEED = "__seed__"
# Ops that no value can make fail. A function made of these alone leaves the count exact under `skip`.
_SAFE_OPS = frozenset(
    """Placeholder Const Identity NoOp Cast AddV2 Sub Mul RealDiv Neg Abs Square Sqrt Exp Log Log1p Tanh Sigmoid Sin Cos
    Floor Ceil Round Maximum Minimum ClipByValue Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr
    LogicalNot SelectV2 IsNan Pack ExpandDims OneHot Mean Sum Max Min StringLower StringStrip StringLength""".split()
)
# Ops that read files or their names, and those that call Python, which may.
_OPENING_OPS = re.compile("File|Reader|Record|TextLine|CSVDataset|Restore|PyFunc")


@dataclass(frozen=True)
class TracedFunction:
    """A TensorFlow function as a graph, with what tracing showed about it."""

    call: Callable[[Record], Record]
    reads: frozenset[str]
    outputs: dict[str, Tensor]
    may_fail: bool
    may_open_files: bool


def seed_spec() -> Tensor:
    import tensorflow as tf

    return tf.TensorSpec([2], tf.int64)


def trace(function: Callable[..., Any], args: Mapping[str, Any], specs: Mapping[str, Tensor]) -> TracedFunction:
    import tensorflow as tf

    reads: set[str] = set()

    def call(values: list[Tensor]) -> Record:
        record = dict(zip(specs, values, strict=True))
        given = {name: value for name, value in record.items() if name != SEED}
        seed = {"seed": record[SEED]} if SEED in record else {}
        returned = tf.autograph.to_graph(_invoke)(function, dict(given), {**args, **seed})
        if not isinstance(returned, Mapping) or not all(isinstance(name, str) for name in returned):
            raise TypeError(f"it should return a dict of fields, but returned {type(returned).__name__}")
        # A field that is only passed on is neither read nor written.
        changed = {name: tf.identity(value) for name, value in returned.items() if value is not given.get(name)}
        if others := [name for name, value in changed.items() if not isinstance(value, tf.Tensor)]:
            raise TypeError(f"'{others[0]}' is not a dense tensor")
        reads.update(name for name, value in given.items() if value.consumers())
        return changed

    try:
        with tf.init_scope():
            concrete = tf.function(call, autograph=False).get_concrete_function(list(specs.values()))
    except USER_FAILURES as error:
        hint = f"It is given the tensors {', '.join(name for name in specs if name != SEED)}."
        raise SpecError(
            "function-error", f"the function failed: {describe_failure(error)}", hint, ("function",)
        ) from None
    outputs = {name: tf.TensorSpec.from_tensor(value) for name, value in concrete.structured_outputs.items()}
    is_static = all(spec.shape[1:].is_fully_defined() for name, spec in specs.items() if name in reads)
    may_fail = not is_static or any(op.type not in _SAFE_OPS for op in concrete.graph.get_operations())

    def run(record: Record) -> Record:
        # Fields that it does not read may have been pruned from the record.
        values = [record[name] if name in record else placeholder(spec) for name, spec in specs.items()]
        return dict(concrete(values))

    graph = concrete.graph.as_graph_def()
    ops = {node.op for nodes in (graph.node, *(it.node_def for it in graph.library.function)) for node in nodes}
    return TracedFunction(run, frozenset(reads), outputs, may_fail, any(map(_OPENING_OPS.search, ops)))


def _invoke(function: Callable[..., Any], record: Record, args: Mapping[str, Any]) -> Any:
    return function(record, **args)


def placeholder(spec: Tensor) -> Tensor:
    import tensorflow as tf

    return tf.zeros([] if spec.shape.rank is None else [size or 1 for size in spec.shape], spec.dtype)


def over_blocks(
    traced: TracedFunction, specs: Mapping[str, Tensor], outputs: Mapping[str, Field]
) -> Callable[[Block], Block]:
    """Calls the function's graph on each element, in a loop that is part of that graph and so holds no GIL."""
    import tensorflow as tf

    def one(record: Record) -> Record:
        return as_declared(traced.call(record), outputs)

    def each(values: list[Tensor]) -> Record:
        block = dict(zip(specs, values, strict=True))
        if not all(field.is_static for field in outputs.values()):
            return {name: it[None] for name, it in one({name: it[0] for name, it in block.items()}).items()}
        signature = {name: tf.TensorSpec(field.shape, field.dtype) for name, field in outputs.items()}
        return tf.map_fn(one, block, fn_output_signature=signature, parallel_iterations=1) if outputs else {}

    with tf.init_scope(), tf.device(HOST):
        stacked = [tf.TensorSpec(tf.TensorShape([None]).concatenate(it.shape), it.dtype) for it in specs.values()]
        concrete = tf.function(each, autograph=False).get_concrete_function(stacked)

    def run(block: Block) -> Block:
        try:
            with tf.device(HOST):
                results = concrete([tf.constant(block[name], spec.dtype) for name, spec in specs.items()])
        except tf.errors.OpError as error:
            raise ValueError(without_hidden_values(plain_message(error))) from None
        return {name: value.numpy() for name, value in results.items()}

    return run


def as_declared(values: Record, fields: Mapping[str, Field]) -> Record:
    import tensorflow as tf

    return {
        name: tf.ensure_shape(values[name] if field.is_text else tf.cast(values[name], field.dtype), field.shape)
        for name, field in fields.items()
    }


def call_with_numpy(
    function: Callable[..., Any],
    args: Mapping[str, Any],
    inputs: Mapping[str, Field],
    outputs: list[str],
    values: Mapping[str, Any],
) -> dict[str, Any]:
    seed = {"seed": values[SEED]} if SEED in values else {}
    try:
        returned = function(*(for_user(values[name], field) for name, field in inputs.items()), **args, **seed)
    except USER_FAILURES as error:
        raise ValueError(f"{getattr(function, '__name__', 'the function')} raised {describe_failure(error)}") from None
    if isinstance(returned, Mapping) and returned.keys() >= set(outputs):
        return {name: returned[name] for name in outputs}
    if len(outputs) == 1 and not (isinstance(returned, tuple) and len(returned) == 1 and np.ndim(returned[0])):
        returned = (returned,)
    if not isinstance(returned, tuple | list) or len(returned) != len(outputs):
        raise ValueError(f"the function should return one value for each of {', '.join(outputs)}")
    return dict(zip(outputs, returned, strict=True))


class _Text(str):
    """Text that also answers to `.decode()`, which functions written for tf.numpy_function call."""

    def decode(self, *_: object, **__: object) -> str:
        return str(self)


def for_user(value: Any, field: Field) -> Any:
    if isinstance(value, np.ndarray) and value.ndim:
        # Its memory may be shared with a cache.
        return value.copy()
    value = value[()] if isinstance(value, np.ndarray) else value
    return _Text(to_label(value)) if field.is_text and field.kind != BYTES else value
