"""`pipe evaluate` scores a run on labelled data."""

from __future__ import annotations

from typing import Annotated

import typer

from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat, RunPath, TrustCode, Verbose, field_names
from pipeline_cli.cli.opening import opened_predictor
from pipeline_cli.cli.outputs import output_path
from pipeline_cli.cli.rendering.groups import print_groups
from pipeline_cli.cli.rendering.scores import print_scores
from pipeline_cli.cli.rendering.terminal import print_json, showing_progress


def evaluate(
    run: RunPath,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT...", help="Labelled data. By default, the run's own.", show_default=False),
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="One split. By default, validation and test.", show_default=False)
    ] = None,
    output: Annotated[str | None, typer.Option(metavar="FILE.csv", help="Where to write one row per record.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="FIELD,...", help="Fields to put beside each row of --output.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Also score the records of each of its values by themselves.")
    ] = None,
    trust_code: TrustCode = False,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
    verbose: Verbose = False,
) -> None:
    """Score a run's model on its held-out splits, or on new labelled data.

    `--output` gets the columns of `pipe predict`, with `target` and `split`.

    With no input, a split is scored only if it holds the same records as in the run. Another seed, or added or removed
    records, are refused with `changed-run`: name the data as an input to score it anyway. For data that has only moved,
    add `--set source.path=...`. A run with no `records.npz` needs its seed, split, source and data unchanged to score
    its own splits. If its data has changed or gone, `seen_in_training` for an input is `null`.

    ### Groups

    `--by` and `--keep` take any field of the data: also the target, a series, a mix's `part`, or a single value that a
    step makes. Values are the data's own, from before any `fill`, `normalize` or `categorize`. The tiles or items of
    one record count one by one.

    - Text, classes and series get a group for each of the 1,000 commonest values, and `(other)` for the rest.
    - Over 100 distinct whole numbers or dates, or over 20 numbers with fractions, get up to ten ranges with about
      equally many of the split's records, such as `23 to 25.5`. So do over 10, if most records would be in groups of
      5 or fewer. For ranges of your own, make a field with `map`.
    - Other numbers get a group each, and gaps get `(missing)`.

    A score that a group leaves undefined is empty, and `null` in JSON: `auc` where it has one class, `r2` where its
    targets are all the same, or `precision` where the class is never predicted. The terminal shows the 30 largest
    groups, and JSON has them all.
    """
    if keep and output is None:
        raise typer.BadParameter("it adds columns to the rows of --output, so name that file", param_hint="--keep")
    with (
        opened_predictor(run, overrides, trust_code) as predictor,
        output_path(output) as path,
        showing_progress("Scoring") as progress,
    ):
        from pipeline_cli.learning.predicting import evaluation

        found = evaluation.evaluate(
            predictor,
            inputs or (),
            split,
            path,
            progress,
            judges=format == PrintFormat.text,
            keep=field_names(keep),
            by=by,
        )
    if format == PrintFormat.json:
        print_json({**found.scores, **{name: {**found.scores[name], "by": it} for name, it in found.groups.items()}})
        return
    ranges = {name: judged.interval for name, judged in found.judged.items()}
    print_scores(found.scores, ranges, {name: judged.baseline for name, judged in found.judged.items()})
    for name, groups in found.groups.items():
        print_groups(f"{name}, by {by}", groups)
    for name, judged in found.judged.items():
        judged.warn(name, predictor.tasks)
