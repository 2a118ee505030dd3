"""`pipe count` prints how many records and elements each split has after each step."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Any

import typer

from pipeline_cli.api import Pipeline
from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat, SpecPath, Verbose
from pipeline_cli.cli.opening import opened
from pipeline_cli.cli.rendering.terminal import print_json, print_table, say, waiting
from pipeline_cli.compiler.plan.counting import steps_per_epoch
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.fields import Count


def count(
    spec: SpecPath = None,
    exact: Annotated[bool, typer.Option("--exact", help="Run the pipeline where only that can tell.")] = False,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
    verbose: Verbose = False,
) -> None:
    """Count each split's records and batches, without running the steps."""
    planner = opened(spec, overrides)
    pipeline = Pipeline(planner)
    with waiting("Counting"):
        counts = {split: pipeline.count(split, exact=exact) for split in pipeline.splits}
    steps = steps_per_epoch(planner) if planner.spec.document.train else None
    if steps and not steps.exact and exact:
        from pipeline_cli.engine.counting import steps_by_running
        from pipeline_cli.engine.engine import Engine

        steps = steps_by_running(Engine(planner))
    if format == PrintFormat.json:
        result: dict[str, Any] = {"splits": {split: asdict(found) for split, found in counts.items()}}
        print_json(result | ({"steps_per_epoch": steps.size} if steps else {}))
        return
    print_table(["after", *counts], _rows(planner))
    say()
    for split, found in counts.items():
        records, elements = Count(found.records, found.exact), Count(found.elements, found.exact)
        say(f"{split}: {_amount(records, 'record')}, {_amount(elements, 'element')}")
    if steps:
        say(f"Training runs {steps} steps per epoch.")
    if not all(found.exact for found in counts.values()):
        say("Only running can tell the exact counts: add --exact.", "dim", error=True)


def _amount(count: Count, noun: str) -> str:
    return f"{count} {noun}" if count.size == 1 else f"{count} {noun}s"


def _rows(planner: Planner) -> list[list[str]]:
    plans = [planner.plan(split) for split in planner.rows]
    rows = [["source", *(str(plan.source.count) for plan in plans)]]
    for listed in planner.steps:
        counts = [next((str(node.after.count) for node in plan.nodes if node.id == listed.id), "") for plan in plans]
        rows.append([str(listed.step), *counts])
    return rows
