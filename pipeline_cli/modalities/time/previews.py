"""Shows a forecast beside what happened, over time, in the report."""

from __future__ import annotations

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.io.tables.chronology import times_of
from pipeline_cli.io.tables.columns import to_label
from pipeline_cli.io.tables.dates.zones import UTC
from pipeline_cli.learning.reports.charts import Chart, chart
from pipeline_cli.learning.reports.previews import Preview
from pipeline_cli.learning.supervision.futures import future_fields
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.time.steps.window import Window, WindowEnds

_MOST_SERIES = 4  # charts; two rows of the page
_MOST_POINTS = 336  # in a chart; two weeks of hours


class Forecasts:
    """Gathers the forecasts, one row ahead, of the latest windows of the longest series."""

    heading = "Forecast{of} on {split}, one row ahead"

    def __init__(self, plan: Plan, task: Task) -> None:
        last = max(place for place, node in enumerate(plan.nodes) if isinstance(node.step, Window))
        # The node before a window chooses the rows that end one.
        nodes = plan.nodes[last - 1 : last + 1]
        assert isinstance(nodes[0].step, WindowEnds) and isinstance(nodes[1].step, Window)
        self._task, self._ends, self._flow = task, nodes[0].step, nodes[0].before
        self._next = nodes[1].step.next_row(nodes[1].before)
        ends, starts = np.asarray(nodes[0].after.positions), self._ends.series(self._flow).starts
        bounds = np.append(np.searchsorted(self._next.places[ends], starts), len(ends))
        longest = np.sort(np.argsort(-np.diff(bounds), kind="stable")[:_MOST_SERIES])
        self._series = [ends[bounds[number] : bounds[number + 1]][-_MOST_POINTS:] for number in longest]
        self._wanted = np.concatenate(self._series)
        # By position, the truth and the forecast.
        self._pairs: dict[int, tuple[float, float]] = {}

    def add(self, positions: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> None:
        for row in np.flatnonzero(np.isin(positions, self._wanted)).tolist():
            self._pairs[int(positions[row])] = float(np.ravel(targets[row])[0]), float(outputs[row, 0])

    def charts(self) -> list[Chart]:
        scored = ([position for position in series.tolist() if position in self._pairs] for series in self._series)
        return [self._chart(np.array(positions)) for positions in scored if positions]

    def _chart(self, positions: np.ndarray) -> Chart:
        flow, group, name, rows = self._flow, self._ends.group, self._ends.order_by, self._next.of(positions)
        times, zone = self._next.places[rows] + 1, None
        if name:
            found, field = times_of(name, flow.index[name](), rows), flow.schema.fields[name]
            if found.dtype.kind == "M":
                times, zone = found.astype("M8[s]").astype(np.int64), UTC
            elif not field.is_text:
                times, zone = found.astype(np.float64), field.zone
        truths, forecasts = zip(*(self._pairs[position] for position in positions.tolist()), strict=True)
        lines = {"true": truths, "forecast": forecasts}
        title = f"{group} {to_label(flow.index[group]().take(rows[:1])[0])}"[:60] if group else self._task.field
        series = {label: list(zip(times.tolist(), values, strict=True)) for label, values in lines.items()}
        return chart(title, name or "row", series, joined=True, zone=zone)


class ForecastPreview(Preview):
    """Adds charts for each target that is an amount, and lies after a window."""

    baseline = "A forecast's baseline repeats the last value of its window."

    def chart_maker(self, plan: Plan, task: Task) -> Forecasts | None:
        has_window = any(isinstance(node.step, Window) for node in plan.nodes)
        is_forecast = has_window and not task.has_classes and task.field in future_fields(plan)
        return Forecasts(plan, task) if is_forecast else None


PREVIEWS = (ForecastPreview(),)
