"""Forecasts the steps after each series' last value: which rows start them, and what their times are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.wording import counted, listing, quoted
from pipeline_cli.io.tables.columns import Column, factorize, is_missing, to_label
from pipeline_cli.io.tables.dates.zones import DAY, date_text, to_local
from pipeline_cli.learning.runs.futures import Forecaster, Future
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.modalities.time.frequency import Frequency, frequency_of, times_as_numbers, zone_of
from pipeline_cli.modalities.time.steps.carry_forward import gaps_at
from pipeline_cli.modalities.time.steps.series import Series
from pipeline_cli.modalities.time.steps.timeline import Timeline
from pipeline_cli.modalities.time.steps.window import Window, WindowEnds, true_values
from pipeline_cli.modalities.time.time_steps import TimeStep
from pipeline_cli.sources.reading.reshaping import ReshapingSource
from pipeline_cli.steps.base import Node, Scope, Step, Traits
from pipeline_cli.steps.flow import Flow

# In place of the time, for rows that have none: how many steps ahead a forecast is.
_STEP = "step"
# A sum of fractional steps is rounded to this many digits, which is what a float32 has.
_DIGITS = 7


class SeriesEnds(WindowEnds):
    """Keeps one row of each series: the last that has a value."""

    # The fields whose values tell that. With none, it is the last row.
    valued: list[str]

    def last_places(self, flow: Flow) -> np.ndarray:
        """For each series, that row's place in their order, or -1."""
        series = self.series(flow)
        places = np.arange(len(series.order))
        if self.valued:
            places[np.all([_lacks(true_values(flow, name), series.order) for name in self.valued], 0)] = -1
        return np.maximum.reduceat(places, series.starts) if len(places) else places

    def _ends(self, flow: Flow, runs: Series, timeline: Callable[[], Timeline], split: str) -> np.ndarray:
        places = self.last_places(flow)
        return places[places >= 0]

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        usual = super().traits(flow, scope)
        return replace(usual, reads=frozenset([*(usual.reads or ()), *self.valued]))


class LastWindow(Window):
    """Gives only the window at the end of each series."""

    def preceded_by(self, flow: Flow, scope: Scope) -> Step:
        valued = [name for name in self.target if self.known or name in (self.fields or self.target)]
        return SeriesEnds(**dict(super().preceded_by(flow, scope)), valued=valued)


def _for_any_length(window: Window, *, is_last: bool) -> Window:
    return (LastWindow if is_last else Window).model_validate(dict(window) | {"min_size": 1})


def _lacks(column: Column, rows: np.ndarray) -> np.ndarray:
    return np.asarray(gaps_at(column, rows).reshape(len(rows), -1).all(1))


