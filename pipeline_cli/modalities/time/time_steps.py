"""Records the time between the rows that a forecast was trained on, and checks that new data has the same.

A model that has learnt tomorrow from the last 7 days gives nonsense for 7 weeks. Gaps, weekends and months of
uneven length are no other step, so a series is refused only if most of its steps are unlike training's.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.tables.columns import to_label
from pipeline_cli.io.tables.dates.zones import DAY, to_local
from pipeline_cli.modalities.time.frequency import Frequency, times_as_numbers, zone_of
from pipeline_cli.modalities.time.steps.window import WindowEnds
from pipeline_cli.steps.base import Node

# Steps within this ratio are the same. It allows for the days of 23 and 25 hours on which clocks change.
_TOLERANCE = 1.05
# Training's steps are kept as the bounds of this many equal shares of them.
_SHARES = 20
# Input is refused only if training's own steps would give such a series less often than this.
_UNLIKELY = 0.01
# One weekend with no rows may be a gap.
_FEWEST_WEEKENDS = 2
# Of the rows of daily data, 2 in 7 fall on a weekend. A working week from Sunday to Thursday has 1 in 5.
_LEAST_WEEKEND_SHARE = 0.24

_Days = Literal["all", "business"]


class TimeStep(BaseModel):
    """Training's steps from one row to the next: in seconds for dates, and else in the field's own unit."""

    # The least step, the greatest, and the bounds of the shares between.
    quantiles: list[float]
    # The range of steps that are usual: the middle half, and the median of each series.
    usual: tuple[float, float]
    # For daily data, whether it has weekends. None where that cannot be told.
    days: _Days | None = None

    def frequency(self, zone: str | None) -> Frequency:
        """Of the median step. Plain numbers have no `zone`."""
        return Frequency.of_step(self.quantiles[_SHARES // 2], zone, skips_weekends=self.days == "business")


@dataclass(frozen=True)
class _Steps:
    """The steps of the series that are long enough for a window, by series and then by size."""

    field: str
    sizes: np.ndarray
    # For each series: where its steps start in `sizes`, and the position of its first row.
    starts: np.ndarray
    first_rows: np.ndarray
    # None for plain numbers.
    zone: str | None
    days: _Days | None

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.sizes))

    def medians(self, *, upper: bool) -> np.ndarray:
        """Of each series. `upper` chooses between the two middle steps."""
        return np.asarray(self.sizes[self.starts + (self.counts if upper else self.counts - 1) // 2])

    def pooled(self) -> _Steps:
        return replace(self, sizes=np.sort(self.sizes), starts=self.starts[:1], first_rows=self.first_rows[:1])


def time_steps_of(plan: Plan) -> dict[str, TimeStep]:
    """For each window of training's plan that has a time, by the name of that field."""
    found = {}
    for _, steps in _steps_by_window(plan, None):
        quantiles = np.quantile(steps.sizes, np.linspace(0, 1, _SHARES + 1), method="nearest")
        low = min(quantiles[_SHARES // 4], steps.medians(upper=True).min())
        high = max(quantiles[-1 - _SHARES // 4], steps.medians(upper=False).max())
        found[steps.field] = TimeStep(quantiles=quantiles.tolist(), usual=(low, high), days=steps.days)
    return found


def check_time_steps(trained: Mapping[str, TimeStep], plan: Plan) -> None:
    """Raises PipeError if a series of the plan's input moves by another step than training's did."""
    for node, steps in _steps_by_window(plan, trained):
        expected = trained[steps.field]
        assert isinstance(node.step, WindowEnds)
        # Many short series may each tell too little, and one odd series is lost among many.
        unlike, group = _unlike_series(expected, steps.pooled()), None
        if unlike is None and node.step.group:
            unlike, group = _unlike_series(expected, steps), node.step.group
        if unlike is None and steps.days and expected.days and steps.days != expected.days:
            unlike, group = (0, float(DAY)), None
        if unlike is None:
            continue
        position, where = int(steps.first_rows[unlike[0]]), "here"
        if group:
            where = f"for the {group} {quoted(to_label(node.before.index[group]().take(np.array([position]))[0]))}"
        now = Frequency.of_step(unlike[1], steps.zone, skips_weekends=steps.days == "business")
        was = expected.frequency(steps.zone)
        message = f"'{steps.field}' moves by {now} {where}, but moved by {was} in training"
        hint = f"Give a row for each step of {was}, or train a model on data like this."
        raise PipeError(plan.table.row_fault(position, "time-step", message, hint))


def _unlike_series(expected: TimeStep, steps: _Steps) -> tuple[int, float] | None:
    """The number and the step of the first series whose steps are mostly longer than usual, or mostly shorter."""
    quantiles, counts = np.array(expected.quantiles), steps.counts
    for is_longer in (True, False):
        medians = steps.medians(upper=not is_longer)
        if is_longer:
            is_unusual, bounds = medians > expected.usual[1] * _TOLERANCE, medians / _TOLERANCE
            as_far = steps.sizes >= np.repeat(bounds, counts)
            shares_as_far = len(quantiles) - np.searchsorted(quantiles, bounds)
        else:
            is_unusual, bounds = medians < expected.usual[0] / _TOLERANCE, medians * _TOLERANCE
            as_far = steps.sizes <= np.repeat(bounds, counts)
            shares_as_far = np.searchsorted(quantiles, bounds, "right")
        chances = _chance(np.add.reduceat(as_far, steps.starts, dtype=np.int64), counts, shares_as_far / _SHARES)
        if len(refused := np.flatnonzero(is_unusual & (chances < _UNLIKELY / len(counts)))):
            return int(refused[0]), float(medians[refused[0]])
    return None


@np.errstate(all="ignore")
def _chance(hits: np.ndarray, tries: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Chernoff's bound on the chance of at least so many hits."""
    shares = hits / tries
    of_misses = np.where(hits < tries, (tries - hits) * np.log((1 - rates) / (1 - shares)), 0)
    return np.where(shares > rates, np.exp(hits * np.log(rates / shares) + of_misses), 1)


def _steps_by_window(plan: Plan, trained: Mapping[str, TimeStep] | None) -> Iterator[tuple[Node, _Steps]]:
    for node in plan.nodes:
        if isinstance(node.step, WindowEnds) and node.after.positions is not None:
            # With no `order_by`, the rows lie in the order of time, which the source's only date still tells.
            dates = [name for name, field in plan.table.fields.items() if field.zone and not field.shape]
            name = node.step.order_by or (dates[0] if len(dates) == 1 else None)
            if name and (trained is None or name in trained) and (steps := _steps_of(plan, node, name)):
                yield node, steps


def _steps_of(plan: Plan, node: Node, name: str) -> _Steps | None:
    """None if there are none, or if the field holds text that is no time."""
    window = node.step
    assert isinstance(window, WindowEnds)
    series, is_in_flow = window.series(node.before), name == window.order_by
    field = node.before.schema.fields[name] if is_in_flow else plan.table.fields[name]
    times = times_as_numbers(name, node.before.index[name]() if is_in_flow else plan.table.columns[name], series.order)
    if times is None or window.size + window.ahead < 2:
        return None
    lengths = series.lengths
    owners = np.repeat(np.arange(len(lengths)), lengths)
    sizes = np.diff(times).astype(np.float64)
    is_step = (owners[1:] == owners[:-1]) & (sizes > 0) & (lengths >= window.fewest_rows)[owners[1:]]
    if not is_step.any():
        return None
    sizes, owners = sizes[is_step], owners[1:][is_step]
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    zone = zone_of(field)
    is_daily = DAY / _TOLERANCE < np.median(sizes) < DAY * _TOLERANCE
    days = _kind_of_days(to_local(times.astype(np.int64), zone)) if zone and is_daily else None
    in_order = sizes if sizes.min() == sizes.max() else sizes[np.lexsort([sizes, owners])]
    return _Steps(name, in_order, starts, series.order[series.starts[owners[starts]]], zone, days)


def _kind_of_days(seconds: np.ndarray) -> _Days | None:
    """Whether daily rows fall on all days, or on Monday to Friday alone."""
    days = np.unique(seconds // DAY).astype("M8[D]")
    on_weekends = np.count_nonzero(~np.is_busday(days))
    if on_weekends >= 2 * _FEWEST_WEEKENDS and on_weekends > _LEAST_WEEKEND_SHARE * len(days):
        return "all"
    skips = (np.diff(days) > np.timedelta64(1, "D")) & (np.busday_count(days[:-1], days[1:]) == 1)
    return "business" if not on_weekends and np.count_nonzero(skips) >= _FEWEST_WEEKENDS else None
