"""`pipe compare` sets runs side by side."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from pipeline_cli.cli.arguments import OutputFormat, PrintFormat
from pipeline_cli.cli.rendering.scores import setting_figure
from pipeline_cli.cli.rendering.terminal import print_json, print_table, say
from pipeline_cli.core.diagnostics import notices
from pipeline_cli.tools.displays.terminal import figure


def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Run folders.", show_default=False)],
    format: OutputFormat = PrintFormat.text,
) -> None:
    """Set runs side by side: the settings that differ, and the scores."""
    from pipeline_cli.learning.experiments import comparing

    result = comparing.compare(runs)
    if format == PrintFormat.json:
        print_json(result)
    else:
        _print_runs(result["runs"], comparing.SCORED_SPLITS)
    for warning in result["warnings"]:
        notices.warning("warning: %s", warning)


def _print_runs(runs: list[dict[str, Any]], splits: tuple[str, ...]) -> None:
    from pipeline_cli.learning.scoring.overlap import SEEN

    def cell(run: dict[str, Any], split: str, name: str) -> str:
        if name not in (run[split] or {}):
            return ""
        if split == "validation" and name in run["spread"]:
            return f"{figure(run[split][name])} ± {figure(run['spread'][name])} in {run['folds']} folds"
        ends = run["interval"].get(split, {}).get(name)
        return figure(run[split][name]) + (f" ({' to '.join(map(figure, ends))})" if ends else "")

    if keys := list(runs[0]["differs"]):
        rows = [[key, *(setting_figure(run["differs"][key]) for run in runs)] for key in keys]
        print_table(["setting", *(run["run"] for run in runs)], rows, wraps=False)
    else:
        say("No setting differs.")
    for split in splits:
        scores = dict.fromkeys(name for run in runs for name in run[split] or () if name != SEEN)
        if scores:
            say()
            rows = [[run["run"], *(cell(run, split, name) for name in scores)] for run in runs]
            print_table([split, *scores], rows, wraps=False)
