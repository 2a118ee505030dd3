"""`pipe explain` prints a split's plan, or the spec with its defaults."""

from __future__ import annotations

from typing import Annotated

import typer

from pipeline_cli.api import Pipeline
from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat, SpecPath, SplitOption
from pipeline_cli.cli.opening import chosen_split, opened
from pipeline_cli.cli.rendering.terminal import console, print_json, print_table, say
from pipeline_cli.compiler.spec.loading import default_spec, load_spec, resolved, to_yaml
from pipeline_cli.core.diagnostics import raise_errors
from pipeline_cli.core.safe_text import printable, without_ci_commands
from pipeline_cli.core.wording import size_text
from pipeline_cli.learning.supervision.supervision import supervise
from pipeline_cli.tools.explain import explained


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
    # That runs any step which must read records to tell what it makes.
    Pipeline(planner).count(split := chosen_split(planner, split))
    supervision = supervise(planner)
    written = planner.plan(split)
    training = supervision.plan(planner, split, training=True) if supervision else None
    result = explained(written, training)
    if format == PrintFormat.json:
        print_json(result)
        return
    say(f"As written ({split})", "bold")
    print_table(["step", "elements", "gives"], [list(row.values()) for row in result["before"]])
    say()
    say("As `pipe run` trains on it" if training else "As it runs", "bold")
    print_table(["step", "works on"], [list(row.values()) for row in result["after"]])
    say()
    say("Why", "bold")
    for reason in result["rewrites"]:
        console().print(printable(f"- {reason}"))
    if pending := (training or written).pending:
        console().print(f"- What '{pending.step.name}' gives is only known by running, so more may change.")
    say()
    if result["fetching"]:
        say(f"Remote data: {result['fetching']}")
    say(f"Memory: about {size_text(result['memory_bytes'])}, besides TensorFlow itself and mapped files.")
    say(
        f"Store: about {size_text(result['store_bytes'])} in {planner.store.root}"
        if planner.store.enabled
        else "Store: off."
    )
