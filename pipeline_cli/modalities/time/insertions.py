"""Plans how a `fill` before or after a `window` takes its values from each record's own series."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.compiler.plan.liveness import needed_before
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.core.fields import Field
from pipeline_cli.modalities.time.steps.carry_forward import (
    CarryForward,
    Lookup,
    Replacements,
    carried,
    filled_within_windows,
    has_gaps,
)
from pipeline_cli.modalities.time.steps.series import Series
from pipeline_cli.modalities.time.steps.window import Window, WindowEnds, unfilled_column
from pipeline_cli.steps.base import PREDICT, Node
from pipeline_cli.steps.blocks import KEY, POSITION_MASK
from pipeline_cli.steps.fields.fill import Fill
from pipeline_cli.steps.fields.fitting import holds_single_values
from pipeline_cli.steps.flow import Flow, LazyColumn
from pipeline_cli.steps.kernels import BlockKernel


def carry_forward(planner: Planner, plan: Plan, listed: ListedStep) -> Iterator[ListedStep]:
    """Puts a `CarryForward` before each `fill` that has gaps in series to fill."""
    step = listed.step
    can_carry = step.applies_to(plan.split) and plan.result.length is not None and not planner.errors
    if (
        can_carry
        and isinstance(step, Fill)
        and step.follows_series
        and (found := _carrying_step(step, planner, plan, listed))
    ):
        yield ListedStep(found, f"{listed.id}:{found.name}", listed.number)


INSERTIONS = (carry_forward,)


def _carrying_step(step: Fill, planner: Planner, plan: Plan, listed: ListedStep) -> CarryForward | None:
    names = [name for name, field in step.named_fields(plan.result) if _may_have_gaps(field)]
    places = [place for place, node in enumerate(plan.nodes) if isinstance(node.step, WindowEnds)]
    if places:
        return _after_window(names, plan.nodes[places[-1] :], plan.result)
    has_window = any(isinstance(it.step, Window) for it in planner.steps)
    if not (has_window and _with_gaps(names, plan.result, np.append(plan.rows, plan.result.earlier))):
        return None
    ends = _next_window_ends(planner, plan.split, listed)
    # Where a step such as `explode` lies between, these records are not the rows of the series.
    return _before_window(names, ends, plan.result) if ends and ends.before.length == plan.result.length else None


def _may_have_gaps(field: Field) -> bool:
    return field.is_static and (field.is_float or field.is_text)


def _series_of(ends: Node) -> tuple[Series, WindowEnds] | None:
    assert isinstance(ends.step, WindowEnds)
    return None if ends.after.positions is None else (ends.step.series(ends.before), ends.step)


def _with_gaps(names: Sequence[str], flow: Flow, rows: np.ndarray) -> list[str]:
    """Those of the fields that have gaps which the index can fill."""
    indexed = [name for name in names if name in flow.index and holds_single_values(flow.schema.fields[name])]
    return [name for name in indexed if has_gaps(flow.index[name](), rows)]


def _carried_columns(names: Sequence[str], flow: Flow, series: Series, reach: int) -> dict[str, LazyColumn]:
    return {name: functools.cache(functools.partial(carried, flow.index[name](), series, reach)) for name in names}


def _reach(window: WindowEnds) -> int:
    """The rows at a series' start that are all known by the end of its first window, however short that is."""
    return 1 if window.min_size or window.gaps == "fill" else window.size


def _lookup_in(column: LazyColumn) -> Lookup:
    return lambda keys: column().take(keys & POSITION_MASK)


def _next_window_ends(planner: Planner, split: str, fill: ListedStep) -> Node | None:
    """The node that will choose the rows of the next `window`.

    Steps in between may filter rows or compute the group, so they are planned once beforehand, with plain fills.
    """
    if fill.number is None:
        return None
    later = (it.number for it in planner.steps if isinstance(it.step, Window) and (it.number or 0) > fill.number)
    if (last := next(later, None)) is None:
        return None
    steps = [_without_series(it) for it in planner.steps if (it.number or 0) <= last]
    if split == PREDICT:
        steps = [it for it in steps if not it.step.selects_records or it.step.effect == "filter"]
    trial = replace(planner, learned=dict(planner.learned), errors={}, plans={})
    return next((node for node in trial.plan(split, steps).nodes if isinstance(node.step, WindowEnds)), None)


