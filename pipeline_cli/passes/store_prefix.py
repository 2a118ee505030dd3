from __future__ import annotations

import itertools

from pipeline_cli.diagnostics import size_text
from pipeline_cli.passes.common import is_recordwise, is_repeatable, names
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.sizes import record_bytes
from pipeline_cli.transforms.base import Node

# Decoded at full size, photos are some ten times their files. Past this, reading them back may be the slower way.
_MOST_BYTES_AT_FULL_SIZE = 4 * 10**9


def store_prefix(plan: Plan) -> Plan:
    """Keeps the result of the first costly steps on disk, if it is the same in every epoch."""
    stored = storable_prefix(plan)
    since_shuffle = itertools.dropwhile(lambda node: not node.traits.random, plan.on_positions)
    # An entry is only complete once one pass has read every record in it.
    if not stored or any(node.traits.truncates for node in (*since_shuffle, *plan.nodes)):
        return plan
    size = size_text(stored_bytes(plan, stored))
    reason = f"Stored the result of {names(stored)} (about {size}): it is the same in every epoch."
    return plan.rewritten(reason, stored=stored, nodes=plan.nodes[len(stored) :])


def storable_prefix(plan: Plan) -> tuple[Node, ...]:
    run = list(itertools.takewhile(_is_storable, plan.nodes))
    while run and not _is_worth_storing(run[-1]):
        run.pop()
    if not any(node.traits.costly for node in run):
        return ()
    is_sized = all(run[-1].after.schema.fields[name].is_static for name in _written(run))
    limit = (
        plan.store_budget if is_sized or run[-1].traits.persists else min(plan.store_budget, _MOST_BYTES_AT_FULL_SIZE)
    )
    return tuple(run) if stored_bytes(plan, tuple(run)) < limit else ()


def stored_bytes(plan: Plan, stored: tuple[Node, ...]) -> int:
    counts = [len(plan.rows), *(node.after.count.size for node in plan.on_positions if node.after.passes == 1)]
    return min(count for count in counts if count is not None) * record_bytes(
        plan, stored[-1].after, _written(list(stored))
    )


def opened_fields(node: Node) -> list[str]:
    """The fields that name files which the step may read."""
    reads = node.traits.reads
    return [
        name
        for name, about in node.before.schema.fields.items()
        if name == node.traits.opens
        or (node.traits.costly and about.role == "path" and (reads is None or name in reads))
    ]


def _is_storable(node: Node) -> bool:
    # The store's key needs the names of all input files beforehand.
    return (
        is_recordwise(node) and is_repeatable(node) and all(name in node.before.index for name in opened_fields(node))
    )


def _is_worth_storing(node: Node) -> bool:
    inputs = [node.before.schema.need(name) for name in node.traits.reads or ()]
    outputs = node.written().values()
    if node.traits.costly or (node.traits.kind == "filter" and any(about.shape for about in inputs)):
        return True
    if node.traits.widens or not any(about.shape for about in inputs) or not outputs:
        return False
    return not all(about.is_static for about in inputs) or sum(o.nbytes for o in outputs) < sum(
        i.nbytes for i in inputs
    )


def _written(nodes: list[Node]) -> list[str]:
    return [name for name in nodes[-1].after.schema.fields if any(name in (node.traits.writes or ()) for node in nodes)]