class SeriesForecaster(Forecaster):
    """For a run whose spec has a window with a target."""

    def __init__(self, run: TrainedRun, last: int, time_steps: Mapping[str, TimeStep]) -> None:
        """`last` is that window's place among the transforms. `time_steps` are those of training, by field."""
        document = run.spec.document
        window = document.transforms[last]
        assert isinstance(window, Window)
        self.horizon, self._time_steps = window.horizon, time_steps
        self.transforms = [
            _for_any_length(step, is_last=place == last) if isinstance(step, Window) else step
            for place, step in enumerate(document.transforms)
        ]
        self._time = window.order_by or (document.split.order_by if document.split else None)
        self._group, self._naming = window.group, [window.group] if window.group else []
        if window.group and isinstance(source := document.source, ReshapingSource):
            self._naming = source.parts_of(window.group)
        names = [*self._naming, self._time or _STEP]
        self.example = {name: _example(run.source_fields.get(name, Field("int64"))) for name in names}

    def future(self, plan: Plan) -> Future:
        ends, window = last_window(plan)
        assert isinstance(ends.step, SeriesEnds) and isinstance(window.step, Window)
        flow, series = ends.before, ends.step.series(ends.before)
        self._refuse_merged(plan, flow, series)
        lasts = ends.step.last_places(flow)
        lasts = lasts[lasts >= 0]
        origins = series.order[lasts]
        self._tell_of_left_out(plan, flow, series, origins, ends.step.valued)
        places: dict[str, Sequence[Any]] = {
            name: list(map(to_label, np.repeat(original_column(plan, flow, name).take(origins), self.horizon)))
            for name in self._naming
        }
        times, zone = times_in(plan, series.order)
        if times is None or self._time is None:
            self._check_known(plan, window, series, lasts)
            steps = np.tile(np.arange(1, self.horizon + 1), (len(lasts), 1))
            return Future(origins, steps, places | {_STEP: steps.ravel().tolist()}, {})
        frequency = self._frequency(plan, flow, series, times, zone)
        later = frequency.after(times[lasts], self.horizon)
        if window.step.known:
            # Those rows know of holidays, unless the window counts steps of time, and would make up the absent ones.
            given = times.take(lasts[:, None] + np.arange(self.horizon + 1), mode="clip")
            is_late = np.append(frequency.steps_between(given.ravel()) > 1, False).reshape(given.shape)[:, :-1]
            is_late &= window.step.gaps == "fill"
            self._check_known(plan, window, series, lasts, is_late, _cells(later, times, zone))
            later = given[:, 1:]
        zones = {self._time: zone} if zone else {}
        return Future(origins, later, places | {self._time: _cells(later, times, zone)}, zones)

    def _frequency(self, plan: Plan, flow: Flow, series: Series, times: np.ndarray, zone: str | None) -> Frequency:
        """That of training, since a few rows may seem to have another step, and one row has none."""
        name = str(self._time)
        # Training's step is in the units that the window saw, which a step before it may have changed.
        seen = times_as_numbers(name, flow.index[name](), series.order)
        if name in self._time_steps and seen is not None and np.array_equal(seen, times):
            return self._time_steps[name].frequency(zone).placed_at(times)
        if own := frequency_of(times, series.starts, zone):
            return own
        message = f"no series has two values of '{self._time}', and the run has not kept the step between them"
        raise refusal("time-step", message, _file(plan), hint="Give the last few rows of a series.")

    def _series_text(self, plan: Plan, flow: Flow, position: int) -> str:
        if not self._group:
            return "the series"
        return f"the series {quoted(to_label(original_column(plan, flow, self._group).take(np.array([position]))[0]))}"

    def _refuse_merged(self, plan: Plan, flow: Flow, series: Series) -> None:
        """`categorize` gives all values that training lacked one code, which would make one series of them."""
        if not self._group or flow.schema.fields[self._group].classes is None:
            return
        names = factorize(original_column(plan, flow, self._group), series.order)[0]
        if len(merged := np.setdiff1d(np.flatnonzero(np.diff(names)) + 1, series.starts)):
            message = f"'{self._group}' is categorized before `window`, so the run cannot tell new series apart"
            hint = "Give one new series at a time, or train with `categorize` after `window`."
            raise PipeError(plan.table.row_fault(int(series.order[merged[0]]), "bad-value", message, hint))

    def _tell_of_left_out(self, plan: Plan, flow: Flow, series: Series, origins: np.ndarray, valued: list[str]) -> None:
        """Warns of the input's series that have none of the `origins`. Raises PipeError if that is all of them."""
        names = listing([repr(name) for name in valued])
        if not len(origins):
            message = f"the input has no value of {names or 'any series'} to forecast from"
            raise refusal("empty-dataset", message, _file(plan), hint="Give each series' past, up to its last value.")
        if not self._group:
            return
        column, rows = original_column(plan, flow, self._group), np.arange(plan.table.length)
        numbers = factorize(column, rows)[0]
        firsts = np.unique(numbers, return_index=True)[1]
        firsts = firsts[~np.isin(numbers[firsts], numbers[origins]) & ~is_missing(column, firsts)]
        has_rows = np.isin(numbers[firsts], numbers[series.order])
        for cause, left_out in (
            (f"there is no value of {names}", firsts[has_rows]),
            ("the steps before `window` leave no row", firsts[~has_rows]),
        ):
            if len(left_out):
                which = self._series_text(plan, flow, int(left_out[0]))
                others = f" and {len(left_out) - 1:,} more" if len(left_out) > 1 else ""
                notices.warning("warning: %s, and so no forecast, for %s%s.", cause, which, others)

    def _check_known(
        self,
        plan: Plan,
        window: Node,
        series: Series,
        lasts: np.ndarray,
        is_late: np.ndarray | bool = False,
        times: Sequence[Any] = (),
    ) -> None:
        """Raises PipeError unless each step has a row with the known fields. `is_late` marks rows after a gap."""
        assert isinstance(window.step, Window)
        if not (known := window.step.known):
            return
        flow, places = window.before, lasts[:, None] + np.arange(1, self.horizon + 1)
        is_absent = places >= (series.starts + series.lengths)[series.numbers(lasts), None]
        is_absent |= is_late
        rows = series.order.take(places, mode="clip")
        is_empty = np.array([_lacks(flow.index[name](), rows.ravel()).reshape(rows.shape) for name in known])
        if not len(lacking := np.argwhere(is_absent | is_empty.any(0))):
            return
        number, step = lacking[0].tolist()
        origin, names = int(series.order[lasts[number]]), listing([repr(name) for name in known])
        when = times[number * self.horizon + step] if times else f"step {step + 1}"
        which = self._series_text(plan, flow, origin)
        if is_absent[number, step]:
            cause, position = f"{which} has no row for {when}", origin
        else:
            cause, position = f"'{known[np.argmax(is_empty[:, number, step])]}' is empty here", int(rows[number, step])
        message = f"the forecast needs {names} for the {counted(self.horizon, 'step')} ahead, and {cause}"
        hint = f"After each series' last value, add a row for each step, with {names} and an empty target."
        raise PipeError(plan.table.row_fault(position, "bad-value", message, hint))


