"""Computes a forecast's baseline, which predicts that nothing changes after a window's last row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.supervision.futures import future_fields
from pipeline_cli.learning.supervision.targets import values_of
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.time.steps.window import BaselineWindow, Window, WindowEnds


def last_values(examples: Examples, tasks: Sequence[Task], split: str) -> dict[str, np.ndarray]:
    """For each target that lies in the future, that output by position. The spec's later steps apply to it too."""
    planner, found = examples.engine.planner, {}
    futures, steps = future_fields(planner.plan(split)), _unchanging(planner.steps)
    for task in tasks:
        if task.field not in futures or not task.target.is_learnt:
            continue
        plan = examples.plan(split, training=True, steps=steps)
        outputs = np.full((plan.table.length, *task.output_shape), np.nan, np.float32)
        for positions, targets in values_of(examples, plan, task.field):
            last = task.as_outputs(targets)
            if last is not None:
                outputs[positions] = last
                found[task.field] = outputs
        _fill_gaps(outputs, plan, task.baseline())
    return found


def _unchanging(steps: list[ListedStep]) -> list[ListedStep]:
    """The steps, with each window's last values in the place of its next ones."""
    return [
        replace(listed, step=BaselineWindow(**listed.step.model_dump())) if isinstance(listed.step, Window) else listed
        for listed in steps
    ]


def _fill_gaps(outputs: np.ndarray, plan: Plan, default: np.ndarray) -> None:
    """Where a window gives no baseline, that of an earlier window of the same series stands for it."""
    node = next(node for node in reversed(plan.nodes) if isinstance(node.step, WindowEnds))
    assert isinstance(node.step, WindowEnds)
    series, ends = node.step.series(node.before), np.asarray(node.after.positions)
    series_numbers = np.zeros(len(outputs), np.int64)
    series_numbers[series.order] = np.repeat(np.arange(len(series.starts)), series.lengths(series.starts))
    is_known, is_first = np.isfinite(outputs[ends]).all(1), np.diff(series_numbers[ends], prepend=-1) != 0
    latest_known = np.maximum.accumulate(np.where(is_known | is_first, np.arange(len(ends)), 0))
    filled = outputs[ends[latest_known]]
    outputs[ends] = np.where(np.isfinite(filled), filled, default)
