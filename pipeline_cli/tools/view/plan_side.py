"""The plan down the side of every page: each stop with its fields, its count, its time and its warnings."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from pipeline_cli.compiler import passes
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.tools.explain import explained, types_in, with_upstream
from pipeline_cli.tools.view.pages import Visit
from pipeline_cli.tools.view.stops import Stop, Stops
from pipeline_cli.tools.view.timing import times_of


@dataclass(frozen=True)
class Row:
    """A stop as the side shows it."""

    stop: Stop
    # The type and the shape of each field that it changes, and the fields that it removes.
    fields: Mapping[str, str]
    removed: Sequence[str]
    notes: Sequence[str]
    diagnostics: Sequence[Diagnostic]


@dataclass(frozen=True)
class Optimized:
    """The result of `pipe explain`, and by a node's id, what the optimiser has done with it."""

    explanation: Mapping[str, Any]
    moves: Mapping[str, str]


def plan_side(visit: Visit, *, may_measure: bool) -> tuple[Markup, bool]:
    """As much as is known without waiting, and whether more is to come."""
    jobs, opened = visit.version.jobs, visit.version.opening.result
    if not (opened and opened.engine):
        return Markup(), False
    split = visit.split
    planning = jobs.once(("side", split), lambda progress: _optimized(visit.reporting_to(progress)))
    own: Stops | None = jobs.found(("own", split))
    added: Stops = jobs.found(("added", split)) or Stops([])
    if not own:
        return Markup(), not planning.wait()
    stops, optimized = [*own.stops, *added.stops], planning.result
    # Timing takes a core, so it waits until the page itself has been made.
    timing = jobs.once(("times", split), lambda it: times_of(stops[-1], it)) if optimized and may_measure else None
    rows, others = _rows(stops, opened.diagnostics, optimized.moves if optimized else {})
    is_busy = not planning.wait() or bool(optimized and not (timing and timing.wait()))
    side = visit.render(
        "plan.html.j2",
        rows=rows,
        current=next((stop for stop in stops if stop.id == visit.query.get("step")), own.stops[-1]),
        others=[*own.failure, *added.failure, *others],
        explanation=optimized and optimized.explanation,
        times=jobs.found(("times", split)) or {},
        is_busy=is_busy,
    )
    return side, is_busy


def _optimized(visit: Visit) -> Optimized:
    written = visit.own_stops(visit.split).stops[-1].whole
    training = next((stop.whole for stop in visit.added_stops(visit.split).stops), None)
    plan, moves = training or written, {}
    plans = list(with_upstream(passes.optimize(plan, for_model=training is not None)))
    places = {node.id: place for place, node in enumerate(plan.nodes)}
    for fast in plans:
        for node, following in itertools.combinations(fast.nodes, 2):
            is_passed = places.get(node.id, -1) > places.get(following.id, len(places))
            if is_passed and following.traits.kind == "map" and node.traits.kind == "map":
                moves[following.id] = f"moved after {node.step.name}"
        moves |= {node.id: "done on positions" for node in fast.on_positions}
        moves |= {node.id: "stored" for node in fast.stored}
        moves |= {node.id: "on the model's device" for node in fast.on_device}
    kept = {node.id for it in plans for node in (*it.nodes, *it.stored, *it.on_positions, *it.on_device)}
    is_read_once = False
    for node in reversed(plan.nodes):
        if node.traits.kind == "expand":
            is_read_once |= bool(node.scope.expansion and node.scope.expansion.has_read)
        elif node.id not in kept and (node.traits.writes or node.traits.kind == "cache"):
            moves[node.id] = "run once, and kept" if is_read_once else "dropped as needless"
    return Optimized(explained(written, training), moves)


def _rows(
    stops: Sequence[Stop], diagnostics: Sequence[Diagnostic], moves: Mapping[str, str]
) -> tuple[list[Row], list[Diagnostic]]:
    """With each diagnostic at the innermost stop that holds its key. Also gives those that belong to none."""
    at: dict[Stop | None, list[Diagnostic]] = {}
    for found in dict.fromkeys(diagnostics):
        holders = [stop for stop in reversed(stops) if stop.has(found)]
        in_data = stops[0] if found.excerpt is None else None
        at.setdefault(min(holders, key=lambda it: len(it.places), default=in_data), []).append(found)
    rows = []
    for stop in stops:
        is_source = stop.name in ("source", "mix") and not stop.is_added
        old = {} if is_source else types_in(stop.node.before if stop.node else stop.flow)
        new = types_in(stop.flow)
        changed = {name: text for name, text in new.items() if old.get(name) != text}
        removed = [name for name in old if name not in new and "@" not in name]
        rows.append(Row(stop, changed, removed, _notes(stop, stops, moves), at.get(stop, [])))
    return rows, at.get(None, [])


def _notes(stop: Stop, stops: Sequence[Stop], moves: Mapping[str, str]) -> list[str]:
    if stop.is_skipped:
        return [f"not in {stop.plan.split}"]
    notes = [moves[stop.id]] if stop.id in moves else []
    if stop.is_added and (following := _next_own(stop.whole, stop, stops)):
        notes.insert(0, f"before {following}")
    elif stop.node and stop.node.number is None and not (stop.is_added or stop.places):
        notes.insert(0, "added")
    if stop.node and stop.node.step.outer_keys:
        notes.insert(0, f"view {stop.id.split('/')[-2]}")
    return notes


def _next_own(plan: Plan, added: Stop, stops: Sequence[Stop]) -> str | None:
    own = {stop.id for stop in stops if not stop.is_added}
    return next((node.step.name for node in plan.nodes[len(added.plan.nodes) :] if node.id in own), None)
