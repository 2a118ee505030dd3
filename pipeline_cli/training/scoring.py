"""Scores a model on a split."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline_cli.diagnostics import PipeError, refusal
from pipeline_cli.frameworks import Tensor
from pipeline_cli.runtime.failures import explaining
from pipeline_cli.training.feed import Feed
from pipeline_cli.training.objective import Objective
from pipeline_cli.training.targets import unusable_target
from pipeline_cli.transforms.blocks import POSITION_MASK, Record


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
            objective.record(targets, outputs, tf.reduce_mean(tf.cast(losses, tf.float64)))
            return outputs, losses

        self._score = tf.function(score, input_signature=feed.element_spec, autograph=False)

    def run(self, *watchers: Callable[[Scored], Any]) -> dict[str, float]:
        """Always on epoch 0, so that every score is of the same records."""
        self._objective.reset()
        with explaining():
            for features, targets, keys in self.feed.again():
                outputs, losses = self._score(features, targets, keys)
                batch = Scored(keys.numpy() & POSITION_MASK, features, targets.numpy(), outputs.numpy(), losses.numpy())
                if not np.isfinite(batch.losses).all():
                    raise self._not_finite(batch, int(np.argmin(np.isfinite(batch.losses))))
                for watch in watchers:
                    watch(batch)
        if not self._objective.records:
            raise refusal("empty-dataset", f"no record of {self.feed.plan.split} is left to score")
        return self._objective.results()

    def _not_finite(self, batch: Scored, row: int) -> PipeError:
        plan, position, target = self.feed.plan, int(batch.positions[row]), batch.targets[row]
        if not np.isfinite(target):
            return unusable_target(plan, position, target)
        floats = {name: values[row] for name, values in batch.features.items() if values.dtype.is_floating}
        unfit = [name for name, values in floats.items() if not np.isfinite(values).all()]
        if unfit:
            cause, hint = f"'{unfit[0]}' is not finite", "Add `fill`, or leave such records out with a `filter`."
        else:
            cause = f"the model gives {batch.outputs[row].max():.4g} for a target of {target:.4g}"
            hint = "Look for a value here that is far outside those in train, or lower the learning rate."
        message = f"the {plan.split} loss is {batch.losses[row]} at this record, where {cause}"
        advice = self._objective.loss_advice if np.isfinite(batch.outputs[row]).all() else None
        return PipeError(plan.table.fault(position, "nan-loss", message, advice or hint))
