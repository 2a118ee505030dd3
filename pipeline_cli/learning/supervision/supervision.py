"""Decides which fields are a model's features and targets, and which steps `train` adds to prepare them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline_cli.compiler.plan.counting import one_epoch
from pipeline_cli.compiler.plan.liveness import touches
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep, with_batch, with_shuffle
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.training import Train
from pipeline_cli.core.diagnostics import PipeError, SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.learning.supervision.features import Features, choose_features
from pipeline_cli.learning.supervision.parts import registered_parts
from pipeline_cli.learning.tasks import task_for
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.steps.base import FieldsStep
from pipeline_cli.steps.fields.categorize import Categorize
from pipeline_cli.steps.fields.columns import Select
from pipeline_cli.steps.fields.fill import Fill
from pipeline_cli.steps.fields.normalize import Normalize
from pipeline_cli.steps.flow import Flow


@dataclass(frozen=True)
class Supervision:
    """What `train` asks of the records: a task for each target, the features, and the steps that prepare both."""

    tasks: tuple[Task, ...]
    features: tuple[str, ...]
    # The steps that follow the spec's own. The last selects the features and the targets.
    preparation: tuple[ListedStep, ...]
    # Why each of these fields is not among the default features.
    left_out: Mapping[str, str] = field(default_factory=dict)
    # The field with each record's weight.
    weight: str | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        """What a model is given: the features, and the fields that put its outputs into the data's units."""
        return *self.features, *(name for task in self.tasks for name in task.unit_fields)

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(task.field for task in self.tasks)

    @property
    def tag_fields(self) -> tuple[str, ...]:
        return tuple(task.field for task in self.tasks if task.target.separator is not None)

    def with_early_steps(self, planner: Planner, steps: Sequence[ListedStep]) -> list[ListedStep]:
        """The steps, with the features' encodings placed where the store can keep their results."""
        result = list(steps)
        for listed in self.preparation:
            if _is_encoding(listed) and listed not in result:
                result.insert(_place_for_storing(planner, result, listed.step.adds()), listed)
        return result

    def prepared(self, planner: Planner, steps: Sequence[ListedStep]) -> list[ListedStep]:
        steps = self.with_early_steps(planner, steps)
        return [*steps, *(listed for listed in self.preparation if listed not in steps)]

    def plan(
        self,
        planner: Planner,
        split: str,
        *,
        training: bool = False,
        shuffled: bool = True,
        steps: Sequence[ListedStep] | None = None,
    ) -> Plan:
        """The plan that gives a split's features and targets in batches. `steps` stand for the spec's own."""
        own = planner.steps if steps is None else steps
        *steps, last = self.prepared(planner, with_shuffle(own) if training and shuffled else own)
        if self.weight and (split == "train" or not training):
            last = replace(last, step=Select(fields=[*_selected(self.features, self.tasks), self.weight]))
        steps = with_batch([*steps, last], split)
        return one_epoch(planner, split, steps) if training else planner.plan(split, steps)


def _place_for_storing(planner: Planner, steps: Sequence[ListedStep], fields: Sequence[str] | None) -> int:
    """Before the records are batched or drawn, but after any step that uses the fields."""
    nodes = (node for split in planner.rows for node in planner.plan(split).nodes)
    users = {node.id for node in nodes if touches(node, fields or ())}
    drawn = (place for place, it in enumerate(steps) if it.step.train_only or it.step.effect in ("batch", "cache"))
    return max([next(drawn, len(steps)), *(place + 1 for place, it in enumerate(steps) if it.id in users)])


def supervise(planner: Planner) -> Supervision | None:
    """None if the spec does not train, or if the fields' types are not known yet. Raises PipeError."""
    document = planner.spec.document
    if (train := document.train) is None:
        return None
    try:
        if "train" not in planner.rows:
            raise SpecError("empty-dataset", "there is no train split to learn from")
        flow = planner.plan("train").result
        if errors := list(_unknown_fields(flow, train)):
            raise PipeError(*(planner.spec.locate(error.under("train")) for error in errors))
        tasks = tuple(task for name in train.targets if (task := _task(planner, train, name, flow)))
        if flow.schema.open or any(field_spec.dtype is None for field_spec in flow.schema.fields.values()):
            return None
        features = choose_features(planner, train)
        _check_roles(flow, train, features.names)
        tasks, adapting = _adapted(planner.plan("train"), tasks, {*features.names} - {*train.unprepared})
        preparation = _preparation(document, planner.plan("train"), train, tasks, features, adapting)
        return Supervision(tasks, tuple(features.names), preparation, features.left_out, train.weight)
    except SpecError as error:
        raise planner.spec.refusal(error.under("train")) from None


def _unknown_fields(flow: Flow, train: Train) -> Iterator[SpecError]:
    named = {train.place(name): name for name in train.targets}
    if train.weight:
        named[("weight",)] = train.weight
    for key in ("features", "unprepared"):
        named |= {(key, number): name for number, name in enumerate(getattr(train, key) or ())}
    for at, name in named.items():
        try:
            flow.schema.need(name, at)
        except SpecError as error:
            yield error


def _task(planner: Planner, train: Train, name: str, flow: Flow) -> Task | None:
    with placed_at_target(train, name):
        if flow.schema.need(name).over_rows and f"{name}_next" in flow.schema.fields:
            raise SpecError("invalid-value", f"'{name}' holds the window's past", f"Did you mean '{name}_next'?")
        task = task_for(name, train.targets[name], flow.schema.need(name))
    return task and replace(task, is_mixed=mixes_targets(planner.spec.document))


