"""What `train` asks of the records: the target, the features, and the steps that prepare them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pipeline_cli.diagnostics import Mistake, PipeError
from pipeline_cli.plan.counting import one_epoch
from pipeline_cli.plan.identifiers import why_identifier
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.planner import Planner
from pipeline_cli.plan.sequence import Listed, with_batch, with_shuffle
from pipeline_cli.schema import Field, Label
from pipeline_cli.spec.training import Train
from pipeline_cli.transforms.base import FieldsStep
from pipeline_cli.transforms.columns import Select
from pipeline_cli.transforms.fitted import Categorize, Fill, Normalize
from pipeline_cli.transforms.flow import Flow

Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class Supervision:
    target: str
    task: Task
    features: tuple[str, ...]
    # The steps that follow the spec's own.
    preparation: tuple[Listed, ...]
    # Why each of these fields is not among the default features.
    left_out: Mapping[str, str] = field(default_factory=dict)

    def plan(self, planner: Planner, split: str, *, training: bool = False, shuffled: bool = True) -> Plan:
        steps = with_batch(
            [*(with_shuffle(planner.steps) if training and shuffled else planner.steps), *self.preparation], split
        )
        return one_epoch(planner, split, steps) if training else planner.plan(split, steps)


def supervise(planner: Planner) -> Supervision | None:
    """None if the spec does not train, or if the fields' types are not known yet. Raises PipeError."""
    document = planner.spec.document
    if (train := document.train) is None:
        return None
    try:
        if "train" not in planner.rows:
            raise Mistake("empty-dataset", "there is no train split to learn from")
        flow = planner.plan("train").result
        named = {("target",): train.target} | {("features", n): name for n, name in enumerate(train.features or ())}
        if mistakes := [found for at, name in named.items() if (found := _unknown(flow, name, at))]:
            raise PipeError(*(planner.spec.locate(mistake.under("train")) for mistake in mistakes))
        target = flow.schema.need(train.target)
        task = _task(train, target)
        if task is None or flow.schema.open or any(about.dtype is None for about in flow.schema.fields.values()):
            return None
        features, left_out = (list(dict.fromkeys(train.features)), {}) if train.features else _defaults(planner, train)
        preparation = _preparation(flow, train.target, task, features)
        return Supervision(train.target, task, tuple(features), preparation, left_out)
    except Mistake as mistake:
        raise planner.spec.refusal(mistake.under("train")) from None


def _unknown(flow: Flow, name: str, at: tuple[str | int, ...]) -> Mistake | None:
    try:
        flow.schema.need(name, at)
    except Mistake as mistake:
        return mistake
    return None


def _task(train: Train, target: Field) -> Task | None:
    is_class = target.is_text or target.classes is not None
    if train.task == "regression" and is_class:
        raise Mistake("invalid-value", f"'{train.target}' holds classes, which cannot be regressed", at=("task",))
    if train.task or target.dtype is None:
        return train.task
    if target.is_integer and not is_class:
        hint = "Add `task: classification` or `task: regression`."
        raise Mistake(
            "missing-key", f"'{train.target}' holds integers, which may be classes or amounts", hint, ("target",)
        )
    return "classification" if is_class or target.dtype == "bool" else "regression"


def _defaults(planner: Planner, train: Train) -> tuple[list[str], dict[str, str]]:
    """The default features, and why other fields are not among them."""
    flow, split = planner.plan("train").result, planner.spec.document.split
    barred = {train.target, *((split.group, split.order_by) if split else ())}
    fields = {name: about for name, about in flow.schema.fields.items() if name not in barred}
    if images := [name for name, about in fields.items() if about.is_image]:
        return images, {}
    values = [name for name, about in fields.items() if about.kind == "value"]
    left_out = {name: why for name in values if (why := _why_left_out(planner, flow, name, len(values) == 1))}
    if features := [name for name in values if name not in left_out]:
        return features, left_out
    has_files = any(about.kind in ("path", "bytes") for about in fields.values())
    hint = "Add a `decode` step to read the files." if has_files else "List some under `features`."
    hint += "".join(f" '{name}' is left out, since {why}." for name, why in left_out.items())
    raise Mistake("no-features", f"there is no field to predict '{train.target}' from", hint, ("target",))


def _why_left_out(planner: Planner, flow: Flow, name: str, is_alone: bool) -> str | None:
    about, table = flow.schema.fields[name], planner.table
    # A run that is resumed keeps the numbers that it was fitted on.
    if about.shape or about.scaled or about.classes is not None or name in planner.learned.get("train:normalize", ()):
        return None
    if name in flow.index:
        return why_identifier(table, name, flow.index[name](), flow.fit_rows, is_alone=is_alone)
    # A function hides the values, but a row index that comes out of it is still one.
    if about.is_integer and table.fields.get(name) == about:
        return why_identifier(table, name, table.columns[name], flow.fit_rows, is_alone=is_alone)
    return None


def unprepared(plan: Plan, name: str) -> Flow:
    """The flow in which a field of the result has not been filled, normalised or categorised yet."""
    flow = plan.result
    for node in reversed(plan.nodes):
        if isinstance(node.step, Fill | Normalize | Categorize):
            flow = node.before if name in node.step.fields else flow
        elif node.before.index.get(name) is not node.after.index.get(name):
            break
    return flow


def _preparation(flow: Flow, target: str, task: Task, features: list[str]) -> tuple[Listed, ...]:
    fields = {name: flow.schema.fields[name] for name in features if name != target}
    raw = {name: about for name, about in fields.items() if about.classes is None and not about.is_image}
    numbers = {name: about for name, about in raw.items() if not about.is_text}
    about = flow.schema.fields[target]
    labels = [target] if task == "classification" and about.classes is None and not about.shape else []
    # Integers are filled too, since they may have gaps at prediction.
    steps: dict[type[FieldsStep], list[str]] = {
        Fill: [name for name, about in numbers.items() if not about.filled and about.dtype != "bool"],
        Normalize: [name for name, about in numbers.items() if not about.scaled],
        Categorize: [name for name in raw if name not in numbers] + labels,
        Select: [*fields, target],
    }
    return tuple(Listed(step(fields=names), f"train:{step.name}") for step, names in steps.items() if names)


def label_text(label: Label, target: Field) -> str:
    """A class as the data spells it."""
    if isinstance(label, bool):
        like = target.spelling or "true"
        return str(label).upper() if like.isupper() else str(label) if like.istitle() else str(label).lower()
    if isinstance(label, float):
        return (
            str(int(label)) if label.is_integer() else str(np.float32(label) if np.float32(label) == label else label)
        )
    return str(label)
