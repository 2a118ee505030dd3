"""A split's rows as series: by group, and within each by time. All of it is arithmetic on positions."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.io.tables.chronology import times_of
from pipeline_cli.io.tables.columns import Column, Dense, Text, factorize, is_missing
from pipeline_cli.io.tables.dates.zones import DAY, to_local
from pipeline_cli.io.tables.values import UnfitValue
from pipeline_cli.steps.fields.fitting import Gathered
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordError

# Months differ in length, and so do the days on which clocks change.
_LONGEST_USUAL_STEP = 1.5
_STEPS_SAMPLED = 100_000


@dataclass(frozen=True, eq=False)
class Series:
    """A split's rows, sorted by their group and then by time."""

    # Positions in the source. The other arrays hold places among these.
    order: np.ndarray
    # The first row of each series.
    starts: np.ndarray
    # The rows that come after a longer step than the `usual` one, and those that come after none at all.
    gaps: np.ndarray
    repeats: np.ndarray
    usual: float | np.timedelta64 | None = None

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.order))

    def numbers(self, places: np.ndarray) -> np.ndarray:
        """The series that each of these places lies in, counted from 0."""
        return np.searchsorted(self.starts, places, "right") - 1

    def ends(self, size: int, ahead: int) -> np.ndarray:
        """The place of the last row of each window that has `ahead` more rows in its series."""
        counts = np.maximum(self.lengths - size - ahead + 1, 0)
        places = np.repeat(self.starts + (size - 1) - (np.cumsum(counts) - counts), counts)
        places += np.arange(len(places))
        return places


@functools.lru_cache(maxsize=4)
def series_of(flow: Flow, group: str | None, order_by: str | None) -> Series:
    """Raises SpecError, or RecordError with a position."""
    assert flow.positions is not None
    rows, nothing = flow.positions, np.zeros(0, np.int64)
    groups = _keys(flow, group, "group") if group else np.broadcast_to(0, len(rows))
    times = _keys(flow, order_by, "order_by") if order_by else None
    is_same = groups[1:] == groups[:-1]
    if (groups[1:] < groups[:-1]).any() or (times is not None and (is_same & (times[1:] < times[:-1])).any()):
        order = np.lexsort([groups] if times is None else [times, groups])
        rows, groups, times = rows[order], groups[order], None if times is None else times[order]
        is_same = groups[1:] == groups[:-1]
    starts = np.append(np.zeros(min(len(rows), 1), np.int64), np.flatnonzero(~is_same) + 1)
    if times is None:
        return Series(rows, starts, nothing, nothing)
    repeats = np.flatnonzero(is_same & (times[1:] == times[:-1])) + 1
    steps = np.diff(times.astype(np.int8) if times.dtype == bool else times)
    sample = steps[np.flatnonzero(is_same & steps.astype(bool))[:_STEPS_SAMPLED]]
    # The ranks of text tell nothing of the time between them.
    if not len(sample) or (times.dtype.kind != "M" and flow.schema.fields[str(order_by)].is_text):
        return Series(rows, starts, nothing, repeats)
    usual, zone = np.sort(sample)[(len(sample) - 1) // 2], flow.schema.fields[str(order_by)].zone
    gaps = np.flatnonzero(is_same & (steps > usual * _LONGEST_USUAL_STEP)) + 1
    is_daily = usual == DAY if zone else times.dtype.kind == "M" and usual == np.timedelta64(1, "D")
    if len(gaps) and is_daily:
        days = (to_local(times, zone).view("M8[s]") if zone else times).astype("M8[D]")
        # Where no row falls on a weekend, a weekend is no gap.
        if np.is_busday(days).all():
            gaps = gaps[np.busday_count(days[gaps - 1], days[gaps]) > 1]
    return Series(rows, starts, gaps, repeats, usual)


def _keys(flow: Flow, name: str, option: str) -> np.ndarray:
    column, rows = flow.index[name](), np.asarray(flow.positions)
    is_gap = is_missing(column, rows)
    if is_gap.any():
        message = f"'{name}' is missing here, so `window` cannot place the record"
        raise RecordError(message, "bad-value", "Leave such records out with a `filter`.", key=int(rows[is_gap][0]))
    if option == "group":
        return factorize(column, rows)[0] if isinstance(column, Text) else column.take(rows)
    try:
        return times_of(name, column, rows)
    except SpecError as error:
        raise error.under(option) from None
    except UnfitValue as unfit:
        raise RecordError(f"{unfit}, so `window` cannot place it", "bad-value", key=unfit.row) from None


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The rows that lie some places from a record's own in its series."""

    order: np.ndarray
    # For each position, its place in `order`.
    places: np.ndarray
    # How far from a record's own place: one number, or a run of them.
    offsets: np.ndarray

    @property
    def are_in_a_row(self) -> bool:
        """Whether each record's neighbours follow each other in `order`."""
        return bool((np.diff(self.offsets) == 1).all())

    def of(self, rows: np.ndarray) -> np.ndarray:
        return self.order.take(np.add.outer(self.places[rows], self.offsets), mode="clip")

    def covered(self, rows: np.ndarray) -> np.ndarray:
        """The positions that are a neighbour of any of the rows, each once."""
        edges, places = np.zeros(len(self.order) + 1, np.int32), self.places[rows]
        edges[places + self.offsets.min()] += 1
        edges[np.minimum(places + self.offsets.max() + 1, len(self.order))] -= 1
        return np.asarray(self.order[np.cumsum(edges[:-1], dtype=np.int32) > 0])

    def values(self, column: Column, rows: np.ndarray) -> np.ndarray:
        neighbours = self.of(rows)
        found = column.take(neighbours.ravel())
        return found.reshape(*neighbours.shape, *found.shape[1:])


class Windows(Gathered):
    """For each record, a column's values in its neighbours. They are gathered as they are read."""

    def __init__(self, column: Dense, neighbours: Neighbours) -> None:
        super().__init__(dtype=column.dtype.name)
        self.column, self.neighbours = column, neighbours

    def covered(self, rows: np.ndarray) -> np.ndarray:
        return self.neighbours.covered(rows)

    def over(self, column: Dense) -> Windows:
        return Windows(column, self.neighbours)

    def __len__(self) -> int:
        return len(self.column)

    @property
    def nbytes(self) -> int:
        return self.column.nbytes * self.neighbours.offsets.size

    def take(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        places, offsets = self.neighbours.places, self.neighbours.offsets
        if (runs := self._runs) is None:
            return self.neighbours.values(self.column, rows)
        return np.asarray(runs[(places[rows] + offsets[0]).clip(0, len(runs) - 1)])

    @functools.cached_property
    def _runs(self) -> np.ndarray | None:
        """Every window of single numbers, as a view of one copy of the column."""
        order, offsets = self.neighbours.order, self.neighbours.offsets
        if len(order) < len(offsets) or not self.neighbours.are_in_a_row or self.column.take(order[:1]).ndim > 1:
            return None
        return np.lib.stride_tricks.sliding_window_view(self.column.take(order), len(offsets))

    def whole(self) -> np.ndarray:
        return self.take(np.arange(len(self)))
