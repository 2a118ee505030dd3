"""Shows a finished run from its metrics, without touching its model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pipeline_cli.core.diagnostics import shown_path
from pipeline_cli.core.redaction import redacted
from pipeline_cli.core.wording import counted, listing
from pipeline_cli.learning.reports.charts import learning_curve
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.scoring.overlap import SEEN
from pipeline_cli.tools.displays import html, plain_text
from pipeline_cli.tools.displays.terminal import figure, is_score, scores_in

_HEADER = ("split", "score", "value", "95% range", "baseline")
# The loss and the first score fit side by side, and the report has the rest.
_CURVES_SHOWN = 2


@dataclass(frozen=True)
class RunSummary:
    """A run's place, what it predicts, and the content of its metrics.json."""

    address: str
    run: TrainedRun
    metrics: Mapping[str, Any]

    def text(self) -> str:
        return plain_text(f"Run in {self._place}. {self._description}", [_HEADER, *self._scores()])

    def html(self) -> str:
        history = self.metrics["history"]
        return html(
            "run",
            place=self._place,
            description=self._description,
            header=_HEADER,
            scores=list(self._scores()),
            warnings=list(self._warnings()),
            curves=[learning_curve(history, name) for name in scores_in(history)[:_CURVES_SHOWN]],
        )

    @property
    def _place(self) -> str:
        return redacted(shown_path(self.address))

    @property
    def _description(self) -> str:
        supervision, metrics = self.run.supervision, self.metrics
        text = f"It predicts {listing(supervision.targets)} from {listing(supervision.features, 8)}"
        text += f", and trained for {counted(len(metrics['history']), 'epoch')}."
        if best := metrics.get("best_epoch"):
            text += f" The weights of epoch {best} were kept."
        if folds := metrics.get("folds"):
            text += f" Validation is the mean of {len(folds)} folds."
        return text

    @property
    def _held_out(self) -> dict[str, Any]:
        return {split: self.metrics[split] for split in ("validation", "test") if split in self.metrics}

    def _scores(self) -> Iterator[list[str]]:
        metrics = self.metrics
        last = {name: value for entry in metrics["history"][-1:] for name, value in entry.items() if is_score(name)}
        for split, scores in (self._held_out or {"train": last}).items():
            # The ranges of train are of another pass than its history.
            ranges = metrics.get("interval", {}).get(split, {}) if split != "train" else {}
            baselines = metrics.get("baseline", {}).get(split, {})
            for number, name in enumerate(name for name in scores if name != SEEN):
                ends, baseline = " to ".join(map(figure, ranges.get(name, ()))), baselines.get(name)
                yield [
                    "" if number else split,
                    name,
                    figure(scores[name]),
                    ends,
                    "" if baseline is None else figure(baseline),
                ]

    def _warnings(self) -> Iterator[str]:
        if not self._held_out:
            yield "No record was held out, so these scores flatter the model."
        for split, scores in self._held_out.items():
            if seen := scores.get(SEEN):
                yield f"The model was trained on {seen:,} of the records of {split}, since train has them too."
