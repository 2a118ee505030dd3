"""Learns what training needs to know of the targets and the weights, and checks them, before the first step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import PipeError, SpecError, notices
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.supervision.supervision import placed_at_target
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, elements, sliced

# A column is read in parts of this many bytes, to bound memory.
_CHUNK_BYTES = 2**26


def learn_targets(examples: Examples, tasks: Sequence[Task]) -> tuple[Task, ...]:
    """The tasks, each with what it has learnt of its target: the classes and their counts, or the mean."""
    planner, learnt = examples.engine.planner, []
    train = planner.spec.document.train
    assert train is not None
    for task in tasks:
        field = examples.targets[task.field]
        summaries = {split: list(_summaries(examples, task, split)) for split in planner.rows}
        try:
            if not summaries["train"]:
                raise SpecError("empty-dataset", "no record of train is left to learn from")
            with placed_at_target(train, task.field):
                target = task.learn({split: parts for split, parts in summaries.items() if parts}, field)
        except SpecError as error:
            raise planner.spec.refusal(error.under("train")) from None
        # No counts at all would mark the target as not yet learnt.
        learnt.append(replace(task, target=replace(target, counts=target.counts or ())))
    return tuple(learnt)


def _summaries(examples: Examples, task: Task, split: str) -> Iterator[np.ndarray]:
    plan, field = examples.plan(split, training=True), examples.targets[task.field]
    for positions, targets in values_of(examples, plan, task.field, lambda values: task.as_target(values, field, np)):
        check_targets(plan, task, positions, targets, field)
        yield task.summary(targets, field)


def check_targets(plan: Plan, task: Task, positions: np.ndarray, targets: np.ndarray, field: Field) -> None:
    if unusable := task.unusable(targets, field):
        row, state, hint = unusable
        code = "unknown-class" if task.per_pixel else "missing-target"
        raise PipeError(plan.table.fault(int(positions[row]), code, f"the target '{task.field}' is {state}", hint))


def mean_weight(examples: Examples) -> float:
    """In train, or 1 if records have no weights."""
    name = examples.supervision.weight
    if name is None:
        return 1.0
    plan, total, count = examples.plan("train", training=True), 0.0, 0
    for positions, weights in values_of(examples, plan, name):
        is_bad = ~((weights >= 0) & (weights <= np.finfo(np.float32).max))
        if is_bad.any():
            message = f"the weight '{name}' is {weights[is_bad][0]:g}, but should be a number of 0 or more"
            hint = "Mend it with `fill` or `map`, or leave such records out with a `filter`."
            raise PipeError(plan.table.fault(int(positions[is_bad][0]), "bad-value", message, hint))
        total, count = total + float(weights.sum(dtype=np.float64)), count + len(weights)
    if not total:
        error = SpecError("invalid-value", f"every record of train has a '{name}' of 0", at=("train", "weight"))
        raise examples.engine.planner.spec.refusal(error)
    return total / count


def values_of(
    examples: Examples, plan: Plan, name: str, finish: Callable[[np.ndarray], Any] = lambda values: values
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Positions with their values: from the index if it is sure of them, or else by a pass that reads nothing more."""
    flow = plan.result
    field = flow.schema.fields[name]
    if name in flow.index and field.is_static and not plan.filters_by_running:
        column, size = flow.index[name](), max(1, _CHUNK_BYTES // field.nbytes)
        parts = (flow.fit_rows[start : start + size] for start in range(0, len(flow.fit_rows), size))
        # As they lie, since a cast would hide a value that is too large.
        yield from ((rows, column.take(rows)) for rows in parts)
        return
    notices.info("Reading %s once to check '%s'", plan.split, name)
    nodes = tuple(node for node in plan.nodes if not (node.step.mixes_records or node.step.effect == "resample"))
    alone = replace(plan, nodes=nodes, result=replace(flow, schema=Schema({name: field})))
    for batch in elements(sliced(examples.engine.program(alone.locally()).blocks(), slice(flow.count.size or 1))):
        yield batch[KEY] & POSITION_MASK, finish(batch[name])
