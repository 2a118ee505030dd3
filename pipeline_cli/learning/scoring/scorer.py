"""Scores a model on a split."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.devices import Machines
from pipeline_cli.adapters.tensorflow.failures import explaining
from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.feed import Feed
from pipeline_cli.learning.learners.keras.models.building import named_outputs
from pipeline_cli.learning.scoring.objective import Objective
from pipeline_cli.learning.supervision.targets import check_targets
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.steps.blocks import POSITION_MASK, Record


@dataclass(frozen=True)
class ScoredBatch:
    """One batch."""

    positions: np.ndarray
    features: Record
    # Each of these is by target.
    targets: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    losses: dict[str, np.ndarray]


def as_arrays(tensors: Record) -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


class Scorer:
    def __init__(self, model: keras.Model, objective: Objective, feed: Feed, machines: Machines | None = None) -> None:
        """With `machines`, the feed has this one's part of the split."""
        self.feed, self._objective, self._machines = feed, objective, machines

        def score(features: Record, targets: Record, keys: Tensor) -> tuple[Record, Record]:
            outputs = named_outputs(model(feed.widened(features, keys), training=False), objective.tasks)
            return outputs, objective.score_batch(targets, outputs)

        self._score = tf.function(score, input_signature=feed.element_spec, autograph=False)

    def run(self, *watchers: Callable[[ScoredBatch], Any]) -> dict[str, float]:
        """Always on epoch 0, so that every score is of the same records."""
        self._objective.reset()
        with explaining():
            for features, targets, keys in self.feed.first_epoch():
                outputs, losses = self._score(features, targets, keys)
                targets = {task.field: targets[task.field] for task in self._objective.tasks}
                positions = keys.numpy() & POSITION_MASK
                batch = ScoredBatch(positions, features, as_arrays(targets), as_arrays(outputs), as_arrays(losses))
                for task in self._objective.tasks:
                    is_finite = np.isfinite(batch.losses[task.field])
                    if not is_finite.all():
                        self._refuse(task, batch, int(np.argmin(is_finite)))
                for watch in watchers:
                    watch(batch)
        if self._machines:
            self._machines.add_up(self._objective.variables)
        if not self._objective.records:
            raise refusal("empty-dataset", f"no record of {self.feed.plan.split} is left to score")
        return self._objective.results()

    def _refuse(self, task: Task, batch: ScoredBatch, row: int) -> NoReturn:
        plan, name = self.feed.plan, task.field
        check_targets(plan, task, batch.positions, batch.targets[name], plan.result.schema.fields[name])
        output, target = batch.outputs[name][row], np.max(batch.targets[name][row])
        floats = {name: values[row] for name, values in batch.features.items() if values.dtype.is_floating}
        unfit = [name for name, values in floats.items() if not np.isfinite(values).all()]
        if unfit:
            cause, hint = f"'{unfit[0]}' is not finite", "Add `fill`, or leave such records out with a `filter`."
        else:
            cause = f"the model gives {output.max():.4g} for a target of {target:.4g}"
            hint = "Look for a value here that is far outside those in train, or lower the learning rate."
        message = f"the {plan.split} loss is {batch.losses[name][row]} at this record, where {cause}"
        advice = task.loss_advice if np.isfinite(output).all() else None
        raise PipeError(plan.table.fault(int(batch.positions[row]), "nan-loss", message, advice or hint))
