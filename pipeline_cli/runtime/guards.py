"""Runs work that may fail on one record so that the failure names the record."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline_cli.diagnostics import PipeError, quoted
from pipeline_cli.runtime.failures import ErrorLog, plain_message
from pipeline_cli.schema import Field, shape_text
from pipeline_cli.tables.columns import objects, to_bytes, to_label
from pipeline_cli.tables.table import Table
from pipeline_cli.transforms.base import KEY, OK, POSITION_MASK, Node, Record, Tensor
from pipeline_cli.transforms.decode import Decode

PythonStep = Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass
class Guards:
    table: Table
    log: ErrorLog
    # On a service worker there is no Python. Ops just fail, and the client finds out why.
    local: bool

    @property
    def has_second_try(self) -> bool:
        return self.local and not tf.executing_eagerly()

    def guard(
        self,
        node: Node,
        record: Record,
        compute: Callable[[Record], Record],
        outputs: Mapping[str, Field],
        recover: PythonStep | None = None,
    ) -> Record:
        if not tf.executing_eagerly():
            return compute(record) | {OK: tf.constant(True)}
        # The graph has failed on this record, and `map_with_second_try` is running it again.
        try:
            return compute(record) | {OK: tf.constant(True)}
        except tf.errors.OpError as error:
            if recover:
                return self.call_python(node, record, recover, outputs)
            self._report(node, {KEY: record[KEY].numpy()}, plain_message(error))
        return {name: tf.constant(placeholder(about), about.dtype) for name, about in outputs.items()} | {OK: False}

    def call_python(self, node: Node, record: Record, function: PythonStep, outputs: Mapping[str, Field]) -> Record:
        names = list(record)

        def run(*values: Any) -> list[np.ndarray]:
            given = dict(zip(names, values, strict=True))
            try:
                returned = function(given)
                return [np.array(True), *(_conformed(name, returned[name], about) for name, about in outputs.items())]
            except (ValueError, TypeError, EOFError, OverflowError) as error:
                self._report(node, given, str(error))
                return [np.array(False), *map(placeholder, outputs.values())]

        dtypes = [tf.bool, *(about.dtype for about in outputs.values())]
        if tf.executing_eagerly():
            results = list(map(tf.constant, run(*(value.numpy() for value in record.values())), dtypes))
        else:
            results = tf.numpy_function(run, list(record.values()), dtypes)
        for result, shape in zip(results, [(), *(about.shape for about in outputs.values())], strict=True):
            result.set_shape(shape)
        return dict(zip([OK, *outputs], results, strict=True))

    def require(self, holds: Tensor, keys: Tensor, values: Tensor, code: str, message: str, hint: str) -> Tensor:
        def fail(held: np.ndarray, all_keys: np.ndarray, all_values: np.ndarray) -> bool:
            first = int(np.argmin(held))
            value = to_label(all_values[first])
            text = message.replace("{}", str(value) if message.endswith("{}") else quoted(value))
            raise self.log.fail(PipeError(self.table.fault(self._position(all_keys[first]), code, text, hint)))

        all_hold = tf.reduce_all(holds)
        if not self.local:
            return tf.raw_ops.Assert(condition=all_hold, data=[message])
        return tf.cond(all_hold, lambda: all_hold, lambda: tf.numpy_function(fail, [holds, keys, values], tf.bool))

    def _position(self, key: Any) -> int:
        return int(np.ravel(key)[0]) & POSITION_MASK

    def _report(self, node: Node, record: Mapping[str, Any], cause: str) -> None:
        position, step = self._position(record[KEY]), node.step
        hint = None if node.scope.skip_errors else "`pipe audit` finds all bad files; `on_error: skip` leaves them out."
        if isinstance(step, Decode):
            fault = self.table.fault(position, "unreadable-file", cause, hint)
            value = record.get(step.field)
            if isinstance(value, bytes) and value and isinstance(path := step.locate(value, node.before), str):
                fault = replace(fault, file=path, line=None, message=cause)
        else:
            where = " in the batch that starts here" if node.before.batch else ""
            fault = self.table.fault(position, "bad-record", f"'{step.name}' failed{where}: {cause}")
        if not node.traits.may_drop:
            raise self.log.fail(PipeError(fault))
        self.log.skip(position, node.id, fault)


def placeholder(about: Field) -> np.ndarray:
    shape = [1 if size is None else size for size in about.shape or ()]
    return np.full(shape, b"", object) if about.is_text else np.zeros(shape, about.dtype)


def _conformed(name: str, value: Any, about: Field) -> np.ndarray:
    if value is None:
        raise ValueError(f"'{name}' is None")
    if about.is_integer and (given := np.asarray(value)).size and given.dtype.kind in "iuf":
        limits = np.iinfo(str(about.dtype))
        if not limits.min <= given.min() <= given.max() <= limits.max:
            raise ValueError(
                f"'{name}' has values from {given.min()} to {given.max()}, which {about.dtype} cannot hold"
            )
    array = np.asarray(value, object if about.is_text else about.dtype)
    if about.is_text:
        array = objects([to_bytes(it if isinstance(it, bytes) else str(it)) for it in array.flat]).reshape(array.shape)
    if not tf.TensorShape(about.shape).is_compatible_with(array.shape):
        raise ValueError(f"'{name}' has the shape {list(array.shape)}, not {shape_text(about.shape or ())}")
    return array
