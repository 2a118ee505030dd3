"""Computes a forecast's baselines, which repeat the last value of a series, or its last season."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.io.tables.columns import Column
from pipeline_cli.learning.runs.parts import Baselines
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.supervision.futures import future_fields
from pipeline_cli.learning.supervision.targets import values_of
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.time.steps.series import Neighbours
from pipeline_cli.modalities.time.steps.timeline import Timeline
from pipeline_cli.modalities.time.steps.window import Window, WindowEnds, history, true_values
from pipeline_cli.steps.flow import Flow


@dataclass(frozen=True, eq=False)
class _Repeated(Neighbours):
    """For each step of a horizon, the row at its place in the last season, or else the last row."""

    # Of the rows that have a value.
    timeline: Timeline
    # Whether the offsets count steps of time, and not rows.
    counts_steps: bool

    def of(self, rows: np.ndarray) -> np.ndarray:
        timeline, own = self.timeline, np.add.outer(rows, np.zeros_like(self.offsets))
        if not len(timeline.order):
            return own
        origins = timeline.tick_of[own]
        ahead = self.offsets if self.counts_steps else timeline.tick_of[super().of(rows)] - origins
        ticks = origins - -ahead % timeline.season
        places, is_there = timeline.find(ticks)
        a_season_before, was_there = timeline.find(ticks - timeline.season)
        places = np.select(
            [is_there, was_there & (timeline.season > 1)], [places, a_season_before], timeline.find(origins)[0]
        )
        return np.where(timeline.steps_so_far(origins) > 0, timeline.order[places], own)

    @property
    def are_in_a_row(self) -> bool:
        return False


class _BaselineWindow(Window):
    """A window whose targets repeat the past, which may lie in the splits before."""

    is_seasonal: bool

    def _gathering(self, name: str, flow: Flow) -> tuple[Column, Neighbours]:
        column, rows = super()._gathering(name, flow)
        if name not in self.futures:
            return column, rows
        timeline = history(flow).with_values(true_values(flow, name.removesuffix("_next")))
        timeline = timeline if self.is_seasonal else replace(timeline, season=1)
        return column, _Repeated(rows.order, rows.places, rows.offsets, timeline, self.gaps == "fill")


def naive_forecasts(examples: Examples, tasks: Sequence[Task], split: str) -> Baselines:
    """For each target that lies in the future. The spec's later steps apply to them too."""
    nodes = examples.engine.planner.plan(split).nodes
    if not (windows := [node for node in nodes if isinstance(node.step, Window)]):
        return {}
    found = {"repeats the last value": _outputs(examples, tasks, split, is_seasonal=False)}
    if any(history(node.before).season > 1 for node in windows):
        found["repeats the last season"] = _outputs(examples, tasks, split, is_seasonal=True)
    return {habit: outputs for habit, outputs in found.items() if outputs}


def _outputs(examples: Examples, tasks: Sequence[Task], split: str, *, is_seasonal: bool) -> dict[str, np.ndarray]:
    planner, found = examples.engine.planner, {}
    futures = future_fields(planner.plan(split))
    steps = [
        replace(it, step=_BaselineWindow(**it.step.model_dump(), is_seasonal=is_seasonal))
        if isinstance(it.step, Window)
        else it
        for it in planner.steps
    ]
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


def _fill_gaps(outputs: np.ndarray, plan: Plan, default: np.ndarray) -> None:
    """Where a window gives no baseline, that of an earlier window of the same series stands for it."""
    node = next(node for node in reversed(plan.nodes) if isinstance(node.step, WindowEnds))
    assert isinstance(node.step, WindowEnds)
    series, ends = node.step.series(node.before), np.asarray(node.after.positions)
    series_numbers = np.zeros(len(outputs), np.int64)
    series_numbers[series.order] = np.repeat(np.arange(len(series.starts)), series.lengths)
    is_known, is_first = np.isfinite(outputs[ends]).all(1), np.diff(series_numbers[ends], prepend=-1) != 0
    latest_known = np.maximum.accumulate(np.where(is_known | is_first, np.arange(len(ends)), 0))
    filled = outputs[ends[latest_known]]
    outputs[ends] = np.where(np.isfinite(filled), filled, default)
