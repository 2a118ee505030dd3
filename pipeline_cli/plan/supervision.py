"""What `train` asks of the records: the target, the features, and the steps that prepare them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline_cli.diagnostics import Mistake, PipeError, listing
from pipeline_cli.plan.counting import one_epoch
from pipeline_cli.plan.identifiers import why_identifier
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.planner import Planner
from pipeline_cli.plan.sequence import Listed, with_batch, with_shuffle
from pipeline_cli.spec.training import Python, Train
from pipeline_cli.tasks import task_for
from pipeline_cli.tasks.base import Task
from pipeline_cli.transforms.base import FieldsStep
from pipeline_cli.transforms.columns import Select
from pipeline_cli.transforms.fitted import Categorize, Fill, Normalize
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.mixing import is_mixed


@dataclass(frozen=True)
class Supervision:
    tasks: tuple[Task, ...]
    features: tuple[str, ...]
    # The steps that follow the spec's own. The last selects the features and the targets.
    preparation: tuple[Listed, ...]
    # Why each of these fields is not among the default features.
    left_out: Mapping[str, str] = field(default_factory=dict)
    # The field with each record's weight.
    weight: str | None = None

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(task.field for task in self.tasks)

    @property
    def tag_fields(self) -> tuple[str, ...]:
        return tuple(task.field for task in self.tasks if task.goal.separator is not None)

    def plan(
        self,
        planner: Planner,
        split: str,
        *,
        training: bool = False,
        shuffled: bool = True,
        steps: Sequence[Listed] | None = None,
    ) -> Plan:
        """`steps` stand for the spec's own."""
        own, (*preparation, last) = planner.steps if steps is None else steps, self.preparation
        if self.weight and (split == "train" or not training):
            last = replace(last, step=Select(fields=[*self.features, *self.targets, self.weight]))
        steps = with_batch([*(with_shuffle(own) if training and shuffled else own), *preparation, last], split)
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
        named = {train.place(name): name for name in train.targets} | (
            {("weight",): train.weight} if train.weight else {}
        )
        named |= {(key, n): it for key in ("features", "unprepared") for n, it in enumerate(getattr(train, key) or ())}
        if mistakes := [found for at, name in named.items() if (found := _unknown(flow, name, at))]:
            raise PipeError(*(planner.spec.locate(mistake.under("train")) for mistake in mistakes))
        tasks = tuple(task for name in train.targets if (task := _task(planner, train, name, flow)))
        if flow.schema.open or any(about.dtype is None for about in flow.schema.fields.values()):
            return None
        features, left_out = (list(dict.fromkeys(train.features)), {}) if train.features else _defaults(planner, train)
        _check_roles(flow, train, features)
        return Supervision(tasks, tuple(features), _preparation(flow, train, tasks, features), left_out, train.weight)
    except Mistake as mistake:
        raise planner.spec.refusal(mistake.under("train")) from None


def _unknown(flow: Flow, name: str, at: tuple[str | int, ...]) -> Mistake | None:
    try:
        flow.schema.need(name, at)
    except Mistake as mistake:
        return mistake
    return None


def _task(planner: Planner, train: Train, name: str, flow: Flow) -> Task | None:
    with blaming(train, name):
        task = task_for(name, train.targets[name], flow.schema.need(name))
    return task and replace(task, is_mixed=is_mixed(planner.spec.document.transforms))


@contextlib.contextmanager
def blaming(train: Train, target: str) -> Iterator[None]:
    """Places a task's mistake within `train`."""
    try:
        yield
    except Mistake as mistake:
        raise Mistake(mistake.code, mistake.message, mistake.hint, train.place(target, *mistake.at)) from None


def _check_roles(flow: Flow, train: Train, features: list[str]) -> None:
    if train.weight:
        if (about := flow.schema.fields[train.weight]).is_text or about.shape or about.classes is not None:
            raise Mistake("invalid-value", f"'{train.weight}' is {about}, not one number per record", at=("weight",))
        if train.weight in (*features, *train.targets):
            hint = "To use it as both, copy it to another field with `map`."
            raise Mistake("invalid-value", f"'{train.weight}' is also a feature or a target", hint, ("weight",))
    for number, name in enumerate(train.unprepared):
        if name not in features:
            raise Mistake("invalid-value", f"'{name}' is not a feature", at=("unprepared", number))
        if flow.schema.fields[name].is_text and not isinstance(train.model, Python):
            message = f"'{name}' is text, which only a `python` model can take as it is"
            raise Mistake("model-mismatch", message, at=("unprepared", number))


def _defaults(planner: Planner, train: Train) -> tuple[list[str], dict[str, str]]:
    """The default features, and why other fields are not among them."""
    flow, split = planner.plan("train").result, planner.spec.document.split
    barred = {*train.targets, train.weight, *((split.group, split.order_by) if split else ())}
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
    raise Mistake(
        "no-features", f"there is no field to predict {listing(list(map(repr, train.targets)))} from", hint, ("target",)
    )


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


def _preparation(flow: Flow, train: Train, tasks: Sequence[Task], features: list[str]) -> tuple[Listed, ...]:
    features = [name for name in features if name not in train.targets]
    fields = {name: flow.schema.fields[name] for name in features if name not in train.unprepared}
    raw = {name: about for name, about in fields.items() if about.classes is None and not about.is_image}
    numbers = {name: about for name, about in raw.items() if not about.is_text}
    encodings = [step for task in tasks if (step := task.encoding(flow.schema.fields[task.field]))]
    # A run's fitted values are kept by the ids of these steps.
    labels = [
        step.fields[0] for step in encodings if step == Categorize(fields=step.fields, values=None, one_hot=False)
    ]
    others = [Listed(step, f"train:target#{n}") for n, step in enumerate(encodings, 1) if step.fields[0] not in labels]
    # Integers are filled too, since they may have gaps at prediction.
    steps: dict[type[FieldsStep], list[str]] = {
        Fill: [name for name, about in numbers.items() if not about.filled and about.dtype != "bool"],
        Normalize: [name for name, about in numbers.items() if not about.scaled],
        Categorize: [name for name in raw if name not in numbers] + labels,
    }
    listed = [Listed(step(fields=names), f"train:{step.name}") for step, names in steps.items() if names]
    return *listed, *others, Listed(Select(fields=[*features, *train.targets]), "train:select")
