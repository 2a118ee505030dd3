"""Turns a target into what LightGBM fits, and the sums of its trees into the target's outputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.compiler.spec.names import canonical_name
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.learning.tasks.classification import Classification
from pipeline_cli.learning.tasks.multilabel import Multilabel

# By loss, LightGBM's parameters, and the link from the trees' sums to the amounts.
_OF_AMOUNTS: dict[str, tuple[dict[str, Any], str]] = {
    "MeanSquaredError": ({"objective": "l2"}, "identity"),
    "MeanAbsoluteError": ({"objective": "l1"}, "identity"),
    "Huber": ({"objective": "huber", "alpha": 1.0}, "identity"),
    "Poisson": ({"objective": "poisson"}, "exp"),
    "MeanSquaredLogarithmicError": ({"objective": "l2"}, "expm1"),
    "MeanAbsolutePercentageError": ({"objective": "l1"}, "identity"),
}
# By a task's `output_kind`, the losses that trees can fit.
_LOSSES = {
    "one class": ("SparseCategoricalCrossentropy", "CategoricalCrossentropy", "BinaryCrossentropy"),
    "tags": ("BinaryCrossentropy",),
    "amounts": tuple(_OF_AMOUNTS),
}
# In a record's own units, an amount may be negative, and only its difference from the output means anything.
_LOSSES_IN_UNITS = ("MeanSquaredError", "MeanAbsoluteError", "Huber")
# A positive target with more skewness than this, such as a price, is learnt as a product of effects, and not a sum.
_MOST_SKEWNESS = 1.0
_SMALLEST_DIVISOR = 1e-7  # of a percentage error, as in Keras


def _sigmoid(sums: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -sums))


def _softmax(sums: np.ndarray) -> np.ndarray:
    powers = np.exp(sums - sums.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


# By name, the functions from the sums of a target's trees to its outputs. Model files hold the names.
LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda sums: sums,
    "exp": np.exp,
    "expm1": np.expm1,
    "sigmoid": _sigmoid,
    "two classes": lambda sums: _sigmoid(sums * [-1, 1]),
    "softmax": _softmax,
}


@dataclass(frozen=True)
class Problem:
    """What one booster fits: a class, one tag or one number. The model has its sums times `scale`, plus `offset`."""

    # LightGBM's parameters for the loss.
    parameters: dict[str, Any]
    labels: np.ndarray
    # By record, or None where all weigh the same.
    weights: np.ndarray | None = None
    scale: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Objective:
    """One target's problems, and the name of the link that makes its outputs of their sums."""

    link: str
    problems: list[Problem]


def losses_for(task: Task) -> tuple[str, ...]:
    """Those that trees can fit it by. There are none for a kind of output that they cannot give."""
    return _LOSSES_IN_UNITS if task.unit_fields else _LOSSES.get(task.output_kind, ())


def objective_of(task: Task, targets: np.ndarray) -> Objective:
    """From the targets of train, `in_units`. Raises SpecError."""
    if task.output_kind == "amounts":
        return _of_amounts(task, targets.reshape(len(targets), -1).astype(np.float64))
    weights = task.class_weights() if isinstance(task, Classification | Multilabel) else None
    binary = {"objective": "binary"}
    if task.output_kind == "tags":
        tags = [
            Problem(binary, has, None if weights is None else 1 + has * (weights[number] - 1))
            for number, has in enumerate(targets.T)
        ]
        return Objective("sigmoid", tags)
    classes, of_records = len(task.target.classes), None if weights is None else weights[targets]
    if classes == 2:
        return Objective("two classes", [Problem(binary, targets, of_records)])
    return Objective("softmax", [Problem({"objective": "multiclass", "num_class": classes}, targets, of_records)])


def _of_amounts(task: Task, rows: np.ndarray) -> Objective:
    """Labels are scaled, so that a penalty or Huber's bend means the same in any unit. NaN is nothing to learn."""
    loss = canonical_name("losses", task.options.loss or ("mae" if task.unit_fields else "mse"))
    is_known, known = ~np.isnan(rows), rows[~np.isnan(rows)]
    rows = np.where(is_known, rows, known.mean() if len(known) else 0)
    if loss in ("Poisson", "MeanSquaredLogarithmicError") and not (rows.min() >= 0 and rows.any(0).all()):
        message = f"the loss '{task.options.loss}' needs a '{task.field}' of 0 or more, and not always 0"
        raise SpecError("loss-mismatch", message, "Use `mse` or `mae`.", ("loss",))
    weights = is_known / (abs(rows).clip(_SMALLEST_DIVISOR) if loss == "MeanAbsolutePercentageError" else 1)
    parameters, link = _OF_AMOUNTS[loss]
    if loss == "MeanSquaredError" and task.options.loss is None and all(map(_is_skewed, rows.T)):
        # Unlike squared errors of the logarithm, Tweedie's loss is least at the mean.
        parameters, link = {"objective": "tweedie", "metric": "l2"}, "exp"
    problems = []
    for values, of_records in zip((np.log1p(rows) if link == "expm1" else rows).T, weights.T, strict=True):
        mean, deviation = float(values.mean()), float(values.std()) or 1.0
        labels, scale, offset = (values - mean) / deviation, deviation, mean
        if link == "exp":
            labels, scale, offset = values / mean, 1.0, math.log(mean)
        own_weights = None if (of_records == 1).all() else of_records
        problems.append(Problem(parameters, labels.astype(np.float32), own_weights, scale, offset))
    return Objective(link, problems)


def _is_skewed(values: np.ndarray) -> bool:
    return bool(values.min() > 0 and np.mean((values - values.mean()) ** 3) > _MOST_SKEWNESS * values.std() ** 3)
