"""Rules that find values which a model cannot learn from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import step_keys
from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.edits import KeyPath
from pipeline_cli.core.fields import comparable
from pipeline_cli.core.wording import counted, listing, quoted
from pipeline_cli.io.tables.columns import Column, Dense, factorize, is_missing, to_label
from pipeline_cli.learning.supervision.supervision import unprepared
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import values_at
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordError

# Rows. More would hardly change a share.
_ROWS_SAMPLED = 5000
# Fewer rows say too little of a held-out split, and of train.
_FEWEST_HELD_OUT = 4
_FEWEST_IN_TRAIN = 10
# Bytes. A larger column of tensors would take `validate` too long to read.
_LARGEST_TENSORS = 2**27
# Bytes of a column that are looked at in one go.
_CHUNK_BYTES = 2**24


@rule("infinite-value", "warning", needs_data=True)
def infinite_value(context: RuleContext) -> Iterator[Diagnostic]:
    """A feature, or a field of `fill`, has infinite values, which are filled as missing ones are."""
    train = context.document.train
    names = [name for _, _, node in context.nodes() for name in node.step.fields_for("fill")]
    if context.supervision:
        names += context.supervision.features
    for name in dict.fromkeys(names):
        bad = np.concatenate([it.table.source_positions(_infinite_rows(it, name)) for it in context.plans.values()])
        if len(bad) and not (train and name in train.targets):
            message = f"'{name}' is infinite in {counted(len(bad), 'record')}, first here, which counts as missing"
            hint = "`fill` replaces such values. To keep them as extremes, `clip` them in a `map` first."
            yield context.planner.table.fault(int(bad.min()), "", message, hint)


def _infinite_rows(plan: Plan, name: str) -> np.ndarray:
    fills = [it.before for it in plan.nodes if name in it.step.fields_for("fill")]
    flow, rows = fills[0] if fills else unprepared(plan, name), plan.result.fit_rows
    field, result = flow.schema.fields.get(name), plan.result.schema.fields.get(name)
    is_category = not fills and result is not None and result.classes is not None
    if field is None or not field.is_float or field.is_raster or is_category or name not in flow.index:
        return rows[:0]
    column = flow.index[name]()
    if not isinstance(column, Dense) or (field.shape and column.nbytes > _LARGEST_TENSORS):
        return rows[:0]
    is_infinite = np.isinf(column.whole())
    return rows[is_infinite.reshape(len(column), -1).any(1)[rows]] if is_infinite.any() else rows[:0]


@rule("bad-value", "error", needs_data=True)
def lossy_cast(context: RuleContext) -> Iterator[Diagnostic]:
    """A `cast` meets a value of the source's columns that its new type cannot hold."""
    # By the step and the field, the first row of any split.
    firsts: dict[tuple[str, str], tuple[int, RecordError]] = {}
    for plan, place, node in context.nodes():
        # A step offers this check by having `can_refuse` and `first_unfit`, as `cast` does.
        if hasattr(node.step, "first_unfit") and node.before.fits_on_index:
            rows = _rows_reaching(plan, place)
            for name in node.written():
                if found := _first_lossy_value(node.step, node.before, name, rows):
                    found = int(plan.table.source_positions(np.array(found[:1]))[0]), found[1]
                    firsts[node.id, name] = min(found, firsts.get((node.id, name), found), key=lambda it: it[0])
    for row, bad in firsts.values():
        yield context.planner.table.row_fault(row, "", bad.message, bad.hint)


def _rows_reaching(plan: Plan, place: int) -> np.ndarray:
    """The rows that may reach a node. A batch hides their positions, so those are the last that were known."""
    flows = (node.before for node in reversed(plan.nodes[: place + 1]))
    here = plan.nodes[place].before
    known = next((it.positions for it in flows if it.positions is not None and it.length == here.length), here.fit_rows)
    return np.asarray(np.intersect1d(known, here.fit_rows))


