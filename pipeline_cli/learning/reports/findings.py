"""Gathers what the report shows of a model's mistakes, from one pass over a split and in bounded memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.fields import Field
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.predicting.parts import Parts
from pipeline_cli.learning.reports.previews import preview_of, registered_previews
from pipeline_cli.learning.scoring.intervals import is_amount
from pipeline_cli.learning.scoring.totals import losses_of
from pipeline_cli.learning.tasks.base import Task

MISTAKES_DRAWN = 12  # of each target, whose input is kept too; two rows of thumbnails
_WORST_KEPT = 240  # mistakes of each target; ten pages of `pipe view`


def with_excess_losses(tasks: Sequence[Task], batch: ScoredBatch) -> ScoredBatch:
    """With each loss less that of a perfect prediction, so that one record's can be compared with another's.

    That is 0 for most losses. Poisson's falls far below 0 as the target grows.
    """
    perfect = {it.field: it.as_outputs(batch.targets[it.field]) for it in tasks if is_amount(it)}
    known = {name: outputs for name, outputs in perfect.items() if outputs is not None}
    least = losses_of([task for task in tasks if task.field in known], batch.targets, known)
    excess = {name: np.maximum(batch.losses[name] - np.nan_to_num(losses), 0) for name, losses in least.items()}
    return replace(batch, losses=batch.losses | excess)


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
        batch = with_excess_losses(self.tasks, batch)
        for task in self.tasks:
            targets, outputs, losses = (it[task.field] for it in (batch.targets, batch.outputs, batch.losses))
            self.observers[task.field].add(batch.positions, targets, outputs)
            for maker in self.chart_makers[task.field]:
                maker.add(batch.positions, targets, outputs)
            worst = self.worst[task.field]
            # Masks are large, and say little unless they are drawn.
            most = MISTAKES_DRAWN if task.per_pixel else _WORST_KEPT
            least_loss, least_drawn = (
                worst[n - 1].loss if len(worst) >= n else -np.inf for n in (most, MISTAKES_DRAWN)
            )
            wrong = np.flatnonzero(task.is_wrong(targets, outputs) & (losses > least_loss))
            if not len(wrong):
                continue
            wrong = wrong[np.argsort(-losses[wrong])]
            # A record that comes several times, as in a mix, is listed once, with its worst loss.
            firsts = np.sort(np.unique(batch.positions[wrong], return_index=True)[1])
            for rank, row in enumerate(wrong[firsts[:most]].tolist()):
                is_drawn = rank < MISTAKES_DRAWN and losses[row] > least_drawn
                drawn = np.array(batch.features[self.thumbnail][row]) if self.thumbnail and is_drawn else None
                pair = np.array(targets[row]), np.array(outputs[row])
                worst.append(Miss(float(losses[row]), int(batch.positions[row]), *pair, drawn))
            by_position: dict[int, Miss] = {}
            for miss in sorted(worst, key=lambda miss: -miss.loss):
                by_position.setdefault(miss.position, miss)
            worst[:] = list(by_position.values())[:most]
            worst[MISTAKES_DRAWN:] = [
                it if it.drawn is None else replace(it, drawn=None) for it in worst[MISTAKES_DRAWN:]
            ]
