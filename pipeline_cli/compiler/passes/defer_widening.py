"""The pass that leaves the last casts to floats for the model's device to do."""

from __future__ import annotations

from pipeline_cli.compiler.passes.common import are_independent, is_vectorized, step_names
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.steps.base import Node


def defer_widening(plan: Plan) -> Plan:
    """Leaves the last casts of rasters to the model's device, so that a quarter of the bytes are copied there."""
    deferred: list[Node] = []
    later: list[Node] = []
    for node in reversed(plan.nodes):
        if node.traits.kind not in ("map", "prefetch"):
            break
        if _widens_rasters(node) and all(are_independent(node, other) for other in later):
            deferred.insert(0, node)
        else:
            later.append(node)
    if not deferred:
        return plan
    nodes = tuple(node for node in plan.nodes if node not in deferred)
    return plan.rewritten(f"Left {step_names(deferred)} to the model's device.", nodes=nodes, on_device=tuple(deferred))


def _widens_rasters(node: Node) -> bool:
    traits, fields = node.traits, node.before.schema.fields
    is_in_place = traits.widens and is_vectorized(node) and traits.reads == traits.writes and not traits.may_fail
    return is_in_place and all(fields[name].is_raster for name in traits.reads or ())
