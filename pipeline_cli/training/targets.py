"""Learns what training needs to know of the target, and checks it, before the first step."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.accents import composed
from pipeline_cli.diagnostics import Mistake, PipeError, notices
from pipeline_cli.engine.examples import Examples
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.supervision import label_text
from pipeline_cli.schema import Schema
from pipeline_cli.spec.training import Train
from pipeline_cli.transforms.blocks import KEY, POSITION_MASK, elements, sliced


@dataclass(frozen=True)
class Goal:
    """The classes as the data spells them, or for regression none, and the target's spread in train."""

    classes: tuple[str, ...] = ()
    mean: float = 0.0
    deviation: float = 1.0
    # The records of each class in train. None in a run that did not save them.
    counts: tuple[int, ...] | None = None

    @property
    def task(self) -> str:
        return "classification" if self.classes else "regression"


def read_targets(examples: Examples, split: str) -> np.ndarray:
    """Class indices or numbers: from the index if it is sure of them, or else by a pass that reads nothing more."""
    plan, name, engine = examples.plan(split, training=True), examples.supervision.target, examples.engine
    flow = plan.result
    if name in flow.index and not plan.filters_by_running:
        targets = flow.index[name]().take(flow.fit_rows)
        if targets.dtype.kind == "f" and (is_unusable := ~(np.abs(targets) <= np.finfo(np.float32).max)).any():
            raise unusable_target(plan, int(flow.fit_rows[is_unusable][0]), targets[is_unusable][0])
        return targets
    notices.info("Reading %s once to check its targets", split)
    alone = replace(plan, result=replace(flow, schema=Schema({name: examples.target})))
    only_target = replace(examples, features={})
    parts, classes = [], examples.target.classes or ()
    for batch in elements(sliced(engine.program(alone.locally()).blocks(), slice(flow.count.size or 1))):
        values = only_target.as_pair(batch)[1]
        is_blank = values == classes.index("") if "" in classes else False
        if (is_unusable := ~np.isfinite(values) | is_blank).any():
            raise unusable_target(plan, int(batch[KEY][is_unusable][0]) & POSITION_MASK, values[is_unusable][0])
        parts.append(values)
    return np.concatenate(parts) if parts else np.zeros(0, np.int64)


def unusable_target(plan: Plan, position: int, value: np.number) -> PipeError:
    name = plan.nodes[-1].scope.target
    message, hint = f"the target '{name}' is missing", "Leave such records out with a `filter`."
    if isinstance(value, np.floating) and not np.isnan(value):
        message = f"the target '{name}' is {'infinite' if np.isinf(value) else 'too large for float32'}"
        hint = f"Leave such records out with `filter: abs({name}) < 1e38`, or bound them with `map` and clip()."
    return PipeError(plan.table.fault(position, "missing-target", message, hint))


def goal_of(examples: Examples, targets: np.ndarray) -> Goal:
    if not len(targets):
        raise Mistake("empty-dataset", "no record of train is left to learn from")
    if examples.supervision.task == "regression":
        return Goal((), float(targets.mean(dtype=np.float64)), float(targets.std(dtype=np.float64)) or 1.0, ())
    classes = tuple(label_text(label, examples.target) for label in examples.target.classes or ())
    if len(classes) < 2:
        message = (
            f"'{examples.supervision.target}' has only the class '{classes[0]}' in train, so there is nothing to learn"
        )
        raise Mistake(
            "model-mismatch", message, "If a `take` cuts sorted records, put `shuffle` before it.", ("target",)
        )
    return Goal(classes, counts=tuple(np.bincount(targets, minlength=len(classes)).tolist()))


def class_weights(train: Train, goal: Goal) -> np.ndarray | None:
    if train.class_weight is None:
        return None
    if isinstance(train.class_weight, dict):
        is_bool = {name.lower() for name in goal.classes} == {"true", "false"}
        form = str.lower if is_bool else composed
        given = {form(name): weight for name, weight in train.class_weight.items()}
        return np.array([given.get(form(name), 1) for name in goal.classes], np.float32)
    counts = np.array(goal.counts)
    return np.asarray(counts.sum() / (len(counts) * np.maximum(counts, 1)), np.float32)
