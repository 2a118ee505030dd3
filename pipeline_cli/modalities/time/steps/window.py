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
from pipeline_cli.modalities.time.steps.carry_forward import carried, first_values
from pipeline_cli.modalities.time.steps.series import Neighbours, Series, Windows, series_of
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
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel

# Hidden columns of the index. The positions, in the order of their series:
_ORDER = "__order__"
# Each position's place in that order:
_PLACES = "__places__"
# The place at which each series starts:
_STARTS = "__starts__"
# A longer window or horizon is surely a slip.
_MOST_ROWS = 2**20


def unfilled_column(target: str) -> str:
    """The hidden column in which a `fill` before the window keeps a target as it was, with its gaps."""
    return f"__unfilled__{target}"


class Window(Step):
    """Gives one record for each run of `size` rows, which stays inside its group and its split.

    `fields` become [size], and others keep the last row's value. `TARGET_next` and `KNOWN_next` hold what follows.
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
    gaps: Literal["span", "break"] = option("Whether a window may reach over a gap in `order_by`.", "span")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (self.fields or self.target):
            raise invalid("a window needs `fields` or a `target`", code="missing-key")
        for number, name in enumerate(self.known):
            if name in self.target:
                raise invalid(f"'{name}' is the target, so its next value is not known", at=("known", number))
        return self

    @property
    def neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.group, self.order_by)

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

    def _rows_for(self, name: str, flow: Flow) -> Flow:
        """The flow in whose index it finds the rows of a field that it writes."""
        return flow

    def lineage(self, node: Node) -> dict[str, frozenset[str]]:
        return {name: frozenset([read]) for name, (read, _) in self._offsets().items()}

    def adds(self) -> list[str]:
        return [f"{name}_next" for name in (*self.target, *self.known)]

    def settled(self, flow: Flow) -> Self:
        return self.model_copy(update={"fields": self.fields or self.target})

    def preceded_by(self, flow: Flow, scope: Scope) -> Step:
        refuse_after_batch(self, flow)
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
        if self.gaps == "break" and not order_by:
            raise SpecError("missing-key", "gaps can only be found by an `order_by`", at=("gaps",))
        return WindowEnds(
            **self.model_dump(include={"size", "stride", "group", "gaps"}),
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
            if read in flow.index and not (offsets.ndim and field.is_text):
                index[name] = functools.partial(_column, self._rows_for(name, flow), read, offsets)
        return flow.writing(fields, index)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        reads = frozenset(read for read, _ in self._offsets().values())
        return map_traits(reads, self._offsets(), takes="batch", looks_up=reads | {_ORDER, _PLACES})

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        takes = {
            name: _taking(self._rows_for(name, node.before), read, offsets)
            for name, (read, offsets) in self._offsets().items()
        }
        return BlockKernel(lambda block, _: {name: take(block[KEY] & POSITION_MASK) for name, take in takes.items()})

    def rows(self, flow: Flow) -> Neighbours:
        """The rows of each window. `flow` is the one that it is given."""
        return _neighbours(flow, np.arange(1 - self.size, 1))

    def next_row(self, flow: Flow) -> Neighbours:
        return _neighbours(flow, np.array(1))


class BaselineWindow(Window):
    """For the baseline: a window whose targets keep the last value that their series had."""

    def _rows_for(self, name: str, flow: Flow) -> Flow:
        read = name.removesuffix("_next")
        if name not in self.futures or _STARTS not in flow.index or flow.schema.need(read).shape:
            return flow
        order, starts = (flow.index[key]() for key in (_ORDER, _STARTS))
        assert isinstance(order, Dense) and isinstance(starts, Dense)
        series = Series(order.whole(), starts.whole(), np.zeros(0, np.int64), np.zeros(0, np.int64))
        return flow.writing({}, {read: lambda: carried(flow.index[read](), series, reach=0)})

    def _offsets(self) -> dict[str, tuple[str, np.ndarray]]:
        offsets = super()._offsets().items()
        return {name: (read, np.zeros_like(it) if name in self.futures else it) for name, (read, it) in offsets}

    def __str__(self) -> str:
        return f"unchanging {super().__str__()}"


def _neighbours(flow: Flow, offsets: np.ndarray) -> Neighbours:
    order, places = flow.index[_ORDER](), flow.index[_PLACES]()
    assert isinstance(order, Dense) and isinstance(places, Dense)
    return Neighbours(order.whole(), places.whole(), offsets)


def _taking(flow: Flow, name: str, offsets: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    column, neighbours = flow.index[name](), _neighbours(flow, offsets)
    if offsets.ndim and isinstance(column, Dense):
        return Windows(column, neighbours).take
    return functools.partial(neighbours.values, column)


def _column(flow: Flow, name: str, offsets: np.ndarray) -> Column:
    column, neighbours = flow.index[name](), _neighbours(flow, offsets)
    if offsets.ndim and isinstance(column, Dense):
        return Windows(column, neighbours)
    rows = np.arange(len(column))
    return at_rows(column, neighbours.of(rows) if len(neighbours.order) else rows)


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
    target: list[str]

    def __str__(self) -> str:
        by = " and ".join(filter(None, [self.group, self.order_by]))
        return f"rows that end a window, by {by}" if by else "rows that end a window"

    def series(self, flow: Flow) -> Series:
        return series_of(flow, self.group, self.order_by)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        if flow.length is None or flow.schema.open:
            return flow.thinned()
        if flow.positions is None or not flow.in_order or flow.passes > 1:
            message = "'window' needs the rows as they lie, and their number, before any is read"
            raise SpecError("invalid-order", message, "Put it before `shuffle`, `repeat`, `decode` and functions.")
        series, length = self.series(flow), flow.length
        starts = np.union1d(series.starts, series.gaps) if self.gaps == "break" else series.starts
        ends = series.ends(starts, self.size, self.ahead, 1 if scope.split == PREDICT else self.stride)
        if not len(ends) and len(series.ends(series.starts, self.size, self.ahead, 1)) and scope.split != PREDICT:
            message = (
                f"no run of rows between two gaps in {scope.split} is longer than {series.lengths(starts).max():,}"
            )
            raise SpecError("empty-dataset", message, "Lower `size`, or let windows reach over gaps.", ("gaps",))
        ends = self._after_the_beginning(flow, series, ends)
        if scope.split == PREDICT:
            positions = np.sort(series.order[self._before_the_future(flow, series, ends)])
        else:
            positions = series.order[ends]

        def places() -> Dense:
            found = np.zeros(length, np.int32)
            found[series.order] = np.arange(len(series.order), dtype=np.int32)
            return Dense(found)

        flow = flow.writing(
            {}, {_ORDER: lambda: Dense(series.order), _PLACES: places, _STARTS: lambda: Dense(series.starts)}
        )
        return replace(flow, count=Count(len(positions), flow.count.exact), positions=positions, fit_rows=positions)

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
                column = flow.index.get(unfilled_column(name), flow.index[name]) if self.ahead else flow.index[name]
                present = np.where(is_missing(column(), series.order), -1, np.arange(len(series.order)))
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
