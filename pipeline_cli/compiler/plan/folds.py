"""Divides train and validation anew, once for each fold."""

from __future__ import annotations

import numpy as np

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.splitting.splits import fold_numbers, is_random_for
from pipeline_cli.compiler.spec.document import Document, Split
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.wording import counted
from pipeline_cli.io.tables.columns import factorize
from pipeline_cli.steps.randomness import salt

Fold = dict[str, np.ndarray]


def pooled_rows(planner: Planner) -> np.ndarray:
    """Each once, though a window's `look_back` gives validation the rows of train too."""
    return np.unique(np.concatenate([planner.plan(split).rows for split in planner.rows if split != "test"]))


def divide_into_folds(planner: Planner, count: int) -> list[Fold]:
    """Each fold's `train` and `validation`. Raises PipeError if the records are too few."""
    document, rows = planner.spec.document, pooled_rows(planner)
    if document.runtime.strategy == "multi_worker":
        raise planner.spec.refusal(SpecError("invalid-value", "folds run on one machine", at=("runtime", "strategy")))
    rule, is_forward = _fold_rule(document)
    # The first part of forward folds is only trained on.
    parts = count + 1 if is_forward else count
    unit = rule.group or rule.order_by
    if unit and unit not in planner.table.fields:
        message = f"folds of windows go by '{unit}', which must then be a field of the source"
        raise planner.spec.refusal(SpecError("invalid-value", message, at=("transforms",)))
    units = len(factorize(planner.table.columns[unit], rows)[1]) if unit else len(rows)
    if units < parts:
        noun = "group" if rule.group else "value"
        things = f"{counted(units, noun)} of '{unit}'" if unit else counted(units, "record")
        message = f"{count} folds need at least {parts}, but train and validation have only {things}"
        key = "group" if rule.group else "order_by"
        at = ("split", key) if unit and document.split else ("source",)
        raise planner.spec.refusal(SpecError("too-many-folds", message, "Lower --folds.", at))
    if is_forward and not rule.order_by:
        numbers = np.arange(len(rows)) * parts // len(rows)
    else:
        numbers = _fold_numbers(planner, rows, rule, parts)
    if is_forward and len(np.unique(numbers)) < parts:
        message = f"{count} folds need longer series, since each trains on the times before its own"
        raise planner.spec.refusal(SpecError("too-many-folds", message, "Lower --folds.", ("split",)))
    if is_forward:
        return [{"train": rows[numbers < it], "validation": rows[numbers == it]} for it in range(1, parts)]
    return [{"train": rows[numbers != it], "validation": rows[numbers == it]} for it in range(parts)]


def _fold_rule(document: Document) -> tuple[Split, bool]:
    """How to divide, and whether each fold must train on what comes before it. Records of one `key` stay together."""
    split = document.split or Split(train=1.0)
    rule = split.model_copy(update={"group": split.unit, "key": None})
    for step in document.transforms:
        if step.neighbourhood and is_random_for(step, split):
            return Split(train=1.0, order_by=step.neighbourhood.order_by), True
    return rule, bool(split.order_by)


def _fold_numbers(planner: Planner, rows: np.ndarray, rule: Split, parts: int) -> np.ndarray:
    try:
        return fold_numbers(
            planner.table, rows, rule, parts, salt(planner.spec.document.seed, "folds"), planner.files_of_parts
        )
    except SpecError as error:
        raise planner.spec.refusal(error.under("split")) from None
