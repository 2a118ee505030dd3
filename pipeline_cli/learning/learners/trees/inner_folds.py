"""Divides the records of train into folds, on which the trees learn when to stop. Validation is never used for that."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.splitting.splits import fold_numbers, is_random_for
from pipeline_cli.compiler.spec.document import Split
from pipeline_cli.io.tables.columns import factorize
from pipeline_cli.steps.randomness import hashed, salt

# The parts that train is dealt into.
PARTS = 5
# Records, over all the folds of one member. A larger table has fewer folds, since it gains less from their average.
_RECORDS_IN_ALL = 9000
# So many records tell when to stop. A fold of a large table holds out no more, and learns from the rest.
_MOST_HELD_OUT = 20_000


@dataclass(frozen=True)
class InnerFolds:
    """For each record its part, and for each fold the records that it holds out. It learns from all others."""

    parts: np.ndarray
    held_out: list[np.ndarray]
    # Whether the one fold holds out the latest records, which the model must then learn from too.
    is_forward: bool = False


def inner_folds(planner: Planner, sources: np.ndarray, classes: np.ndarray | None) -> InnerFolds:
    """`sources` are the records' positions in the source. Those of one position, or one group, stay together."""
    document, table = planner.spec.document, planner.table
    split, salted = document.split or Split(train=1.0), salt(document.seed, "inner folds")
    rows, units = np.unique(sources, return_inverse=True)
    windows = [step.neighbourhood for step in document.transforms if is_random_for(step, split)]
    if split.order_by or windows:
        times = split.order_by or (windows[0] and windows[0].order_by)
        parts = np.arange(len(rows)) * PARTS // len(rows)
        if times in table.fields:
            # With `stratify`, each series is divided by its own times.
            rule = Split(train=1.0, order_by=times, stratify=split.stratify if split.order_by else None)
            parts = fold_numbers(table, rows, rule, PARTS, salted)
        parts = parts[units]
        latest = np.flatnonzero(parts == parts.max())
        return InnerFolds(parts, [latest] if len(latest) < len(units) else [], is_forward=True)
    if split.unit and split.unit in table.fields:
        units = np.unique(factorize(table.columns[split.unit], rows)[0], return_inverse=True)[1][units]
    classes = np.zeros_like(units) if classes is None else classes
    ranks = _ranks(units, classes, salted)
    parts = (ranks % PARTS).astype(np.int8)
    # A fold must not hold out all of a class, or it would never give that class.
    spread = np.zeros((classes.max() + 1, PARTS), bool)
    spread[classes, parts] = True
    is_spare = (spread.sum(1) > 1)[classes]
    count = min(PARTS, math.ceil(_RECORDS_IN_ALL / len(units)))
    if count == 1:
        # What the only fold holds out may never be learnt from, so that is half of its part, or less.
        is_spare &= ranks // PARTS % max(2, len(units) // PARTS // _MOST_HELD_OUT) == 0
    held_out = [np.flatnonzero(is_spare & (parts == part)) for part in range(count)]
    return InnerFolds(parts, [held for held in held_out if len(held)])


def _ranks(units: np.ndarray, classes: np.ndarray, salted: int) -> np.ndarray:
    """For each record, its unit's place in a random order that goes class by class."""
    class_of_unit = np.zeros(units.max() + 1, classes.dtype)
    class_of_unit[units] = classes
    order = np.lexsort([hashed(np.arange(len(class_of_unit)), salted), class_of_unit])
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks[units]
