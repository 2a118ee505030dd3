"""Rules that find windows whose rows would not follow each other in time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.splitting.splits import is_random_for
from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.core.diagnostics import Diagnostic, SpecError
from pipeline_cli.core.wording import counted, quoted
from pipeline_cli.io.tables.columns import to_label
from pipeline_cli.io.tables.dates.zones import date_text, duration_text
from pipeline_cli.modalities.time.steps.series import Series
from pipeline_cli.modalities.time.steps.window import Window, WindowEnds
from pipeline_cli.steps.base import PREDICT
from pipeline_cli.steps.flow import Flow


@rule("window-split", "error", also_on=["open"])
def window_split(context: RuleContext) -> Iterator[SpecError]:
    """A random split comes before a window, which would skip rows, and be tested on days between those it learnt."""
    split = context.document.split
    for number, step in enumerate(context.document.transforms):
        if not (isinstance(step, Window) and split and len(split.names) > 1):
            continue
        if is_random_for(step, split):
            message = "the split is random, so these windows would skip rows, and training would see the future"
            hint = f"Give `split` an `order_by: {step.order_by or 'FIELD'}`" + (
                f", or hold out whole series with `group: {step.group}`." if step.group else "."
            )
            yield context.error(("transforms", number, step.name), message, hint)


def _series(context: RuleContext) -> Iterator[tuple[Plan, WindowEnds, Flow, Series]]:
    # After a random split, every series is full of gaps.
    if any(window_split.find(context)):
        return
    for plan, _, node in context.nodes():
        if isinstance(node.step, WindowEnds) and node.after.positions is not None:
            yield plan, node.step, node.before, node.step.series(node.before)


def _split_name(plan: Plan) -> str:
    return "the input" if plan.split == PREDICT else plan.split


def _value_text(flow: Flow, name: str | None, position: int) -> str:
    value, zone = to_label(flow.index[str(name)]().take(np.array([position]))[0]), flow.schema.fields[str(name)].zone
    return date_text(int(value), zone) if zone else quoted(value)


@rule("window-gap", "warning", needs_data=True, also_on=["audit", "new data"])
def window_gap(context: RuleContext) -> Iterator[Diagnostic]:
    """A window's `order_by` jumps by over one and a half of its usual steps, so rows are missing."""
    for plan, step, flow, series in _series(context):
        if len(series.gaps) and step.gaps == "span":
            before, after = series.order[series.gaps[0] - 1 :][:2].tolist()
            usual = series.usual / np.timedelta64(1, "s") if isinstance(series.usual, np.timedelta64) else series.usual
            is_time = isinstance(series.usual, np.timedelta64) or flow.schema.fields[str(step.order_by)].zone
            size = duration_text(int(usual)) if is_time and usual and usual >= 1 else f"{usual:g}"
            jump = " to ".join(_value_text(flow, step.order_by, position) for position in (before, after))
            message = (
                f"'{step.order_by}' mostly moves by {size}, but has {counted(len(series.gaps), 'gap')} "
                f"in {_split_name(plan)}, first from {jump}"
            )
            hint = "Windows reach over gaps. Give `window` the option `gaps: fill`, or `gaps: break`."
            yield plan.table.row_fault(after, "", message, hint)


@rule("window-repeat", "warning", needs_data=True, also_on=["audit", "new data"])
def window_repeat(context: RuleContext) -> Iterator[Diagnostic]:
    """Rows of one series have the same value of a window's `order_by`."""
    for plan, step, flow, series in _series(context):
        if len(series.repeats):
            position = int(series.order[series.repeats[0]])
            message = (
                f"'{step.order_by}' repeats in {counted(len(series.repeats), 'row')} of {_split_name(plan)}, "
                f"first with {_value_text(flow, step.order_by, position)}"
            )
            hint = "They keep the file's order. If they are of several series, name the `group` that tells them apart."
            yield plan.table.row_fault(position, "", message, hint)


@rule("window-order", "warning", needs_data=True, also_on=["audit", "new data"])
def window_order(context: RuleContext) -> Iterator[Diagnostic]:
    """A window has no `order_by`, and the only date goes backwards in its rows."""
    for plan, step, flow, series in _series(context):
        dates = [name for name, field in flow.schema.fields.items() if field.zone and not field.shape]
        if step.order_by is None and len(dates) == 1 and dates[0] in flow.index:
            times = flow.index[dates[0]]().take(series.order)
            places = np.setdiff1d(np.flatnonzero(times[1:] < times[:-1]) + 1, series.starts)
            if len(places):
                message = f"'{dates[0]}' goes backwards here, but windows take the rows as they lie"
                hint = f"Give `window` an `order_by: {dates[0]}`, and a `group` if there are several series."
                yield plan.table.row_fault(int(series.order[places[0]]), "", message, hint)


@rule("window-short", "warning", needs_data=True, also_on=["audit", "new data"])
def window_short(context: RuleContext) -> Iterator[Diagnostic]:
    """A group has too few rows in a split for one window."""
    for plan, step, flow, series in _series(context):
        lengths, needed = series.lengths, step.fewest_rows
        short = np.flatnonzero(lengths < needed)
        # Where steps are counted and short series padded, a single row is no mistake in the spec.
        if len(short) and not (step.min_size and step.gaps == "fill"):
            position = int(series.order[series.starts[short[0]]])
            which = f"the {step.group} {_value_text(flow, step.group, position)}" if step.group else "the series"
            rows = counted(int(lengths[short[0]]), "row")
            message = f"{which} has {rows} in {_split_name(plan)}, and a window needs {needed:,}"
            if len(short) > 1:
                message += f"; {len(short):,} of the {len(lengths):,} groups give none"
            yield plan.table.row_fault(position, "", message, step.hint_for_short_series(flow))


RULES = [window_split, window_gap, window_repeat, window_order, window_short]
