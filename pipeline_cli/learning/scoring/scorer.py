"""Scores a model on a split, and names the record at which its loss is undefined."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.learning.learner import ScoredBatch, TrainedModel
from pipeline_cli.learning.scoring.totals import Totals, losses_of
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.supervision.targets import check_targets
from pipeline_cli.learning.tasks.base import Task


def score_split(
    model: TrainedModel, examples: Examples, plan: Plan, *watchers: Callable[[ScoredBatch], object]
) -> dict[str, float]:
    """The loss and the scores on epoch 0, so that they are always of the same records. The watchers see each batch."""
    totals = Totals(model.tasks)
    for batch in with_finite_losses(model.predict_plan(examples.engine, plan, examples.for_model), plan, model.tasks):
        totals.add(batch.targets, batch.outputs, batch.losses)
        for watch in watchers:
            watch(batch)
    refuse_if_empty(plan, totals.records)
    return totals.results()


def refuse_if_empty(plan: Plan, records: int) -> None:
    if not records:
        raise refusal("empty-dataset", f"no record of {plan.split} is left to score")


def with_finite_losses(batches: Iterable[ScoredBatch], plan: Plan, tasks: Sequence[Task]) -> Iterator[ScoredBatch]:
    """Gives each batch its losses. Raises PipeError at the first that is not finite."""
    for batch in batches:
        targets = {name: batch.targets[name] for task in tasks for name in (task.field, *task.scoring_fields)}
        scored = replace(batch, targets=targets, losses=batch.losses or losses_of(tasks, targets, batch.outputs))
        for task in tasks:
            is_finite = np.isfinite(scored.losses[task.field])
            if not is_finite.all():
                _refuse(plan, task, scored, int(np.argmin(is_finite)))
        yield scored


def _refuse(plan: Plan, task: Task, batch: ScoredBatch, row: int) -> NoReturn:
    name = task.field
    check_targets(plan, task, batch.positions, batch.targets[name], plan.result.schema.fields[name])
    output, target = batch.outputs[name][row], np.max(batch.targets[name][row])
    features = {name: np.asarray(values[row]) for name, values in batch.features.items()}
    unfit = [name for name, values in features.items() if values.dtype.kind == "f" and not np.isfinite(values).all()]
    if unfit:
        cause, hint = f"'{unfit[0]}' is not finite", "Add `fill`, or leave such records out with a `filter`."
    else:
        cause = f"the model gives {output.max():.4g} for a target of {target:.4g}"
        hint = "Look for a value here that is far outside those in train, or lower the learning rate."
    message = f"the {plan.split} loss is {batch.losses[name][row]} at this record, where {cause}"
    advice = task.loss_advice if np.isfinite(output).all() else None
    raise PipeError(plan.table.fault(int(batch.positions[row]), "nan-loss", message, advice or hint))
