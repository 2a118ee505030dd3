"""Scores a model on a split."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline_cli.diagnostics import refusal
from pipeline_cli.training.feed import Feed
from pipeline_cli.training.objective import Objective
from pipeline_cli.transforms.base import POSITION_MASK, Record, Tensor


@dataclass(frozen=True)
class Scored:
    """One batch."""

    positions: np.ndarray
    features: Record
    targets: np.ndarray
    outputs: np.ndarray
    losses: np.ndarray


class Scorer:
    def __init__(self, model: keras.Model, objective: Objective, feed: Feed) -> None:
        self.feed, self._objective = feed, objective

        def score(features: Record, targets: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
            outputs = model(feed.widened(features, keys), training=False)
            losses = objective.losses(targets, outputs)
            objective.record(targets, outputs, tf.reduce_mean(losses))
            return outputs, losses

        self._score = tf.function(score, input_signature=feed.element_spec, autograph=False)

    def run(self, *watchers: Callable[[Scored], Any]) -> dict[str, float]:
        """Always on epoch 0, so that every score is of the same records."""
        self._objective.reset()
        with self.feed.log.explaining():
            for features, targets, keys in self.feed.again():
                outputs, losses = self._score(features, targets, keys)
                for watch in watchers:
                    watch(
                        Scored(keys.numpy() & POSITION_MASK, features, targets.numpy(), outputs.numpy(), losses.numpy())
                    )
        if not self._objective.records:
            raise refusal("empty-dataset", f"no record of {self.feed.plan.split} is left to score")
        return self._objective.results()
