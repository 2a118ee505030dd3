"""Describes a split's plan as it is written and as it will run, for `pipe explain`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pipeline_cli.compiler import passes
from pipeline_cli.compiler.passes.common import is_recordwise
from pipeline_cli.compiler.passes.fuse import is_fusable
from pipeline_cli.compiler.passes.store_prefix import stored_bytes
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sizes import record_bytes
from pipeline_cli.compiler.rules.resources import bytes_held
from pipeline_cli.core.fields import shape_text
from pipeline_cli.core.wording import counted, listing, size_text
from pipeline_cli.engine.holding_shards import RemoteShards, scattering_node
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.flow import Flow

_BYTES_PER_POSITION = 32  # an epoch's keys, and their sorted copy
_BLOCKS_IN_FLIGHT = 8  # blocks and batches that are held at once
_SHARDS_SUGGESTED = 8  # to draw from at a time: enough to mix well, and one for each rank of a usual machine


def explained(written: Plan, training: Plan | None) -> dict[str, Any]:
    """The JSON of `pipe explain`. With a model, it is the plan for `training` that runs."""
    fast = passes.optimize(training or written, for_model=training is not None)
    plans = list(with_upstream(fast))
    return {
        "split": written.split,
        "before": list(written_rows(written)),
        "after": list(_optimized_rows(fast)),
        "rewrites": list(dict.fromkeys(reason for plan in plans for reason in plan.rewrites)),
        "fetching": _fetching(fast),
        "memory_bytes": _memory(fast),
        "store_bytes": sum(stored_bytes(it, it.stored) for it in plans if it.stored) + _index_bytes(written),
    }


def with_upstream(plan: Plan) -> Iterator[Plan]:
    """The plans whose records it is made from, and then itself."""
    for parents in plan.upstream[plan.expanded_by.id] if plan.expanded_by else ():
        yield from with_upstream(parents)
    yield plan


def _fetching(plan: Plan) -> str | None:
    """How remote shards that are too large for the store are read, and what to do if that is slow."""
    if not (shards := RemoteShards.of(plan)):
        return None
    budget = shards.budget
    room = f"the store keeps {size_text(budget // 2)} of remote files" if budget else "the store is off"
    start = f"The source has {size_text(shards.size)} in {counted(shards.count, 'remote shard')}, and {room}."
    if not (node := scattering_node(plan)):
        return f"{start} An epoch fetches each once, and keeps it on disk only while it is in use."
    by_shards = f"`shuffle: {{shards: {min(_SHARDS_SUGGESTED, max(1, shards.count // 2))}}}`"
    remedy = f"Write {by_shards}" if node.step.effect == "shuffle" else f"Put {by_shards} after it in `transforms`"
    cost = "they are fetched record by record, or else all unpacked at once"
    return f"{start} '{node.step.name}' draws from all at once, so {cost}. {remedy} to fetch each once an epoch."


def types_in(flow: Flow) -> dict[str, str]:
    """Each field's type, with its shape in an element, as in uint8[?, 32, 32, 3]."""
    shapes = {name: shape_text(shape) if (shape := flow.shape_of(name)) else "" for name in flow.schema.fields}
    return {name: f"{field.dtype or '?'}{shapes[name]}" for name, field in flow.schema.fields.items()}


def _fields(flow: Flow, names: list[str]) -> str:
    types = types_in(flow)
    return listing([f"{name} {types[name]}" for name in names], 6)


def written_rows(plan: Plan) -> Iterator[dict[str, str]]:
    """The source and each step, with the count after it and the fields that it changes."""
    yield {
        "step": "source",
        "elements": str(plan.source.count),
        "gives": _fields(plan.source, list(plan.source.schema.fields)),
    }
    for node in plan.nodes:
        before, after = node.before, node.after
        changed = [
            name
            for name, field in after.schema.fields.items()
            if before.batch != after.batch or before.schema.fields.get(name) != field
        ]
        yield {"step": str(node.step), "elements": str(after.count), "gives": _fields(after, changed)}


def _optimized_rows(plan: Plan) -> Iterator[dict[str, str]]:
    def unit(node: Node) -> str:
        if not is_fusable(node):
            return "batches" if node.before.batch else "records"
        single = "records" if is_recordwise(node) else "batches"
        return f"{'blocks' if node.traits.takes == 'batch' else single}, in parallel"

    if expanding := plan.expanded_by:
        for parents in plan.upstream[expanding.id]:
            yield from _optimized_rows(parents)
        yield {"step": str(expanding.step), "on": "positions"}
    yield from ({"step": str(node.step), "on": "positions"} for node in plan.on_positions)
    fields = [name for name in plan.source.schema.fields if plan.fields is None or name in plan.fields]
    if fields:
        yield {"step": f"read {listing(fields, 6)}", "on": f"blocks of up to {plan.block:,}"}
    yield from ({"step": str(node.step), "on": f"{unit(node)}; then from the store"} for node in plan.stored)
    yield from ({"step": str(node.step), "on": unit(node)} for node in plan.nodes if node.traits.kind != "stack")
    yield from ({"step": str(node.step), "on": "the model's device"} for node in plan.on_device)


def _index_bytes(plan: Plan) -> int:
    table = plan.table
    if not table.origins or table.origins.lines is None:
        return 0
    columns = table.columns.values()
    left_in_files = sum(it.data.nbytes for it in columns if isinstance(it, Text) and not it.data.is_in_memory)
    return sum(column.nbytes for column in columns) - left_in_files


def _memory(plan: Plan) -> int:
    flow = plan.result
    in_flight = max(plan.block, *flow.batch_sizes, 1) * record_bytes(plan, flow) * _BLOCKS_IN_FLIGHT
    whole = len(plan.rows) * record_bytes(plan, flow)
    return (
        plan.table.length * _BYTES_PER_POSITION
        + min(in_flight, whole)
        + sum(bytes_held(plan, node) for node in plan.nodes)
    )
