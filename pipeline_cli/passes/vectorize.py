from __future__ import annotations

import itertools
from dataclasses import replace

from pipeline_cli.passes.common import is_vectorized, names
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.sizes import record_bytes
from pipeline_cli.transforms.base import Node

_BLOCK_BYTES, _BLOCK_RECORDS = 2**22, 2**14


def vectorize(plan: Plan) -> Plan:
    """Runs steps on many records at once, since tf.data's cost is per element and not per byte."""
    entering = plan.stored[-1] if plan.stored else None
    flow, fields = (entering.after, entering.live) if entering else (plan.source, plan.fields)
    fields = frozenset(flow.schema.fields) if fields is None else fields
    block = max(1, min(_BLOCK_RECORDS, _BLOCK_BYTES // max(1, record_bytes(plan, flow, fields))))
    is_stacked = all(flow.schema.fields[name].is_static for name in fields)
    leading = list(itertools.takewhile(_can_run_in_blocks, plan.nodes)) if is_stacked else []
    rest = list(plan.nodes[len(leading) :])
    if is_stacked and rest and rest[0].traits.kind == "batch":
        batch = rest.pop(0)
        hoisted = list(itertools.takewhile(lambda node: node.traits.kind == "map" and _can_run_in_blocks(node), rest))
        size = batch.after.batch_sizes[0]
        block = size * max(1, block // size)
        is_cut_already = block == size and not any(_changes_blocks(node) for node in (*plan.stored, *leading))
        live = hoisted[-1].live if hoisted else batch.live
        leading += [*hoisted, replace(batch, fused=is_cut_already, live=live)]
        rest = rest[len(hoisted) :]
    else:
        plan, rest = _after_batch(plan, rest)
    if leading:
        plan = plan.rewritten(f"Ran {names(leading)} on blocks of {block:,} records.")
    return replace(plan, block=block, nodes=(*(replace(node, in_blocks=True) for node in leading), *rest))


def _can_run_in_blocks(node: Node) -> bool:
    is_cheap = (
        is_vectorized(node) and not node.traits.widens and all(about.is_static for about in node.written().values())
    )
    return is_cheap or node.traits.kind == "repeat"


def _changes_blocks(node: Node) -> bool:
    return node.traits.may_drop or node.traits.kind == "repeat"


def _after_batch(plan: Plan, nodes: list[Node]) -> tuple[Plan, list[Node]]:
    end = next((place for place, node in enumerate(nodes) if node.traits.kind == "batch"), 0)
    start = end
    while start and nodes[start - 1].traits.kind == "map" and is_vectorized(nodes[start - 1]):
        start -= 1
    moved = nodes[start:end]
    # Fields that would have been gone by the batch must not be of varying shape.
    if not moved or not all(about.is_static for about in moved[0].before.schema.fields.values()):
        return plan, nodes
    reordered = [*nodes[:start], replace(nodes[end], live=None), *moved, *nodes[end + 1 :]]
    return plan.rewritten(f"Moved {names(moved)} after batch: once per batch gives the same values."), reordered
