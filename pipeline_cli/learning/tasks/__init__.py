"""The tasks that `pipe run` can learn, and the choice of one for a target."""

from __future__ import annotations

from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.learning.tasks.base import Task, registered_tasks
from pipeline_cli.learning.tasks.classification import Classification
from pipeline_cli.learning.tasks.multilabel import Multilabel
from pipeline_cli.learning.tasks.regression import Regression

TASKS = (Regression, Classification, Multilabel)


def task_for(field: str, options: TargetOptions, field_spec: Field) -> Task | None:
    """None while the target's type is unknown. Raises SpecError, at one of the options or else at the target."""
    if field_spec.dtype is None:
        return registered_tasks.by_name[options.task](field, options) if options.task else None
    kind = registered_tasks.by_name[options.task] if options.task else _claimant(field, options, field_spec)
    task = kind(field, options)
    task.check_kind(field_spec)
    return task


def _claimant(field: str, options: TargetOptions, field_spec: Field) -> type[Task]:
    # The last that claims a target has it, so a plugin's task comes before the general ones.
    for kind in reversed(list(registered_tasks)):
        if kind.claims(field_spec, options):
            return kind
    dimensions = min(len(field_spec.shape or ()), 2)
    with_classes = next((it.name for it in registered_tasks if it.class_dimensions == dimensions), Classification.name)
    hint = f"Add `task: {with_classes}` or `task: regression`."
    raise SpecError("missing-key", f"'{field}' holds integers, which may be classes or amounts", hint)
