"""Divides a spec's steps into those that are done before the records are written, and those that remain."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.core.fields import Schema
from pipeline_cli.engine.engine import Engine
from pipeline_cli.steps.base import Node, Step
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.duplicates.dedupe import Dedupe
from pipeline_cli.steps.expanding.base import changed_fields

# These say how the stream is delivered, and so belong to each run.
_DELIVERY = ("shuffle", "resample", "repeat", "batch", "unbatch", "cache", "prefetch")


@dataclass(frozen=True)
class DividedSteps:
    """The spec's steps on each side of the write."""

    done: Sequence[ListedStep]
    remaining: Sequence[ListedStep]
    # Whether train may be written in a random order, because no remaining step would notice.
    may_shuffle: bool


def divide_steps(engine: Engine, later: Sequence[Step] = ()) -> DividedSteps:
    """The steps up to the first that decodes, draws, batches, or must remain for another reason.

    `later` are steps that follow them all, and that remain in any case, as those after a mix do.
    """
    steps = engine.planner.steps
    count = next((place for place in range(len(steps)) if _must_remain(engine, place, later)), len(steps))
    remaining = [*(listed.step for listed in steps[count:]), *later]
    return DividedSteps(steps[:count], steps[count:], _hides_order(engine.planner, remaining))


def names_done(steps: Mapping[str, DividedSteps]) -> list[str]:
    """`steps` are by part. The name of a step in a part of a mix begins with that of the part."""
    return [f"{part}/{it.step.name}" if part else it.step.name for part, own in steps.items() for it in own.done]


def _must_remain(engine: Engine, place: int, later: Sequence[Step]) -> bool:
    planner, listed = engine.planner, engine.planner.steps[place]
    step = listed.step
    # `shard` differs between trainers, windows overlap, and only TensorFlow can run a function that is traced.
    if step.effect in _DELIVERY or step.skipped_when_fitting or step.neighbourhood or step.learns() == "trace":
        return True
    build = functools.partial(planner.plan, steps=planner.steps[: place + 1])
    if isinstance(step, Decode) or any(map(_decodes_or_draws, _nodes_of(listed, map(build, planner.rows)))):
        return True
    # Only running tells which fields a function such as that of `flat_map` gives.
    plans = [engine.resolved_plan(build, split) for split in planner.rows]
    nodes = _nodes_of(listed, plans)
    if not _are_alike([plan.result.schema for plan in plans]):
        return True
    every = [*planner.spec.document.transforms, *later]
    return (
        _is_part_of_model(planner, step, nodes, every)
        or _changes_split_field(planner, nodes, every)
        or _makes_siblings(planner, nodes, every)
    )


def _nodes_of(listed: ListedStep, plans: Iterable[Plan]) -> list[Node]:
    return [node for plan in plans for node in plan.nodes if node.number == listed.number]


def _decodes_or_draws(node: Node) -> bool:
    # A function that is not `pure` may draw anew in each epoch, unless it makes records, which it does only once.
    may_draw = not node.traits.pure and node.traits.kind != "expand"
    return bool(node.traits.opens) or node.traits.random or may_draw


def _changed(node: Node) -> set[str]:
    """The fields that it was given, and that it replaces."""
    return changed_fields(node) & node.before.schema.fields.keys()


def _are_alike(schemas: Sequence[Schema]) -> bool:
    """All splits are read by one source, and so need the same fields."""
    return not schemas[0].open and all(schema == schemas[0] for schema in schemas)


def _is_part_of_model(planner: Planner, step: Step, nodes: Sequence[Node], every: Sequence[Step]) -> bool:
    """Whether a run needs it to prepare new data. Without it, raw values would pass for scaled or encoded ones."""
    if not planner.spec.document.train:
        return False
    written = {name: field for node in nodes for name, field in node.written().items()}
    in_place = {name for node in nodes for name in _changed(node)}
    # New data names its own files, so a step that mends their names is no part of the model.
    in_place -= {it.field for it in every if isinstance(it, Decode)}
    return bool(in_place) or step.learns() == "values" or any(field.kind.holds_ids for field in written.values())


def _changes_split_field(planner: Planner, nodes: Sequence[Node], every: Sequence[Step]) -> bool:
    """Folds and windows go by the source's own groups, times and series."""
    document = planner.spec.document
    if not document.split or not (document.train or any(step.neighbourhood for step in every)):
        return False
    needed = {document.split.group, document.split.order_by, document.split.order_by and document.split.stratify}
    lost = (_changed(node) | (node.before.schema.fields.keys() - node.after.schema.fields.keys()) for node in nodes)
    return any(needed & names for names in lost)


def _makes_siblings(planner: Planner, nodes: Sequence[Node], every: Sequence[Step]) -> bool:
    """Whether it makes records that folds would part once they are written, as nothing tells of their parent."""
    document = planner.spec.document
    if not document.train or (document.split and (document.split.group or document.split.order_by)):
        return False
    # The files that such records name can go into the shards only if the step is done.
    files = {it.field for it in every if isinstance(it, Decode)}
    return any(node.traits.kind == "expand" and files.isdisjoint(node.written()) for node in nodes)


def _hides_order(planner: Planner, remaining: Sequence[Step]) -> bool:
    """Whether train is shuffled, by a step or by training, before anything depends on its order."""
    document = planner.spec.document
    # Windows, and which copy `dedupe` keeps, go by the source's order even after a shuffle.
    if "train" not in planner.rows or any(step.neighbourhood or isinstance(step, Dedupe) for step in remaining):
        return False
    steps = [step for step in remaining if step.applies_to("train")]
    before = list(itertools.takewhile(lambda step: step.effect != "shuffle", steps))
    if len(before) == len(steps) and not document.train:
        return False
    # Training shuffles records before a `batch`, unless a function is given those batches.
    batched = list(itertools.dropwhile(lambda step: step.effect != "batch", before))
    sees_batches = bool(batched) and (len(before) < len(steps) or any(step.user_function for step in batched))
    return not sees_batches and not any(step.effect == "slice" for step in before)
