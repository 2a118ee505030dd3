"""Shows series: a window with its future, and in the report the past, the held-out forecast and what is to come."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.fields import Field
from pipeline_cli.io.tables.columns import Dense, factorize
from pipeline_cli.learning.reports.charts import Band, Chart, chart
from pipeline_cli.learning.reports.looks import Line
from pipeline_cli.learning.reports.previews import Preview, Sample, shortened
from pipeline_cli.learning.supervision.futures import future_fields
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.time.frequency import frequency_of
from pipeline_cli.modalities.time.futures import last_window, original_column, times_in
from pipeline_cli.modalities.time.steps.window import (
    Window,
    WindowEnds,
    history,
    is_amount,
    naive_error_column,
    true_values,
)
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow

if TYPE_CHECKING:
    from pipeline_cli.learning.reports.outlook import Outlook

_MOST_SERIES = 12  # charts; six rows of the page
_MOST_HELD_OUT = 168  # steps in a chart, unless one horizon is longer; a week of hours
_FEWEST_PAST = 24  # steps before those; two years of months
_LONGEST_NAME = 40  # characters


class Forecasts:
    """Gathers each series' latest held-out forecasts that do not overlap, and draws some series, best to worst."""

    heading = "Series and their forecasts{of}"
    note = (
        "Each forecast is of {split}, and knew only what came before it. The future follows the last value of the "
        "data. Series are ranked by that forecast's error, in units of their usual change over a season."
    )

    def __init__(self, plan: Plan, task: Task) -> None:
        ends, window = last_window(plan)
        assert isinstance(ends.step, WindowEnds) and isinstance(window.step, Window)
        self._plan, self._task, self._ends, self._flow = plan, task, ends.step, ends.after
        self._horizon, self._past = window.step.horizon, history(ends.after)
        # A target that a later step has changed is not in the units of its series.
        self._field = task.field.removesuffix("_next") if task.target.naive_error else None
        series = ends.step.series(ends.before)
        times, zone = times_in(plan, series.order)
        self._frequency = None if times is None else frequency_of(times, series.starts, zone)
        rows, group = np.arange(ends.before.length or 0), ends.step.group
        # For each position the number of its series, and for each of those its name.
        self._series, self._names = factorize(
            original_column(plan, ends.before, group) if group else Dense(rows * 0), rows
        )
        origins = np.asarray(ends.after.positions)
        ticks, numbers = self._past.tick_of[origins], self._series[origins]
        latest = np.zeros(len(self._names), np.int64)
        np.maximum.at(latest, numbers, ticks)
        back = latest[numbers] - ticks
        self._wanted = np.sort(origins[(back % self._horizon == 0) & (back <= max(_MOST_HELD_OUT - self._horizon, 0))])
        self._truths, self._forecasts = np.full((2, len(self._wanted), self._horizon), np.nan)

    def add(self, positions: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> None:
        is_wanted = np.isin(positions, self._wanted)
        places = np.searchsorted(self._wanted, positions[is_wanted])
        self._truths[places] = np.reshape(targets, (len(positions), -1))[is_wanted]
        self._forecasts[places] = outputs[is_wanted]

    def charts(self, look_ahead: Callable[[], Outlook | None]) -> list[Chart]:
        ranked = self._ranked()
        outlook = look_ahead() if self._field and len(ranked) else None
        ranks = np.unique(np.linspace(0, len(ranked) - 1, min(len(ranked), _MOST_SERIES)).round().astype(int)).tolist()
        return [self._chart(int(ranked[rank]), _standing(rank, len(ranked)), outlook) for rank in ranks]

    def _ranked(self) -> np.ndarray:
        """The series that were scored, by their `mase` if the target has one, and else by their error."""
        errors = np.abs(self._truths - self._forecasts)
        if self._field:
            usual = self._flow.index[naive_error_column(self._field)]().take(self._wanted)
            errors /= np.where(usual > 0, usual, 1)[:, None]
        records, steps = np.nonzero(np.isfinite(errors))
        scored, numbers = np.unique(self._series[self._wanted[records]], return_inverse=True)
        means = np.bincount(numbers, errors[records, steps]) / np.bincount(numbers)
        return np.asarray(scored[np.argsort(means, kind="stable")])

    def _chart(self, number: int, standing: str, outlook: Outlook | None) -> Chart:
        rows = self._past.order[self._series[self._past.order] == number]
        if outlook:
            # It has the later splits too.
            order = history(last_window(outlook.plan)[0].after).order
            rows = order[self._series[order] == number]
        times, zone = self._times(rows)
        mine = np.flatnonzero(self._series[self._wanted] == number)
        by_position = np.argsort(rows)
        places = by_position[np.searchsorted(rows, self._wanted[mine], sorter=by_position)]
        held_out = self._after(times, places).ravel()
        lines = {"true": _points(held_out, self._truths[mine]), "forecast": _points(held_out, self._forecasts[mine])}
        band = None
        if self._field:
            first = max(places.min() + 1 - max(_FEWEST_PAST, 2 * self._horizon, 2 * self._past.season), 0)
            lines["true"] = _points(times[first:], true_values(self._flow, self._field).take(rows[first:]))
        if outlook and len(own := np.flatnonzero(self._series[outlook.future.origins] == number)):
            from pipeline_cli.learning.reports.outlook import LEVEL

            later = self._after(times, np.flatnonzero(rows == outlook.future.origins[own[0]]))[0]
            lines["future"] = _points(later, outlook.outputs[self._task.field][own[0]])
            if bounds := outlook.bounds(self._task):
                band = Band(f"{LEVEL:.0%}", *(_points(later, it[own[0]]) for it in bounds))
        name = shortened(str(self._names[number]), _LONGEST_NAME) if self._ends.group else self._field
        title = f"{name or self._task.field}{standing}"
        return chart(title, self._ends.order_by or "row", lines, joined=True, zone=zone, band=band)

    def _times(self, rows: np.ndarray) -> tuple[np.ndarray, str | None]:
        """Of a series' rows, with their zone if they are dates."""
        times, zone = times_in(self._plan, rows)
        return (np.arange(1, len(rows) + 1), None) if times is None or not self._frequency else (times, zone)

    def _after(self, times: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The horizon's times after each place. Unless gaps are filled, they are the next rows' while those last."""
        following = places[:, None] + np.arange(1, self._horizon + 1)
        if not self._frequency:
            return following + 1
        stepped = self._frequency.after(times[places], self._horizon)
        has_row = (following < len(times)) & (self._ends.gaps != "fill")
        return np.where(has_row, times.take(following, mode="clip"), stepped)


def _points(times: np.ndarray, values: np.ndarray) -> list[tuple[float, float]]:
    return sorted(zip(times.tolist(), np.ravel(values).astype(np.float64).tolist(), strict=True))


def _standing(rank: int, count: int) -> str:
    if count == 1:
        return ""
    return {0: " (best)", count - 1: " (worst)"}.get(rank, f" ({rank + 1:,} of {count:,})")


class ForecastPreview(Preview):
    """Adds charts for each target that is an amount, and lies after a window."""

    baseline = "A forecast's baseline repeats the last value or the last season, whichever scores better."

    def chart_maker(self, plan: Plan, task: Task) -> Forecasts | None:
        windows = [node.step for node in plan.nodes if isinstance(node.step, Window)]
        is_by_step = bool(windows) and not task.has_classes and task.output_shape == (windows[-1].horizon,)
        return Forecasts(plan, task) if is_by_step and task.field in future_fields(plan) else None


class WindowPreview(Preview):
    """Draws the amounts of a window's rows as a line, which goes on with the rows that follow."""

    has_pictures = False

    def shows(self, name: str, field: Field) -> bool:
        return field.over_rows and len(field.shape or ()) == 1 and is_amount(replace(field, shape=()))

    def covers(self, name: str, flow: Flow) -> list[str]:
        future = flow.schema.fields.get(f"{name}_next")
        return [f"{name}_next"] if future and is_amount(replace(future, shape=())) else []

    def looks(self, name: str, record: Record, sample: Sample) -> Iterator[Line]:
        future = np.ravel([record[it] for it in self.covers(name, sample.flow)])
        note = f"{len(record[name]):,} rows"
        if len(future):
            note += f", then {future[0]:,.6g}" if len(future) == 1 else f", then {len(future):,} more"
        # A field with no future leaves room for the others', so that their rows line up.
        ahead = max((np.size(record[it]) for it in sample.fields if it.endswith("_next")), default=0)
        future = future if len(future) else np.full(ahead, np.nan)
        yield Line(record[name], future, note=note)


PREVIEWS = (WindowPreview(), ForecastPreview())