def _first_lossy_value(step: Any, flow: Flow, name: str, rows: np.ndarray) -> tuple[int, RecordError] | None:
    field = flow.schema.fields[name]
    if name not in flow.index or not field.is_static or not step.can_refuse(name, field):
        return None
    column, size = flow.index[name](), max(1, _CHUNK_BYTES // field.nbytes)
    if field.shape and column.nbytes > _LARGEST_TENSORS:
        return None
    for start in range(0, len(rows), size):
        if unfit := step.first_unfit(name, field, column.take(rows[start : start + size])):
            return int(rows[start + unfit[0]]), unfit[1]
    return None


@rule("unseen-values", "warning", needs_data=True)
def unseen_values(context: RuleContext) -> Iterator[Diagnostic]:
    """Most records of validation or test have a category that train lacks, as with free text or ids."""
    supervision, train = context.supervision, context.document.train
    if "train" not in context.plans:
        return
    plans = context.prepared_plans
    for node in plans["train"].nodes:
        for name in node.step.fields_for("categories"):
            if (supervision and name not in supervision.features) or (train and name in train.targets):
                continue
            if claim := _why_unseen(plans, node, name):
                hint = "A model learns nothing from a category that it never saw. Drop it, `tokenize` it, or `map` it."
                message = f"'{name}' is taken for a category, but {claim}"
                # Several fields may share one key, and each is to be named.
                yield context.planner.spec.locate(context.error(_feature_keys(context, node, name), message, hint))


@rule("unseen-values", "warning", needs_data=True)
def unseen_tags(context: RuleContext) -> Iterator[Diagnostic]:
    """Validation or test has tags that train lacks, which are left out."""
    for split, plan in context.prepared_plans.items():
        for node in plan.nodes:
            step = node.step
            if (
                split == "train"
                or not hasattr(step, "tags_of")
                or getattr(step, "values", None)
                or not node.scope.learned
            ):
                continue
            for name in step.fields_for("tags"):
                if rows := _rows_of_unseen_tags(step, node, name):
                    message = f"{split} has tags in '{name}' that train lacks: {listing(list(map(quoted, rows)), 5)}"
                    hint = "They count nowhere. Mend their spelling, or list the tags that matter under `classes`."
                    yield plan.table.fault(next(iter(rows.values())), "", message, hint)


def _rows_of_unseen_tags(step: Any, node: Node, name: str) -> dict[str, int]:
    """For each such tag in a sample, a row that has it."""
    flow, fit = node.before, node.scope.learned[name]
    if name not in flow.index or fit["is_vector"]:
        return {}
    field, known = flow.schema.fields[name], set(fit["tags"])
    rows = flow.fit_rows[:: len(flow.fit_rows) // _ROWS_SAMPLED + 1]
    records = zip(rows.tolist(), values_at(flow.index[name](), field, rows), strict=True)
    return {
        tag: row for row, value in records for tag in step.tags_of(value, field, fit.get("marks")) if tag not in known
    }


def _why_unseen(plans: dict[str, Plan], node: Node, name: str) -> str | None:
    classes = node.after.schema.fields[name].classes
    if not classes or name not in node.before.index or node.before.schema.fields[name].shape:
        return None
    is_judged = False
    for split, plan in plans.items():
        flow = next((other.before for other in plan.nodes if other.id == node.id), None)
        if split == "train" or flow is None or name not in flow.index:
            continue
        column = flow.index[name]()
        rows = _present(column, flow.fit_rows)
        if len(rows) >= _FEWEST_HELD_OUT:
            is_judged, known = True, set(map(comparable, classes))
            values = column.take(rows[:: -(-len(rows) // _ROWS_SAMPLED)])
            share = np.mean([comparable(to_label(value)) not in known for value in values])
            if share > 0.5:
                return f"{share:.0%} of its values in {split} never occur in train"
    column = node.before.index[name]()
    rows = _present(column, node.before.fit_rows)
    if is_judged or len(rows) < _FEWEST_IN_TRAIN or len(classes) <= len(rows) / 2:
        return None
    # A value that occurs once would be unseen if its record were held out.
    share = np.sum(np.bincount(factorize(column, rows)[0]) == 1) / len(rows)
    return f"{share:.0%} of its values in train occur only once, so new ones will be unseen" if share > 0.5 else None


def _present(column: Column, rows: np.ndarray) -> np.ndarray:
    return rows[~is_missing(column, rows)]


def _feature_keys(context: RuleContext, node: Node, name: str) -> KeyPath:
    listed = context.document.train.features if context.document.train else None
    if node.number is None and listed:
        return ("train", "features", listed.index(name))
    return step_keys(node.step, node.number)
