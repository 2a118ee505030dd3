"""Times each stop of a plan as `pipe bench` does, and also those before a mix or a step that makes many of one."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from pipeline_cli.compiler.plan.counting import count_parts
from pipeline_cli.compiler.plan.error_limit import ErrorLimit
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.engine.bad_records import ErrorLog
from pipeline_cli.engine.engine import Engine
from pipeline_cli.steps.base import Node
from pipeline_cli.tools.bench.steps import seconds_per_record
from pipeline_cli.tools.view.jobs import Progress
from pipeline_cli.tools.view.stops import Stop, source_id


class _QuietLog(ErrorLog):
    """The pages name the bad records. Here they are only passed over."""

    def skip(self, position: int, step: str, diagnostic: Diagnostic) -> None:
        pass


def times_of(last: Stop, progress: Progress) -> dict[str, float]:
    """By a stop's id, the seconds that it takes in a first pass for each record that comes out of the plan."""
    planner = last.engine.planner
    return _times(Engine(planner, _QuietLog(ErrorLimit(planner.spec.document, planner.table))), last.whole, progress)


def _times(engine: Engine, plan: Plan, progress: Progress) -> dict[str, float]:
    times = defaultdict[str, float](float)
    source, first = source_id(engine.planner.spec), plan.nodes[0].id if plan.parts or plan.table.fetch else None
    tolerant = replace(plan, nodes=tuple(map(_skipping_bad_records, plan.nodes)))
    for node, seconds in seconds_per_record(engine, tolerant, optimize=True):
        progress("Timing the steps")
        times[source if node is None or node.id == first else node.id] += seconds
    place = max((place for place, node in enumerate(plan.nodes) if node.traits.kind == "expand"), default=None)
    if place == 0 and plan.parts:
        drawn = {name: it.per_epoch for name, it in count_parts(plan).items()}
        for name, part in plan.parts.items():
            for step, seconds in _times(engine.of_part(name), part, progress).items():
                times[step] = seconds * drawn[name] / (sum(drawn.values()) or 1)
                # The mix's own kernel runs the parts' steps.
                times[source] = max(times[source] - times[step], 0)
    elif place is not None:
        node = plan.nodes[place]
        parents_each = len(node.before.fit_rows) / max(len(node.after.fit_rows), 1)
        for step, seconds in _times(
            engine, replace(plan, nodes=plan.nodes[:place], result=node.before), progress
        ).items():
            times[step] += seconds * parents_each
    return dict(times)


def _skipping_bad_records(node: Node) -> Node:
    can_skip = node.traits.kind == "map" and node.traits.may_fail and not node.before.batch
    return replace(node, traits=replace(node.traits, may_drop=True)) if can_skip else node
