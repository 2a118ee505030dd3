from __future__ import annotations

from pipeline_cli.passes.common import is_recordwise, names
from pipeline_cli.plan.plan import Plan
from pipeline_cli.transforms.base import Node


def positions_first(plan: Plan) -> Plan:
    """Shuffles, slices and filters positions, before any record is read."""
    moved: list[Node] = []
    passed: list[Node] = []
    for node in plan.nodes:
        # What these keep or put first does not depend on which other records are there.
        ignores_drops = node.keep is not None or node.traits.sorts_by_key
        if ignores_drops or (node.traits.kind == "order" and not any(other.traits.may_drop for other in passed)):
            moved.append(node)
        elif is_recordwise(node):
            passed.append(node)
        else:
            break
    if not moved:
        return plan
    reason = f"Did {names(moved)} on positions: no record is read or held for it."
    return plan.rewritten(
        reason, on_positions=tuple(moved), nodes=tuple(node for node in plan.nodes if node not in moved)
    )
