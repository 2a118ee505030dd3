"""Adds up the loss and the scores of batches of outputs, in NumPy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pipeline_cli.learning.learner import registered_learners
from pipeline_cli.learning.scoring.formulas import formula_for
from pipeline_cli.learning.scoring.numpy_ops import NUMPY_OPS
from pipeline_cli.learning.tasks.base import Task, score_names, total_loss
from pipeline_cli.learning.tasks.scores import LearnerMetric, Score

# By target.
Arrays = Mapping[str, np.ndarray]


@np.errstate(all="ignore")
def losses_of(tasks: Sequence[Task], targets: Arrays, outputs: Arrays) -> dict[str, np.ndarray]:
    """For each target, each record's held-out loss."""
    return {task.field: task.losses(targets[task.field], outputs[task.field], NUMPY_OPS) for task in tasks}


class Totals:
    """The running totals of some tasks' loss and scores. Those of two sets of records add up to those of both."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        scores = {name: (task, _computable(task.score(metric))) for name, (task, metric) in score_names(tasks).items()}
        # The summed loss, the number of records, and then each score's totals, which are views of this.
        self.vector = np.zeros(2 + sum(math.prod(shape) for _, score in scores.values() for shape in score.shapes))
        self._scores, end = {}, 2
        for name, (task, score) in scores.items():
            views = []
            for shape in score.shapes:
                start, end = end, end + math.prod(shape)
                views.append(self.vector[start:end].reshape(shape))
            self._scores[name] = task.field, score, views

    @property
    def records(self) -> int:
        return int(self.vector[1])

    def add(self, targets: Arrays, outputs: Arrays, losses: Arrays | None = None) -> None:
        summed = total_loss(self.tasks, losses or losses_of(self.tasks, targets, outputs))
        self.vector[:2] += summed.sum(dtype=np.float64), len(summed)
        with np.errstate(all="ignore"):
            for field, score, totals in self._scores.values():
                score.add(totals, targets[field], outputs[field], NUMPY_OPS)

    def results(self) -> dict[str, float]:
        scores = {name: score.result(totals) for name, (_, score, totals) in self._scores.items()}
        return {"loss": float(self.vector[0] / max(self.vector[1], 1)), **scores}


def _computable(score: Score | LearnerMetric) -> Score:
    if isinstance(score, LearnerMetric):
        return formula_for(score) or next(filter(None, (learner.score(score) for learner in registered_learners)))
    return score
