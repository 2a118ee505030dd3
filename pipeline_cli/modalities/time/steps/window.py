"""Windows over rows. A window has the position of its last row, and finds the others in the index."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Count, Field
from pipeline_cli.core.options import Name, Names, Positive, invalid, option
from pipeline_cli.io.tables.columns import Column, Dense, at_rows, is_missing
from pipeline_cli.modalities.time.steps.carry_forward import first_values
from pipeline_cli.modalities.time.steps.series import Neighbours, Series, Windows, series_of
from pipeline_cli.modalities.time.steps.timeline import TimedNeighbours, Timeline, series_of_ticks
from pipeline_cli.steps.base import (
    PREDICT,
    Neighbourhood,
    Node,
    Scope,
    Step,
    StreamContext,
    Traits,
    map_traits,
    refuse_after_batch,
)
from pipeline_cli.steps.blocks import EPOCH_SHIFT, KEY, POSITION_MASK, Block, Stream, concatenate, in_order
from pipeline_cli.steps.flow import Flow, LazyColumn
from pipeline_cli.steps.kernels import BlockKernel

# Hidden columns of the index. The positions, in the order of their series:
_ORDER = "__order__"
# Each position's place in that order, and its tick in the window's `Timeline`:
_PLACES = "__places__"
_TICKS = "__ticks__"
# The order and the ticks of the series' `history`, and the steps in its season:
_HISTORY = "__history__"
_HISTORY_TICKS = "__history_ticks__"
_SEASON = "__season__"
# A longer window or horizon is surely a slip.
_MOST_ROWS = 2**20


def unfilled_column(target: str) -> str:
    """The hidden column in which a `fill` before the window keeps a target as it was, with its gaps."""
    return f"__unfilled__{target}"


def naive_error_column(target: str) -> str:
    """The hidden column with the in-sample error of each row's series."""
    return f"__naive_error__{target}"


