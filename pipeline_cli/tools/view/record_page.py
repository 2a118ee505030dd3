"""The page of one record through every step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.steps.blocks import Record
from pipeline_cli.tools.view.cards import Card, cards_of
from pipeline_cli.tools.view.pages import Page, Visit
from pipeline_cli.tools.view.stops import Stop
from pipeline_cli.tools.view.tracing import Passage, trace


@dataclass(frozen=True)
class Column:
    """A passage with its cards, of which there are none where the step has changed nothing."""

    passage: Passage
    cards: Sequence[Card]
    partners: Sequence[Card]
    changed: Sequence[str]


def _draw(visit: Visit) -> Markup:
    stops = [*visit.own_stops(visit.split).stops, *visit.added_stops(visit.split).stops]
    start = next(stop for stop in reversed(stops[: stops.index(visit.stop) + 1]) if not stop.is_skipped)
    position, flow = visit.number("id"), start.flow
    if position not in _positions_at(start):
        hint = "The spec or the data may have changed. Choose one among the records."
        raise refusal("invalid-value", f"there is no record {position} after {start.name}", hint=hint)
    columns: list[Column] = []
    last: Passage | None = None
    for passage in trace(stops, start, position, visit.epoch, visit.orders, visit.progress):
        changed = _changed(last, passage)
        is_new = changed or not last or [it.position for it in last.shown] != [it.position for it in passage.shown]
        cards = cards_of(visit, passage.stop, passage.shown) if is_new or any(it.fault for it in passage.shown) else []
        partners = cards_of(visit, last.stop, passage.partners) if last else []
        columns.append(Column(passage, cards, partners, changed))
        last = last if passage.is_too_far else passage
    origin = start.engine.planner.table.locate(int(flow.source_positions(np.array([position]))[0]))
    draws = any(it.node and it.node.traits.random and it.node.traits.kind != "order" for it in stops)
    return visit.render("record.html.j2", columns=columns, start=start, origin=origin, draws=draws)


def _positions_at(stop: Stop) -> range:
    made = [node.scope.expansion for node in stop.plan.nodes if node.scope.expansion]
    return range(made[-1].first if made else 0, stop.flow.length or 0)


def _changed(before: Passage | None, after: Passage) -> list[str]:
    """The fields that the step has set or removed."""
    old, new = ([it.record for it in passage.shown if it.record] if passage else [] for passage in (before, after))
    if not (old and new):
        return []
    # A step may reorder the records that were made of one.
    earlier = {it.position: it.record for it in before.shown if it.record} if before else {}
    pairs = [(earlier.get(it.position, old[0]), it.record) for it in after.shown if it.record]
    return [name for name in {**new[0], **old[0]} if any(_differs(name, *pair) for pair in pairs)]


def _differs(name: str, old: Record, new: Record) -> bool:
    if name not in old or name not in new:
        return True
    first, second = (np.asarray(it[name]) for it in (old, new))
    return first.dtype != second.dtype or not np.array_equal(first, second, equal_nan=first.dtype.kind == "f")


PAGE = Page("/record", "One record", _draw, is_listed=lambda _: False)
