"""What a pass over a split shows about a model's mistakes, gathered in bounded memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipeline_cli.schema import Field
from pipeline_cli.training.scoring import Scored
from pipeline_cli.training.targets import Goal
from pipeline_cli.transforms.randomness import hashed

_WORST_KEPT, _POINTS_KEPT = 12, 1500


@dataclass(frozen=True)
class Miss:
    loss: float
    position: int
    target: float
    predicted: float
    probability: float | None
    image: np.ndarray | None


class Findings:
    def __init__(self, goal: Goal, features: Mapping[str, Field]) -> None:
        self.scores: dict[str, float] = {}
        # Records by true and predicted class.
        self.confusion: Counter[tuple[int, int]] = Counter()
        # A fair sample of rows of (rank, target, prediction).
        self.points = np.zeros((0, 3))
        self.worst: list[Miss] = []
        self._goal = goal
        self._image = next((name for name, about in features.items() if about.is_image), None)

    def add(self, batch: Scored) -> None:
        if self._goal.classes:
            predicted = batch.outputs.argmax(1)
            self.confusion.update(zip(batch.targets.tolist(), predicted.tolist(), strict=True))
        else:
            predicted = batch.outputs[:, 0]
            added = np.stack([hashed(batch.positions, 0).astype(float), batch.targets, predicted], axis=1)
            points = np.concatenate([self.points, added[np.isfinite(predicted)]])
            self.points = points[np.argsort(points[:, 0])[:_POINTS_KEPT]]
        bar = self.worst[-1].loss if len(self.worst) == _WORST_KEPT else -np.inf
        wrong = np.flatnonzero((predicted != batch.targets) & (batch.losses > bar))
        for row in wrong[np.argsort(-batch.losses[wrong])[:_WORST_KEPT]].tolist():
            image = batch.features[self._image][row].numpy() if self._image else None
            probability = float(batch.outputs[row].max()) if self._goal.classes else None
            values = float(batch.targets[row]), float(predicted[row])
            self.worst.append(Miss(float(batch.losses[row]), int(batch.positions[row]), *values, probability, image))
        self.worst = sorted(self.worst, key=lambda miss: -miss.loss)[:_WORST_KEPT]
