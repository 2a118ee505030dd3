"""Every kind of thing that `pipe run` can learn."""

from __future__ import annotations

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.schema import Field
from pipeline_cli.tasks.base import Task
from pipeline_cli.tasks.classification import Classification
from pipeline_cli.tasks.multilabel import Multilabel
from pipeline_cli.tasks.options import TargetOptions
from pipeline_cli.tasks.regression import Regression
from pipeline_cli.tasks.segmentation import Segmentation

# Where a spec names no task, the first that claims the target has it.
TASKS: dict[str, type[Task]] = {task.name: task for task in (Segmentation, Multilabel, Classification, Regression)}


def task_for(field: str, options: TargetOptions, about: Field) -> Task | None:
    """None while the target's type is unknown. Raises Mistake, at one of the options or else at the target."""
    if about.dtype is None:
        return TASKS[options.task](field, options) if options.task else None
    kind = TASKS[options.task] if options.task else _claimant(field, options, about)
    task = kind(field, options)
    task.check_kind(about)
    return task


def _claimant(field: str, options: TargetOptions, about: Field) -> type[Task]:
    for kind in TASKS.values():
        if kind.claims(about, options):
            return kind
    with_classes = ("classification", "multilabel", "segmentation")[min(len(about.shape or ()), 2)]
    hint = f"Add `task: {with_classes}` or `task: regression`."
    raise Mistake("missing-key", f"'{field}' holds integers, which may be classes or amounts", hint)
