"""Lowers maps and filters, giving each step the record or the batch that it takes."""

from __future__ import annotations

import os
from collections.abc import Sequence

import tensorflow as tf

from pipeline_cli.runtime.second_try import map_with_second_try
from pipeline_cli.transforms.base import KEY, OK, Dataset, Graph, Node, Record, Tensor
from pipeline_cli.transforms.packing import varying_specs

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Results come in order, so more calls than cores keep one large file from idling the others.
_RECORD_CALLS, _BATCH_CALLS = 8 * CORES, min(CORES, 8)
_GROUP_RECORDS, _GROUP_BYTES = 16, 2**22


def lower_maps(dataset: Dataset, nodes: Sequence[Node], graph: Graph) -> Dataset:
    """One map for the nodes, of which only the last may drop records."""

    def run(record: Record) -> Record:
        for node in nodes:
            record = run_node(node, record, graph)
        return record

    is_single = dataset.element_spec[KEY].shape.rank == 0
    calls = (_RECORD_CALLS if is_single else _BATCH_CALLS) if nodes[0].parallel else None
    if graph.local and any(node.traits.may_fail for node in nodes):
        dataset = map_with_second_try(dataset, run, _group_size(dataset, nodes), calls and CORES)
    else:
        dataset = dataset.map(run, num_parallel_calls=calls, deterministic=calls and True)
    if not nodes[-1].traits.may_drop:
        return dataset
    if is_single:
        return dataset.filter(lambda record: record[OK]).map(lambda record: without(record, OK))
    kept = dataset.map(lambda block: {name: tf.boolean_mask(it, block[OK]) for name, it in without(block, OK).items()})
    return kept.filter(lambda block: tf.size(block[KEY]) > 0)


def _group_size(dataset: Dataset, nodes: Sequence[Node]) -> int:
    results = nodes[-1].passed_on().values()
    if varying_specs(dataset.element_spec) or not all(about.is_static for about in results):
        return 1
    return max(1, min(_GROUP_RECORDS, _GROUP_BYTES // max(1, sum(about.nbytes for about in results))))


def without(record: Record, unwanted: str) -> Record:
    return {name: value for name, value in record.items() if name != unwanted}


def run_node(node: Node, record: Record, graph: Graph) -> Record:
    reads, lead = node.traits.reads, record[KEY].shape
    inputs = {name: value for name, value in record.items() if reads is None or name in reads or name == KEY}
    results = _applied(node, inputs, graph) if node.traits.writes or node.traits.may_drop else {}
    written = {name: tf.convert_to_tensor(results[name]) for name in node.written()}
    for name, about in node.written().items():
        if about.shape is not None:
            written[name].set_shape(lead.concatenate(about.shape))
    record = {name: value for name, value in record.items() if name not in node.traits.removes} | written
    record = {name: value for name, value in record.items() if node.live is None or name in node.live or name == KEY}
    if not node.traits.may_drop:
        return record
    return record | {OK: tf.ensure_shape(results[OK], lead)}


def _applied(node: Node, record: Record, graph: Graph) -> Record:
    takes, depth = node.traits.takes, record[KEY].shape.rank

    def apply(values: Record) -> Record:
        return node.step.apply(values, node, graph)

    if takes == "element" or depth == (takes == "batch"):
        return apply(record)
    if not depth:
        return {
            name: tf.squeeze(it, 0) for name, it in apply({n: tf.expand_dims(v, 0) for n, v in record.items()}).items()
        }
    flat = {name: _reshaped(value, depth, [tf.size(record[KEY])]) for name, value in record.items()}
    if takes == "batch":
        results = apply(flat)
    else:
        specs = {name: tf.TensorSpec(None, record[name].dtype) for name in node.written()}
        results = tf.map_fn(lambda values: without(apply(values), OK), flat, fn_output_signature=specs)
    return {name: _reshaped(value, 1, tf.shape(record[KEY])) for name, value in results.items()}


def _reshaped(value: Tensor, depth: int, lead: Tensor) -> Tensor:
    """With its first `depth` dimensions replaced."""
    reshaped = tf.reshape(value, tf.concat([lead, tf.shape(value)[depth:]], 0))
    if value.shape.rank is not None:
        reshaped.set_shape([None] * (reshaped.shape.rank - value.shape.rank + depth) + value.shape[depth:].as_list())
    return reshaped