class Window(Step):
    """Gives one record for each run of `size` rows, which stays inside its group and, by default, its split.

    `fields` become [size], and others keep the last row's value. `TARGET_next` and `KNOWN_next` hold what follows.

    Rows go by `group`, and then in the order of `order_by`. A window's values are gathered as it is read, so it must
    come before `shuffle`, `decode` and your own functions. `TARGET_next`, and whatever an expression makes of it, is
    never a feature.

    Gaps and repeats in `order_by`, and groups that are too short, are warnings, also for new data. A weekend is no gap
    where no day falls on one, and the `season` of such business days is 5. With `look_back`, the steps before `window`
    see the earlier splits' rows too, and `count` shows them. Without it, each split spends its first `size` rows on its
    first window.

    **Missing values.** With `gaps: fill`, a window needs no `fill` or `filter`, and a series begins with its first
    value. Otherwise, a missing value takes the last one that its own series had in the same split, or with `look_back`
    in an earlier one. That holds for the `fill` that `train` adds, and for one that you write before or after `window`,
    unless it has a `strategy` or a `value`. An expression such as `mean(sold)` sees the filled window.

    - At the start of a series, a gap takes the first value in its window. Nothing is taken from after a window's last
      row.
    - In a window with no value yet, it takes the median of `train`, or its commonest text. If you fill the target
      before `window`, such windows are left out.
    - `TARGET_next` is not filled. A missing number there counts in no loss or score, and a window with no target at all
      is the error `missing-target`: leave those out with a `filter` after `window`. A `fill` of the target before
      `window` makes its filled values count as true ones.

    **Scores.** `mase` divides each window's mean absolute error by its series' mean absolute change over a season, in
    the splits before. A constant series is left out. For each score, the baseline is the better of repeating the last
    value and repeating the last season. A model that does not beat it by `mase` gets a warning. With `last` in the
    split, `--folds 3` scores the last three such stretches of each series, and each fold trains on the rows before its
    own.

    **Predictions.** With `--future`, every series that has a value gets a forecast, even one of a single row, though a
    whole window of its past is best. Month ends, business days and changes of the clock hold, but holidays are not
    known. With no time, the column `step` counts from 1. Without `--future`, each row gets the forecast of the window
    that ends there, or nothing where too few rows come before. With `known`, add a row for each step ahead, with those
    fields and an empty target; the last row that has a target then gets the forecast. A `filter` before the window must
    let those rows pass.

    **New data** must move by the step of training, in `predict` and `evaluate`, or it gets the error `time-step`. The
    time is `order_by`, or else the source's only date. Each series is judged by most of its steps, so gaps, holidays,
    months of uneven length and changes of the clock pass. Business days and calendar days are different steps. Where
    training's times were irregular, only a step that they make unlikely is refused.
    """

    name = "window"

    size: Positive = option("The rows in a window.", le=_MOST_ROWS)
    fields: Names = option("The fields to give for all of those rows. By default, the target.", [])
    target: Names = option("The field or fields to forecast.", [])
    horizon: Positive = option("How many rows follow. With more than one, they come as a vector.", 1, le=_MOST_ROWS)
    stride: Positive = option("The rows from one window to the next. Prediction takes every row.", 1, lt=2**31)
    group: Name | None = option("A field that tells several series apart, such as a shop.", None)
    order_by: Name | None = option("The time. By default that of `split`, or else the order of the rows.", None)
    known: Names = option("Fields whose next values are known beforehand, such as a holiday or a price.", [])
    gaps: Literal["span", "break", "fill"] = option(
        "At a gap in `order_by`, a window reaches over it, or a new series begins. With `fill`, windows count steps "
        "of time: one with no row, or no value of the target, takes that of a season earlier, or else the last. In "
        "`TARGET_next` it is NaN, as are steps past the end of train, and counts in no loss or score.",
        "span",
    )
    look_back: bool = option("Whether a held-out window may begin in the splits before. Its targets may not.", False)
    min_size: Positive | None = option(
        "Also gives windows of only this many rows, whose start is padded with their first season or first row. A "
        "series that is too short even for that gives those of half its rows or more.",
        None,
    )
    season: Positive | None = option(
        "The steps in a cycle, for `mase`, the baseline and gaps. By default a day of hours or minutes, a week of "
        "days, or a year of weeks, months or quarters; for plain numbers, 1.",
        None,
        le=_MOST_ROWS,
    )

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (self.fields or self.target):
            raise invalid("a window needs `fields` or a `target`", code="missing-key")
        for number, name in enumerate(self.known):
            if name in self.target:
                raise invalid(f"'{name}' is the target, so its next value is not known", at=("known", number))
        if (self.min_size or 0) > self.size:
            raise invalid(f"'min_size' should be at most the size, {self.size}; got {self.min_size}", at=("min_size",))
        return self

    @property
    def neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.group, self.order_by, self.look_back)

    @property
    def futures(self) -> list[str]:
        return [f"{name}_next" for name in self.target]

    def _offsets(self) -> dict[str, tuple[str, np.ndarray]]:
        """By the field that it writes, the field that is read and how many rows after the last."""
        past = np.arange(1 - self.size, 1)
        following = np.arange(1, self.horizon + 1) if self.horizon > 1 else np.array(1)
        return {name: (name, past) for name in self.fields} | {
            f"{name}_next": (name, following) for name in (*self.target, *self.known)
        }

    @property
    def _is_timed(self) -> bool:
        """Whether some of a window's steps may have no row."""
        return self.gaps == "fill" or self.min_size is not None

    def _shows_gaps(self, name: str, flow: Flow) -> bool:
        """Whether a field that it writes is NaN at such steps."""
        read = self._offsets()[name][0]
        return self.gaps == "fill" and self.horizon > 1 and name in self.futures and is_amount(flow.schema.need(read))

    def _gathering(self, name: str, flow: Flow) -> tuple[Column, Neighbours]:
        """For a field that it writes, the column that is read and the rows there."""
        read, offsets = self._offsets()[name]
        column, shows_gaps = flow.index[read](), self._shows_gaps(name, flow)
        if shows_gaps and not flow.schema.fields[read].is_float:
            assert isinstance(column, Dense)
            column = Dense(column.whole().astype(np.float32))
        return column, self._neighbours(flow, offsets, column if self.gaps == "fill" else None, shows_gaps)

    def _neighbours(
        self, flow: Flow, offsets: np.ndarray, values: Column | None = None, shows_gaps: bool = False
    ) -> Neighbours:
        """Rows in which `values` has none are passed over."""
        order, places = _hidden(flow, _ORDER), _hidden(flow, _PLACES)
        if not self._is_timed:
            return Neighbours(order, places, offsets)
        ticks = _hidden(flow, _TICKS)
        timeline = Timeline(order, ticks[order], ticks, season_of(flow))
        return TimedNeighbours(
            order, places, offsets, timeline if values is None else timeline.with_values(values), shows_gaps
        )

    def lineage(self, node: Node) -> dict[str, frozenset[str]]:
        return {name: frozenset([read]) for name, (read, _) in self._offsets().items()}

    def adds(self) -> list[str]:
        return [f"{name}_next" for name in (*self.target, *self.known)]

    def settled(self, flow: Flow) -> Self:
        return self.model_copy(update={"fields": self.fields or self.target})

    def preceded_by(self, flow: Flow, scope: Scope) -> Step:
        refuse_after_batch(self, flow)
        if scope.targets and flow.expansions:
            message = "a run's windows go over the rows of its source, and a step before this makes several of each"
            raise SpecError("invalid-order", message, "Give the source a row for each time, or leave out `train`.")
        named = [(name, (key, n)) for key in ("fields", "target", "known") for n, name in enumerate(getattr(self, key))]
        keys = [(name, (key,)) for key in ("group", "order_by") if (name := getattr(self, key))]
        for name, at in (*named, *keys):
            field = flow.schema.need(name, at)
            if field.dtype and (not field.is_static or (field.shape and (name, at) in keys)):
                raise SpecError("invalid-value", f"'{name}' is {field}, not one value for each row", at=at)
            if flow.length is not None and field.dtype and name not in flow.index:
                message = f"'{name}' is not a column of the source, nor one computed from its columns"
                raise SpecError("invalid-order", message, "Put `window` before `decode` and functions.", at)
        if taken := [name for name in self.adds() if name in flow.schema.fields]:
            raise SpecError("invalid-value", f"there is already a field '{taken[0]}'", "Rename or drop it first.")
        order_by = self.order_by or scope.order_by
        if order_by and order_by not in flow.schema.fields and not flow.schema.open:
            message = f"the split goes by '{order_by}', which is gone by now, so the order of the rows is not known"
            raise SpecError("unknown-field", message, "Keep it until after `window`, or name another `order_by` here.")
        if self.gaps != "span" and not order_by:
            raise SpecError("missing-key", "gaps can only be found by an `order_by`", at=("gaps",))
        return WindowEnds(
            **self.model_dump(include={"size", "stride", "group", "gaps", "look_back", "min_size", "season"}),
            order_by=order_by,
            ahead=self.horizon if self.known or (self.target and scope.split != PREDICT) else 0,
            target=self.target,
        )

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        following = {key: [it for it in getattr(self, key) if f"{it}_next" in wanted] for key in ("target", "known")}
        return self.model_copy(update={"fields": [name for name in self.fields if name in wanted], **following})

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        fields, index = dict[str, Field](), {}
        for name, (read, offsets) in self._offsets().items():
            field = flow.schema.need(read)
            shape = None if field.shape is None else (*offsets.shape, *field.shape)
            fields[name] = replace(field, shape=shape, over_rows=field.over_rows or offsets.ndim > 0)
            if self._shows_gaps(name, flow) and not field.is_float:
                fields[name] = Field("float32", shape, over_rows=True)
            if read in flow.index and not (offsets.ndim and field.is_text):
                index[name] = functools.partial(self._column, name, flow)
        return flow.writing(fields, index)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        reads = frozenset(read for read, _ in self._offsets().values())
        hidden = {_ORDER, _PLACES, _TICKS, _SEASON} if self._is_timed else {_ORDER, _PLACES}
        return map_traits(reads, self._offsets(), takes="batch", looks_up=reads | hidden)

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        takes = {name: self._taking(name, node.before) for name in self._offsets()}
        return BlockKernel(lambda block, _: {name: take(block[KEY] & POSITION_MASK) for name, take in takes.items()})

    def _taking(self, name: str, flow: Flow) -> Callable[[np.ndarray], np.ndarray]:
        column, neighbours = self._gathering(name, flow)
        if neighbours.offsets.ndim and isinstance(column, Dense):
            return Windows(column, neighbours).take
        return functools.partial(neighbours.values, column)

    def _column(self, name: str, flow: Flow) -> Column:
        column, neighbours = self._gathering(name, flow)
        if neighbours.offsets.ndim and isinstance(column, Dense):
            return Windows(column, neighbours)
        rows = np.arange(len(column))
        return at_rows(column, neighbours.of(rows) if len(neighbours.order) else rows)

    def rows(self, flow: Flow) -> Neighbours:
        """The rows of each window. `flow` is the one that it is given."""
        return self._neighbours(flow, np.arange(1 - self.size, 1))