def last_window(plan: Plan) -> tuple[Node, Node]:
    """The node that chooses its rows, and its own."""
    place = max(place for place, node in enumerate(plan.nodes) if isinstance(node.step, WindowEnds))
    return plan.nodes[place], plan.nodes[place + 1]


def original_column(plan: Plan, flow: Flow, name: str) -> Column:
    """As the input has it, before any step made codes of it."""
    return plan.table.columns[name] if name in plan.table.columns else flow.index[name]()


def times_in(plan: Plan, rows: np.ndarray) -> tuple[np.ndarray | None, str | None]:
    """The rows' times by the last window, if it has a time that tells steps, and their zone if they are dates."""
    ends = last_window(plan)[0]
    assert isinstance(ends.step, WindowEnds)
    if not (name := ends.step.order_by):
        return None, None
    field = plan.table.fields.get(name) or ends.before.schema.fields[name]
    times = times_as_numbers(name, original_column(plan, ends.before, name), rows)
    return times, zone_of(field)


def _file(plan: Plan) -> str | None:
    return plan.table.locate(0)[0]


def _example(field: Field) -> Any:
    if field.is_text or field.zone:
        return ""
    return to_label(field.placeholder()[()])


def _cells(later: np.ndarray, earlier: np.ndarray, zone: str | None) -> list[Any]:
    """Dates have a time of day only if some of them, or of the `earlier` ones, are not at midnight."""
    distinct, places = np.unique(later.ravel(), return_inverse=True)
    cells: list[Any] = distinct.tolist()
    if zone:
        cells = [date_text(instant, zone) for instant in cells]
        if (to_local(np.append(distinct, earlier).astype(np.int64), zone) % DAY).any():
            cells = [text if " " in text else f"{text} 00:00:00" for text in cells]
        else:
            cells = [text.partition(" ")[0] for text in cells]
    elif later.dtype.kind == "f":
        cells = list(np.array([float(f"{it:.{_DIGITS}g}") if it % 1 else it for it in cells]))
    return [cells[place] for place in places.tolist()]
