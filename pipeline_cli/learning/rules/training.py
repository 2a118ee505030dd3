"""Rules that find a `train` section which does not suit the pipeline."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.core.diagnostics import Diagnostic, SpecError
from pipeline_cli.core.edits import Edit, KeyPath
from pipeline_cli.core.fields import UNLABELLED, Field, Label, comparable, label_text
from pipeline_cli.core.frameworks import has_pretrained
from pipeline_cli.core.wording import alternatives, counted, install_hint, listing, quoted
from pipeline_cli.io.tables.columns import Dense, factorize, is_missing
from pipeline_cli.learning.supervision.futures import future_fields
from pipeline_cli.learning.tasks.base import Task, score_names
from pipeline_cli.steps.expressions.parse import finite_test, presence_test
from pipeline_cli.steps.fields.categorize import UNSEEN_HINT
from pipeline_cli.steps.flow import Flow


@rule("repeat-with-train", "error")
def repeat_with_train(context: RuleContext) -> Iterator[SpecError]:
    """A finite repeat multiplies the epochs behind the trainer's back."""
    train = context.document.train
    for _, _, node in context.nodes():
        if train and node.step.effect == "repeat" and node.step.repeats:
            message = f"each of the {train.epochs} epochs would make {node.step.repeats} passes"
            yield context.error(node, message, "Remove `repeat`, and set `train.epochs`.")


@rule("target-in-features", "error", also_on=["examples"])
def target_in_features(context: RuleContext) -> Iterator[SpecError]:
    """The target is listed among the features."""
    train = context.document.train
    if not train:
        return
    for number, name in enumerate(train.features or ()):
        if name in train.targets:
            message = f"'{name}' is the target, so the model would only learn to copy it"
            at = "train", "features", number
            fix = Edit("remove", at) if set(train.features or ()) - set(train.targets) else None
            yield context.error(at, message, "Remove it from `features`.", fix)


@rule("target-leak", "warning")
def target_leak(context: RuleContext) -> Iterator[SpecError]:
    """By an expression, a feature is computed from the target, or the target from one feature alone."""
    if not (supervision := context.supervision):
        return
    sources = {name: frozenset([name]) for name in context.planner.schema.fields}
    for node in context.plans["train"].nodes:
        # `lineage` would also follow a forecast's target to its own past, which is no leak.
        if not hasattr(node.step, "expression_inputs"):
            continue
        for name, reads in node.step.expression_inputs(node.before).items():
            sources[name] = frozenset().union(*(sources.get(read, frozenset([read])) for read in reads))
    for target, name in itertools.product(supervision.targets, supervision.features):
        origins = sources.get(target, frozenset())
        if len(origins) == 1 and name != target and origins <= sources.get(name, frozenset()):
            message = f"the feature '{name}' and the target both come from '{min(origins)}', so scores will flatter"
            yield context.error(target_keys(context, target), message, f"Drop '{name}', or list `features` without it.")


def target_keys(context: RuleContext, target: str, *keys: str | int) -> KeyPath:
    assert context.document.train is not None
    return "train", *context.document.train.place(target, *keys)


def prepared_tasks(context: RuleContext) -> Iterator[tuple[Task, Field]]:
    """Each with its target as it is prepared."""
    if supervision := context.supervision:
        fields = supervision.plan(context.planner, "train").result.schema.fields
        yield from ((task, fields[task.field]) for task in supervision.tasks)


def _raw_targets(context: RuleContext, task: Task) -> Iterator[tuple[str, Flow]]:
    """Each split's flow where a single value is still the data's own, if the index holds it."""
    if task.has_classes and not task.has_one_class:
        return
    for split, plan in context.plans.items():
        encoders = [node for node in plan.nodes if task.field in node.step.fields_for("categories")]
        flow = encoders[0].before if encoders else plan.result
        # A filter that only running can answer may well remove the records in doubt.
        if task.field in flow.index and flow.schema.fields[task.field].shape == () and not plan.filters_by_running:
            yield split, flow


