from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from pipeline_cli.cli.arguments import NoOptimize, OutputFormat, Overrides, PrintFormat, SpecPath, SplitOption, Verbose
from pipeline_cli.cli.opening import chosen_split, opened
from pipeline_cli.cli.rendering.elements import as_json, print_elements, print_tokens
from pipeline_cli.cli.rendering.terminal import print_json, say, waiting


def inspect(
    spec: SpecPath = None,
    take: Annotated[int, typer.Option("--take", metavar="N", min=0, help="How many elements to show.")] = 5,
    split: SplitOption = None,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE.png", help="Draw their images or sounds as a labelled grid.")
    ] = None,
    no_optimize: NoOptimize = False,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
    verbose: Verbose = False,
) -> None:
    """Show the first elements of a split, as a model would get them."""
    if plot and Path(plot).suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise typer.BadParameter("the name should end in .png or .jpg", param_hint="--plot")
    planner = opened(spec, overrides)
    split = chosen_split(planner, split)
    from pipeline_cli.cli.outputs import output_path
    from pipeline_cli.engine.engine import Engine
    from pipeline_cli.modalities.text.tokenizing import tokenizers_of

    engine = Engine(planner)
    with waiting("Reading"):
        plan = engine.plan(split)
        elements = engine.first(plan, take, optimize=not no_optimize)
    flow = plan.result
    if plot:
        from pipeline_cli.cli.rendering.plotting import plot_elements

        with output_path(plot) as path:
            assert path is not None
            plot_elements(elements, flow, planner.spec.document.train, path)
        say(f"Drew {plot}", "dim", error=True)
    if format == PrintFormat.json:
        schema = {
            name: {"dtype": field.dtype, "shape": flow.shape_of(name)} for name, field in flow.schema.fields.items()
        }
        shown = [{name: as_json(element[name]) for name in schema} for element in elements]
        print_json({"split": split, "schema": schema, "elements": shown})
    else:
        one, many = ("batch", "batches") if flow.batch else ("record", "records")
        say(f"{split}: {flow.count} {one if flow.count.size == 1 else many}", "bold")
        print_elements(elements, flow)
        for tokenizing in tokenizers_of(engine, split):
            print_tokens(elements, flow, tokenizing)
