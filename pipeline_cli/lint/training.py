"""A `train` section that does not suit the pipeline."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pipeline_cli.diagnostics import Diagnostic, alternatives, counted, listing, quoted
from pipeline_cli.expressions.parse import finite_test, presence_test
from pipeline_cli.lint.rule import Finding, Subject, rule
from pipeline_cli.plan.supervision import label_text
from pipeline_cli.schema import comparable
from pipeline_cli.spec.keras_names import class_name, task_of
from pipeline_cli.spec.training import Application, Cnn, Layers
from pipeline_cli.tables.columns import Dense, factorize, is_missing
from pipeline_cli.transforms.fitted import UNSEEN_HINT, Categorize
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.map import Map
from pipeline_cli.transforms.repeat import Repeat


@rule("repeat-with-train", "error")
def repeat_with_train(subject: Subject) -> Iterator[Finding]:
    """A finite repeat multiplies the epochs behind the trainer's back."""
    train = subject.document.train
    for _, _, node in subject.nodes():
        if train and isinstance(node.step, Repeat) and node.step.count:
            message = f"each of the {train.epochs} epochs would make {node.step.count} passes"
            yield Finding(node, message, "Remove `repeat`, and set `train.epochs`.")


@rule("target-in-features", "error")
def target_in_features(subject: Subject) -> Iterator[Finding]:
    """The target is listed among the features."""
    train = subject.document.train
    if train and train.target in (features := train.features or []):
        message = f"'{train.target}' is the target, so the model would only learn to copy it"
        yield Finding(("train", "features", features.index(train.target)), message, "Remove it from `features`.")


@rule("target-leak", "warning")
def target_leak(subject: Subject) -> Iterator[Finding]:
    """By an expression, a feature is computed from the target, or the target from one feature alone."""
    if not (supervision := subject.supervision):
        return
    sources = {name: frozenset([name]) for name in subject.planner.schema.fields}
    for node in subject.plans["train"].nodes:
        for name, reads in node.step.expression_inputs(node.before).items() if isinstance(node.step, Map) else ():
            sources[name] = frozenset().union(*(sources.get(read, frozenset([read])) for read in reads))
    origins = sources.get(supervision.target, frozenset())
    for name in supervision.features if len(origins) == 1 else ():
        if name != supervision.target and origins <= sources.get(name, frozenset()):
            message = f"the feature '{name}' and the target both come from '{min(origins)}', so scores will flatter"
            yield Finding(("train", "target"), message, f"Drop '{name}', or list `features` without it.")


def _raw_targets(subject: Subject) -> Iterator[tuple[str, str, Flow]]:
    """Each split's flow where the target still has the data's own values, if the index holds them."""
    for split, plan in subject.plans.items() if subject.supervision else ():
        assert subject.supervision is not None
        target = subject.supervision.target
        encoders = [node for node in plan.nodes if isinstance(node.step, Categorize) and target in node.step.fields]
        flow = encoders[0].before if encoders else plan.result
        # A filter that only running can answer may well remove the records in doubt.
        if target in flow.index and flow.schema.fields[target].shape == () and not plan.filters_by_running:
            yield split, target, flow


def _rows(subject: Subject, split: str, flow: Flow) -> np.ndarray:
    return np.intersect1d(flow.fit_rows, subject.plans[split].result.fit_rows, assume_unique=True)


@rule("missing-target", "error", needs_data=True)
def missing_target(subject: Subject) -> Iterator[Diagnostic]:
    """A record has no value for the target, or an infinite one."""
    faults: list[tuple[str, str, np.ndarray]] = []
    for split, target, flow in _raw_targets(subject):
        rows, column = _rows(subject, split, flow), flow.index[target]()
        faults.append((split, "missing", rows[is_missing(column, rows)]))
        if isinstance(column, Dense):
            faults.append((split, "infinite", rows[np.isinf(column.take(rows))]))
    faults = [fault for fault in faults if len(fault[2])]
    for split, state, bad in faults:
        # One filter mends all the splits.
        has_infinity = any(other == "infinite" for _, other, _ in faults)
        test = finite_test(target) if has_infinity else presence_test(target, is_text=not isinstance(column, Dense))
        message = f"the target '{target}' is {state} in {counted(len(bad), 'record')} of {split}, first here"
        yield subject.planner.table.fault(int(bad[0]), "", message, f'Leave them out with `filter: "{test}"`.')


@rule("unknown-class", "error", needs_data=True)
def unknown_class(subject: Subject) -> Iterator[Finding | Diagnostic]:
    """`class_weight`, validation or test has a class that train does not."""
    supervision, train = subject.supervision, subject.document.train
    if not (supervision and train and supervision.task == "classification"):
        return
    about = supervision.plan(subject.planner, "train").result.schema.fields[supervision.target]
    if not about.classes:
        return
    names = [label_text(label, about) for label in about.classes]
    for name in train.class_weight if isinstance(train.class_weight, dict) else ():
        is_truth = isinstance(about.classes[0], bool) and name.lower() in ("true", "false")
        if comparable(name) not in map(comparable, names) and not is_truth:
            message = f"'{supervision.target}' has no class '{name}' in train"
            yield Finding(("train", "class_weight", name), message, alternatives(name, names, "classes"))
    known = {*map(comparable, about.classes), ""}
    for split, target, flow in _raw_targets(subject):
        rows = _rows(subject, split, flow)
        indices, values = factorize(flow.index[target](), rows)
        unseen = [index for index, value in enumerate(values) if comparable(value) not in known and value == value]
        if unseen:
            bad, shown = rows[np.isin(indices, unseen)], listing([quoted(values[index]) for index in unseen], 5)
            message = f"{counted(len(bad), 'record')} of {split} have a '{target}' that train lacks: {shown}"
            hint = f"Train has {listing([quoted(name) for name in about.classes])}. {UNSEEN_HINT}"
            yield subject.planner.table.fault(int(bad[0]), "", message, hint)


