from __future__ import annotations

from dataclasses import replace

from pipeline_cli.passes.common import is_recordwise, names
from pipeline_cli.plan.plan import Plan


def repeat_late(plan: Plan) -> Plan:
    """Moves a repeat after the record-wise steps that follow it. Each record carries its epoch, so none can tell."""
    nodes = list(plan.nodes)
    for node in reversed(plan.nodes):
        start = end = nodes.index(node)
        while node.traits.kind == "repeat" and end + 1 < len(nodes) and is_recordwise(nodes[end + 1]):
            end += 1
        if passed := nodes[start + 1 : end + 1]:
            before = node.before.thinned() if any(other.traits.may_drop for other in passed) else node.before
            nodes[start : end + 1] = [*passed, replace(node, before=before)]
            plan = plan.rewritten(
                f"Moved repeat after {names(passed)}: one pass can then be stored.", nodes=tuple(nodes)
            )
    return plan
