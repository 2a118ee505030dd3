"""`pipe evaluate` scores a run on labelled data."""

from __future__ import annotations

from typing import Annotated

import typer

from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat, RunPath, TrustCode, Verbose
from pipeline_cli.cli.opening import opened_predictor
from pipeline_cli.cli.outputs import output_path
from pipeline_cli.cli.rendering.scores import print_scores
from pipeline_cli.cli.rendering.terminal import print_json, showing_progress

CsvOutput = Annotated[
    str | None, typer.Option("--output", metavar="FILE.csv", help="Where to write one row per record.")
]


def evaluate(
    run: RunPath,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT...", help="Labelled data. By default, the run's own.", show_default=False),
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="One split. By default, validation and test.", show_default=False)
    ] = None,
    output: CsvOutput = None,
    trust_code: TrustCode = False,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
    verbose: Verbose = False,
) -> None:
    """Score a run's model on its held-out splits, or on new labelled data."""
    with (
        opened_predictor(run, overrides, trust_code) as predictor,
        output_path(output) as path,
        showing_progress("Scoring") as progress,
    ):
        from pipeline_cli.learning.predicting import evaluation

        scores, judged = evaluation.evaluate(
            predictor,
            inputs or (),
            split,
            path,
            progress,
            judges=format == PrintFormat.text,
        )
    if format == PrintFormat.json:
        print_json(scores)
        return
    ranges = {name: found.interval for name, found in judged.items()}
    print_scores(scores, ranges, {name: found.baseline for name, found in judged.items()})
    for name, found in judged.items():
        found.warn(name, predictor.tasks)
