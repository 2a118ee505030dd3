"""The passes that drop the steps and the fields that nothing reads."""

from __future__ import annotations

from dataclasses import replace

from pipeline_cli.compiler.passes.common import step_names
from pipeline_cli.compiler.plan.liveness import needed_before, needed_through
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.wording import listing
from pipeline_cli.steps.base import Node

LEFT_UNREAD = "unread: no later step or result needs it."


def drop_unused_steps(plan: Plan) -> Plan:
    """Drops maps whose results nothing reads. `select` and `drop` go too: their fields are never carried."""
    needed = frozenset(plan.result.schema.fields)
    kept: list[Node] = []
    for node in reversed(plan.nodes):
        traits = node.traits
        is_optional = traits.kind == "map" and traits.pure and not traits.may_drop and traits.writes is not None
        if not is_optional or needed & (traits.writes or frozenset()):
            kept.insert(0, node.narrowed(needed) if is_optional else node)
            needed = needed_before(kept[0], needed)
    kept_ids = {node.id for node in kept}
    if dropped := [node for node in plan.nodes if node.id not in kept_ids and node.traits.writes]:
        return plan.rewritten(f"Dropped {step_names(dropped)}: nothing reads the result.", nodes=tuple(kept))
    return replace(plan, nodes=tuple(kept))


def drop_unused_fields(plan: Plan) -> Plan:
    """Reads only the fields that are needed, and lets each go after its last use."""
    nodes = (*plan.stored, *plan.nodes)
    fields, *after = needed_through((*nodes, *plan.on_device), plan.result.schema.fields)
    marked = tuple(replace(node, live=live) for node, live in zip(nodes, after, strict=False))
    plan = replace(plan, fields=fields, stored=marked[: len(plan.stored)], nodes=marked[len(plan.stored) :])
    if unread := [name for name in plan.source.schema.fields if name not in fields]:
        return plan.rewritten(f"Left {listing(unread)} {LEFT_UNREAD}")
    return plan
