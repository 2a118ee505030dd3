"""The stops of a split's plan: the source and each step, after which its records can be looked at."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import step_keys
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.compiler.spec.tree import Item, Place
from pipeline_cli.core.diagnostics import Diagnostic, PipeError
from pipeline_cli.core.edits import KeyPath
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.sources.mix import keys_in_part
from pipeline_cli.steps.base import Node, Step
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.views import CopyFields
from pipeline_cli.tools.view.hiding import hidden_in_spec


@dataclass(frozen=True, eq=False)
class Stop:
    """One place in a plan. `plan` ends there, and `whole` is the plan that it was cut from."""

    id: str
    name: str
    options: str
    engine: Engine
    plan: Plan
    whole: Plan
    # None at a source, and at a step that this split does without.
    node: Node | None = None
    is_skipped: bool = False
    # Whether `train` adds it.
    is_added: bool = False
    # Where the spec has its keys and values.
    places: Sequence[Place] = ()

    @property
    def flow(self) -> Flow:
        return self.plan.result

    @property
    def part(self) -> str | None:
        """The part of a mix that it belongs to."""
        return self.engine.planner.spec.part

    def has(self, found: Diagnostic) -> bool:
        return any((it.origin.name, it.line, it.column) == (found.file, found.line, found.column) for it in self.places)


@dataclass(frozen=True)
class Stops:
    """Some stops in order. If the plan could not be completed, they end early, and `failure` says why."""

    stops: Sequence[Stop]
    failure: Sequence[Diagnostic] = ()


def own_stops(engine: Engine, split: str) -> Stops:
    """Those of the spec's own steps, as `Pipeline.loader` runs them. Raises PipeError."""
    try:
        plan, failure = engine.plan(split), list[Diagnostic]()
    except PipeError as error:
        # A bad record may stop a step that is fitted by running. The steps before it can still show that record.
        plan, failure = engine.planner.plan(split), list(error.diagnostics)
        if not plan.pending or plan.pending.part:
            raise
        plan = replace(plan, nodes=plan.pending.nodes_before, result=plan.pending.flow, pending=None)
    of_parts = [stop for name, part in plan.parts.items() for stop in _stops(engine.of_part(name), part)]
    return Stops([*of_parts, *_stops(engine, plan)], failure)


def added_stops(engine: Engine, split: str, own: Stops, run: RunFolder | None) -> Stops:
    """Those of the steps that `train` adds, as `pipe run` runs them."""
    planner = engine.planner
    if not planner.spec.document.train or own.failure:
        return Stops([])
    try:
        supervision = run.supervision(planner.spec.document) if run else Examples.of(engine).supervision
        plan = engine.resolved_plan(lambda name: supervision.plan(planner, name, training=name == "train"), split)
    except PipeError as error:
        return Stops([], error.diagnostics)
    known = {node.id for node in own.stops[-1].whole.nodes}
    added = [place for place, node in enumerate(plan.nodes) if node.id not in known]
    return Stops([replace(_after(engine, plan, place), is_added=True) for place in added])


def source_id(spec: Spec) -> str:
    return f"{spec.part}/source" if spec.part else "source"


def _stops(engine: Engine, plan: Plan) -> Iterator[Stop]:
    planner, spec = engine.planner, engine.planner.spec
    # A data set's records are read by its first node, and a mix's first node stands for the parts.
    first = int(bool(plan.table.fetch or plan.parts))
    last = Stop(
        source_id(spec),
        "mix" if plan.parts else "source",
        "" if plan.parts else spec.document.source.type,
        engine,
        _cut(plan, first),
        plan,
        plan.nodes[0] if first else None,
        places=_places(spec, ("source",)),
    )
    yield last
    skipped = [it for it in planner.steps if it.number is not None and not it.step.applies_to(plan.split)]

    def skipped_before(number: int) -> Iterator[Stop]:
        while skipped and (skipped[0].number or 0) < number:
            listed = skipped.pop(0)
            places = _places(spec, step_keys(listed.step, listed.number))
            named = _named(listed.step, places)
            yield Stop(listed.id, *named, engine, last.plan, plan, is_skipped=True, places=places)

    for place, node in enumerate(plan.nodes[first:], first):
        following = plan.nodes[place + 1 : place + 2]
        # Of the copies between views, only the last gives anything to see.
        if not (isinstance(node.step, CopyFields) and any(it.number == node.number for it in following)):
            yield from skipped_before(node.number or 0)
            yield (last := _after(engine, plan, place))
    yield from skipped_before(len(spec.document.transforms))


def _after(engine: Engine, plan: Plan, place: int) -> Stop:
    node = plan.nodes[place]
    places = () if node.number is None else _places(engine.planner.spec, step_keys(node.step, node.number))
    # The planner fills in options, such as the fields that follow an image, which would crowd out those in the spec.
    written = next((it.step for it in engine.planner.steps if it.id == node.id), node.step)
    return Stop(node.id, *_named(written, places), engine, _cut(plan, place + 1), plan, node, places=places)


def _cut(plan: Plan, count: int) -> Plan:
    flow = plan.nodes[count - 1].after if count else plan.source
    if count == len(plan.nodes):
        flow = plan.result
    elif count:
        # A step may declare what an earlier one's fields are, such as that one is a mask.
        following = plan.nodes[count].before
        flow = following if following.schema.fields.keys() == flow.schema.fields.keys() else flow
    flow = flow.removing(name for name in flow.schema.fields if name.endswith("@views"))
    return replace(plan, nodes=plan.nodes[:count], result=flow)


def _named(step: Step, places: Sequence[Place]) -> tuple[str, str]:
    """Its name and its options. Those that come from a variable are given as they are written."""
    lines = dict.fromkeys(line.strip() for it in places for line in it.origin.lines[it.line - 1 : it.line])
    if isinstance(step, CopyFields):
        return step.name, ""
    if any("${" in line for line in lines):
        return step.name, hidden_in_spec(" ".join(lines).removeprefix("- ").removeprefix(f"{step.name}:").strip())
    return step.name, hidden_in_spec(str(step).removeprefix(step.name).strip())


def _places(spec: Spec, keys: KeyPath) -> list[Place]:
    def inside(item: Item, key: str | int) -> Item:
        found = range(len(item.value)) if isinstance(item.value, list) else item.value
        return item.value[key] if isinstance(item.value, dict | list) and key in found else item  # type: ignore[index]

    def all_in(item: Item) -> Iterator[Place]:
        yield from filter(None, (item.key_place, item.place))
        inner = item.value.values() if isinstance(item.value, dict) else item.value
        for each in inner if isinstance(item.value, dict | list) else ():
            yield from all_in(each)

    return list(all_in(functools.reduce(inside, keys_in_part(spec.part, keys) if spec.part else keys, spec.tree)))
