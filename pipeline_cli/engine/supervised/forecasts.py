"""The baseline of a forecast: that nothing changes after a window's last row."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pipeline_cli.engine.supervised.examples import Examples
from pipeline_cli.engine.supervised.targets import values_of
from pipeline_cli.plan.supervised.futures import future_fields, unchanging
from pipeline_cli.tasks.base import Task
from pipeline_cli.transforms.time.window import Window


def last_values(examples: Examples, tasks: Sequence[Task], split: str) -> dict[str, np.ndarray]:
    """For each target that lies in the future, that output by position. The spec's later steps apply to it too."""
    engine, supervision, found = examples.engine, examples.supervision, {}
    futures, steps = future_fields(engine.planner.plan(split)), unchanging(engine.planner.steps)
    for task in (task for task in tasks if task.field in futures and task.goal.counts is not None):
        plan = engine.ready(lambda it: supervision.plan(engine.planner, it, training=True, steps=steps), split)
        outputs = np.full((plan.table.length, *task.output_shape), np.nan, np.float32)
        for positions, targets in values_of(examples, plan, task.field, lambda values: values):
            if (last := task.as_outputs(targets)) is not None:
                outputs[positions], found[task.field] = last, outputs
        # Where the last value is missing, an earlier window's stands for it.
        ends = np.asarray(next(it for it in reversed(plan.nodes) if isinstance(it.step, Window)).after.positions)
        latest = np.maximum.accumulate(np.isfinite(outputs[ends]).all(1) * np.arange(len(ends)))
        outputs[ends] = np.where(np.isfinite(filled := outputs[ends[latest]]), filled, task.baseline())
    return found