def _rows_kept(context: RuleContext, split: str, flow: Flow) -> np.ndarray:
    return np.intersect1d(flow.fit_rows, context.plans[split].result.fit_rows, assume_unique=True)


@rule("missing-target", "error", needs_data=True, also_on=["examples"])
def missing_target(context: RuleContext) -> Iterator[Diagnostic]:
    """A record has no value for the target, or an infinite one."""
    if context.supervision:
        for task in context.supervision.tasks:
            yield from _missing_values(context, task)


def _missing_values(context: RuleContext, task: Task) -> Iterator[Diagnostic]:
    target, faults = task.field, list[tuple[str, str, np.ndarray]]()
    for split, flow in _raw_targets(context, task):
        rows, column = _rows_kept(context, split, flow), flow.index[target]()
        faults.append((split, "missing", rows[is_missing(column, rows)]))
        if isinstance(column, Dense):
            faults.append((split, "infinite", rows[np.isinf(column.take(rows))]))
    faults = [fault for fault in faults if len(fault[2])]
    where = "after this row" if target in future_fields(context.plans["train"]) else "here"
    for split, state, bad in faults:
        # One filter mends all the splits.
        has_infinity = any(other == "infinite" for _, other, _ in faults)
        test = finite_test(target) if has_infinity else presence_test(target, is_text=not isinstance(column, Dense))
        message = f"the target '{target}' is {state} in {counted(len(bad), 'record')} of {split}, first {where}"
        yield context.plans[split].table.fault(int(bad[0]), "", message, f'Leave them out with `filter: "{test}"`.')


@rule("unknown-class", "error", needs_data=True, also_on=["examples"])
def unknown_class(context: RuleContext) -> Iterator[SpecError | Diagnostic]:
    """`class_weight`, validation or test has a class that train does not."""
    for task, field in prepared_tasks(context):
        if labels := task.labels(field):
            yield from _unknown_weights(context, task, field, labels)
            yield from _unknown_labels(context, task, labels)


def _unknown_weights(context: RuleContext, task: Task, field: Field, labels: Sequence[Label]) -> Iterator[SpecError]:
    names, weights = [label_text(label, field) for label in labels], task.options.class_weight
    if not isinstance(weights, dict):
        return
    for name in weights:
        is_truth = isinstance(labels[0], bool) and name.lower() in ("true", "false")
        if comparable(name) not in map(comparable, names) and not is_truth:
            message = f"'{task.field}' has no class '{name}' in train"
            yield context.error(
                target_keys(context, task.field, "class_weight", name), message, alternatives(name, names, "classes")
            )


def _unknown_labels(context: RuleContext, task: Task, labels: Sequence[Label]) -> Iterator[Diagnostic]:
    owner = "`classes`" if task.options.classes else "train"
    for split, flow in _raw_targets(context, task):
        known = {*map(comparable, labels), ""}
        if names := flow.schema.fields[task.field].class_names:
            known |= {UNLABELLED, *(number for number, name in enumerate(names) if comparable(name) in known)}
        rows = _rows_kept(context, split, flow)
        indices, values = factorize(flow.index[task.field](), rows)
        unseen = [index for index, value in enumerate(values) if comparable(value) not in known and value == value]
        if unseen:
            bad, shown = rows[np.isin(indices, unseen)], listing([quoted(values[index]) for index in unseen], 5)
            message = f"{counted(len(bad), 'record')} of {split} have a '{task.field}' that {owner} lacks: {shown}"
            hint = f"{owner.capitalize()} has {listing([quoted(name) for name in labels])}. {UNSEEN_HINT}"
            yield context.plans[split].table.fault(int(bad[0]), "", message, hint)


