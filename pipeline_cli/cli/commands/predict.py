"""`pipe predict` writes a run's predictions for new data."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat, RunPath, TrustCode, Verbose, field_names
from pipeline_cli.cli.opening import opened_predictor
from pipeline_cli.cli.outputs import output_path, shown_address
from pipeline_cli.cli.rendering.terminal import print_json, say, showing_progress
from pipeline_cli.cli.streams import stop_if_unread
from pipeline_cli.core.wording import counted
from pipeline_cli.io.atomic_writes import standard_stream


def predict(
    run: RunPath,
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Tables, images, folders or globs.", show_default=False)
    ],
    output: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="Where to write one row per record, or a folder for masks.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="FIELD,...", help="Fields of the input to put beside each prediction.")
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column p_CLASS for each class.")
    ] = False,
    interval: Annotated[
        float | None,
        typer.Option(metavar="LEVEL", help="Add lower and upper to a number, to hold this share of true values."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="For `trees`, add why_FIELD: what each field adds to the column base.")
    ] = False,
    future: Annotated[
        bool, typer.Option("--future", help="For a forecast, write a row for each series and each step after its data.")
    ] = False,
    trust_code: TrustCode = False,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
    verbose: Verbose = False,
) -> None:
    """Predict each record of new data, as CSV. With no --output, to standard output.

    The input is read with the run's types and fitted values. A folder of files may be flat. Steps that drop, repeat
    or reorder records are left out. The columns are:

    - `path`, or `row`, which is the line in a text file, and else the record's number from 1. Several tables add
      `file`.
    - `prediction`: the label as the data spells it, or the number. It is empty if the record was skipped (`--set
      on_error=skip`), if the model gave NaN, which is a warning, or if the record ends no window.
    - `probability`: that label's probability. It is empty for a number.
    - Those that the flags add. A kept field whose name is taken gets `_input`.

    A vector gives `prediction_0` and so on. With several targets, `prediction` is the target's name, and the other
    columns start with it, as in `species_probability`.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, and a terminal is shown control characters
    as escapes. `--output` may be a link, a device or a FIFO. A file appears only once it is whole, and replaces only
    earlier predictions.
    """
    if format == PrintFormat.json and output is None:
        raise typer.BadParameter("the predictions are CSV, so JSON output needs --output", param_hint="--format")
    with opened_predictor(run, overrides, trust_code) as predictor, output_path(output) as path:
        from pipeline_cli.learning.predicting import predict as predicting
        from pipeline_cli.learning.predicting.options import PredictOptions

        options = PredictOptions(probabilities, field_names(keep), interval=interval, explain=explain, future=future)
        if path is None or (format == PrintFormat.text and _is_piped(path)):
            predicting.predict(predictor, inputs, options, None, lambda done, total: stop_if_unread())
            return
        with showing_progress("Predicting") as progress:
            counts = predicting.predict(predictor, inputs, options, path, progress)
    output = shown_address(str(output))
    if format == PrintFormat.json:
        print_json({"output": output, **counts})
    else:
        skipped = f", and {counts['skipped']:,} empty for records that were skipped" if counts["skipped"] else ""
        say(f"Wrote {counted(counts['predicted'], 'prediction')} to {output}{skipped}")


def _is_piped(output: Path) -> bool:
    return standard_stream(output) is sys.stdout and not output.samefile(os.devnull)
