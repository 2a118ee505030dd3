"""The passes that decide how work is scheduled: prefetching, stacking and fusing."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace

from pipeline_cli.compiler.passes.common import is_recordwise
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sizes import record_bytes, text_bytes_read
from pipeline_cli.steps.base import Node, Scope
from pipeline_cli.steps.stream.buffering import Prefetch

# A block is large enough to hide the cost of a call, and small enough to stay in the processor's cache.
_BLOCK_BYTES = 2**22
_BLOCK_RECORDS = 2**15


def prefetch_last(plan: Plan) -> Plan:
    """Ends the plan with one prefetch. Earlier ones would only stand in the way of other passes."""
    written = [node for node in plan.nodes if node.traits.kind == "prefetch"]
    if written and written == [plan.nodes[-1]]:
        return plan
    step, flow, scope = Prefetch(), plan.result, Scope(plan.split)
    last = written[-1] if written else Node(step, "added:prefetch", None, scope, flow, flow, step.traits(flow, scope))
    nodes = (*(node for node in plan.nodes if node not in written), replace(last, before=flow, after=flow))
    change = "Moved prefetch to" if written else "Added prefetch at"
    return plan.rewritten(f"{change} the end: input is prepared while the last batch is in use.", nodes=nodes)


def stack_late(plan: Plan) -> Plan:
    """Stacks after the maps that follow, so that threads can share the records of one batch up to its last step."""
    nodes = list(plan.nodes)
    place = next((n for n, node in enumerate(nodes) if node.traits.kind == "stack" and not node.traits.pads), None)
    if place is None or not all(field.is_static for field in nodes[place].before.schema.fields.values()):
        return plan
    passed = list(itertools.takewhile(is_recordwise, nodes[place + 1 :]))
    if passed:
        nodes[place : place + len(passed) + 1] = [*passed, replace(nodes[place], after=passed[-1].after)]
    return replace(plan, nodes=tuple(nodes))


def merge_copies(plan: Plan) -> Plan:
    """Lets a step that only reorders axes give a view, where the next one copies every number anyway."""
    for place, (node, following) in enumerate(itertools.pairwise(plan.nodes)):
        first, second = node.traits, following.traits
        if first.transposes and second.pointwise and first.writes and first.writes <= (second.writes or frozenset()):
            nodes = (*plan.nodes[:place], replace(node, may_give_views=True), *plan.nodes[place + 1 :])
            reason = f"Merged {node.step.name} and {following.step.name} into one copy: the result is written once."
            plan = plan.rewritten(reason, nodes=nodes)
    return plan


def fuse(plan: Plan) -> Plan:
    """Makes one function of each run of maps, and sizes the blocks that threads call it on."""
    nodes = (*plan.stored, *plan.nodes)
    # What lies between two steps on single records is held for one record at a time, and so does not count.
    held = [record_bytes(plan, node.after, node.passed_on()) for node in nodes if _gives_whole_blocks(node)]
    widest = max(record_bytes(plan, plan.source, plan.fields), text_bytes_read(plan), *held, 1)
    batch = next((node.after.batch_sizes[0] for node in nodes if node.traits.kind == "stack"), 1)
    plan = replace(plan, fused=True, threaded=True, block=max(batch, min(_BLOCK_RECORDS, _BLOCK_BYTES // widest)))
    runs = [" + ".join(node.step.name for node in run) for run in fused_runs(nodes) if is_fusable(run[0])]
    if not runs:
        return plan
    return plan.rewritten(f"Fused {', then '.join(runs)}: threads run it on blocks, and the order is kept.")


def fused_runs(nodes: Iterable[Node]) -> list[list[Node]]:
    """Each run of nodes that become one function, and each other node by itself."""
    runs: list[list[Node]] = []
    for node in nodes:
        if runs and is_fusable(runs[-1][-1]) and is_fusable(node):
            runs[-1].append(node)
        else:
            runs.append([node])
    return runs


def _gives_whole_blocks(node: Node) -> bool:
    return node.traits.kind != "map" or node.traits.takes == "batch"


def is_fusable(node: Node) -> bool:
    return node.traits.kind in ("map", "filter", "stack")
