"""Runs a plan's maps on tensors, giving each step the record or the batch that it takes."""

from __future__ import annotations

from collections.abc import Iterable

import tensorflow as tf

from pipeline_cli.adapters.tensorflow.forms.base import form_of
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import KEY, Record


def has_graph_form(node: Node) -> bool:
    """Whether `in_graph` can run it."""
    # A user's function may have outputs that are not known yet.
    only_removes = not node.written() and not node.step.user_function
    return only_removes or form_of(node.step, node) is not None


def in_graph(nodes: Iterable[Node], record: Record, seed: int) -> Record:
    """The record, or the batch, after these nodes."""
    for node in nodes:
        results = _applied(node, record, seed) if node.written() else {}
        written = {name: tf.convert_to_tensor(results[name]) for name in node.written()}
        for name, field in node.written().items():
            if field.shape is not None:
                written[name].set_shape(record[KEY].shape.concatenate(field.shape))
        record = {name: value for name, value in record.items() if name not in node.traits.removes} | written
    return record


def _applied(node: Node, record: Record, seed: int) -> Record:
    step, reads, takes, depth = node.step, node.traits.reads, node.traits.takes, record[KEY].shape.rank
    record = {name: value for name, value in record.items() if reads is None or name in reads or name == KEY}

    form = form_of(step, node)
    assert form is not None

    def apply(values: Record) -> Record:
        return form.apply(step, node, values, seed)

    if takes == "element" or depth == (1 if takes == "batch" else 0):
        return apply(record)
    if not depth:
        return {name: tf.squeeze(it, 0) for name, it in apply({n: it[None] for n, it in record.items()}).items()}
    flat = {name: _reshaped(value, depth, [tf.size(record[KEY])]) for name, value in record.items()}
    specs = {name: tf.TensorSpec(None, field.dtype) for name, field in node.written().items()}
    results = apply(flat) if takes == "batch" else tf.map_fn(apply, flat, fn_output_signature=specs)
    return {name: _reshaped(value, 1, tf.shape(record[KEY])) for name, value in results.items()}


def _reshaped(value: Tensor, depth: int, lead: Tensor) -> Tensor:
    """With its first `depth` dimensions replaced."""
    reshaped = tf.reshape(value, tf.concat([lead, tf.shape(value)[depth:]], 0))
    if value.shape.rank is not None:
        reshaped.set_shape([None] * (reshaped.shape.rank - value.shape.rank + depth) + value.shape[depth:].as_list())
    return reshaped
