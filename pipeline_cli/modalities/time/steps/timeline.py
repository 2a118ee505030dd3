"""Finds a series' rows by the number of steps between them, where some steps may have no row."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.io.tables.columns import Column
from pipeline_cli.modalities.time.frequency import frequency_of, times_as_numbers, zone_of
from pipeline_cli.modalities.time.steps.carry_forward import gaps_at
from pipeline_cli.modalities.time.steps.series import Neighbours, Series
from pipeline_cli.steps.flow import Flow

# A row's tick has the number of its series above these bits, and counts steps in them.
_SERIES_SHIFT = 38
# The count of a series' first row, which leaves room for any window before it.
_FIRST_COUNT = 2**22
# A longer gap counts as this many steps, which is still more than any window or horizon.
_LONGEST_GAP = 2**21


@dataclass(frozen=True, eq=False)
class Timeline:
    """Series' rows, each with a tick. The ticks of two rows of one series differ by the steps between them."""

    # The positions that can be found, in the order of their ticks, and those ticks.
    order: np.ndarray
    ticks: np.ndarray
    # For each position, also of rows that `only` has left out.
    tick_of: np.ndarray
    season: int

    @classmethod
    def of(cls, flow: Flow, series: Series, order_by: str | None, season: int | None) -> Timeline:
        """With no `order_by`, each row is one step. The season is by default that of the step."""
        steps = np.ones(len(series.order), np.int64)
        times = times_as_numbers(order_by, flow.index[order_by](), series.order) if order_by else None
        zone = zone_of(flow.schema.fields[order_by]) if order_by else None
        if times is not None and (frequency := frequency_of(times, series.starts, zone)):
            steps[1:] = frequency.steps_between(times).clip(1, _LONGEST_GAP)
            season = season or frequency.season
        counts, lengths = np.cumsum(steps), series.lengths
        firsts = (np.arange(len(lengths)) << _SERIES_SHIFT) + _FIRST_COUNT
        tick_of = np.zeros(flow.length or 0, np.int64)
        tick_of[series.order] = ticks = counts + np.repeat(firsts - counts[series.starts], lengths)
        return cls(series.order, ticks, tick_of, season or 1)

    def only(self, is_kept: np.ndarray) -> Timeline:
        """As if the other steps had no row. `is_kept` goes by `order`."""
        return replace(self, order=self.order[is_kept], ticks=self.ticks[is_kept])

    def with_values(self, column: Column) -> Timeline:
        """Only the rows in which a column of single values has one."""
        is_gap = gaps_at(column, self.order)
        return self.only(~is_gap) if is_gap.ndim == 1 and is_gap.any() else self

    def count(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """The rows from each first tick to each last one."""
        return np.searchsorted(self.ticks, last, "right") - np.searchsorted(self.ticks, first)

    def goes_on_until(self, ticks: np.ndarray) -> np.ndarray:
        """Whether each tick's series has a row there or later."""
        return self.count(ticks, ((series_of_ticks(ticks) + 1) << _SERIES_SHIFT) - 1) > 0

    def steps_so_far(self, ticks: np.ndarray) -> np.ndarray:
        """From the first row of each tick's series up to the tick, counting both. 0 if there is none by then."""
        firsts = np.append(self.ticks, np.iinfo(np.int64).max)[self._first_places(ticks)]
        return np.asarray((ticks - firsts + 1).clip(0))

    def find(self, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each tick, the place of the latest row that is not after it, and whether that row is at it."""
        places = (np.searchsorted(self.ticks, ticks, "right") - 1).clip(0)
        return places, self.ticks[places] == ticks

    def _first_places(self, ticks: np.ndarray) -> np.ndarray:
        """The place of the first row of each tick's series."""
        return np.searchsorted(self.ticks, series_of_ticks(ticks) << _SERIES_SHIFT)

    def standing_for(self, ticks: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """For steps that have no row, the place of the row a season earlier, or else of the latest before them.

        A step before its series takes the row at its place in the first season, unless that is after its origin, the
        last step that is known. It then takes the first row.
        """
        first = self._first_places(origins).clip(max=len(self.ticks) - 1)
        before_start = self.ticks[first] - ticks
        seasonal = np.where(before_start > 0, self.ticks[first] + -before_start % self.season, ticks - self.season)
        places, is_there = self.find(seasonal)
        is_there &= (before_start <= 0) | (seasonal <= origins)
        return np.where(is_there, places, np.maximum(self.find(ticks)[0], first))

    def naive_errors(self, column: Column, in_sample: np.ndarray) -> np.ndarray:
        """For each position, its series' mean absolute change over a season, among the rows that are `in_sample`.

        Where that is unknown or 0, it is the change over a step, and then either of those among all rows.
        """
        errors = np.zeros(series_of_ticks(self.tick_of.max(initial=0)) + 1)
        for timeline in (self.only(np.isin(self.order, in_sample)), self):
            values, numbers = column.take(timeline.order).astype(np.float64), series_of_ticks(timeline.ticks)
            for lag in (self.season, 1):
                places, is_there = timeline.find(timeline.ticks - lag)
                sums = np.bincount(numbers[is_there], abs(values - values[places])[is_there], len(errors))
                counts = np.bincount(numbers[is_there], minlength=len(errors))
                errors = np.where(errors > 0, errors, sums / np.maximum(counts, 1))
        return np.asarray(errors[series_of_ticks(self.tick_of)], np.float32)


def series_of_ticks(ticks: np.ndarray) -> np.ndarray:
    """The number of each one's series."""
    return np.asarray(ticks >> _SERIES_SHIFT)


@dataclass(frozen=True, eq=False)
class TimedNeighbours(Neighbours):
    """The rows that lie some steps from a record's own. Another row of the series stands for a step that has none."""

    timeline: Timeline
    # Whether such a step's value is NaN instead, as a target's must be.
    shows_gaps: bool = False

    def _found(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their positions, and whether each is at its own step."""
        timeline, offsets = self.timeline, np.ravel(self.offsets)
        shape = (*np.shape(rows), *self.offsets.shape)
        if not len(timeline.order):
            return np.add.outer(rows, np.zeros_like(self.offsets)), np.zeros(shape, bool)
        origins = timeline.tick_of[np.ravel(rows)]
        ticks = np.add.outer(origins, offsets)
        # Most runs have no gap, and need one search.
        places = np.add.outer(timeline.find(ticks[:, 0])[0], offsets - offsets[0])
        is_there = timeline.ticks.take(places, mode="clip") == ticks
        positions = timeline.order.take(places, mode="clip")
        if len((others := np.nonzero(~is_there))[0]):
            ticks, origins = ticks[others], origins[others[0]]
            places, is_there[others] = timeline.find(ticks)
            places = np.where(is_there[others], places, timeline.standing_for(ticks, origins))
            # Until its series has a value, a record's own row stands in, which has none either.
            has_begun = timeline.steps_so_far(np.maximum(ticks, origins)) > 0
            positions[others] = np.where(has_begun, timeline.order[places], np.ravel(rows)[others[0]])
        return positions.reshape(shape), is_there.reshape(shape)

    def of(self, rows: np.ndarray) -> np.ndarray:
        return self._found(rows)[0]

    def covered(self, rows: np.ndarray) -> np.ndarray:
        ticks, origins = self.timeline.ticks, self.timeline.tick_of[rows]
        begun = np.bincount(np.searchsorted(ticks, origins + self.offsets.min()), minlength=len(ticks) + 1)
        ended = np.bincount(np.searchsorted(ticks, origins + self.offsets.max(), "right"), minlength=len(ticks) + 1)
        return np.asarray(self.timeline.order[np.cumsum(begun - ended)[:-1] > 0])

    def values(self, column: Column, rows: np.ndarray) -> np.ndarray:
        if not self.shows_gaps:
            return super().values(column, rows)
        positions, is_there = self._found(rows)
        return np.where(is_there, column.take(positions.ravel()).reshape(positions.shape), np.nan)

    @property
    def are_in_a_row(self) -> bool:
        return False
