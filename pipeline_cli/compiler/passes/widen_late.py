"""The pass that moves steps which make values larger towards the end of a plan."""

from __future__ import annotations

from dataclasses import replace

from pipeline_cli.compiler.passes.common import are_independent, is_recordwise, is_repeatable, is_vectorized, step_names
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.flow import Flow


def widen_late(plan: Plan) -> Plan:
    """Moves steps that turn uint8 into floats as late as they can go, so that others carry fewer bytes."""
    nodes = list(plan.nodes)
    for start in reversed(range(len(nodes))):
        end = start
        while end + 1 < len(nodes) and _can_pass(nodes[end], nodes[end + 1]):
            nodes[end : end + 2] = _swapped(nodes[end], nodes[end + 1])
            end += 1
        if end > start:
            reason = (
                f"Moved {nodes[end].step.name} after {step_names(nodes[start:end])}: values stay narrow for longer."
            )
            plan = plan.rewritten(reason, nodes=tuple(nodes))
    return plan


def _can_pass(node: Node, following: Node) -> bool:
    kind = following.traits.kind
    if not (node.traits.widens and is_repeatable(node) and node.traits.reads == node.traits.writes):
        return False
    if kind == "batch":
        return is_vectorized(node) and not following.traits.pads
    if node.traits.pointwise and following.traits.rearranges:
        return True
    return kind in ("order", "repeat", "cache") or (is_recordwise(following) and are_independent(node, following))


def _swapped(node: Node, following: Node) -> list[Node]:
    """With the schema between them mended: the fields that `node` widens are still narrow there."""

    def narrow(flow: Flow) -> Flow:
        fields = {}
        for name in node.traits.writes or ():
            was, widened, here = (it.schema.need(name) for it in (node.before, node.after, flow))
            fields[name] = was if here.shape == widened.shape else replace(was, shape=here.shape)
        return flow.writing(fields)

    between = narrow(following.after)
    return [
        replace(following, before=narrow(following.before), after=between),
        replace(node, before=between, after=following.after),
    ]