def _hidden(flow: Flow, name: str) -> np.ndarray:
    column = flow.index[name]()
    assert isinstance(column, Dense)
    return column.whole()


def history(flow: Flow) -> Timeline:
    """From a flow after a window: its series by steps of time, with their rows in the splits before."""
    order, ticks = _hidden(flow, _HISTORY), _hidden(flow, _HISTORY_TICKS)
    return Timeline(order, ticks[order], ticks, season_of(flow))


def season_of(flow: Flow) -> int:
    """From a flow after a window. It is 1 while the data is not opened."""
    return int(_hidden(flow, _SEASON)[0]) if _SEASON in flow.index else 1


def true_values(flow: Flow, target: str) -> Column:
    """A column that has a gap wherever the target had one, even if a `fill` came before the window."""
    return flow.index.get(unfilled_column(target), flow.index[target])()


def is_amount(field: Field) -> bool:
    """Whether it is one number, and no class."""
    return (
        (field.is_float or field.is_integer)
        and field.shape == ()
        and not (field.classes or field.is_category or field.zone)
    )


class WindowEnds(Step):
    """Stands before a window, and keeps the rows that end one, in the order of their series."""

    name = "window_ends"

    size: int
    # The rows that must follow.
    ahead: int
    stride: int = 1
    group: str | None = None
    order_by: str | None = None
    gaps: str = "span"
    look_back: bool = False
    min_size: int | None = None
    season: int | None = None
    target: list[str]

    def __str__(self) -> str:
        by = " and ".join(filter(None, [self.group, self.order_by]))
        return f"rows that end a window, by {by}" if by else "rows that end a window"

    @property
    def fewest_rows(self) -> int:
        """That a series needs for one window."""
        return (1 if self.min_size else self.size) + (min(self.ahead, 1) if self.gaps == "fill" else self.ahead)

    def hint_for_short_series(self, flow: Flow) -> str:
        if self.min_size:
            return "Give `window` the option `gaps: fill`, with which a part of a horizon is enough."
        if len(flow.earlier) and not self.look_back:
            return "Give `window` the option `look_back: true`, or the split a larger share."
        return "Give `window` the option `min_size: 1`, which pads short series, or lower `size`."

    def hint_if_empty(self, flow: Flow) -> str:
        if self.min_size and self.gaps == "fill":
            return "A series needs a value to start from, and one to forecast. Check the `group` and the split."
        if self.look_back and len(flow.earlier) and self.series(flow).lengths.max() >= self.fewest_rows:
            return f"Hold out a whole horizon of each series, as `last: {{validation: {self.ahead}}}` in `split` does."
        return self.hint_for_short_series(flow)

    def series(self, flow: Flow) -> Series:
        return series_of(flow, self.group, self.order_by)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        if flow.length is None or flow.schema.open:
            return flow.thinned()
        if flow.positions is None or not flow.in_order or flow.passes > 1:
            message = "'window' needs the rows as they lie, and their number, before any is read"
            raise SpecError("invalid-order", message, "Put it before `shuffle`, `repeat`, `decode` and functions.")
        series, length = self.series(flow), flow.length
        runs = replace(series, starts=np.union1d(series.starts, series.gaps)) if self.gaps == "break" else series
        timeline = functools.cache(lambda: Timeline.of(flow, runs, self.order_by if self.gaps == "fill" else None, 1))
        ends = self._ends(flow, runs, timeline, scope.split)
        positions = np.sort(series.order[ends]) if scope.split == PREDICT else series.order[ends]

        def places() -> Dense:
            found = np.zeros(length, np.int32)
            found[series.order] = np.arange(len(series.order), dtype=np.int32)
            return Dense(found)

        @functools.cache
        def whole() -> Timeline:
            given = replace(flow, positions=np.union1d(flow.earlier, series.order)) if len(flow.earlier) else flow
            return Timeline.of(given, self.series(given), self.order_by, self.season)

        def naive_errors(name: str) -> Dense:
            return Dense(whole().with_values(true_values(flow, name)).naive_errors(flow.index[name](), flow.earlier))

        hidden: dict[str, LazyColumn] = {
            _ORDER: lambda: Dense(series.order),
            _PLACES: places,
            _TICKS: lambda: Dense(timeline().tick_of),
            _HISTORY: lambda: Dense(whole().order),
            _HISTORY_TICKS: lambda: Dense(whole().tick_of),
            _SEASON: lambda: Dense(np.array([self.season or whole().season])),
        }
        hidden |= {
            naive_error_column(it): functools.partial(naive_errors, it)
            for it in self.target
            if is_amount(flow.schema.fields[it])
        }
        count = Count(len(positions), flow.count.exact)
        return replace(flow.writing({}, hidden), count=count, positions=positions, fit_rows=positions)

    def _ends(self, flow: Flow, runs: Series, timeline: Callable[[], Timeline], split: str) -> np.ndarray:
        """Their places. `runs` are the series, cut at any gaps that break them."""
        series, size = self.series(flow), 1 if self.min_size else self.size
        ends = self._with_targets(flow, timeline(), split) if self.gaps == "fill" else runs.ends(size, self.ahead)
        if self.gaps == "break" and not len(ends) and len(series.ends(size, self.ahead)) and split != PREDICT:
            message = f"no run of rows between two gaps in {split} is longer than {runs.lengths.max():,}"
            raise SpecError("empty-dataset", message, "Lower `size`, or let windows reach over gaps.", ("gaps",))
        if self.look_back and len(flow.earlier):
            ticks, earlier = timeline().ticks[ends], timeline().only(np.isin(series.order, flow.earlier))
            ends = ends[earlier.count(ticks + min(self.ahead, 1), ticks + self.ahead) == 0]
        if split == PREDICT:
            ends = self._before_the_future(flow, series, ends)
        if len(ends) and (self.min_size or self.gaps == "fill"):
            ends = self._long_enough(flow, timeline(), ends)
        if self.stride > 1 and split != PREDICT:
            numbers = runs.numbers(ends)
            ends = ends[(np.arange(len(ends)) - np.searchsorted(numbers, numbers)) % self.stride == 0]
        return self._after_the_beginning(flow, series, ends)

    def _with_targets(self, flow: Flow, timeline: Timeline, split: str) -> np.ndarray:
        """The places after which the series goes on for the horizon, with something to forecast in it.

        Train also learns from the part of a horizon that it has, and a series' first held-out window is always scored.
        """
        ticks = timeline.ticks
        is_end = timeline.goes_on_until(ticks + self.ahead)
        if split == PREDICT or not self.target:
            return np.flatnonzero(is_end)
        is_end |= split == "train"
        is_end[:-1] |= np.diff(np.isin(timeline.order, flow.earlier).astype(np.int8)) < 0
        for name in self.target:
            needed = 1 if is_amount(flow.schema.fields[name]) else self.ahead
            is_end &= timeline.with_values(flow.index[name]()).count(ticks + 1, ticks + self.ahead) >= needed
        return np.flatnonzero(is_end)

    def _long_enough(self, flow: Flow, timeline: Timeline, ends: np.ndarray) -> np.ndarray:
        """Where gaps are filled, a series begins with its target's first value."""
        ticks = timeline.ticks[ends]
        filled = [timeline.with_values(flow.index[name]()) for name in self.target if self.gaps == "fill"]
        lengths = np.min([it.steps_so_far(ticks) for it in filled or [timeline]], 0)
        if not self.min_size:
            return np.asarray(ends[lengths >= self.size])
        numbers = series_of_ticks(ticks)
        longest = lengths[np.searchsorted(numbers, numbers, "right") - 1]
        return np.asarray(ends[lengths >= np.where(longest < self.min_size, np.maximum(longest / 2, 1), self.min_size)])

    def _after_the_beginning(self, flow: Flow, series: Series, ends: np.ndarray) -> np.ndarray:
        """A window that ends before its target's first value would hold nothing but filled gaps."""
        for name in map(unfilled_column, self.target):
            if len(ends) and name in flow.index:
                ends = ends[ends >= first_values(flow.index[name](), series)[series.numbers(ends)]]
        return ends

    def _before_the_future(self, flow: Flow, series: Series, ends: np.ndarray) -> np.ndarray:
        """Rows that were added for their known values have no target yet, and no forecast can start from them."""
        for name in self.target:
            if len(ends) and not flow.schema.fields[name].shape:
                column = true_values(flow, name) if self.ahead else flow.index[name]()
                present = np.where(is_missing(column, series.order), -1, np.arange(len(series.order)))
                latest = np.maximum.reduceat(present, series.starts)
                ends = ends[ends <= latest[series.numbers(ends)]]
        return ends

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("order", frozenset(filter(None, [self.group, self.order_by])))

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        positions = np.asarray(node.after.positions)

        def in_series(epoch: int) -> Iterator[Block]:
            if not len(positions):
                return
            whole = concatenate(list(upstream(epoch)))
            if len(whole) == 1:
                yield {KEY: positions + (whole[KEY][0] >> EPOCH_SHIFT << EPOCH_SHIFT)}
                return
            rows = np.zeros(node.before.length or 0, np.int64)
            rows[whole[KEY] & POSITION_MASK] = np.arange(len(whole[KEY]))
            yield from in_order(whole, rows[positions])

        return in_series
