"""Lays a forecast out as `--future` gives it: one row for each series and each step after its data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.predicting.additions import Additions, added_key
from pipeline_cli.learning.predicting.options import PredictOptions
from pipeline_cli.learning.predicting.rows import column_name, field_cells, kept_names
from pipeline_cli.learning.runs.futures import Forecaster, Future
from pipeline_cli.learning.runs.parts import registered_parts
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.tasks.base import Cells, Task


def forecaster_of(run: TrainedRun) -> Forecaster:
    """Raises PipeError for a run that forecasts nothing step by step."""
    forecaster = next(filter(None, (part.forecaster(run) for part in registered_parts)), None)
    tasks = run.supervision.tasks
    if forecaster is None:
        message = f"this run is no forecast: it predicts '{tasks[0].field}' for each record that it is given"
        hint = "Leave out `future`, or write a forecast's spec with `pipe init DATA --target FIELD --forecast N`."
        raise refusal("invalid-value", message, hint=hint)
    if forecaster.horizon > 1 and not any(_is_by_step(task, forecaster.horizon) for task in tasks):
        message = f"'{tasks[0].field}' is not an amount for each of the {forecaster.horizon} steps ahead"
        raise refusal("invalid-value", message, hint="Leave out `future`. Each series' last row has its forecast.")
    return forecaster


def planned_for_future(run: TrainedRun, forecaster: Forecaster) -> TrainedRun:
    document = run.spec.document.model_copy(update={"transforms": forecaster.transforms})
    return replace(run, spec=replace(run.spec, document=document))


def _is_by_step(task: Task, horizon: int) -> bool:
    return not task.has_classes and task.output_shape == (horizon,)


def step_columns(
    tasks: Sequence[Task],
    outputs: Mapping[str, np.ndarray],
    horizon: int,
    options: PredictOptions,
    additions: Additions,
) -> list[tuple[str, Cells]]:
    """As `answer_columns`, with a cell for each step of each record. What is not by step is repeated."""
    found = []
    for task in tasks:
        columns: dict[str, Cells]
        if _is_by_step(task, horizon):
            keys = {"prediction": task.field} | {name: added_key(task, name) for name in additions.columns(task)}
            columns = {name: list(outputs[key].ravel()) for name, key in keys.items()}
        else:
            columns = task.columns(outputs[task.field])
            columns |= task.probabilities(outputs[task.field]) if options.probabilities else {}
            columns = {name: _repeated(it, horizon) for name, it in (columns | additions.cells(task, outputs)).items()}
        found += [(column_name(tasks, task, name), cells) for name, cells in columns.items()]
    return found


def _repeated(cells: Cells, times: int) -> list[Any]:
    return [cell for cell in cells for _ in range(times)]


class FutureOutputs:
    """Gathers the outputs for a future's origins, in their order. One whose record was skipped keeps NaN."""

    def __init__(self, future: Future, placeholders: Mapping[str, np.ndarray]) -> None:
        """`placeholders` have the outputs' shapes, with a row for each origin."""
        self.future, self.predicted = future, 0
        self.outputs = {key: np.full_like(values, np.nan) for key, values in placeholders.items()}
        self._places = {position: place for place, position in enumerate(future.origins.tolist())}

    def add(self, positions: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None:
        places = [self._places[position] for position in positions.tolist()]
        self.predicted += len(places) * self.future.times.shape[1]
        for key, values in self.outputs.items():
            values[places] = outputs[key]

    def finish(self) -> None:
        """All is gathered."""


class FutureRows(FutureOutputs):
    """The `header`, and once it is finished the `rows`. A kept field has its value at the series' end."""

    def __init__(
        self,
        future: Future,
        tasks: Sequence[Task],
        kept: Table | None,
        options: PredictOptions,
        additions: Additions,
        cell: Callable[[Any], Any],
    ) -> None:
        super().__init__(future, additions.placeholders(tasks, len(future.origins)))
        self._tasks, self._kept, self._options, self._additions, self._cell = tasks, kept, options, additions, cell
        self.header = [cell(name) for name, _ in self._columns(additions.placeholders(tasks, 0))]
        self.rows: list[Any] = []

    def finish(self) -> None:
        self.rows = list(zip(*(map(self._cell, cells) for _, cells in self._columns(self.outputs)), strict=True))

    def _columns(self, outputs: Mapping[str, np.ndarray]) -> list[tuple[str, Cells]]:
        future, kept, horizon = self.future, self._kept, self.future.times.shape[1]
        answers = step_columns(self._tasks, outputs, horizon, self._options, self._additions)
        fields = dict(future.places)
        if kept:
            passed = [name for name in kept.fields if name not in future.places]
            fields |= {name: _repeated(field_cells(kept, name, future.origins), horizon) for name in passed}
        columns = list(zip(kept_names(list(fields), dict(answers)), fields.values(), strict=True))
        return [*columns[: len(future.places)], *answers, *columns[len(future.places) :]]
