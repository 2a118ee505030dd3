"""The commands that use a finished run."""

from __future__ import annotations

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline_cli.cli.arguments import Format, OutputFormat, Overrides, RunPath, Verbose
from pipeline_cli.cli.opening import load_tensorflow
from pipeline_cli.cli.run import print_scores
from pipeline_cli.cli.streams import stop_if_unread
from pipeline_cli.cli.terminal import print_json, say, showing_progress, waiting
from pipeline_cli.diagnostics import counted, refusal
from pipeline_cli.files import standard_stream

if TYPE_CHECKING:
    from pipeline_cli.training.trained import Trained

CsvOutput = Annotated[
    Path | None, typer.Option("--output", metavar="FILE.csv", help="Where to write one row per record.")
]


class ExportFormat(StrEnum):
    saved_model = "saved_model"


def _opened(run: Path, overrides: list[str] | None) -> Trained:
    if not (run / "run.json").is_file():
        raise refusal("bad-run", "this is not a run folder", run, hint="`pipe run` makes one, under runs/ by default.")
    load_tensorflow()
    from pipeline_cli.training.trained import Trained

    return Trained(run, overrides or ())


def _is_piped(output: Path) -> bool:
    return standard_stream(output) is sys.stdout and not output.samefile(os.devnull)


def predict(
    run: RunPath,
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Tables, images, folders or globs.", show_default=False)
    ],
    output: CsvOutput = None,
    overrides: Overrides = None,
    format: OutputFormat = Format.text,
    verbose: Verbose = False,
) -> None:
    """Predict each record of new data, as CSV. With no --output, to standard output."""
    if format == Format.json and output is None:
        raise typer.BadParameter("the predictions are CSV, so JSON output needs --output", param_hint="--format")
    trained = _opened(run, overrides)
    from pipeline_cli.training import predict as predicting

    if output is None or (format == Format.text and _is_piped(output)):
        predicting.predict(trained, inputs, None, lambda done, total: stop_if_unread())
        return
    with showing_progress("Predicting") as progress:
        counts = predicting.predict(trained, inputs, output, progress)
    if format == Format.json:
        print_json({"output": str(output), **counts})
    else:
        skipped = f", and {counts['skipped']:,} empty for records that were skipped" if counts["skipped"] else ""
        say(f"Wrote {counted(counts['predicted'], 'prediction')} to {output}{skipped}")


def evaluate(
    run: RunPath,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT...", help="Labelled data. By default, the run's own.", show_default=False),
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="One split. By default, validation and test.", show_default=False)
    ] = None,
    output: CsvOutput = None,
    overrides: Overrides = None,
    format: OutputFormat = Format.text,
    verbose: Verbose = False,
) -> None:
    """Score a run's model on its held-out splits, or on new labelled data."""
    trained = _opened(run, overrides)
    from pipeline_cli.training import evaluation

    with showing_progress("Scoring") as progress:
        scores = evaluation.evaluate(trained, inputs or (), split, output, progress)
    print_json(scores) if format == Format.json else print_scores(scores)


def export(
    run: RunPath,
    format: Annotated[ExportFormat, typer.Option("--format", help="The format to write.")] = ExportFormat.saved_model,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, saved_model in the run folder.")
    ] = None,
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Write a run's model for serving."""
    trained, output = _opened(run, overrides), output or run / format.value
    from pipeline_cli.training.export import export_saved_model

    with waiting("Exporting"):
        endpoints = export_saved_model(trained, output)
    say(f"Wrote {output}, with {' and '.join(endpoints)}")