def mixes_targets(document: Document) -> bool:
    return any(step.mixes_records and step.applies_to("train") for step in document.transforms)


@contextlib.contextmanager
def placed_at_target(train: Train, target: str) -> Iterator[None]:
    """Points a task's SpecError at its target in `train`."""
    try:
        yield
    except SpecError as error:
        raise SpecError(error.code, error.message, error.hint, train.place(target, *error.at)) from None


def _check_roles(flow: Flow, train: Train, features: list[str]) -> None:
    if train.weight:
        field_spec = flow.schema.fields[train.weight]
        if field_spec.is_text or field_spec.shape or field_spec.classes is not None:
            raise SpecError(
                "invalid-value", f"'{train.weight}' is {field_spec}, not one number per record", at=("weight",)
            )
        if train.weight in (*features, *train.targets):
            hint = "To use it as both, copy it to another field with `map`."
            raise SpecError("invalid-value", f"'{train.weight}' is also a feature or a target", hint, ("weight",))
    for number, name in enumerate(train.unprepared):
        if name not in features:
            raise SpecError("invalid-value", f"'{name}' is not a feature", at=("unprepared", number))
        if flow.schema.fields[name].is_text and not (train.model and train.model.takes_raw_text):
            message = f"'{name}' is text, which only a `python` model can take as it is"
            raise SpecError("model-mismatch", message, at=("unprepared", number))


def unprepared(plan: Plan, name: str) -> Flow:
    """The flow in which a field of the result has not been filled, normalised or categorised yet."""
    flow = plan.result
    for node in reversed(plan.nodes):
        if prepared := node.step.fields_for("fill", "scale", "categories"):
            if name in prepared:
                flow = node.before
        elif node.before.index.get(name) is not node.after.index.get(name):
            break
    return flow


def _encodings(document: Document, fields: Mapping[str, Field], content: Sequence[str]) -> list[ListedStep]:
    """The steps that the kinds of data add."""
    steps = {name: it for part in registered_parts for name, it in part.encodings(document, fields, content).items()}
    # Their numbers are stored, so these must not follow the order in which plugins are found.
    in_order = [steps[name] for name in sorted(steps, key=lambda name: fields[name].kind.feature_rank)]
    return [ListedStep(step, f"train:{step.name}#{number}") for number, step in enumerate(in_order, 1)]


def _is_encoding(listed: ListedStep) -> bool:
    return listed.id.startswith(f"train:{listed.step.name}#")


def _adapted(plan: Plan, tasks: Sequence[Task], features: set[str]) -> tuple[tuple[Task, ...], list[ListedStep]]:
    """The tasks as the kinds of data have them, and the steps that those need."""
    adapted, listed = [], list[ListedStep]()
    for number, task in enumerate(tasks, 1):
        for part in registered_parts:
            task, steps = part.adapted(plan, task, features)
            listed += [ListedStep(step, f"train:target#{number}:{step.name}") for step in steps]
        adapted.append(task)
    return tuple(adapted), listed


def _selected(features: Sequence[str], tasks: Sequence[Task]) -> list[str]:
    of_tasks = (name for task in tasks for name in (task.field, *task.unit_fields, *task.scoring_fields))
    return list(dict.fromkeys([*features, *of_tasks]))


def _preparation(
    document: Document,
    plan: Plan,
    train: Train,
    tasks: Sequence[Task],
    chosen: Features,
    adapting: Sequence[ListedStep],
) -> tuple[ListedStep, ...]:
    """The steps that `train` adds. A run's fitted values are kept by their ids."""
    flow, features = plan.result, [name for name in chosen.names if name not in train.targets]
    fields = {name: flow.schema.fields[name] for name in features if name not in train.unprepared}
    ready = {name for part in registered_parts for name in part.ready_fields(plan, fields)}
    raw = {
        name: field_spec
        for name, field_spec in fields.items()
        if field_spec.classes is None
        and not (field_spec.is_raster or field_spec.kind.holds_ids)
        and name not in chosen.content
        and name not in ready
    }
    numbers = {name: it for name, it in raw.items() if not it.is_text and (it.scaled or not it.is_category)}
    of_targets = [step for task in tasks if (step := task.encoding(flow.schema.fields[task.field]))]
    labels = [it.fields[0] for it in of_targets if it == Categorize(fields=it.fields, values=None, one_hot=False)]
    others = [ListedStep(it, f"train:target#{n}") for n, it in enumerate(of_targets, 1) if it.fields[0] not in labels]
    by_own_steps = {name for it in adapting for name in it.step.fields_for("scale")}
    needs_scaling = train.model is None or train.model.needs_scaling
    scaled = {name: it for name, it in numbers.items() if needs_scaling or name in by_own_steps}
    # Integers are filled too, since they may have gaps at prediction.
    steps: dict[type[FieldsStep], list[str]] = {
        Fill: [name for name, it in scaled.items() if not (it.filled or it.dtype == "bool" or it.kind.is_sequence)],
        Normalize: [name for name, field_spec in scaled.items() if not (field_spec.scaled or name in by_own_steps)],
        Categorize: [name for name in raw if name not in numbers] + labels,
    }
    listed = [ListedStep(step(fields=names), f"train:{step.name}") for step, names in steps.items() if names]
    select = ListedStep(Select(fields=_selected(features, tasks)), "train:select")
    return *_encodings(document, fields, chosen.content), *listed, *adapting, *others, select
