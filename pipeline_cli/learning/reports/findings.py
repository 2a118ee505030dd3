"""Gathers what the report shows of a model's mistakes, from one pass over a split and in bounded memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.fields import Field
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.predicting.parts import Parts
from pipeline_cli.learning.reports.previews import preview_of, registered_previews
from pipeline_cli.learning.tasks.base import Task

_WORST_KEPT = 12  # mistakes of each target; two rows of thumbnails


@dataclass(frozen=True)
class Miss:
    """A record that the model got wrong."""

    loss: float
    position: int
    target: np.ndarray
    output: np.ndarray
    # The feature that is drawn for it, if any.
    drawn: np.ndarray | None


class Findings:
    """Watches the scored batches of a split, and keeps for each target its section, charts and worst mistakes."""

    def __init__(self, tasks: Sequence[Task], features: Mapping[str, Field], plan: Plan) -> None:
        self.chart_makers = {
            task.field: [maker for it in registered_previews if (maker := it.chart_maker(plan, task))] for task in tasks
        }
        self.observers = {task.field: task.observer() for task in tasks}
        self.worst: dict[str, list[Miss]] = {task.field: [] for task in tasks}
        self.tasks, self.plan, self.parts = tasks, plan, Parts.of(plan)
        # The feature that is drawn for each mistake.
        drawn = (name for name, field in features.items() if (it := preview_of(name, field)) and it.has_pictures)
        self.thumbnail = next(drawn, None)

    def add(self, batch: ScoredBatch) -> None:
        for task in self.tasks:
            targets, outputs, losses = (it[task.field] for it in (batch.targets, batch.outputs, batch.losses))
            self.observers[task.field].add(batch.positions, targets, outputs)
            for maker in self.chart_makers[task.field]:
                maker.add(batch.positions, targets, outputs)
            worst = self.worst[task.field]
            least_loss = worst[-1].loss if len(worst) == _WORST_KEPT else -np.inf
            wrong = np.flatnonzero(task.is_wrong(targets, outputs) & (losses > least_loss))
            wrong = wrong[np.argsort(-losses[wrong])]
            # A record that comes several times, as in a mix, is listed once, with its worst loss.
            firsts = np.sort(np.unique(batch.positions[wrong], return_index=True)[1])
            for row in wrong[firsts[:_WORST_KEPT]].tolist():
                drawn = np.array(batch.features[self.thumbnail][row]) if self.thumbnail else None
                pair = np.array(targets[row]), np.array(outputs[row])
                worst.append(Miss(float(losses[row]), int(batch.positions[row]), *pair, drawn))
            by_position: dict[int, Miss] = {}
            for miss in sorted(worst, key=lambda miss: -miss.loss):
                by_position.setdefault(miss.position, miss)
            worst[:] = list(by_position.values())[:_WORST_KEPT]
