"""Samples the held-out splits as they are scored, and learns importances and intervals from those samples."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.learning.learner import ScoredBatch, TrainedModel
from pipeline_cli.learning.scoring.importance import importances, records_needed, table_fields
from pipeline_cli.learning.scoring.intervals import Calibration, amounts_in, is_amount, noises_of, scales_in
from pipeline_cli.learning.scoring.sample import ScoredSample, rows_of
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.steps.randomness import hashed

# Of each split. With this many, a 90% interval holds to within half a percent.
_MOST_RECORDS = 20_000
# Outputs in a sample, and features' numbers in that for importances. Wide records get a smaller sample.
_MOST_NUMBERS = 2**22
# To calibrate on. With this many, a 90% interval holds to within about one percent.
_ENOUGH_RECORDS = 1000
# In standard errors, how far held-out errors may lie above and below those out of fold, and still be like them.
# There is less room above, since intervals that are too narrow do more harm than those that are too wide.
_MOST_ABOVE = 2
_MOST_BELOW = 3


class HeldOut:
    """Give it each held-out split, validation first. That one is learnt from, so test stays a fair check of it."""

    def __init__(self, model: TrainedModel, examples: Examples, out_of_fold: ScoredBatch | None) -> None:
        """`out_of_fold` has records of train, as predicted by parts of the model that never saw them."""
        self._model, self._examples, self._out_of_fold = model, examples, out_of_fold
        self.plans: dict[str, Plan] = {}
        self._samples: dict[str, ScoredSample] = {}
        self._fields: dict[str, list[str]] = {}
        self._with_features: ScoredSample | None = None

    def watchers(
        self, plan: Plan, is_unseen: Callable[[np.ndarray], np.ndarray]
    ) -> list[Callable[[ScoredBatch], None]]:
        """For a split's scored batches. A record that train has too would make the model look surer than it is."""
        tasks, features = self._model.tasks, self._examples.features
        if any(task.per_pixel for task in tasks):
            return []
        size = min(_MOST_RECORDS, _MOST_NUMBERS // sum(math.prod(task.output_shape) for task in tasks))
        self.plans[plan.split], self._samples[plan.split] = plan, ScoredSample(plan, size, is_unseen)
        add = self._samples[plan.split].add
        watchers: list[Callable[[ScoredBatch], None]] = [
            lambda batch: add(replace(batch, targets={**batch.targets, **noises_of(tasks, batch.features)}))
        ]
        if len(self.plans) == 1 and (fields := table_fields(self._examples, plan)):
            numbers = sum(
                math.prod(it or field.kind.usual_length for it in field.shape or ()) for field in features.values()
            )
            size = min(size, records_needed(self._examples, len(fields)), math.ceil(_MOST_NUMBERS / max(numbers, 1)))
            self._fields, self._with_features = fields, ScoredSample(plan, size, is_unseen, list(features))
            watchers.append(self._with_features.add)
        return watchers

    def samples(self) -> dict[str, ScoredBatch]:
        """By split, with no features. A split whose records were all trained on is left out."""
        return {split: batch for split, sample in self._samples.items() if (batch := sample.take())}

    def importances(self) -> dict[str, float]:
        """Empty unless the model is one of tables."""
        sample = self._with_features and self._with_features.take()
        # A single record has none to swap values with.
        if not sample or len(sample.positions) < 2:
            return {}
        return importances(self._model, self._examples, sample, self._fields)

    def calibrations(self) -> dict[str, Calibration | None]:
        """For each target that is a number, with None if no record was held out."""
        sample, tasks = next(iter(self.samples().values()), None), filter(is_amount, self._model.tasks)
        return {task.field: self.calibration(task, sample) if sample else None for task in tasks}

    def calibration(self, task: Task, sample: ScoredBatch) -> Calibration | None:
        """From held-out records. A few would leave the coverage to luck, so any out of fold are added to them.

        That is not done if those err otherwise, as when new data is unlike train, or a fold is much weaker than all.
        """
        (targets, outputs), scales = amounts_in(task, sample), scales_in(task, sample.targets, calibrating=True)
        if scales is not None:
            return Calibration.of_forecast(targets, outputs, scales)
        if self._out_of_fold and (lacking := _ENOUGH_RECORDS - len(targets)) > 0:
            rows = np.argsort(hashed(self._out_of_fold.positions, 0))[:lacking]
            more_targets, more_outputs = amounts_in(task, rows_of(self._out_of_fold, rows))
            if _are_alike(targets - outputs, more_targets - more_outputs):
                targets, outputs = np.concatenate([targets, more_targets]), np.concatenate([outputs, more_outputs])
        return Calibration.of(targets, outputs)


def _are_alike(errors: np.ndarray, others: np.ndarray) -> bool:
    """By Mann and Whitney's test, on the size of each record's errors."""
    sizes, other_sizes = np.abs(errors).mean(1), np.abs(others).mean(1)
    lead = np.sign(sizes[:, None] - other_sizes).mean() / math.sqrt((1 / len(sizes) + 1 / len(other_sizes)) / 3)
    return bool(-_MOST_BELOW <= lead <= _MOST_ABOVE)
