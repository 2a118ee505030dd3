from __future__ import annotations

from dataclasses import replace

from pipeline_cli.plan.plan import Plan
from pipeline_cli.transforms.base import Node, Scope
from pipeline_cli.transforms.buffering import Prefetch


def prefetch_last(plan: Plan) -> Plan:
    """Ends the plan with one prefetch. Earlier ones would only stand in the way of other passes."""
    written = [node for node in plan.nodes if node.traits.kind == "prefetch"]
    if written == list(plan.nodes[-1:]) and written:
        return plan
    step, flow, scope = Prefetch(), plan.result, Scope(plan.split)
    last = written[-1] if written else Node(step, "added:prefetch", None, scope, flow, flow, step.traits(flow, scope))
    nodes = (*(node for node in plan.nodes if node not in written), replace(last, before=flow, after=flow))
    change = "Moved prefetch to" if written else "Added prefetch at"
    return plan.rewritten(f"{change} the end: input is prepared while the last batch is in use.", nodes=nodes)


def fuse_and_parallelize(plan: Plan) -> Plan:
    """Makes one parallel map of each run of maps."""
    stored, nodes = _fused(plan.stored), _fused(plan.nodes)
    plan = replace(plan, stored=stored, nodes=nodes)
    groups: list[list[str]] = []
    for node in (*stored, *nodes):
        if node.parallel:
            groups += [] if node.fused else [[]]
            groups[-1].append(node.step.name)
    if not groups:
        return plan
    return plan.rewritten(f"Ran {', then '.join(' + '.join(group) for group in groups)} in parallel, in order.")


def _fused(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
    result: list[Node] = []
    for node in nodes:
        if node.traits.kind in ("map", "filter"):
            last = result[-1] if result else None
            joins = last is not None and last.parallel and not last.traits.may_drop and last.in_blocks == node.in_blocks
            # A map that fails is run twice, which a user's Python function must not be.
            joins = joins and not any(other.traits.needs_python for other in (last, node) if other)
            node = replace(node, parallel=True, fused=joins)
        result.append(node)
    return tuple(result)
