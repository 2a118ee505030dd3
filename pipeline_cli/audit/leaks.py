"""Features that give the target away."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pipeline_cli.diagnostics import Diagnostic, Mistake
from pipeline_cli.plan.leaks import find_leaks
from pipeline_cli.plan.planner import Planner
from pipeline_cli.plan.supervision import supervise, unprepared


def target_leaks(planner: Planner) -> Iterator[Diagnostic]:
    if (supervision := supervise(planner)) is None:
        return
    plan, target = planner.plan("train"), supervision.target
    flows = {name: unprepared(plan, name) for name in (*supervision.features, target)}
    columns = {
        name: flow.index[name]()
        for name, flow in flows.items()
        if name in flow.index and flow.schema.fields[name].shape == ()
    }
    if (column := columns.pop(target, None)) is None:
        return
    rows = np.concatenate([planner.plan(split).result.fit_rows for split in planner.rows])
    for leak in find_leaks(target, column, columns, rows, is_class=supervision.task == "classification"):
        message = f"{leak.reason}, so scores will flatter unless that is known at prediction too"
        yield planner.spec.locate(Mistake("target-leak", message, at=("train", "target")), "warning")
