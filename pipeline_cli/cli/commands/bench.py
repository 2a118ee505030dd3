"""`pipe bench` times a pipeline, and compares it with an earlier result."""

from __future__ import annotations

import json
import statistics
from pathlib import Path
from typing import Annotated, Any

import typer

from pipeline_cli.cli.arguments import (
    Device,
    NoOptimize,
    OutputFormat,
    Overrides,
    PrintFormat,
    SpecPath,
    SplitOption,
    Verbose,
)
from pipeline_cli.cli.opening import chosen_split, placed, validated
from pipeline_cli.cli.rendering.terminal import print_json, print_table, say, showing_progress, waiting
from pipeline_cli.compiler.plan.counting import count_split
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.frameworks import has_tensorflow
from pipeline_cli.core.wording import counted, install_hint, size_text


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / 100
    except ValueError:
        share = -1
    if not (text.endswith("%") and share >= 0):
        raise typer.BadParameter(f"'{text}' should be a share such as 20%", param_hint="--max-slowdown")
    return share


def bench(
    spec: SpecPath = None,
    epochs: Annotated[int, typer.Option(metavar="N", min=1, help="How many passes to time.")] = 3,
    device: Annotated[
        Device | None, typer.Option(help="With gpu, the copy to it is timed too.", show_default=False)
    ] = None,
    split: SplitOption = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier --format json result to compare with.")
    ] = None,
    max_slowdown: Annotated[
        str, typer.Option(metavar="SHARE", help="Fail if records/s fall by more than this.")
    ] = "20%",
    no_optimize: NoOptimize = False,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
    verbose: Verbose = False,
) -> None:
    """Time the pipeline and each of its steps, and say what limits it."""
    allowed, before = _share(max_slowdown), _baseline_speed(baseline) if baseline else None
    planner = validated(spec, [*(overrides or ()), *([f"runtime.device={device}"] if device else [])])
    result = _measure(planner, chosen_split(planner, split), epochs, optimize=not no_optimize)
    if before:
        slowdown = 1 - _steady_speed(result) / before
        result["baseline"] = {"records_per_second": before, "slowdown": slowdown, "ok": slowdown <= allowed}
    if format == PrintFormat.json:
        print_json(result)
    else:
        _print(result)
    if before and not result["baseline"]["ok"]:
        say(
            f"Too slow: {slowdown:.0%} below the baseline's {before:,.0f} records/s; {max_slowdown} is allowed.",
            "red",
            error=True,
        )
        raise typer.Exit(1)


def _steady_speed(result: dict[str, Any]) -> float:
    """Of the later passes, which do not depend on whether the store was empty."""
    return float(statistics.median(epoch["records_per_second"] for epoch in result["epochs"][1:] or result["epochs"]))


def _baseline_speed(path: Path) -> float:
    try:
        return _steady_speed(json.loads(path.read_bytes()))
    except (ValueError, KeyError, TypeError):
        raise refusal("invalid-value", "this is not the output of `pipe bench --format json`", path) from None


def _measure(planner: Planner, split: str, epochs: int, *, optimize: bool) -> dict[str, Any]:
    needs_tensorflow = planner.spec.document.runtime.device == "gpu"
    placement = placed(planner) if needs_tensorflow or has_tensorflow() else None
    from pipeline_cli.learning.learner import learner_for
    from pipeline_cli.tools.bench.benchmark import Benchmark

    benchmark = Benchmark(planner, placement, split, optimize=optimize)
    with showing_progress("Timing passes", count_split(planner, split).records * epochs) as progress:
        benchmark.time_passes(epochs, progress)
    with waiting("Timing each step"):
        benchmark.time_steps()
    if benchmark.trains and not placement and learner_for(planner.spec.document).uses_tensorflow:
        notices.info("The model is not timed, since it needs TensorFlow. %s", install_hint("tensorflow"))
    elif benchmark.trains:
        with waiting("Timing the model"):
            benchmark.time_model()
    return benchmark.result


def _print_model(model: dict[str, Any]) -> None:
    speed, workers = model["records_per_second"], model["workers_needed"]
    say(f"The model alone takes {speed:,.0f} records/s: the {model['limit']} is the limit.", "bold")
    say(f"A training step waits for input {model['input_wait_share']:.0%} of its time.", "bold")
    if workers is None:
        say("The steps are too light for more cores or workers to help. A larger `batch` may.")
        return
    cores = f"{counted(model['cores_needed'], 'core')} of its own, or {model['cores_needed_first_pass']:,}"
    say(f"To keep up, the input needs {cores} with an empty store. It shares {model['cores']} with the model.")
    if workers:
        say(f"{counted(workers, 'service worker')} of this size would end the wait.")


def _print(result: dict[str, Any]) -> None:
    rows = [
        [
            str(number),
            f"{it['records']:,}",
            f"{it['seconds']:.2f}",
            f"{it['records_per_second']:,.0f}",
            f"{it['megabytes_per_second']:,.1f}",
            f"{it['seconds_to_first_batch']:.3f}",
        ]
        for number, it in enumerate(result["epochs"], 1)
    ]
    print_table(["pass", "records", "seconds", "records/s", "MB/s", "first batch (s)"], rows)
    say()
    rows = [[it["step"], f"{it['microseconds_per_record']:,.2f}", f"{it['share']:.0%}"] for it in result["stages"]]
    print_table(["step, with no store", "microseconds/record on one core", "share"], rows)
    say()
    say(f"Bottleneck of a first pass: {result['bottleneck']}.", "bold")
    say(f"Device: {result['device']}. Peak memory: {size_text(result['peak_memory_bytes'])}, besides mapped files.")
    if model := result.get("model"):
        _print_model(model)
    if (baseline := result.get("baseline")) and baseline["ok"]:
        say(f"{1 - baseline['slowdown']:.2f} times the baseline's speed.", "green")