@rule("shape-mismatch", "error")
def features_of_other_shapes(subject: Subject) -> Iterator[Finding]:
    """A feature has one shape or type in train, and another in validation or test."""
    for name in subject.supervision.features if subject.supervision else ():
        trained = subject.plans["train"].result.schema.fields[name]
        for split, plan in subject.plans.items():
            other = plan.result.schema.fields.get(name)
            if plan.pending or (other and (other.dtype, other.shape) == (trained.dtype, trained.shape)):
                continue
            writers = [node for node in subject.plans["train"].nodes if name in (node.traits.writes or ())]
            culprits = [node for node in writers if not node.step.applies_to(split)]
            shaping = [
                node for node in culprits if node.before.schema.fields.get(name) != node.after.schema.fields[name]
            ]
            message = f"'{name}' is {trained} in train, but {other or 'absent'} in {split}"
            hint = "Add a step with `splits: [eval]` that gives the same, such as `center_crop` or `resize`."
            yield Finding(shaping[-1] if shaping else ("train",), message, hint)


@rule("model-mismatch", "error")
def model_mismatch(subject: Subject) -> Iterator[Finding]:
    """The model cannot take these features, or cannot give this target."""
    supervision, train = subject.supervision, subject.document.train
    if not (supervision and train):
        return
    flow = subject.plans["train"].result
    features, target = [flow.schema.fields[name] for name in supervision.features], flow.schema.fields[train.target]
    if isinstance(train.model, Cnn | Application) and not any(about.is_image for about in features):
        message = f"'{train.model.type}' needs an image, but the features are {listing(supervision.features)}"
        yield Finding(("train", "model"), message, "Use `mlp` or `linear`, or add a `decode` step.")
    if target.shape and not (target.one_hot and len(target.shape) == 1):
        message = f"'{train.target}' is {target}, but `pipe run` predicts one class or one number per record"
        yield Finding(("train", "target"), message, "For your own fit(), use `dataset(supervised=True)`.")
    if len(flow.batch) > 1:
        yield Finding(("train",), "the records are batched twice", "Remove one `batch`.")


@rule("loss-mismatch", "error")
def loss_mismatch(subject: Subject) -> Iterator[Finding]:
    """The loss, a metric or `class_weight` does not fit the target."""
    supervision, train = subject.supervision, subject.document.train
    if not (supervision and train):
        return
    classes = supervision.plan(subject.planner, "train").result.schema.fields[supervision.target].classes
    named: dict[tuple[str | int, ...], tuple[str, str]] = {("loss",): ("losses", train.loss)} if train.loss else {}
    named |= {("metrics", number): ("metrics", name) for number, name in enumerate(train.metrics)}
    for at, (module, name) in named.items():
        keras_class = class_name(module, name)
        if task_of(keras_class) not in (supervision.task, None):
            message = f"'{name}' is for {task_of(keras_class)}, but '{train.target}' is a {supervision.task} target"
            yield Finding(("train", *at), message, "Leave it out, or set `task`.")
        elif keras_class.startswith("Binary") and classes and len(classes) > 2:
            message = f"'{name}' is for two classes, but '{train.target}' has {len(classes):,}"
            yield Finding(("train", *at), message, "Leave it out, or use its categorical form.")
    if train.class_weight and supervision.task == "regression":
        yield Finding(("train", "class_weight"), f"'{train.target}' is regressed, and has no classes", "Remove it.")
    watched = ["loss", *train.metric_names(supervision.task)]
    if train.early_stopping and train.early_stopping.metric not in watched:
        message = f"'{train.early_stopping.monitor}' is not measured in this run"
        yield Finding(
            ("train", "early_stopping", "monitor"),
            message,
            alternatives(train.early_stopping.metric, watched, "measured"),
        )


@rule("double-rescale", "warning")
def rescaled_for_model(subject: Subject) -> Iterator[Finding]:
    """An image is scaled, and then given to a model that scales its own input."""
    model = subject.document.train.model if subject.document.train else None
    if not (isinstance(model, Application) or (isinstance(model, Layers) and model.rescales)):
        return
    for node in subject.plans["train"].nodes if "train" in subject.plans else ():
        for name, about in node.written().items():
            if about.is_image and about.scaled and not node.before.schema.need(name).scaled:
                message = f"the model scales '{name}' itself from 0-255, so after this it would see a black image"
                yield Finding(node, message, f"Remove `{node.step.name}`.")


@rule("no-validation", "warning")
def no_validation(subject: Subject) -> Iterator[Finding]:
    """Early stopping has no validation split to watch."""
    train = subject.document.train
    if train and train.early_stopping and "validation" not in subject.plans:
        message = "with no validation split, early stopping watches train, and cannot see overfitting"
        yield Finding(("train", "early_stopping"), message, "Add `split: {train: 0.9, validation: 0.1}`.")
