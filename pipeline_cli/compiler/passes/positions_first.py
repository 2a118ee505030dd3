"""The pass that orders and chooses records by their positions, before any is read."""

from __future__ import annotations

from dataclasses import replace

from pipeline_cli.compiler.passes.common import step_names
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.steps.base import Node


def positions_first(plan: Plan) -> Plan:
    """Shuffles, slices, filters, repeats and batches positions, before any record is read."""
    moved: list[Node] = []
    passed: list[Node] = []
    rest = list(plan.nodes)
    while rest:
        node, kind = rest[0], rest[0].traits.kind
        # What these keep or put first does not depend on which other records are there.
        ignores_drops = node.keep is not None or node.traits.sorts_by_key or kind == "repeat"
        is_counted = not any(other.traits.may_drop for other in passed)
        if ignores_drops or (kind == "order" and is_counted):
            moved.append(node)
        elif kind == "batch" and is_counted and not (node.before.batch or plan.on_service):
            moved.append(node)
            passed.append(replace(node, traits=replace(node.traits, kind="stack")))
        elif kind in ("map", "filter"):
            passed.append(node)
        else:
            break
        rest.pop(0)
    if not moved:
        return plan
    reason = f"Did {step_names(moved)} on positions: no record is read or held for it."
    return plan.rewritten(reason, on_positions=tuple(moved), nodes=(*passed, *rest))


def balance_first(plan: Plan) -> Plan:
    """For a plan that runs as written. Each copy that `balance` makes has draws of its own, also in earlier steps."""
    end = max((place + 1 for place, node in enumerate(plan.nodes) if node.step.effect == "resample"), default=0)
    if not all(node.traits.kind in ("map", "filter", "order", "repeat") for node in plan.nodes[:end]):
        return plan
    start = positions_first(replace(plan, nodes=plan.nodes[:end]))
    return replace(start, nodes=(*start.nodes, *plan.nodes[end:]))
