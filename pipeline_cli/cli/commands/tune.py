"""The command `pipe tune`, which searches for a spec's best options."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat, SpecPath, Verbose
from pipeline_cli.cli.opening import require_libraries, started_learner, validated
from pipeline_cli.cli.rendering.scores import print_scores, setting_figure
from pipeline_cli.cli.rendering.terminal import print_json, progress_bar, say
from pipeline_cli.compiler.spec.loading import default_spec, load_spec
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.tools.displays.terminal import Epochs, figure

if TYPE_CHECKING:
    from rich.progress import Progress


def tune(
    spec: SpecPath = None,
    output: Annotated[
        str | None, typer.Option(metavar="DIR", help="The search's folder, on a disk. By default, under runs/.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the search, or join other processes in it.")
    ] = False,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
    verbose: Verbose = False,
) -> None:
    """Search the spec's `tune` space, and keep the best trial as a run.

    Where the trials are enough for every mixture of choices and whole numbers, each is tried. Otherwise Optuna's TPE
    picks them, from the spec's seed. Values that come up again get their earlier result at no cost. Trials run in
    one process, and share the store. After three whole trials, and a quarter of its epochs, a trial is pruned if its
    best epoch is worse than the others' median. A trial that fails is recorded with its cause, and the search goes
    on.

    The best trial is not trained again, and it alone is scored on `test`. The folder holds:

    - `best/`: an ordinary run.
    - `search.json`: every trial and the best, as `--format json` prints them.
    - `study.log`: Optuna's journal, with the study `pipe`. A trial that failed is a pruned one there, with an `error`.
    - `search.lock`: a lock of the spec and the data that were searched.
    - `format.json`: the folder's version, 2. Version 1 has no such file.

    `--resume` goes on from the last epoch of the trial that was cut off. A trial that is cut off three times counts as
    failed. `tune.trials` may grow, and `best/` is replaced if a new trial wins. Another space, spec or data is refused.

    To share a search, start the same command with `--resume` in several processes, on one machine or on a shared disk
    whose file locks work. Each ends when all trials have. Which values they try then depends on their timing.
    """
    from pipeline_cli.learning.experiments.search_folder import as_searched, claim_search, search_metric
    from pipeline_cli.learning.runs.run_folder import RunFolder, default_folder
    from pipeline_cli.learning.tracking.connection import require_mlflow
    from pipeline_cli.learning.tracking.tracker import tracking

    if output and is_remote(output):
        raise refusal("invalid-value", "a search needs a folder on a disk", output, hint="Copy its `best` afterwards.")
    written = load_spec(spec or default_spec(), overrides or ())
    require_libraries(written)
    folder = Path(output) if output else default_folder(f"{written.document.name}-search", resume=resume)
    planner = validated(as_searched(written, folder), overrides)
    metric = search_metric(planner)
    require_mlflow(planner.spec)
    claim_search(written, planner, folder, resume=resume)
    started_learner(planner.spec.document)
    from pipeline_cli.learning.experiments.tuning import Search

    try:
        with tracking(planner.spec, RunFolder(folder), is_search=True) as tracker, progress_bar() as bar:
            watcher = tracker.watching_trials(_Trials(bar, metric))
            result = Search(planner, overrides or (), folder, metric, watcher).run()
            tracker.finished(RunFolder(Path(result["best"]["run"])), result["best"]["values"])
    except KeyboardInterrupt:
        say(f"Stopped. To go on, add: --output {folder} --resume", error=True)
        raise
    best = result["best"]
    if format == PrintFormat.json:
        print_json(result)
    else:
        say(f"The best by {metric} is trial {best['trial']}: {_values_text(best['values'])}", "bold")
        print_scores({it: best[it] for it in ("validation", "test") if it in best}, best["interval"], best["baseline"])
    say(f"Its model and report.html are in {best['run']}", error=format == PrintFormat.json)


def _values_text(values: dict[str, Any]) -> str:
    return "  ".join(f"{key}={setting_figure(it)}" for key, it in values.items())


class _Trials:
    def __init__(self, bar: Progress, metric: str) -> None:
        self._bar, self._metric = bar, metric

    def of_trial(self, number: int, epochs: int) -> Epochs:
        return Epochs(self._bar, epochs, f"trial {number}")

    def finished_trial(self, trial: dict[str, Any]) -> None:
        outcome = (
            f"{self._metric} {figure(trial['validation'][self._metric])}" if trial["validation"] else trial["state"]
        )
        remark = f"as trial {trial['repeats']}" if trial["repeats"] else trial["error"]
        line = f"trial {trial['trial']}  {outcome}  {_values_text(trial['values'])}"
        say(f"{line}  ({remark})" if remark else line, "yellow" if trial["error"] else None, error=True)
