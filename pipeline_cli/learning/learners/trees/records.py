"""Reads train and validation once, into what the trees are fitted on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.learning.learners.trees.columns import ColumnFitter, Columns
from pipeline_cli.learning.learners.trees.draws import draw_weights, each_once, is_drawn
from pipeline_cli.learning.learners.trees.inner_folds import inner_folds
from pipeline_cli.learning.learners.trees.members import Booster
from pipeline_cli.learning.learners.trees.objectives import Objective, objective_of
from pipeline_cli.learning.scoring.scorer import refuse_if_empty
from pipeline_cli.learning.supervision.supervision import placed_at_target
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.learning.training_data import TrainingData
from pipeline_cli.steps.blocks import Record, concatenate
from pipeline_cli.steps.randomness import drawing_arrays

_RECORDS_AT_ONCE = 16_384  # enough that Python's time for a batch counts for nothing
_MOST_WATCHED = 20_000  # records of validation that are scored after each epoch; the final scores are of all
_MOST_SIGNALS = 32  # columns for the effects of one text or category


@dataclass(frozen=True)
class Sample:
    """Records that are scored after each epoch."""

    positions: np.ndarray
    targets: dict[str, np.ndarray]
    weights: np.ndarray
    # The tasks' `unit_fields`.
    units: dict[str, np.ndarray]

    def at(self, rows: np.ndarray | slice) -> Sample:
        targets, units = ({name: it[rows] for name, it in side.items()} for side in (self.targets, self.units))
        return Sample(self.positions[rows], targets, self.weights[rows], units)


@dataclass(frozen=True)
class Records:
    """What is known of the `count` records of train. `objectives` go by target."""

    count: int
    columns: Columns
    objectives: dict[str, Objective]
    # Those that the inner folds hold out, or all if they cannot.
    train: Sample
    is_held_out: bool
    validation: Sample


def gather(data: TrainingData) -> tuple[Records, Booster]:
    """Raises PipeError."""
    planner, features = data.examples.engine.planner, data.examples.supervision.features
    fitter = ColumnFitter({name: data.examples.features[name] for name in features})
    train = _read(data, "train", fitter.add)
    objectives = _objectives(data, train)
    classes = next((train.targets[task.field] for task in data.tasks if task.has_one_class), None)
    folds = inner_folds(planner, data.plans["train"].table.source_positions(train.positions), classes)
    has_effects = fitter.needs_effects(len(train.positions))
    signals = _signals(data.tasks, objectives, planner.spec.document.seed) if has_effects else np.zeros((0, 0))
    columns, matrix = fitter.fit(signals, train.weights, folds.parts)

    validation, batches = train.at(slice(0)), [matrix[:0]]
    if "validation" in data.plans and data.plans["validation"].result.count.size:
        validation = _read(data, "validation", lambda features: batches.append(columns.matrix(features)))
    watched = slice(None, None, len(validation.positions) // (_MOST_WATCHED + 1) + 1)
    weights = train.weights if data.examples.supervision.weight or is_drawn(data.plans["train"]) else None
    booster = Booster(matrix, weights, columns.categorical, folds, np.concatenate(batches)[watched].copy())
    scored = train.at(np.concatenate(folds.held_out)) if folds.held_out else train
    return Records(len(matrix), columns, objectives, scored, bool(folds.held_out), validation.at(watched)), booster


def _read(data: TrainingData, split: str, add_features: Callable[[Record], None]) -> Sample:
    plan, positions, batches = data.plans[split], [], []
    has_draws = split == "train" and is_drawn(plan)
    unit_fields = [name for task in data.tasks for name in task.unit_fields]
    for of_batch, features, targets in data.large_batches(each_once(plan) if has_draws else plan, _RECORDS_AT_ONCE):
        add_features(features)
        positions.append(of_batch)
        batches.append((targets, {name: features[name] for name in unit_fields}))
    refuse_if_empty(plan, len(positions))
    joined, units = (concatenate(side) for side in zip(*batches, strict=True))
    rows = np.concatenate(positions)
    weights = joined.pop(data.examples.supervision.weight or "", None)
    weights = np.ones(len(rows), np.float32) if weights is None else weights / data.mean_weight
    return Sample(rows, joined, weights * draw_weights(plan, rows) if has_draws else weights, units)


def _objectives(data: TrainingData, train: Sample) -> dict[str, Objective]:
    spec, objectives = data.examples.engine.planner.spec, {}
    assert spec.document.train is not None
    for task in data.tasks:
        try:
            with placed_at_target(spec.document.train, task.field):
                objectives[task.field] = objective_of(task, task.in_units(train.targets[task.field], train.units))
        except SpecError as error:
            raise spec.refusal(error.under("train")) from None
    return objectives


def _signals(tasks: Sequence[Task], objectives: Mapping[str, Objective], seed: int) -> np.ndarray:
    """The targets as a few columns of numbers. Many are mixed at random, which keeps most of what tells them apart."""
    columns = []
    for task in tasks:
        for problem in objectives[task.field].problems:
            classes = problem.parameters.get("num_class")
            columns.append(problem.labels[:, None] == np.arange(classes) if classes else problem.labels[:, None])
    signals = np.hstack(columns).astype(np.float64)
    if signals.shape[1] <= _MOST_SIGNALS:
        return signals
    mixing = drawing_arrays(seed, "trees/signals", _MOST_SIGNALS)(np.arange(signals.shape[1])) - 0.5
    # Unlike a product by BLAS, this is the same on any number of threads.
    return np.asarray(np.einsum("rs,sm->rm", signals, mixing))
