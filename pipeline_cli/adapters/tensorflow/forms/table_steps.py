"""The forms of the steps that suit any kind of data. Each takes a batch, and a user's function whatever it asks for."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.forms.base import Form
from pipeline_cli.adapters.tensorflow.forms.expressions import evaluate
from pipeline_cli.adapters.tensorflow.forms.randomness import random_bits
from pipeline_cli.core.fields import Field, Label
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.io.tables.columns import to_bytes
from pipeline_cli.io.tables.dates.zones import UTC
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import KEY, Record
from pipeline_cli.steps.computed.functions import SEED, as_declared
from pipeline_cli.steps.computed.map import Map
from pipeline_cli.steps.fields.categorize import Categorize, indices_of
from pipeline_cli.steps.fields.columns import Cast, Rename
from pipeline_cli.steps.fields.fill import Fill
from pipeline_cli.steps.fields.normalize import Normalize
from pipeline_cli.steps.views import CopyFields


def _copy_fields(step: CopyFields, node: Node, record: Record, seed: int) -> Record:
    return {name: record[source] for name, source in step.sources.items()}


def _rename(step: Rename, node: Node, record: Record, seed: int) -> Record:
    return {new: record[old] for old, new in step.fields.items()}


def _map(step: Map, node: Node, record: Record, seed: int) -> Record:
    if not step.function:
        for name, term in step.terms(node.before)[0].items():
            record = record | {name: evaluate(term, record, record[KEY])}
        return record
    if step.random:
        record = record | {SEED: random_bits(tf.reshape(record[KEY], [-1])[0], seed, node.id, 2) % 2**31}
    return as_declared(step.traced(node.before).call(record), node.written_elements())


def _covers_map(step: Map, node: Node) -> bool:
    """TensorFlow runs no NumPy function, and knows no time zones."""
    if not step.fields:
        return not step.numpy
    parts = (part for term in step.terms(node.before)[0].values() for part in term.walk())
    return all(part.value[1] == UTC for part in parts if part.op == "calendar")


def _fill(step: Fill, node: Node, record: Record, seed: int) -> Record:
    def filled(values: Tensor, fit: Any) -> Tensor:
        if values.dtype == tf.string:
            return tf.where(values == "", to_bytes(fit), values)
        if not values.dtype.is_floating:
            return values
        return tf.where(tf.math.is_finite(values), values, values.dtype.as_numpy_dtype(fit))

    return {name: filled(record[name], node.scope.learned[name]) for name in step.fields}


def _normalize(step: Normalize, node: Node, record: Record, seed: int) -> Record:
    def normalized(name: str, values: Tensor) -> Tensor:
        constants = step.constants(values.dtype.name, node.scope.learned[name])
        mean, factor = map(node.after.schema.fields[name].along_channels, constants)
        return tf.cast((tf.cast(values, mean.dtype) - mean) * factor, tf.float32)

    return {name: normalized(name, record[name]) for name in step.fields}


def _categorize(step: Categorize, node: Node, record: Record, seed: int) -> Record:
    results = {}
    for name in step.fields:
        classes = node.scope.learned[name]
        indices = _look_up(record[name], classes)
        # A feature has one more place, for values that train never had.
        width = len(classes) if name in node.scope.targets else len(classes) + 1
        results[name] = tf.one_hot(indices, width) if step.one_hot else indices
    return results


def _look_up(values: Tensor, classes: list[Label]) -> Tensor:
    """A binary search, which unlike a lookup table holds no state that an export would have to carry."""
    if not classes:
        return tf.zeros_like(values, tf.int64)
    indices = indices_of(classes)
    if values.dtype == tf.string:
        with tf.init_scope():
            known = tf.strings.to_hash_bucket_fast([to_bytes(str(word)) for word in indices], 2**63 - 1).numpy()
        values = tf.strings.to_hash_bucket_fast(values, 2**63 - 1)
    else:
        known = np.array(classes, np.float64 if values.dtype.is_floating else np.int64)
        values = tf.cast(values, known.dtype)
    order = np.argsort(known)
    places = tf.reshape(tf.searchsorted(known[order][:-1], tf.reshape(values, [-1])), tf.shape(values))
    found = tf.gather(np.array(list(indices.values()))[order], places)
    return tf.where(tf.gather(known[order], places) == values, found, len(classes))


def _cast(step: Cast, node: Node, record: Record, seed: int) -> Record:
    results, checks = {}, []
    for name, dtype in step.fields.items():
        field = node.before.schema.fields[name]
        results[name] = evaluate(step.term(name, field), record, record[KEY])
        if step.can_refuse(name, field):
            number = evaluate(step.as_number(name, field), record, record[KEY])
            fits = tf.reduce_all(_fits(step, name, field, record[name], number))
            checks.append(tf.raw_ops.Assert(condition=fits, data=[f"'{name}' has a value that {dtype} cannot hold"]))
    with tf.control_dependencies(checks):
        return {name: tf.identity(values) for name, values in results.items()}


def _fits(step: Cast, name: str, field: Field, given: Tensor, number: Tensor) -> Tensor:
    dtype, before = step.fields[name], tf.cast(number, tf.float64)
    if "int" in dtype:
        low, high = step.whole_range(name, field)
        return (before > low) & (before < high)
    is_read = ~tf.math.is_nan(before) | ((given == "") & (dtype != "bool")) if field.is_text else tf.constant(True)
    if dtype == "bool":
        return is_read
    after = tf.cast(tf.cast(number, dtype), tf.float64)
    is_kept = is_read & (~tf.math.is_inf(after) | tf.math.is_inf(before))
    if field.shape:
        return is_kept
    if number.dtype.is_integer:
        return is_kept & (after < float(number.dtype.max + 1)) & (tf.cast(after, number.dtype) == number)
    return is_kept & ~((tf.abs(after - before) >= 1) & (tf.abs(before) <= 2.0**53))


TABLE_FORMS = [
    Form(Rename, _rename),
    Form(CopyFields, _copy_fields),
    Form(Map, _map, _covers_map),
    Form(Fill, _fill),
    Form(Normalize, _normalize),
    Form(Categorize, _categorize),
    Form(Cast, _cast),
]
