from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat, SpecPath, SplitOption
from pipeline_cli.cli.opening import chosen_split, opened
from pipeline_cli.cli.rendering.terminal import console, print_json, print_table, say
from pipeline_cli.compiler import passes
from pipeline_cli.compiler.passes.common import is_recordwise
from pipeline_cli.compiler.passes.fuse import is_fusable
from pipeline_cli.compiler.passes.store_prefix import stored_bytes
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sizes import record_bytes
from pipeline_cli.compiler.rules.resources import bytes_held
from pipeline_cli.compiler.spec.loading import default_spec, load_spec, resolved, to_yaml
from pipeline_cli.core.diagnostics import raise_errors
from pipeline_cli.core.fields import shape_text
from pipeline_cli.core.safe_text import printable, without_ci_commands
from pipeline_cli.core.wording import listing, size_text
from pipeline_cli.learning.supervision.supervision import supervise
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.flow import Flow

# An epoch's keys and their sorted copy, and the blocks and batches that are in flight at once.
_BYTES_PER_POSITION, _BLOCKS_IN_FLIGHT = 32, 8


def explain(
    spec: SpecPath = None,
    split: SplitOption = None,
    as_resolved: Annotated[
        bool, typer.Option("--resolved", help="Print the spec with every default filled in.")
    ] = False,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
) -> None:
    """Show the plan as written and as it will run, with the reason for each rewrite."""
    if as_resolved:
        loaded = load_spec(spec or default_spec(), overrides or ())
        raise_errors(loaded.diagnostics)
        data = resolved(loaded.document)
        if format == PrintFormat.json:
            print_json(data)
        else:
            print(without_ci_commands(to_yaml(data)), end="")
        return
    planner = opened(spec, overrides)
    split, supervision = chosen_split(planner, split), supervise(planner)
    written = planner.plan(split)
    plan = supervision.plan(planner, split, training=True) if supervision else written
    fast = passes.optimize(plan, for_model=supervision is not None)
    result: dict[str, Any] = {
        "split": split,
        "before": list(_written_rows(written)),
        "after": list(_optimized_rows(fast)),
        "rewrites": list(fast.rewrites),
        "memory_bytes": _memory(fast),
        "store_bytes": (stored_bytes(fast, fast.stored) if fast.stored else 0) + _index_bytes(fast),
    }
    if format == PrintFormat.json:
        print_json(result)
        return
    say(f"As written ({split})", "bold")
    print_table(["step", "elements", "gives"], [list(row.values()) for row in result["before"]])
    say()
    say("As `pipe run` trains on it" if supervision else "As it runs", "bold")
    print_table(["step", "works on"], [list(row.values()) for row in result["after"]])
    say()
    say("Why", "bold")
    for reason in fast.rewrites:
        console().print(printable(f"- {reason}"))
    if plan.pending:
        console().print(f"- What '{plan.pending.step.name}' gives is only known by running, so more may change.")
    say()
    say(f"Memory: about {size_text(result['memory_bytes'])}, besides TensorFlow itself and mapped files.")
    say(
        f"Store: about {size_text(result['store_bytes'])} in {planner.store.root}"
        if planner.store.enabled
        else "Store: off."
    )


def _fields(flow: Flow, names: list[str]) -> str:
    shapes = {name: flow.shape_of(name) for name in names}
    return listing(
        [
            f"{name} {flow.schema.fields[name].dtype or '?'}{shape_text(shape) if shape else ''}"
            for name, shape in shapes.items()
        ],
        6,
    )


def _written_rows(plan: Plan) -> Iterator[dict[str, str]]:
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

    yield from ({"step": str(node.step), "on": "positions"} for node in plan.on_positions)
    fields = [name for name in plan.source.schema.fields if plan.fields is None or name in plan.fields]
    yield {"step": f"read {listing(fields, 6)}", "on": f"blocks of up to {plan.block:,}"}
    yield from ({"step": str(node.step), "on": f"{unit(node)}; then from the store"} for node in plan.stored)
    yield from ({"step": str(node.step), "on": unit(node)} for node in plan.nodes if node.traits.kind != "stack")
    yield from ({"step": str(node.step), "on": "the model's device"} for node in plan.on_device)


def _index_bytes(plan: Plan) -> int:
    table = plan.table
    return (
        sum(column.nbytes for column in table.columns.values())
        if table.origins and table.origins.lines is not None
        else 0
    )


def _memory(plan: Plan) -> int:
    flow = plan.result
    in_flight = max(plan.block, *flow.batch_sizes, 1) * record_bytes(plan, flow) * _BLOCKS_IN_FLIGHT
    whole = len(plan.rows) * record_bytes(plan, flow)
    return (
        plan.table.length * _BYTES_PER_POSITION
        + min(in_flight, whole)
        + sum(bytes_held(plan, node) for node in plan.nodes)
    )
