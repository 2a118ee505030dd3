"""What a forecast adds to runs: the hashes of windows, a baseline, the check of the time step, and `--future`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.diagnostics import notices
from pipeline_cli.io.tables.hashing import mix_bits
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.runs.parts import Baselines, RunPart
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.runs.training_profile import TrainingProfile
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.time.baseline import naive_forecasts
from pipeline_cli.modalities.time.futures import LastWindow, SeriesForecaster
from pipeline_cli.modalities.time.steps.window import Window, WindowEnds
from pipeline_cli.modalities.time.time_steps import TimeStep, check_time_steps, time_steps_of
from pipeline_cli.steps.base import PREDICT, Node


class _Profile(BaseModel):
    # By the field that holds the time.
    time_steps: dict[str, TimeStep] = {}


class ForecastRuns(RunPart):
    """Each method does nothing for a spec with no `window`."""

    def record_hashes(self, plan: Plan, node: Node, hashes: np.ndarray) -> np.ndarray:
        """Mixes in the sum of each window's hashes, since two windows that end in like rows are not the same."""
        if not isinstance(node.step, Window):
            return hashes
        rows, by_position = node.step.rows(node.before), np.zeros(plan.table.length, np.uint64)
        by_position[plan.rows] = hashes
        totals, ends = np.append(np.uint64(0), np.cumsum(by_position[rows.order])), rows.places[plan.rows] + 1
        sums = totals.take(ends, mode="clip") - totals.take(ends - rows.offsets.size, mode="clip")
        return mix_bits(mix_bits(hashes) ^ sums)

    def baseline_outputs(self, examples: Examples, tasks: Sequence[Task], split: str) -> Baselines:
        return naive_forecasts(examples, tasks, split)

    def profile(self, plan: Plan) -> dict[str, Any]:
        return dict(_Profile(time_steps=time_steps_of(plan)))

    def profiled_fields(self, profile: TrainingProfile) -> Collection[str]:
        return profile.additions(_Profile).time_steps

    def check_input(self, profile: TrainingProfile, document: Document, plan: Plan) -> None:
        check_time_steps(profile.additions(_Profile).time_steps, plan)
        is_future = any(isinstance(node.step, LastWindow) for node in plan.nodes)
        has_known = any(isinstance(step, Window) and step.known for step in document.transforms)
        if plan.split == PREDICT and has_known and not is_future:
            notices.info("A forecast needs the `known` fields of the rows after it. For the next step, add such rows.")

    def drift_scope(self, plan: Plan, table: Table, names: set[str]) -> tuple[Table, set[str]]:
        for node in plan.nodes:
            if isinstance(node.step, WindowEnds):
                # Later times are what a forecast is for.
                names = names - {node.step.order_by}
            elif isinstance(node.step, Window):
                # Rows that were added for their known values have no target yet, and are in no window.
                rows = node.step.rows(node.before).covered(np.asarray(node.before.positions))
                table = plan.table.only(np.sort(rows))
        return table, names

    def forecaster(self, run: TrainedRun) -> SeriesForecaster | None:
        windows = {place: step for place, step in enumerate(run.spec.document.transforms) if isinstance(step, Window)}
        if not windows or not windows[last := max(windows)].target:
            return None
        return SeriesForecaster(run, last, run.profile.additions(_Profile).time_steps)


RUNS = [ForecastRuns()]
