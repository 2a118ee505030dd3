"""Writes and reads a run's facts, the content of run.json: what prediction needs besides the spec and the model."""

from __future__ import annotations

import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.fields import field_to_json
from pipeline_cli.core.variables import value_checks
from pipeline_cli.io.store.fingerprints import library_versions
from pipeline_cli.learning.runs.given_code import unwritten_tokens
from pipeline_cli.learning.runs.plugins import needed_plugins
from pipeline_cli.learning.runs.provenance import has_given_data
from pipeline_cli.learning.runs.upgrades import FORMAT_VERSION
from pipeline_cli.learning.snapshots.settings import code_users
from pipeline_cli.learning.supervision.supervision import Supervision, mixes_targets
from pipeline_cli.learning.tasks.base import Target, Task, registered_tasks
from pipeline_cli.steps.parsing import parse_step

_LIBRARIES = ("pipeline-cli", "tensorflow", "keras", "lightgbm", "numpy", "pyarrow", "pillow")


def first_facts(planner: Planner, supervision: Supervision) -> dict[str, Any]:
    """Those of a run that is about to train."""
    document, versions = planner.spec.document, library_versions(*_LIBRARIES)
    checks = value_checks([user.args for user in code_users(document)])
    unwritten = unwritten_tokens(document)
    return {
        "format_version": FORMAT_VERSION,
        "finished": False,
        "versions": {"python": platform.python_version(), **{name: it for name, it in versions.items() if it}},
        "plugins": needed_plugins(document, supervision),
        "source_fields": {name: field_to_json(field) for name, field in planner.schema.fields.items()},
        "features": list(supervision.features),
        **facts_of_targets(supervision.tasks),
        "weight": supervision.weight,
        "preparation": {it.id: {it.step.name: it.step.model_dump(exclude_none=True)} for it in supervision.preparation},
        **({"variables": checks} if checks else {}),
        **({"unwritten_functions": unwritten} if unwritten else {}),
        **({"data_in_memory": True} if has_given_data(document) else {}),
    }


def facts_of_targets(tasks: Sequence[Task]) -> dict[str, Any]:
    """The first target's classes also stand at the top, for the programs that use an exported model."""
    targets = [{"field": task.field, "task": task.name, "goal": vars(task.target)} for task in tasks]
    return {"classes": tasks[0].target.classes, "targets": targets}


def supervision_in(facts: Mapping[str, Any], document: Document, folder: Path) -> Supervision:
    """With what the run learnt of its targets, and their options as the document has them."""
    options, tasks = document.train.targets if document.train else {}, []
    preparation = tuple(ListedStep(parse_step(step), key) for key, step in facts["preparation"].items())
    if any(listed.step.user_function for listed in preparation):
        raise refusal("bad-run", "run.json names a function, which no run that pipe wrote does", folder)
    for target in facts["targets"]:
        name, task = target["field"], registered_tasks.by_name[target["task"]]
        if name not in options:
            raise refusal("changed-run", f"this run predicts '{name}', which cannot be changed", folder)
        tasks.append(task(name, options[name], Target(**target["goal"]), mixes_targets(document)))
    return Supervision(tuple(tasks), tuple(facts["features"]), preparation, weight=facts["weight"])