def _without_series(listed: ListedStep) -> ListedStep:
    if isinstance(listed.step, Fill) and listed.step.follows_series:
        return replace(listed, step=listed.step.model_copy(update={"strategy": "median"}))
    return listed


def _before_window(names: Sequence[str], ends: Node, flow: Flow) -> CarryForward | None:
    if not (found := _series_of(ends)):
        return None
    series, window = found
    # These say which series a row is in and where, so they are not taken from its neighbours.
    names = [name for name in names if name not in (window.group, window.order_by)]
    names = _with_gaps(names, flow, np.append(series.order, flow.earlier))
    targets = [name for name in names if name in window.target]
    # A later value may fill the start of a series only if every window that holds the gap holds that value too.
    # For a target that is always so, since no window ends before its first value.
    columns = _carried_columns(names, flow, series, _reach(window))
    columns |= _carried_columns(targets, flow, series, len(series.order))
    lookups = {name: _lookup_in(column) for name, column in columns.items()}
    columns |= {unfilled_column(name): flow.index[name] for name in targets}
    return CarryForward.of(names, Replacements(series, lookups, columns)) if names else None


def _after_window(names: Sequence[str], nodes: Sequence[Node], flow: Flow) -> CarryForward | None:
    """`nodes` start with the one that chooses the window's rows, and then the window's own."""
    if len(nodes) < 2 or not (found := _series_of(nodes[0])):
        return None
    series, window = found
    columns = _carried_columns(_with_gaps(names, flow, series.order), flow, series, _reach(window))
    lookups = {name: _lookup_in(column) for name, column in columns.items()}
    chosen = list(columns)
    for name in names:
        if name in flow.index and holds_single_values(flow.schema.fields[name]):
            continue
        if lookup := _computed_from_filled(name, nodes[2:], nodes[1].after, series, _reach(window)):
            lookups[name] = lookup
        if lookup or flow.schema.fields[name].over_rows:
            chosen.append(name)
    return CarryForward.of(chosen, Replacements(series, lookups, columns)) if chosen else None


def _computed_from_filled(name: str, nodes: Sequence[Node], windows: Flow, series: Series, size: int) -> Lookup | None:
    """For a field that steps compute from windows, such as `mean(y)`: its value had the windows been filled first.

    None if the windows have no gaps, or if a step is one that cannot simply be run again, such as a function.
    """
    needed, steps = frozenset([name]), list[Node]()
    for node in reversed(nodes):
        if node.traits.kind == "map" and (node.traits.writes is None or needed & node.traits.writes):
            if node.traits.takes != "batch" or node.traits.random or (node.step.learns() and not node.scope.learned):
                return None
            steps.insert(0, node.narrowed(needed))
            needed = needed_before(steps[0], needed)
    if not needed <= windows.index.keys() or not (gapped := _with_gaps(sorted(needed), windows, series.order)):
        return None
    columns = {**windows.index, **_carried_columns(gapped, windows, series, size)}
    kernels = functools.cache(lambda: [node.step.kernel(node, 0) for node in steps])

    def compute(keys: np.ndarray) -> np.ndarray:
        block = {KEY: keys} | {read: columns[read]().take(keys & POSITION_MASK) for read in needed}
        block |= {read: filled_within_windows(block[read]) for read in gapped if windows.schema.fields[read].over_rows}
        for kernel in kernels():
            assert isinstance(kernel, BlockKernel)
            block |= kernel.run(block, lambda _, shape, dtype: np.empty(shape, dtype))
        return block[name]

    return compute