@rule("shape-mismatch", "error")
def features_of_other_shapes(context: RuleContext) -> Iterator[SpecError]:
    """A feature has one shape or type in train, and another in validation or test."""
    if not context.supervision:
        return
    for name in context.supervision.features:
        trained = context.plans["train"].result.schema.fields[name]
        for split, plan in context.plans.items():
            other = plan.result.schema.fields.get(name)
            if plan.pending or (other and (other.dtype, other.shape) == (trained.dtype, trained.shape)):
                continue
            writers = [node for node in context.plans["train"].nodes if name in (node.traits.writes or ())]
            culprits = [node for node in writers if not node.step.applies_to(split)]
            shaping = [
                node for node in culprits if node.before.schema.fields.get(name) != node.after.schema.fields[name]
            ]
            message = f"'{name}' is {trained} in train, but {other or 'absent'} in {split}"
            hint = "Add a step with `splits: [eval]` that gives the same, such as `center_crop` or `resize`."
            yield context.error(shaping[-1] if shaping else ("train",), message, hint)


@rule("model-mismatch", "error")
def model_mismatch(context: RuleContext) -> Iterator[SpecError]:
    """The model cannot take these features, or cannot give this target."""
    supervision, train = context.supervision, context.document.train
    if not (supervision and train):
        return
    flow = context.plans["train"].result
    model, prepared = train.model, supervision.plan(context.planner, "train").result.schema.fields
    if model and (lacking := model.lacking_inputs([prepared[name] for name in supervision.features])):
        message = f"'{model.type}' needs {' or '.join(lacking)}, but the features are {listing(supervision.features)}"
        yield context.error(("train", "model"), message, "Use `mlp` or `linear`, or add a `decode` step.")
    if model and model.fine_tuning and model.fine_tuning.after >= train.epochs:
        message = f"all {counted(train.epochs, 'epoch')} would be over before fine-tuning began"
        yield context.error(("train", "model", "fine_tune"), message, "Raise `epochs`, or lower `after`.")
    for task, field in prepared_tasks(context):
        if needed := task.shape_needed(field):
            message = f"'{task.field}' is {flow.schema.fields[task.field]}, but {task.name} needs {needed}"
            yield context.error(
                target_keys(context, task.field), message, "Set `task`, or for your own fit() use `supervised=True`."
            )
        elif model and not (model.per_pixel if task.per_pixel else model.per_record):
            message = f"'{model.type}' gives no answer for each {'pixel' if task.per_pixel else 'record'}"
            yield context.error(("train", "model"), message, f"Leave `model` out, for the default of {task.name}.")
    if len(flow.batch) > 1:
        yield context.error(("train",), "the records are batched twice", "Remove one `batch`.")


@rule("missing-library", "error")
def missing_backbone(context: RuleContext) -> Iterator[SpecError]:
    """A pretrained model is named, and the extra that loads it is not installed."""
    model = context.document.train and context.document.train.model
    if model and model.backbone and not has_pretrained():
        yield context.error(("train", "model"), "a pretrained model needs another library", install_hint("pretrained"))


@rule("loss-mismatch", "error")
def loss_mismatch(context: RuleContext) -> Iterator[SpecError]:
    """The loss, a metric or another of a target's options does not fit it."""
    supervision, train = context.supervision, context.document.train
    if not (supervision and train):
        return
    for task, field in prepared_tasks(context):
        for keys, message, hint in task.unsuitable_options(task.labels(field)):
            at = target_keys(context, task.field, *keys)
            is_shared = len(supervision.tasks) > 1 and at[1] != "target"
            hint = "Make `target` a mapping, and give this to the targets that it suits." if is_shared else hint
            yield context.error(at, message, hint)
    watched = ["loss", *score_names(supervision.tasks)]
    if train.early_stopping and train.early_stopping.metric not in watched:
        message = f"'{train.early_stopping.monitor}' is not measured in this run"
        hint = alternatives(train.early_stopping.metric, watched, "measured")
        yield context.error(("train", "early_stopping", "monitor"), message, hint)


@rule("no-validation", "warning")
def no_validation(context: RuleContext) -> Iterator[SpecError]:
    """Early stopping has no validation split to watch."""
    train = context.document.train
    if train and train.early_stopping and "validation" not in context.plans:
        message = "with no validation split, early stopping watches train, and cannot see overfitting"
        yield context.error(("train", "early_stopping"), message, "Add `split: {train: 0.9, validation: 0.1}`.")
