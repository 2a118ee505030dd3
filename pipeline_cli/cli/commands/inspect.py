"""`pipe inspect` prints or draws the first elements of a split."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Annotated

import typer

from pipeline_cli.cli.arguments import NoOptimize, OutputFormat, Overrides, PrintFormat, SpecPath, SplitOption, Verbose
from pipeline_cli.cli.opening import chosen_split, opened
from pipeline_cli.cli.rendering.elements import ROWS_PER_BATCH, as_json, print_elements
from pipeline_cli.cli.rendering.terminal import print_json, print_table, say, waiting
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.learning.reports.previews import Sample, records_in, registered_previews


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
    """Show the first elements of a split, as a model would get them.

    Tokens are shown beside their text. `--plot` draws up to 64 images or spectrograms, with their masks and boxes.
    """
    if plot and Path(plot).suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise typer.BadParameter("the name should end in .png or .jpg", param_hint="--plot")
    planner = opened(spec, overrides)
    split = chosen_split(planner, split)
    from pipeline_cli.cli.outputs import output_path
    from pipeline_cli.engine.engine import Engine

    engine = Engine(planner)
    with waiting("Reading"):
        plan = engine.plan(split)
        elements = engine.first(plan, take, optimize=not no_optimize)
    flow, train = plan.result, planner.spec.document.train
    if plot:
        from pipeline_cli.tools.plotting import plot_elements

        with output_path(plot) as path:
            assert path is not None
            sheet = plot_elements(elements, flow, train)
            with replacing(path) as temporary:
                sheet.save(temporary)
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
        records = itertools.islice(records_in(elements, len(flow.batch)), max(len(elements), ROWS_PER_BATCH))
        sample = Sample(list(records), flow, train.targets if train else {}, plan)
        for preview in registered_previews:
            for table in preview.tables(sample, engine, split):
                say()
                print_table(table.header, table.rows)
