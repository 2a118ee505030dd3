"""Forecasts the steps after a run's own data for its report, as `pipe predict --future` would."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.learning.learner import TrainedModel
from pipeline_cli.learning.predicting.additions import Additions, added_key
from pipeline_cli.learning.predicting.future import FutureOutputs, forecaster_of, planned_for_future
from pipeline_cli.learning.predicting.preparation import Preparation
from pipeline_cli.learning.runs.futures import Future
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.scoring.intervals import Calibration, errors_needed
from pipeline_cli.learning.tasks.base import Task

# The share of true values that the drawn interval holds. A wider one would flatten the forecast itself.
LEVEL = 0.8


@dataclass(frozen=True)
class Outlook:
    """A model's forecast from the end of each series."""

    # Of all the run's records, as one split.
    plan: Plan
    future: Future
    outputs: Mapping[str, np.ndarray]

    def bounds(self, task: Task) -> tuple[np.ndarray, np.ndarray] | None:
        """None if too few values were held out."""
        lower, upper = (self.outputs.get(added_key(task, name)) for name in ("lower", "upper"))
        return None if lower is None or upper is None else (lower, upper)


def outlook_of(
    run: TrainedRun, plan: Plan, model: TrainedModel, calibrations: Mapping[str, Calibration | None]
) -> Outlook | None:
    """For the table of a plan. None if the run is no forecast, or the table lacks what is to be known ahead."""
    usable = {name: it for name, it in calibrations.items() if it and it.errors >= errors_needed(LEVEL)}
    additions = Additions(LEVEL, usable)
    try:
        forecaster = forecaster_of(run)
        preparation = Preparation(planned_for_future(run, forecaster))
        prepared = preparation.prepare(replace(plan.table, splits=None, faults=()), is_in_memory=False)
        future = forecaster.future(prepared.plan)
        gathered = FutureOutputs(future, additions.placeholders(model.tasks, len(future.origins)))
        for positions, outputs in preparation.outputs(prepared, model, additions):
            gathered.add(positions, outputs)
    except PipeError:
        return None
    return Outlook(prepared.plan, future, gathered.outputs)
