"""`pipe count` prints how many records and elements each split has after each step."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Any

import typer

from pipeline_cli.api import Pipeline
from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat, SpecPath, Verbose
from pipeline_cli.cli.opening import opened
from pipeline_cli.cli.rendering.diagnostic_formats import print_diagnostics
from pipeline_cli.cli.rendering.terminal import print_json, print_table, say, waiting
from pipeline_cli.compiler.plan.counting import PartCount, SplitCount, count_parts, steps_per_epoch
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.rules.mixing import repeated_part
from pipeline_cli.compiler.rules.rule import RuleContext, check_rules
from pipeline_cli.core.fields import Count
from pipeline_cli.engine.token_counts import SplitTokenCount, TokenTotals


def count(
    spec: SpecPath = None,
    exact: Annotated[bool, typer.Option("--exact", help="Run the pipeline where only that can tell.")] = False,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
    verbose: Verbose = False,
) -> None:
    """Count each split's records and batches, without running the steps, and a language model's tokens.

    `records` is how many examples reach the first `batch` in one pass, and `elements` is how many items iterating
    yields, or `null` if it never ends. Where only running can tell, both are upper bounds, and `exact` is false.
    Where the count differs between epochs, as with `explode` after a mix, `--exact` gives that of epoch 0, and adds
    `"varies": true`.
    """
    planner = opened(spec, overrides)
    pipeline = Pipeline(planner)
    with waiting("Counting"):
        counts = {split: pipeline.count(split, exact=exact) for split in pipeline.splits}
    steps = steps_per_epoch(planner) if planner.spec.document.train else None
    if steps and not steps.exact and exact:
        from pipeline_cli.engine.counting import steps_by_running
        from pipeline_cli.engine.engine import Engine

        steps = steps_by_running(Engine(planner))
    parts = {split: count_parts(planner.plan(split)) for split in counts} if planner.parts else {}
    print_diagnostics(check_rules(RuleContext(planner), rules=[repeated_part]), error=True)
    if format == PrintFormat.json:
        result: dict[str, Any] = {"splits": {split: _as_json(found) for split, found in counts.items()}}
        for split, own in parts.items():
            tokens = result["splits"][split].pop("parts", {})
            result["splits"][split]["parts"] = {name: asdict(it) | tokens.get(name, {}) for name, it in own.items()}
        print_json(result | ({"steps_per_epoch": steps.size} if steps else {}))
        return
    if parts:
        _print_parts(parts)
    print_table(["after", *counts], _rows(planner))
    say()
    _print_tokens({split: found for split, found in counts.items() if isinstance(found, SplitTokenCount)})
    for split, found in counts.items():
        is_run = found.exact or found.varies
        records, elements = Count(found.records, is_run), Count(found.elements, is_run)
        when = " in epoch 0. Other epochs may have more or fewer." if found.varies else ""
        say(f"{split}: {_amount(records, 'record')}, {_amount(elements, 'element')}{when}")
    if steps:
        is_first = counts["train"].varies and not steps_per_epoch(planner).exact
        say(f"Training runs {steps} steps {'in epoch 0' if is_first else 'per epoch'}.")
    if not all(found.exact or found.varies for found in counts.values()):
        say("Only running can tell the exact counts: add --exact.", "dim", error=True)


def _as_json(count: SplitCount) -> dict[str, Any]:
    return {name: value for name, value in asdict(count).items() if name not in ("varies", "parts") or value}


def _amount(count: Count, noun: str) -> str:
    return f"{count} {noun}" if count.size == 1 else f"{count} {noun}s"


def _print_parts(parts: dict[str, dict[str, PartCount]]) -> None:
    """Each part's records in each split, and what an epoch of train takes of it."""
    train, rows = parts.get("train", {}), []
    for name in next(iter(parts.values())):
        drawn = [f"{round(train[name].per_epoch, 2):,}", f"{train[name].passes:.3g}"] if train else []
        rows.append([name, *(f"{own[name].records:,}" for own in parts.values()), *drawn])
    print_table(["part", *parts, *(["per epoch", "passes"] if train else [])], rows)
    say()


def _print_tokens(counts: dict[str, SplitTokenCount]) -> None:
    """An epoch of each split, and under it what each part of a mix adds to that."""
    rows = []
    for split, count in counts.items():
        rows.append([split, *_token_cells(count)])
        rows += [[f"{split}: {part}", *_token_cells(totals)] for part, totals in count.parts.items()]
    if rows:
        print_table(["epoch 0", "tokens", "trained tokens", "padding"], rows)
        say()


def _token_cells(totals: SplitTokenCount | TokenTotals) -> list[str]:
    return [f"{totals.tokens:,}", f"{totals.trained_tokens:,}", f"{totals.padding:.1%}"]


def _rows(planner: Planner) -> list[list[str]]:
    plans = [planner.plan(split) for split in planner.rows]
    rows = [["source", *(str(plan.source.count) for plan in plans)]]
    if planner.parts:
        rows.append(["mix", *(str(plan.nodes[0].after.count) for plan in plans)])
    for listed in planner.steps:
        counts = [next((str(node.after.count) for node in plan.nodes if node.id == listed.id), "") for plan in plans]
        rows.append([str(listed.step), *counts])
    return rows
