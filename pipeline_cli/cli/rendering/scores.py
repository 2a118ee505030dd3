"""Scores and the progress of training, in a terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pipeline_cli.cli.rendering.terminal import print_table, say

if TYPE_CHECKING:
    from rich.progress import Progress

_BySplit = Mapping[str, Mapping[str, Any]]


def print_scores(scores: _BySplit, ranges: _BySplit, baselines: _BySplit) -> None:
    rows = []
    for split, values in scores.items():
        for number, (name, value) in enumerate(values.items()):
            ends, baseline = ranges.get(split, {}).get(name, ()), baselines.get(split, {})
            beside = [" to ".join(map(figure, ends)), figure(baseline[name]) if name in baseline else ""]
            rows.append(["" if number else split, name, figure(value), *beside])
    print_table(["split", "score", "value", "95% range", "baseline"], rows, wraps=False)


def figure(value: float | None) -> str:
    if value is None:
        return "unknown"
    if isinstance(value, int):
        return f"{value:,}"
    if abs(value) >= 100:
        return f"{value:,.1f}"
    return f"{value:.4f}" if abs(value) >= 1e-3 or not value else f"{value:.1e}"


def setting_figure(setting: Any) -> str:
    from pipeline_cli.learning.snapshots.settings import setting_text

    return f"{setting:.5g}" if isinstance(setting, float) else setting_text(setting)


def is_score(name: str) -> bool:
    return name not in ("epoch", "steps", "seconds", "input_wait_seconds")


class Epochs:
    """A bar for the epoch under way, and a line for each that is done."""

    def __init__(self, bar: Progress, epochs: int, title: str | None = None) -> None:
        """With a title, it is one of many runs, and has only the bar."""
        self._bar, self._epochs, self._title = bar, epochs, title
        self._task = bar.task_ids[0] if bar.task_ids else bar.add_task("", total=None)
        bar.reset(self._task, description=title or "Preparing")

    def stepped(self, epoch: int, steps: int, total: int | None, loss: float) -> None:
        parts = [self._title, f"epoch {epoch}/{self._epochs}", f"loss {figure(loss)}"]
        self._bar.update(self._task, description="  ".join(filter(None, parts)), completed=steps, total=total)

    def finished_epoch(self, entry: dict[str, Any]) -> None:
        scores = "  ".join(f"{name} {figure(value)}" for name, value in entry.items() if is_score(name))
        if not self._title:
            say(f"{entry['epoch']:>{len(str(self._epochs))}}/{self._epochs}  {scores}", error=True)
        self._bar.reset(self._task)
