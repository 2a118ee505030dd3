"""Shows the progress of training in a terminal or a log."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipeline_cli.core.safe_text import printable, without_ci_commands

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress


def figure(value: float | None) -> str:
    if value is None:
        return "unknown"
    if isinstance(value, int):
        return f"{value:,}"
    if abs(value) >= 100:
        return f"{value:,.1f}"
    return f"{value:.4f}" if abs(value) >= 1e-3 or not value else f"{value:.1e}"


def is_score(name: str) -> bool:
    return name not in ("epoch", "steps", "seconds", "input_wait_seconds")


def scores_in(history: Sequence[Mapping[str, Any]]) -> list[str]:
    """The names of those that have a learning curve."""
    return [name for entry in history[:1] for name in entry if is_score(name) and not name.startswith("val_")]


def scores_text(entry: Mapping[str, Any]) -> str:
    """Those of one epoch of a run's history."""
    return "  ".join(f"{name} {figure(value)}" for name, value in entry.items() if is_score(name))


def bar_on(console: Console) -> Progress:
    """Drawn only on a terminal, and gone once it is done."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.file.isatty(), redirect_stdout=False)


def print_above(bar: Progress, line: str, style: str | None = None) -> None:
    bar.console.out(without_ci_commands(printable(line)), style=style, highlight=False)


class Epochs:
    """A bar for the epoch under way, and a line for each that is done."""

    def __init__(self, bar: Progress, epochs: int, title: str | None = None) -> None:
        """With a title, it is one of many runs, and has only the bar."""
        self._bar, self._epochs, self._title = bar, epochs, title
        self._task = bar.task_ids[0] if bar.task_ids else bar.add_task("", total=None)
        bar.reset(self._task, description=title or "Preparing")

    @classmethod
    def of_run(cls, bar: Progress, epochs: int, fold: str | None) -> Epochs:
        """Draws the bar from now on, and says when a fold begins."""
        bar.start()
        if fold:
            print_above(bar, f"Training {fold}", "dim")
        return cls(bar, epochs, fold)

    def stepped(self, epoch: int, steps: int, total: int | None, loss: float) -> None:
        parts = [self._title, f"epoch {epoch}/{self._epochs}", f"loss {figure(loss)}"]
        self._bar.update(self._task, description="  ".join(filter(None, parts)), completed=steps, total=total)

    def finished_epoch(self, entry: dict[str, Any]) -> None:
        if not self._title:
            print_above(self._bar, f"{entry['epoch']:>{len(str(self._epochs))}}/{self._epochs}  {scores_text(entry)}")
        self._bar.reset(self._task)
