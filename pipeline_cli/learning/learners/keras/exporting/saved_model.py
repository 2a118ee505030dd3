"""A run's model as a TensorFlow SavedModel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import keras
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.datasets import without_autograph
from pipeline_cli.adapters.tensorflow.forms.nodes import has_graph_form, in_graph
from pipeline_cli.adapters.tensorflow.forms.served_values import served_values
from pipeline_cli.compiler.passes.common import is_vectorized
from pipeline_cli.core.diagnostics import PipeError, notices
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.io.locations.mirrors import mirrored
from pipeline_cli.learning.exporting.delivery import refuse_if_taken
from pipeline_cli.learning.exports import ExportedFolder
from pipeline_cli.learning.learners.keras.exporting import keras_model
from pipeline_cli.learning.learners.keras.exporting.signatures import model_inputs, signature
from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.steps.blocks import KEY, Record


def export_saved_model(predictor: Predictor, address: str) -> ExportedFolder:
    with mirrored(address, writes=True) as mirror:
        refuse_if_taken(address)
        archive, endpoints = _archive(predictor)
        with replacing(mirror.path) as temporary:
            archive.write_out(str(temporary), verbose=False)
            refuse_if_taken(address)
    return ExportedFolder(endpoints)


def _archive(predictor: Predictor) -> tuple[keras.export.ExportArchive, list[str]]:
    model, archive = keras_model(predictor).network, keras.export.ExportArchive()
    archive.track(model)
    endpoints = {"serve": (lambda values: model(values, training=False), model_inputs(model))}
    if from_records := _from_records(predictor):
        endpoints["serve_records"] = from_records
    for name, (function, fields) in endpoints.items():
        archive.add_endpoint(name, without_autograph(function), [signature(fields)])
    return archive, list(endpoints)


def _from_records(predictor: Predictor) -> tuple[Callable[[Record], Tensor], dict[str, Field]] | None:
    """The model behind the spec's own steps. A field that named a file takes the file's bytes."""
    plan = predictor.planner.outline
    opened = {node.traits.opens for node in plan.nodes}
    fields = {
        name: replace(field, kind=BYTES) if name in opened else field
        for name, field in predictor.run.source_fields.items()
    }
    taken = {name: field for name, field in fields.items() if name in (plan.fields or ())}
    served = served_values(predictor.spec.document.source, taken)
    read = fields | {name: value.field for name, value in served.items()}
    try:
        plan = predictor.planner.plan(predictor.planner.engine(None, fields=read))
    except PipeError:
        # A step needs whole numbers, so they can have no gaps.
        plan = predictor.planner.plan(predictor.planner.engine(None, fields=(read := fields)))
    if expanding := [node.step.name for node in plan.nodes if node.traits.kind == "expand"]:
        notices.info("'%s' makes several records of one, so the export takes only prepared features.", expanding[0])
        return None
    nodes = [node for node in plan.nodes if node.traits.kind == "map"]
    if in_python := [node.step.name for node in nodes if not has_graph_form(node)]:
        notices.info("'%s' needs Python here, so the export takes only prepared features.", in_python[0])
        return None
    single = [node for node in nodes if not node.before.batch and not is_vectorized(node)]
    cut = nodes.index(single[-1]) + 1 if single else 0

    def serve(records: Mapping[str, Tensor]) -> Tensor:
        batch = dict(records) | {KEY: tf.range(tf.shape(next(iter(records.values())), tf.int64)[0])}
        batch |= {name: value.read(records[name], read[name].dtype) for name, value in served.items()}
        if cut:
            alone = {name: tf.TensorSpec(value.shape[1:], value.dtype) for name, value in batch.items()}
            one = tf.function(
                lambda record: in_graph(nodes[:cut], record, plan.seed), autograph=False
            ).get_concrete_function(alone)
            batch = tf.map_fn(
                one, batch, fn_output_signature=tf.nest.map_structure(tf.TensorSpec.from_tensor, one.structured_outputs)
            )
        batch = in_graph(nodes[cut:], batch, plan.seed)
        features = {name: batch[name] for name in predictor.supervision.inputs}
        return keras_model(predictor).network(features, training=False)

    return serve, taken
