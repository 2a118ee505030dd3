"""The files beside an exported model that tell its caller how to prepare the input and read the output."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from pipeline_cli.plan.plan import Plan
from pipeline_cli.safe_text import strict_json
from pipeline_cli.tasks.base import Task
from pipeline_cli.training.exporting.conversion import Conversion
from pipeline_cli.training.exporting.quantizing import Quantization
from pipeline_cli.training.runs.dependencies import nodes_for
from pipeline_cli.transforms.base import FieldsStep
from pipeline_cli.transforms.decode import Decode
from pipeline_cli.transforms.text.tokenize import Tokenize

FORMAT_VERSION = 1


def files_beside(conversion: Conversion, quantization: Quantization | None, model_name: str) -> dict[str, str]:
    """The text of each, by its name."""
    run = conversion.run
    plan = run.prediction_plan(run.engine(None))
    files, tokenizer_files = dict[str, str](), dict[str, str]()
    for node in plan.nodes:
        if isinstance(node.step, Tokenize):
            name = tokenizer_files[node.id] = f"tokenizer_{len(files) + 1}.json" if files else "tokenizer.json"
            files[name] = node.step.definition(node.scope.learned)
    if classes := next((task.goal.classes for task in run.tasks if task.has_classes), None):
        files["classes.txt"] = "".join(" ".join(name.splitlines()) + "\n" for name in classes)
    inputs = {
        spec.name: {
            "field": field,
            "dtype": spec.dtype.name,
            "shape": spec.shape.as_list(),
            "steps": _steps(plan, field, tokenizer_files),
        }
        for field, spec in conversion.signature.items()
    }
    outputs = {conversion.output_names[task.field]: _output(task) for task in run.tasks}
    description = {
        "format_version": FORMAT_VERSION,
        "inputs": inputs,
        "outputs": outputs,
        "quantization": asdict(quantization) if quantization else None,
    }
    return files | {f"{model_name}.json": strict_json(description) + "\n"}


def _steps(plan: Plan, feature: str, tokenizer_files: dict[str, str]) -> list[dict[str, Any]]:
    """Those that lead from the source's fields to the feature, with their options and what they fitted."""
    steps = []
    for node in nodes_for(plan.nodes, [feature])[0]:
        if node.traits.kind != "map":
            continue
        options = node.step.model_dump(mode="json", exclude={"splits", "folder", "root"}, exclude_none=True)
        entry, learned = {"step": node.step.name, **options}, node.scope.learned
        if node.id in tokenizer_files:
            entry |= {"file": tokenizer_files[node.id], "length": learned["length"], "padding": learned["padding"]}
        elif isinstance(node.step, FieldsStep) and learned:
            entry["fitted"] = {name: learned[name] for name in node.step.fields}
        elif isinstance(node.step, Decode) and learned:
            entry["fitted"] = learned
        steps.append(entry)
    return steps


def _output(task: Task) -> dict[str, Any]:
    about: dict[str, Any] = {"field": task.field, "task": task.name}
    if task.has_classes:
        about["classes"] = list(task.goal.classes)
    if threshold := task.goal.thresholds or task.options.threshold:
        about["threshold"] = threshold
    return about
