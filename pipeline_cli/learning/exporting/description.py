"""The files beside an exported model that tell its caller how to prepare the input and read the output."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath
from typing import Any

from pipeline_cli.compiler.plan.dependencies import nodes_for
from pipeline_cli.core.kinds import VALUE
from pipeline_cli.core.safe_text import strict_json
from pipeline_cli.learning.exports import Quantization
from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.learning.runs.models import DESCRIPTION_VERSION
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.learning.tasks.thresholds import thresholds_of
from pipeline_cli.steps.base import Node


@dataclass(frozen=True)
class Tensor:
    """An input or an output of an exported file. Its shape begins with the batch, and has None for any size."""

    name: str
    shape: Sequence[int | None]
    dtype: str = "float32"


def tensor_names(fields: Iterable[str]) -> dict[str, str]:
    """By field. A tensor's name must be ASCII, and distinct whatever its case."""
    names: dict[str, str] = {}
    for field in fields:
        name = re.sub(r"\W|^(?=[\d_])", "x_", field, flags=re.ASCII)
        while name.lower() in map(str.lower, names.values()):
            name += "_"
        names[field] = name
    return names


def files_beside(
    predictor: Predictor,
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    quantization: Quantization | None,
    model_name: str,
    checksums: Mapping[str, str],
) -> dict[str, str]:
    """The text of each, by its name. `inputs` go by feature, and `outputs` by target."""
    plan = predictor.planner.outline
    files, file_names = dict[str, str](), dict[str, str]()
    for node in plan.nodes:
        if (text := node.step.exported_file(node)) is not None:
            first = PurePosixPath(node.step.exported_options(node)["file"])
            file_names[node.id] = f"{first.stem}_{len(files) + 1}{first.suffix}" if files else first.name
            files[file_names[node.id]] = text
    if classes := next((task.target.classes for task in predictor.tasks if task.has_classes), None):
        files["classes.txt"] = "".join(" ".join(name.splitlines()) + "\n" for name in classes)
    described = {}
    for field, tensor in inputs.items():
        nodes, sources = nodes_for(plan.nodes, [field])
        described[tensor.name] = {
            "field": field,
            "dtype": tensor.dtype,
            "shape": tensor.shape,
            "from": sorted(sources),
            "steps": [_step(node, file_names.get(node.id)) for node in nodes if node.traits.kind in ("map", "expand")],
        }
    description = {
        "format_version": DESCRIPTION_VERSION,
        "source_fields": _source_fields(predictor, plan.fields or frozenset()),
        "inputs": described,
        "outputs": {outputs[it.field].name: _output(it, outputs[it.field].shape) for it in predictor.tasks},
        "quantization": asdict(quantization) if quantization else None,
        "checksums": checksums,
    }
    return files | {f"{model_name}.json": strict_json(description) + "\n"}


def _source_fields(predictor: Predictor, needed: frozenset[str]) -> dict[str, dict[str, Any]]:
    """The fields that the model's inputs are made from, with what the source did to their values before any step."""
    fields = {name: field for name, field in predictor.run.source_fields.items() if name in needed}
    source, described = predictor.spec.document.source, {}
    for name, field in fields.items():
        entry: dict[str, Any] = {"dtype": field.dtype, "kind": field.kind.name, "timezone": field.zone}
        if field.kind == VALUE and (cells := source.reader_of(name, fields).text_cells()):
            entry |= {"missing": list(cells.missing) or None, "default": cells.defaults.get(name)}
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
