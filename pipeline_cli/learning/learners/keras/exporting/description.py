"""The files beside an exported model that tell its caller how to prepare the input and read the output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any

from pipeline_cli.adapters.tensorflow.forms.served_values import served_values
from pipeline_cli.compiler.plan.dependencies import nodes_for
from pipeline_cli.core.safe_text import strict_json
from pipeline_cli.learning.exports import Quantization
from pipeline_cli.learning.learners.keras.exporting.conversion import Conversion
from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.learning.runs.models import DESCRIPTION_VERSION
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.learning.tasks.thresholds import thresholds_of
from pipeline_cli.steps.base import Node


def files_beside(
    conversion: Conversion, quantization: Quantization | None, model_name: str, checksums: Mapping[str, str]
) -> dict[str, str]:
    """The text of each, by its name."""
    predictor = conversion.predictor
    plan = predictor.prediction_plan(predictor.engine(None))
    files, file_names = dict[str, str](), dict[str, str]()
    for node in plan.nodes:
        if (text := node.step.exported_file(node)) is not None:
            first = PurePosixPath(node.step.exported_options(node)["file"])
            file_names[node.id] = f"{first.stem}_{len(files) + 1}{first.suffix}" if files else first.name
            files[file_names[node.id]] = text
    if classes := next((task.target.classes for task in predictor.tasks if task.has_classes), None):
        files["classes.txt"] = "".join(" ".join(name.splitlines()) + "\n" for name in classes)
    inputs = {}
    for field, spec in conversion.signature.items():
        nodes, sources = nodes_for(plan.nodes, [field])
        inputs[spec.name] = {
            "field": field,
            "dtype": spec.dtype.name,
            "shape": spec.shape.as_list(),
            "from": sorted(sources),
            "steps": [_step(node, file_names.get(node.id)) for node in nodes if node.traits.kind in ("map", "expand")],
        }
    outputs = {}
    for task in predictor.tasks:
        name = conversion.output_names[task.field]
        outputs[name] = _output(task, conversion.model.output[name].shape)
    description = {
        "format_version": DESCRIPTION_VERSION,
        "source_fields": _source_fields(predictor, plan.fields or frozenset()),
        "inputs": inputs,
        "outputs": outputs,
        "quantization": asdict(quantization) if quantization else None,
        "checksums": checksums,
    }
    return files | {f"{model_name}.json": strict_json(description) + "\n"}


def _source_fields(predictor: Predictor, needed: frozenset[str]) -> dict[str, dict[str, Any]]:
    """The fields that the model's inputs are made from, with what the source did to their values before any step."""
    fields = {name: field for name, field in predictor.run.source_fields.items() if name in needed}
    served, described = served_values(predictor.spec.document.source, fields), {}
    for name, field in fields.items():
        entry: dict[str, Any] = {"dtype": field.dtype, "kind": field.kind.name, "timezone": field.zone}
        if name in served:
            entry |= {"missing": served[name].markers or None, "default": served[name].default}
        described[name] = {key: value for key, value in entry.items() if value is not None}
    return described


def _step(node: Node, file_name: str | None) -> dict[str, Any]:
    described = {"step": node.step.name, **node.step.exported_options(node)}
    return described | {"file": file_name} if file_name else described


def _output(task: Task, shape: Sequence[int | None]) -> dict[str, Any]:
    entry: dict[str, Any] = {"field": task.field, "task": task.name, "shape": shape}
    if task.has_classes:
        entry["classes"] = task.target.classes
    if (thresholds := thresholds_of(task)) is not None:
        entry["thresholds"] = thresholds.tolist()
    return entry
