"""The commands that use a finished run."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline_cli.atomic_writes import standard_stream
from pipeline_cli.cli.arguments import Format, OutputFormat, Overrides, RunPath, Verbose
from pipeline_cli.cli.opening import load_tensorflow
from pipeline_cli.cli.rendering.scores import print_scores
from pipeline_cli.cli.rendering.terminal import print_json, say, showing_progress, waiting
from pipeline_cli.cli.streams import stop_if_unread
from pipeline_cli.diagnostics import counted, refusal
from pipeline_cli.locations.access import exists
from pipeline_cli.locations.addresses import absolute
from pipeline_cli.locations.remote.mirrors import mirrored

if TYPE_CHECKING:
    from pipeline_cli.training.runs.trained import Trained

CsvOutput = Annotated[
    str | None, typer.Option("--output", metavar="FILE.csv", help="Where to write one row per record.")
]


class ExportFormat(StrEnum):
    saved_model = "saved_model"


@contextlib.contextmanager
def _opened(run: str, overrides: list[str] | None) -> Iterator[Trained]:
    from pipeline_cli.versions.saved_runs import refuse_unless_run

    # A wrong name need not wait for TensorFlow.
    refuse_unless_run(run)
    load_tensorflow()
    from pipeline_cli.training.runs.opening import opened_run

    with opened_run(run, overrides or ()) as trained:
        yield trained


@contextlib.contextmanager
def _written(output: str | None) -> Iterator[Path | None]:
    """A path for the file. What is there already is fetched first, since it may be something to keep."""
    if output is None:
        yield None
        return
    with mirrored(output, writes=True) as mirror:
        mirror.fetch(lambda _: False)
        yield mirror.path


def _shown(address: str) -> str:
    return absolute(address) if "://" in address else str(Path(address))


def _is_piped(output: Path) -> bool:
    return standard_stream(output) is sys.stdout and not output.samefile(os.devnull)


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
    overrides: Overrides = None,
    format: OutputFormat = Format.text,
    verbose: Verbose = False,
) -> None:
    """Predict each record of new data, as CSV. With no --output, to standard output."""
    if format == Format.json and output is None:
        raise typer.BadParameter("the predictions are CSV, so JSON output needs --output", param_hint="--format")
    with _opened(run, overrides) as trained, _written(output) as path:
        from pipeline_cli.training.predicting import predict as predicting
        from pipeline_cli.training.predicting.inputs import Given

        given = Given(inputs, list(dict.fromkeys(name.strip() for names in keep or () for name in names.split(","))))
        if path is None or (format == Format.text and _is_piped(path)):
            predicting.predict(trained, given, None, lambda done, total: stop_if_unread(), probabilities=probabilities)
            return
        with showing_progress("Predicting") as progress:
            counts = predicting.predict(trained, given, path, progress, probabilities=probabilities)
    output = _shown(str(output))
    if format == Format.json:
        print_json({"output": output, **counts})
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
    with _opened(run, overrides) as trained, _written(output) as path, showing_progress("Scoring") as progress:
        from pipeline_cli.training.predicting import evaluation

        scores, judged = evaluation.evaluate(trained, inputs or (), split, path, progress, judges=format == Format.text)
    if format == Format.json:
        print_json(scores)
        return
    print_scores(
        scores, *({split: getattr(it, key) for split, it in judged.items()} for key in ("interval", "baseline"))
    )
    for name, found in judged.items():
        found.warn(name, trained.tasks)


def export(
    run: RunPath,
    format: Annotated[ExportFormat, typer.Option("--format", help="The format to write.")] = ExportFormat.saved_model,
    output: Annotated[
        str | None, typer.Option(metavar="DIR", help="By default, saved_model in the run folder.")
    ] = None,
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Write a run's model for serving."""
    output = _shown(output or f"{_shown(run)}/{format.value}")
    with _opened(run, overrides) as trained, mirrored(output, writes=True) as mirror, waiting("Exporting"):
        from pipeline_cli.training.serving.export import export_saved_model

        if mirror.is_remote and exists(output):
            raise refusal("file-exists", "this already exists", output, hint="Choose another --output.")
        endpoints = export_saved_model(trained, mirror.path)
    say(f"Wrote {output}, with {' and '.join(endpoints)}")
