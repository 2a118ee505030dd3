"""Values that a model cannot learn from."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pipeline_cli.diagnostics import Diagnostic, KeyPath, Mistake, counted, listing, quoted
from pipeline_cli.lint.rule import Subject, rule
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.planner import step_keys
from pipeline_cli.plan.supervised.supervision import unprepared
from pipeline_cli.schema import comparable
from pipeline_cli.tables.columns import Column, Dense, factorize, is_missing, to_label
from pipeline_cli.transforms.base import Node
from pipeline_cli.transforms.fields.categorize import Categorize
from pipeline_cli.transforms.fields.fill import Fill
from pipeline_cli.transforms.fields.multi_hot import MultiHot, values_at

_ROWS_SAMPLED, _FEWEST_HELD_OUT, _FEWEST_IN_TRAIN, _LARGEST_TENSORS = 5000, 4, 10, 2**27


@rule("infinite-value", "warning", needs_data=True)
def infinite_value(subject: Subject) -> Iterator[Diagnostic]:
    """A feature, or a field of `fill`, has infinite values, which are filled as missing ones are."""
    train = subject.document.train
    names = [name for _, _, node in subject.nodes() if isinstance(node.step, Fill) for name in node.step.fields]
    names += subject.supervision.features if subject.supervision else ()
    for name in dict.fromkeys(names):
        bad = np.concatenate([_infinite_rows(plan, name) for plan in subject.plans.values()])
        if len(bad) and not (train and name in train.targets):
            message = f"'{name}' is infinite in {counted(len(bad), 'record')}, first here, which counts as missing"
            hint = "`fill` replaces such values. To keep them as extremes, `clip` them in a `map` first."
            yield subject.planner.table.fault(int(bad.min()), "", message, hint)


def _infinite_rows(plan: Plan, name: str) -> np.ndarray:
    fills = [node.before for node in plan.nodes if isinstance(node.step, Fill) and name in node.step.fields]
    flow, rows = fills[0] if fills else unprepared(plan, name), plan.result.fit_rows
    about, result = flow.schema.fields.get(name), plan.result.schema.fields.get(name)
    is_category = not fills and result is not None and result.classes is not None
    if about is None or not about.is_float or about.is_image or is_category or name not in flow.index:
        return rows[:0]
    column = flow.index[name]()
    if not isinstance(column, Dense) or (about.shape and column.nbytes > _LARGEST_TENSORS):
        return rows[:0]
    is_infinite = np.isinf(column.whole())
    return rows[is_infinite.reshape(len(column), -1).any(1)[rows]] if is_infinite.any() else rows[:0]


@rule("unseen-values", "warning", needs_data=True)
def unseen_values(subject: Subject) -> Iterator[Diagnostic]:
    """Most records of validation or test have a category that train lacks, as with free text or ids."""
    supervision, train = subject.supervision, subject.document.train
    if "train" not in subject.plans:
        return
    plans = {split: supervision.plan(subject.planner, split) for split in subject.plans} if supervision else None
    plans = plans or subject.plans
    for node in plans["train"].nodes:
        if not isinstance(node.step, Categorize):
            continue
        for name in node.step.fields:
            is_unused = supervision is not None and name not in supervision.features
            if not is_unused and not (train and name in train.targets) and (claim := _unseen(plans, node, name)):
                hint = "A model learns nothing from a category that it never saw. Drop it, `tokenize` it, or `map` it."
                mistake = Mistake("", f"'{name}' is taken for a category, but {claim}", hint, _at(subject, node, name))
                yield subject.planner.spec.locate(mistake)


@rule("unseen-values", "warning", needs_data=True)
def unseen_tags(subject: Subject) -> Iterator[Diagnostic]:
    """Validation or test has tags that train lacks, which are left out."""
    supervision, planner = subject.supervision, subject.planner
    for split in (split for split in subject.plans if split != "train"):
        plan = supervision.plan(planner, split) if supervision else subject.plans[split]
        for node in plan.nodes:
            if not isinstance(step := node.step, MultiHot) or step.values or not node.scope.learned:
                continue
            for name in (
                it for it in step.fields if it in node.before.index and not node.scope.learned[it]["is_vector"]
            ):
                about, known = node.before.schema.fields[name], set(node.scope.learned[name]["tags"])
                rows = node.before.fit_rows[:: len(node.before.fit_rows) // _ROWS_SAMPLED + 1]
                values = values_at(node.before.index[name](), about, rows)
                unseen = {tag: row for row, it in zip(rows, values, strict=True) for tag in step.tags_of(it, about)}
                if tags := [tag for tag in unseen if tag not in known]:
                    message = f"{split} has tags in '{name}' that train lacks: {listing(list(map(quoted, tags)), 5)}"
                    hint = "They count nowhere. Mend their spelling, or list the tags that matter under `classes`."
                    yield planner.table.fault(int(unseen[tags[0]]), "", message, hint)


def _unseen(plans: dict[str, Plan], node: Node, name: str) -> str | None:
    classes = node.after.schema.fields[name].classes
    if not classes or name not in node.before.index or node.before.schema.fields[name].shape:
        return None
    is_judged = False
    for split, plan in plans.items():
        flow = next((other.before for other in plan.nodes if other.id == node.id), None)
        if split == "train" or flow is None or name not in flow.index:
            continue
        rows = _present(column := flow.index[name](), flow.fit_rows)
        if len(rows) >= _FEWEST_HELD_OUT:
            is_judged, known = True, set(map(comparable, classes))
            values = column.take(rows[:: -(-len(rows) // _ROWS_SAMPLED)])
            if (share := np.mean([comparable(to_label(value)) not in known for value in values])) > 0.5:
                return f"{share:.0%} of its values in {split} never occur in train"
    rows = _present(column := node.before.index[name](), node.before.fit_rows)
    if is_judged or len(rows) < _FEWEST_IN_TRAIN or len(classes) <= len(rows) / 2:
        return None
    # A value that occurs once would be unseen if its record were held out.
    share = np.sum(np.bincount(factorize(column, rows)[0]) == 1) / len(rows)
    return f"{share:.0%} of its values in train occur only once, so new ones will be unseen" if share > 0.5 else None


def _present(column: Column, rows: np.ndarray) -> np.ndarray:
    return rows[~is_missing(column, rows)]


def _at(subject: Subject, node: Node, name: str) -> KeyPath:
    listed = subject.document.train.features if subject.document.train else None
    if node.number is None and listed:
        return ("train", "features", listed.index(name))
    return step_keys(node.step, node.number)
