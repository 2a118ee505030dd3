"""The command `pipe run`, which trains a spec's model."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline_cli.cli.arguments import NoOptimize, OutputFormat, Overrides, PrintFormat, SpecPath, Verbose
from pipeline_cli.cli.opening import placed, require_libraries, started_learner, validated
from pipeline_cli.cli.process import stop_process
from pipeline_cli.cli.rendering.scores import print_scores
from pipeline_cli.cli.rendering.terminal import print_json, print_table, progress_bar, say, showing_progress
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.loading import Spec, default_spec, load_spec
from pipeline_cli.core.diagnostics import PipeError, SpecError
from pipeline_cli.core.wording import counted
from pipeline_cli.tools.displays.terminal import Epochs, figure, is_score

if TYPE_CHECKING:
    from pipeline_cli.adapters.tensorflow.cluster.team import Team
    from pipeline_cli.learning.learner import Learner

# The most important fields. The report has more, and metrics.json has them all.
_IMPORTANCES_SHOWN = 5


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
    """Train the spec's model. With no `train`, make one pass over each split.

    ### Resuming a run

    With no `--output`, `--resume` takes the spec's latest run under `runs/`. It refuses a changed spec, changed data or
    changed code. A file that is overwritten while the run trains or scores is refused too. Files are compared by size
    and CRC-32, or by their versions where remote ones exceed 2 GB.

    These may change: the data's location, `runtime` except `precision`, `checkpoint_every`, `tensorboard`, `mlflow`,
    `max_errors`, `tune`, `ignore` and `name`. `epochs` may grow, and a cosine schedule then stretches. The run keeps
    its own features, types and fitted values, and the defaults of the release that began it.

    ### Folds

    `--folds K` prints each score by fold, with their mean and their spread, which is the sample's standard deviation.

    - With `stratify`, the folds have the same proportions.
    - With `group`, or else `key`, each of its values stays in one fold.
    - With `order_by`, or a `window` over unsplit series, there are K + 1 stretches of time. Each model trains on all
      before its own, so the first stretch gets no prediction. With `last`, each of the K is that long.

    Each fold fits its own `fill`, `normalize`, categories and vocabulary. Only the list of features and the target's
    classes are shared. With `early_stopping`, a fold's own records also choose its epoch, which flatters its score a
    little. `seen_in_training` counts the copies in other folds. `--resume` goes on in the fold that was cut off, and
    with `--folds` it adds folds to a finished run.

    In `metrics.json`, `validation` and its baseline become the means over `folds`, and `spread` is added. The model,
    `report.html` and `pipe evaluate` remain those of the usual run. `out_of_fold.csv` has each record's prediction,
    `target` and `fold`.

    `suspect_labels.csv` has the records whose prediction is not their label, the largest `loss` first. For a number or
    a mask, it has those with over 20 times the median loss. With 103 of the 2,062 labels of the hand signs flipped,
    five folds of a `cnn` listed 247 suspects. All 103 were among them, and 93 among the first 103 (`python
    benchmarks/versions.py labels`).
    """
    loaded = load_spec(spec or default_spec(), overrides or ())
    if loaded.document.train is None:
        planner = validated(loaded, overrides)
        if folds:
            raise loaded.refusal(SpecError("missing-key", "--folds needs a `train` section, which this spec lacks"))
        _pass_over(planner, format, optimize=not no_optimize)
        return
    require_libraries(loaded)
    from pipeline_cli.tools.training.job import trained_run

    with (
        contextlib.closing(_Command(overrides, format)) as command,
        trained_run(loaded, command, output, resume=resume, folds=folds, optimize=not no_optimize) as trained,
    ):
        metrics, place = trained.metrics, trained.folder.shown if trained.is_chief else "the chief's run folder"
    if format == PrintFormat.json:
        print_json(metrics)
    else:
        _print_results(metrics)
    say(f"The model and report.html are in {place}", error=format == PrintFormat.json)
    if "folds" in metrics:
        count = metrics["suspect_labels"]
        doubted = f"suspect_labels.csv lists {counted(count, 'label')} in doubt" if count else "No label is in doubt"
        say(f"Beside them, out_of_fold.csv has each record's prediction. {doubted}.", error=format == PrintFormat.json)


class _Command:
    """The `Caller` that shows a run's training in a terminal, and has the process to itself."""

    def __init__(self, overrides: Sequence[str] | None, format: PrintFormat) -> None:
        self._overrides, self._format, self._bar = overrides, format, progress_bar()

    def validated(self, spec: Spec) -> Planner:
        return validated(spec, self._overrides)

    def learner(self, document: Document, team: Team | None) -> Learner:
        return started_learner(document, team)

    def watcher(self, epochs: int, fold: str | None) -> Epochs:
        return Epochs.of_run(self._bar, epochs, fold)

    def interrupted(self, interrupt: KeyboardInterrupt, address: str) -> None:
        say(f"Stopped. To go on, add: --output {address} --resume", error=True)

    def stop_process(self, error: PipeError) -> None:
        stop_process(error, self._format)

    def close(self) -> None:
        self._bar.stop()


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
    if importance := metrics.get("importance"):
        rows = [[name, f"{rise:.4f}"] for name, rise in importance.items()]
        say()
        print_table(["field", "importance"], rows[:_IMPORTANCES_SHOWN], wraps=False)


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
