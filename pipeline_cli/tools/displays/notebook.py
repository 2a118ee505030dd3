"""Shows the progress of training in a notebook, as one output that is replaced in place. It needs no widgets."""

from __future__ import annotations

import sys
import time
from typing import Any

from pipeline_cli.learning.reports.charts import learning_curve
from pipeline_cli.tools.displays import html
from pipeline_cli.tools.displays.terminal import figure, scores_text

# Between redrawings, in seconds. Jupyter drops the output of a kernel that sends too much.
_PAUSE_SECONDS = 0.5


def is_in_notebook() -> bool:
    """IPython in a terminal has no kernel."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class NotebookProgress:
    """A bar, the latest scores, the curve of the loss, and the notices so far. It is an `EpochWatcher`."""

    def __init__(self) -> None:
        self._status, self._is_open = "Preparing", True
        self._notes: list[str] = []
        self._history: list[dict[str, Any]] = []
        self._share: float | None = None
        self._fold: str | None = None
        self._epochs, self._started, self._drawn = 1, time.monotonic(), 0.0
        self._output = sys.modules["IPython"].display.display(self._content(), raw=True, display_id=True)

    def note(self, text: str) -> None:
        self._notes.append(text)
        self._draw(at_once=True)

    def watcher(self, epochs: int, fold: str | None) -> NotebookProgress:
        self._epochs, self._fold = epochs, fold
        return self

    def stepped(self, epoch: int, steps: int, total: int | None, loss: float) -> None:
        step = f"step {steps:,}/{total:,}" if total else f"step {steps:,}"
        self._status = ", ".join(
            filter(None, [self._fold, f"epoch {epoch}/{self._epochs}", step, f"loss {figure(loss)}"])
        )
        self._share = (epoch - 1 + (steps / total if total else 0)) / self._epochs
        self._draw()

    def finished_epoch(self, entry: dict[str, Any]) -> None:
        if not self._fold:
            self._history.append(entry)
        self._draw()

    def close(self, outcome: str) -> None:
        self._status, self._is_open = f"{outcome} after {time.monotonic() - self._started:,.0f} s", False
        self._draw(at_once=True)

    def _draw(self, *, at_once: bool = False) -> None:
        if at_once or time.monotonic() - self._drawn >= _PAUSE_SECONDS:
            self._drawn = time.monotonic()
            self._output.update(self._content(), raw=True)

    def _content(self) -> dict[str, str]:
        history = self._history
        scores = f"epoch {history[-1]['epoch']}  {scores_text(history[-1])}" if history else ""
        # Afterwards the run's own display has the curve.
        curve = learning_curve(history, "loss") if self._is_open and len(history) > 1 else None
        values = {"status": self._status, "scores": scores, "notes": self._notes}
        page = html("training", is_open=self._is_open, share=self._share, curve=curve, **values)
        return {"text/html": page, "text/plain": "\n".join([self._status, *self._notes])}
