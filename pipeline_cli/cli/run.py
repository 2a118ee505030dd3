from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline_cli.cli.arguments import Format, NoOptimize, OutputFormat, Overrides, SpecPath, Verbose
from pipeline_cli.cli.opening import placed, validated
from pipeline_cli.cli.terminal import print_json, print_table, progress_bar, say, showing_progress
from pipeline_cli.diagnostics import counted
from pipeline_cli.plan.planner import Planner

if TYPE_CHECKING:
    from rich.progress import Progress

_BySplit = Mapping[str, Mapping[str, Any]]


def run(
    spec: SpecPath = None,
    output: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The run folder, on a disk or in a bucket. By default, under runs/."),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the run's last checkpoint.")] = False,
    no_optimize: NoOptimize = False,
    overrides: Overrides = None,
    format: OutputFormat = Format.text,
    verbose: Verbose = False,
) -> None:
    """Train the spec's model. With no `train`, make one pass over each split."""
    planner = validated(spec, overrides)
    document = planner.spec.document
    if document.train is None:
        _pass_over(planner, format, optimize=not no_optimize)
        return
    placement = placed(planner)
    from pipeline_cli.locations.mirrors import mirrored
    from pipeline_cli.training.runs.run_folder import RunFolder, default_folder
    from pipeline_cli.training.runs.training import train

    with mirrored(output or str(default_folder(str(document.name), resume=resume)), writes=True) as mirror:
        folder = RunFolder.of(mirror, with_checkpoint=True)
        try:
            with progress_bar() as bar:
                watcher = _Epochs(bar, document.train.epochs)
                metrics = train(planner, folder, placement, watcher, resume=resume, optimize=not no_optimize)
        except KeyboardInterrupt:
            if folder.checkpoint.exists():
                say(f"Stopped. To go on, add: --output {folder.shown} --resume", error=True)
            raise
    if format == Format.json:
        print_json(metrics)
    else:
        last = {name: value for name, value in metrics["history"][-1].items() if _is_score(name)}
        if scores := {str(split): metrics[split] for split in ("validation", "test") if split in metrics}:
            print_scores(scores, metrics.get("interval", {}), metrics.get("baseline", {}))
        else:
            print_scores({"train": last}, {}, metrics.get("baseline", {}))
    say(f"The model and report.html are in {folder.shown}", error=format == Format.json)


def print_scores(scores: _BySplit, ranges: _BySplit, baselines: _BySplit) -> None:
    rows = []
    for split, values in scores.items():
        for number, (name, value) in enumerate(values.items()):
            ends, baseline = ranges.get(split, {}).get(name, ()), baselines.get(split, {})
            beside = [" to ".join(map(_figure, ends)), _figure(baseline[name]) if name in baseline else ""]
            rows.append([split * (not number), name, _figure(value), *beside])
    print_table(["split", "score", "value", "95% range", "baseline"], rows, wraps=False)


def _figure(value: float | None) -> str:
    if value is None:
        return "unknown"
    if isinstance(value, int):
        return f"{value:,}"
    if abs(value) >= 100:
        return f"{value:,.1f}"
    return f"{value:.4f}" if abs(value) >= 1e-3 or not value else f"{value:.1e}"


def _is_score(name: str) -> bool:
    return name not in ("epoch", "steps", "seconds", "input_wait_seconds")


class _Epochs:
    """A bar for the epoch under way, and a line for each that is done."""

    def __init__(self, bar: Progress, epochs: int) -> None:
        self._bar, self._epochs = bar, epochs
        self._task = bar.add_task("Preparing", total=None)

    def stepped(self, epoch: int, steps: int, total: int | None, loss: float) -> None:
        self._bar.update(
            self._task, description=f"epoch {epoch}/{self._epochs}  loss {_figure(loss)}", completed=steps, total=total
        )

    def finished_epoch(self, entry: dict[str, Any]) -> None:
        scores = "  ".join(f"{name} {_figure(value)}" for name, value in entry.items() if _is_score(name))
        say(f"{entry['epoch']:>{len(str(self._epochs))}}/{self._epochs}  {scores}", error=True)
        self._bar.reset(self._task)


def _pass_over(planner: Planner, format: Format, *, optimize: bool) -> None:
    from pipeline_cli.engine.engine import Engine

    if planner.spec.document.runtime.device == "gpu":
        placed(planner)
    engine, counts = Engine(planner), {}
    for split in planner.rows:
        plan = engine.plan(split)
        plan = plan if plan.result.count.size is not None else engine.plan(split, one_pass=True)
        with showing_progress(split, plan.result.count.size) as progress:
            counts[split] = engine.drain(plan, progress, optimize=optimize)
    if format == Format.json:
        print_json({"splits": {split: {"elements": elements} for split, elements in counts.items()}})
    else:
        for split, elements in counts.items():
            say(f"{split}: read {counted(elements, 'element')}")
