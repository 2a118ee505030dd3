from __future__ import annotations

from pipeline_cli.passes.common import are_independent, is_recordwise, is_repeatable, is_vectorized, names
from pipeline_cli.plan.plan import Plan
from pipeline_cli.transforms.base import Node


def widen_late(plan: Plan) -> Plan:
    """Moves steps that turn uint8 into floats as late as they can go, so that others carry fewer bytes."""
    nodes = list(plan.nodes)
    for node in reversed(plan.nodes):
        if not (node.traits.widens and is_repeatable(node)):
            continue
        start = end = nodes.index(node)
        while end + 1 < len(nodes) and _can_pass(node, nodes[end + 1]):
            end += 1
        if end > start:
            reason = f"Moved {node.step.name} after {names(nodes[start + 1 : end + 1])}: values stay narrow for longer."
            nodes.insert(end, nodes.pop(start))
            plan = plan.rewritten(reason, nodes=tuple(nodes))
    return plan


def _can_pass(node: Node, following: Node) -> bool:
    kind = following.traits.kind
    if kind == "batch":
        return is_vectorized(node)
    if node.traits.pointwise and following.traits.rearranges:
        return True
    return kind in ("order", "repeat", "cache") or (is_recordwise(following) and are_independent(node, following))
