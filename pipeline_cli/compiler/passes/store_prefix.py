"""The pass that keeps the result of a plan's first costly steps in the store on disk."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from pipeline_cli.compiler.passes.common import is_recordwise, is_repeatable, step_names
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sizes import record_bytes
from pipeline_cli.core.kinds import PATH
from pipeline_cli.core.wording import size_text
from pipeline_cli.steps.base import Node

# Decoded at full size, files grow some tenfold. Past these bytes in all, or in one record, reading them back may be
# the slower way.
_MOST_BYTES_AT_FULL_SIZE = 4 * 10**9
_MOST_RECORD_BYTES_AT_FULL_SIZE = 2**20
# Writing this much takes a few hundredths of a second.
_FEW_BYTES = 2**26
# The share of a pass's time that writing may add to it.
_SLOWDOWN = 0.1
# Writing is spread over at most this many passes. If it needs more, it would not pay.
_MOST_PASSES = 4


def store_prefix(plan: Plan) -> Plan:
    """Keeps the result of the first costly steps on disk, if it is the same in every epoch and that pays."""
    stored = storable_prefix(plan)
    if not stored:
        return plan
    passes = _passes_to_fill(plan, stored)
    if passes > _MOST_PASSES:
        return plan
    size = size_text(stored_bytes(plan, stored))
    when = f", over {passes} passes" if passes > 1 else ""
    reason = f"Stored the result of {step_names(stored)} (about {size}{when}): it is the same in every epoch."
    return plan.rewritten(reason, stored=stored, stored_share=1 / passes, nodes=plan.nodes[len(stored) :])


def _passes_to_fill(plan: Plan, stored: tuple[Node, ...]) -> int:
    if stored[-1].traits.persists or stored_bytes(plan, stored) < _FEW_BYTES:
        return 1
    size = record_bytes(plan, stored[-1].after, written_by(stored))
    computing = sum(nanoseconds_to_compute(plan, node) for node in stored if node.traits.costly)
    writing = 10_000 + 0.55 * size
    # Both are rough guesses in nanoseconds, so a near miss is not worth another pass.
    return max(1, math.ceil(writing / computing / _SLOWDOWN - 0.3))


def nanoseconds_to_compute(plan: Plan, node: Node) -> float:
    """Roughly, for one record. Only the ratio to a write matters, and that varies little between machines."""
    if node.traits.takes == "element":
        # A function is only stored because the spec calls it pure.
        return math.inf
    return node.step.nanoseconds(node, record_bytes(plan, node.after, node.written()))


def storable_prefix(plan: Plan) -> tuple[Node, ...]:
    run = list(itertools.takewhile(_is_storable, plan.nodes))
    while run and not _is_worth_storing(run[-1]):
        run.pop()
    if not any(node.traits.costly for node in run):
        return ()
    stored, limit = tuple(run), plan.store_budget
    fields = {name: run[-1].after.schema.fields[name] for name in written_by(run)}
    is_of_one_size = all(field.is_static or field.kind.is_annotation_list for field in fields.values())
    if not (run[-1].traits.persists or is_of_one_size):
        is_large = record_bytes(plan, run[-1].after, fields) > _MOST_RECORD_BYTES_AT_FULL_SIZE
        limit = min(limit, _FEW_BYTES if is_large else _MOST_BYTES_AT_FULL_SIZE)
    return stored if stored_bytes(plan, stored) < limit else ()


def stored_bytes(plan: Plan, stored: tuple[Node, ...]) -> int:
    # After a shuffle, a slice keeps other records in each epoch.
    fixed = itertools.takewhile(
        lambda it: it.after.in_order and it.traits.kind in ("order", "filter"), plan.on_positions
    )
    count = min([len(plan.rows), *(node.after.count.size or 0 for node in fixed)])
    return count * record_bytes(plan, stored[-1].after, written_by(stored))


def opened_fields(node: Node) -> list[str]:
    """The fields that name files which the step may read."""
    reads = node.traits.reads
    return [
        name
        for name, field in node.before.schema.fields.items()
        if name == node.traits.opens
        or (node.traits.may_open_paths and field.kind == PATH and (reads is None or name in reads))
    ]


def _is_storable(node: Node) -> bool:
    # The store's key needs the names of all input files beforehand.
    are_files_known = all(name in node.before.index for name in opened_fields(node))
    return is_recordwise(node) and is_repeatable(node) and are_files_known


def _is_worth_storing(node: Node) -> bool:
    inputs = [node.before.schema.need(name) for name in node.traits.reads or ()]
    outputs = node.written().values()
    if node.traits.costly or (node.traits.kind == "filter" and any(field.shape for field in inputs)):
        return True
    if node.traits.widens or node.traits.transposes or not any(field.shape for field in inputs) or not outputs:
        return False
    if not all(field.is_static for field in inputs):
        return True
    return sum(field.nbytes for field in outputs) < sum(field.nbytes for field in inputs)


def written_by(nodes: Sequence[Node]) -> list[str]:
    return [name for name in nodes[-1].after.schema.fields if any(name in (node.traits.writes or ()) for node in nodes)]
