"""What a pass over a split shows about a model's mistakes, gathered in bounded memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.fields import Field
from pipeline_cli.learning.scoring.scorer import ScoredBatch
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.time.report import Forecasts

_WORST_KEPT = 12


@dataclass(frozen=True)
class Miss:
    loss: float
    position: int
    target: np.ndarray
    output: np.ndarray
    image: np.ndarray | None


class Findings:
    """The forecasts, observers and worst mistakes of a split, each by its target."""

    def __init__(self, tasks: Sequence[Task], features: Mapping[str, Field], plan: Plan) -> None:
        self.forecasts = {task.field: Forecasts(plan, task) for task in tasks if Forecasts.can_draw(plan, task)}
        self.observers = {task.field: task.observer() for task in tasks}
        self.worst: dict[str, list[Miss]] = {task.field: [] for task in tasks}
        self._tasks = tasks
        images = (name for name, field in features.items() if field.is_image or field.kind == "spectrogram")
        self.image_field = next(images, None)

    def add(self, batch: ScoredBatch) -> None:
        for task in self._tasks:
            targets, outputs, losses = (it[task.field] for it in (batch.targets, batch.outputs, batch.losses))
            self.observers[task.field].add(batch.positions, targets, outputs)
            if task.field in self.forecasts:
                self.forecasts[task.field].add(batch.positions, targets, outputs)
            worst = self.worst[task.field]
            least_loss = worst[-1].loss if len(worst) == _WORST_KEPT else -np.inf
            wrong = np.flatnonzero(task.is_wrong(targets, outputs) & (losses > least_loss))
            for row in wrong[np.argsort(-losses[wrong])[:_WORST_KEPT]].tolist():
                image = batch.features[self.image_field][row].numpy() if self.image_field else None
                pair = np.array(targets[row]), np.array(outputs[row])
                worst.append(Miss(float(losses[row]), int(batch.positions[row]), *pair, image))
            worst[:] = sorted(worst, key=lambda miss: -miss.loss)[:_WORST_KEPT]
