"""Divides a spec's steps into those that are done before the records are written, and those that remain."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.core.fields import Schema
from pipeline_cli.steps.base import Node, Step
from pipeline_cli.steps.decode import Decode

# These say how the stream is delivered, and so belong to each run.
_DELIVERY = ("shuffle", "resample", "repeat", "batch", "unbatch", "cache", "prefetch")


@dataclass(frozen=True)
class DividedSteps:
    """The spec's steps on each side of the write."""

    done: Sequence[ListedStep]
    remaining: Sequence[ListedStep]
    # Whether train may be written in a random order, because no remaining step would notice.
    may_shuffle: bool


def divide_steps(planner: Planner) -> DividedSteps:
    """The steps up to the first that decodes, draws, batches, or must remain for another reason."""
    steps = planner.steps
    count = next((place for place in range(len(steps)) if _must_remain(planner, place)), len(steps))
    return DividedSteps(steps[:count], steps[count:], _hides_order(planner, steps[count:]))


def nodes_of(plan: Plan, listed: ListedStep) -> list[Node]:
    """The step's node, and any that the planner has put before it. Empty in a split that it skips."""
    return [node for node in plan.nodes if node.number == listed.number]


def _must_remain(planner: Planner, place: int) -> bool:
    listed = planner.steps[place]
    step = listed.step
    # `shard` differs between trainers, windows overlap, and only TensorFlow can run a function that is traced.
    if step.effect in _DELIVERY or step.skipped_when_fitting or step.neighbourhood or step.learns() == "trace":
        return True
    plans = [planner.plan(split, planner.steps[: place + 1]) for split in planner.rows]
    nodes = [node for plan in plans for node in nodes_of(plan, listed)]
    # A function that is not `pure` may draw.
    if isinstance(step, Decode) or any(it.traits.opens or it.traits.random or not it.traits.pure for it in nodes):
        return True
    if not _are_alike([plan.result.schema for plan in plans]):
        return True
    return _is_part_of_model(planner, step, nodes) or _changes_split_field(planner, nodes)


def _are_alike(schemas: Sequence[Schema]) -> bool:
    """All splits are read by one source, and so need the same fields."""
    return not schemas[0].open and all(schema == schemas[0] for schema in schemas)


def _is_part_of_model(planner: Planner, step: Step, nodes: Sequence[Node]) -> bool:
    """Whether a run needs it to prepare new data. Without it, raw values would pass for scaled or encoded ones."""
    if not planner.spec.document.train:
        return False
    written = {name: field for node in nodes for name, field in node.written().items()}
    in_place = {name for node in nodes for name in node.written() if name in node.before.schema.fields}
    # New data names its own files, so a step that mends their names is no part of the model.
    in_place -= {it.field for it in planner.spec.document.transforms if isinstance(it, Decode)}
    return bool(in_place) or step.learns() == "values" or any(field.kind.holds_ids for field in written.values())


def _changes_split_field(planner: Planner, nodes: Sequence[Node]) -> bool:
    """Folds and windows go by the source's own groups and times."""
    document = planner.spec.document
    if not document.split or not (document.train or any(step.neighbourhood for step in document.transforms)):
        return False
    needed = {document.split.group, document.split.order_by}
    return any(needed & {*node.written(), *node.traits.removes} for node in nodes)


def _hides_order(planner: Planner, remaining: Sequence[ListedStep]) -> bool:
    """Whether train is shuffled, by a step or by training, before anything depends on its order."""
    document = planner.spec.document
    if "train" not in planner.rows or any(listed.step.neighbourhood for listed in remaining):
        return False
    steps = [listed.step for listed in remaining if listed.step.applies_to("train")]
    before = list(itertools.takewhile(lambda step: step.effect != "shuffle", steps))
    if len(before) == len(steps) and not document.train:
        return False
    # Training shuffles records before a `batch`, unless a function is given those batches.
    batched = list(itertools.dropwhile(lambda step: step.effect != "batch", before))
    sees_batches = bool(batched) and (len(before) < len(steps) or any(step.user_function for step in batched))
    return not sees_batches and not any(step.effect == "slice" for step in before)
