"""The command `pipe run`, which trains a spec's model."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline_cli.cli.arguments import NoOptimize, OutputFormat, Overrides, PrintFormat, SpecPath, Verbose
from pipeline_cli.cli.opening import cluster_joined, placed, require_libraries, started_learner, validated
from pipeline_cli.cli.rendering.scores import Epochs, figure, is_score, print_scores
from pipeline_cli.cli.rendering.terminal import print_json, print_table, progress_bar, say, showing_progress
from pipeline_cli.compiler.plan.folds import divide_into_folds
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.loading import default_spec, load_spec
from pipeline_cli.core.diagnostics import SpecError, notices
from pipeline_cli.core.wording import counted, listing
from pipeline_cli.io.atomic_writes import temporary_folder
from pipeline_cli.io.locations.mirrors import mirrored

if TYPE_CHECKING:
    from rich.progress import Progress

    from pipeline_cli.adapters.tensorflow.cluster.team import Team
    from pipeline_cli.learning.runs.run_folder import RunFolder


def run(
    spec: SpecPath = None,
    output: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The run folder, on a disk or in a bucket. By default, under runs/."),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the run's last checkpoint.")] = False,
    folds: Annotated[
        int | None,
        typer.Option(metavar="K", min=2, max=100, help="Also cross-validate on train and validation together."),
    ] = None,
    no_optimize: NoOptimize = False,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
    verbose: Verbose = False,
) -> None:
    """Train the spec's model. With no `train`, make one pass over each split."""
    loaded = load_spec(spec or default_spec(), overrides or ())
    if loaded.document.train is None:
        planner = validated(loaded, overrides)
        if folds:
            raise loaded.refusal(SpecError("missing-key", "--folds needs a `train` section, which this spec lacks"))
        _pass_over(planner, format, optimize=not no_optimize)
        return
    require_libraries(loaded)
    from pipeline_cli.learning.runs.run_folder import default_folder
    from pipeline_cli.learning.runs.upgrades import with_earlier_defaults

    address = output or str(default_folder(str(loaded.document.name), resume=resume))
    with cluster_joined(loaded, format) as team, _run_folder(address, team) as folder:
        keeps_defaults = resume and folder.has_earlier_defaults
        if team.from_chief(keeps_defaults) if team else keeps_defaults:
            loaded = with_earlier_defaults(loaded)
        metrics = _train(validated(loaded, overrides), team, folder, folds, resume=resume, optimize=not no_optimize)
    place = folder.shown if team is None or team.is_chief else "the chief's run folder"
    if format == PrintFormat.json:
        print_json(metrics)
    else:
        _print_results(metrics)
    say(f"The model and report.html are in {place}", error=format == PrintFormat.json)
    if "folds" in metrics:
        count = metrics["suspect_labels"]
        doubted = f"suspect_labels.csv lists {counted(count, 'label')} in doubt" if count else "No label is in doubt"
        say(f"Beside them, out_of_fold.csv has each record's prediction. {doubted}.", error=format == PrintFormat.json)


@contextlib.contextmanager
def _run_folder(address: str, team: Team | None) -> Iterator[RunFolder]:
    """Of several machines the chief alone writes to the address, and the others get a scratch folder."""
    from pipeline_cli.learning.runs.run_folder import RunFolder

    if team and not team.is_chief:
        with temporary_folder() as scratch:
            yield RunFolder(scratch)
        return
    with mirrored(address, writes=True) as mirror:
        yield RunFolder.of(mirror, with_checkpoint=True)


def _train(
    planner: Planner, team: Team | None, folder: RunFolder, folds: int | None, *, resume: bool, optimize: bool
) -> dict[str, Any]:
    """Returns the metrics."""
    assert planner.spec.document.train is not None
    if resume and not folds and folder.is_started:
        folds = folder.facts()["folds"]
    divided, epochs = divide_into_folds(planner, folds) if folds else [], planner.spec.document.train.epochs
    learner = started_learner(planner.spec.document, team)
    from pipeline_cli.learning.experiments.folds import cross_validate
    from pipeline_cli.learning.training.training import train

    try:
        with progress_bar() as bar:
            metrics = train(
                planner, folder, learner, Epochs(bar, epochs), resume=resume, optimize=optimize, folds=folds
            )
            if folds:
                watchers = (_announced(bar, epochs, f"fold {number}/{folds}") for number in itertools.count(1))
                metrics = cross_validate(planner, divided, folder, learner, watchers, optimize=optimize)
    except KeyboardInterrupt:
        if (team is None or team.is_chief) and folder.checkpoint.exists():
            say(f"Stopped. To go on, add: --output {folder.shown} --resume", error=True)
        raise
    if stale := folder.stale_exports():
        notices.warning("The run has trained further since the export of %s. Export again.", listing(stale))
    return metrics


def _announced(bar: Progress, epochs: int, title: str) -> Epochs:
    say(f"Training {title}", "dim", error=True)
    return Epochs(bar, epochs, title)


def _print_results(metrics: dict[str, Any]) -> None:
    scores: dict[str, Any] = {split: metrics[split] for split in ("validation", "test") if split in metrics}
    if not scores:
        last = {name: value for name, value in metrics["history"][-1].items() if is_score(name)}
        print_scores({"train": last}, {}, metrics.get("baseline", {}))
    if folds := metrics.get("folds"):
        columns = [*folds, scores.pop("validation"), metrics["spread"], metrics["baseline"]["validation"]]
        titles = [*(f"fold {number}" for number in range(1, len(folds) + 1)), "mean", "spread", "baseline"]
        rows = [
            [title, *(figure(it.get(name)) for name in folds[0])] for title, it in zip(titles, columns, strict=True)
        ]
        print_table(["validation", *folds[0]], rows, wraps=False)
        say()
    if scores:
        print_scores(scores, metrics.get("interval", {}), metrics.get("baseline", {}))


def _pass_over(planner: Planner, format: PrintFormat, *, optimize: bool) -> None:
    from pipeline_cli.engine.engine import Engine

    if planner.spec.document.runtime.device == "gpu":
        placed(planner)
    engine, counts = Engine(planner), {}
    for split in planner.rows:
        plan = engine.plan(split)
        plan = plan if plan.result.count.size is not None else engine.plan(split, one_pass=True)
        with showing_progress(split, plan.result.count.size) as progress:
            counts[split] = engine.drain(plan, progress, optimize=optimize)
    if format == PrintFormat.json:
        print_json({"splits": {split: {"elements": elements} for split, elements in counts.items()}})
    else:
        for split, elements in counts.items():
            say(f"{split}: read {counted(elements, 'element')}")
