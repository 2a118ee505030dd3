"""Counts the held-out records that a run also trained on, and scores the split without them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.wording import counted, listing
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.scoring.totals import Totals
from pipeline_cli.learning.tasks.base import Task

# Among a split's scores, how many of its records were trained on.
SEEN = "seen_in_training"
# The prefix of each score without those records.
UNSEEN = "unseen_"


class Overlap:
    """Is given one split's scored batches. It counts the records that were trained on, and scores the others.

    It counts the source's records, however many a step has made of each.
    """

    def __init__(self, plan: Plan, was_trained_on: np.ndarray, tasks: Sequence[Task]) -> None:
        """`was_trained_on` has a boolean for each of the plan's rows."""
        self._is_trained, self._is_scored = np.zeros((2, plan.table.length), bool)
        self._is_trained[plan.rows] = was_trained_on
        self._source_positions = plan.table.source_positions
        self._unseen = Totals(tasks) if self._is_trained.any() else None

    def add(self, batch: ScoredBatch) -> None:
        positions = self._source_positions(batch.positions)
        self._is_scored[positions] = True
        is_unseen = ~self._is_trained[positions]
        if self._unseen and is_unseen.any():
            parts = batch.targets, batch.outputs
            self._unseen.add(*({name: values[is_unseen] for name, values in part.items()} for part in parts))

    def is_unseen(self, positions: np.ndarray) -> np.ndarray:
        """For each of the plan's records, whether the model was not trained on it."""
        return np.asarray(~self._is_trained[self._source_positions(positions)])

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self._is_trained & self._is_scored))

    def results(self) -> dict[str, float]:
        """The count and, if it is neither none nor all, each score without those records."""
        scores = self._unseen.results() if self.count and self._unseen and self._unseen.records else {}
        return {SEEN: self.count} | {UNSEEN + name: value for name, value in scores.items()}


def warn_of_leak(
    subject: str, results: Mapping[str, float | None], document: Document, *, is_new_data: bool = False
) -> None:
    """`results` are those of an Overlap, and `subject` names what was scored."""
    if not results.get(SEEN) or "split-leak" in document.ignore:
        return
    unseen = [f"{name.removeprefix(UNSEEN)} {it:.4g}" for name, it in results.items() if name.startswith(UNSEEN)]
    notices.warning(
        "warning[split-leak]: the run trained on %s of %s, so its scores flatter the model. %s%s",
        counted(int(results[SEEN] or 0), "record"),
        subject,
        f"Without them: {listing(unseen)}." if unseen else "It has no others.",
        "" if is_new_data else " The step `dedupe` leaves such copies out of train.",
    )
