"""The check of an audit that finds features that give the target away."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic, SpecError
from pipeline_cli.learning.audits import (
    AuditCheck,
    AuditContext,
)
from pipeline_cli.learning.supervision.leaks import find_leaks
from pipeline_cli.learning.supervision.supervision import supervise, unprepared
from pipeline_cli.learning.tasks.base import Task


class TargetLeaks(AuditCheck):
    """Looks at each target that is one class or a number."""

    rank = 80

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        if supervision := supervise(audit.planner):
            for task in supervision.tasks:
                if task.has_one_class or not task.has_classes:
                    yield from _leaks_of(audit.planner, task, supervision.features)


def _leaks_of(planner: Planner, task: Task, features: Sequence[str]) -> Iterator[Diagnostic]:
    plan, target = planner.plan("train"), task.field
    flows = {name: unprepared(plan, name) for name in (*features, target)}
    columns = {
        name: flow.index[name]()
        for name, flow in flows.items()
        if name in flow.index and flow.schema.fields[name].shape == ()
    }
    if (column := columns.pop(target, None)) is None:
        return
    rows = np.concatenate([planner.plan(split).result.fit_rows for split in planner.rows])
    for leak in find_leaks(target, column, columns, rows, is_class=task.has_one_class):
        message = f"{leak.reason}, so scores will flatter unless that is known at prediction too"
        yield planner.spec.locate(SpecError("target-leak", message, at=("train", "target")), "warning")
