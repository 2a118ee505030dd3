"""Plans a `views` step as ordinary nodes, so that rules, passes and the engine need know nothing of views.

    keep `image`; view 0's steps; `image_0` = `image`, and put `image` back; view 1's steps; `image_1` = `image`

Each view is planned as if its steps followed the earlier ones directly. So a step that chooses its own fields never
takes those of another view, which are only added to the nodes afterwards.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sequence import ListedStep, numbered
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.edits import KeyPath
from pipeline_cli.core.fields import Field
from pipeline_cli.steps.base import Node, Scope, Step, map_traits
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.views import CopyFields, Views, unfit_for_views

# Gives the plan with these steps after its own. Their errors are noted, and such a step gets no node.
Extend = Callable[[Plan, Sequence[ListedStep]], Plan]


def with_views(plan: Plan, listed: ListedStep, scope: Scope, extend: Extend, learned: Mapping[str, Any]) -> Plan:
    """The plan with the nodes of the `views` step. Raises SpecError."""
    assert isinstance(listed.step, Views)
    given, views, changed = plan.result, [], set[str]()
    latest, is_known = plan, True
    for number, inner in enumerate(listed.step.steps_of_views()):
        steps = _listed_steps(inner, listed, number, scope.split)
        # The count goes on from the last view, whose steps may drop bad records.
        start = replace(latest.result, schema=given.schema, index=given.index)
        latest = extend(replace(latest, nodes=plan.nodes, result=start), steps)
        nodes = latest.nodes[len(plan.nodes) :]
        _refuse_unfit(nodes)
        planned = {node.id for node in nodes if node.traits.writes is not None}
        is_known &= all(it.id in planned for it in steps if it.step.applies_to(scope.split))
        changed.update(*(node.written() for node in nodes), _changed_elsewhere(steps, latest.result, scope, learned))
        views.append((nodes, latest.result))
    if not is_known:
        # A step has an error, or a function is yet to be traced. This plan will only be checked, and never run.
        unjoined = (node for nodes, _ in views for node in nodes)
        return replace(latest, nodes=(*plan.nodes, *unjoined), result=latest.result.opaque())
    joined = _joined(given, views, changed, listed, scope)
    return replace(latest, nodes=(*plan.nodes, *joined), result=joined[-1].after)


def _listed_steps(inner: Mapping[KeyPath, Step], views: ListedStep, view: int, split: str) -> list[ListedStep]:
    """A held-out split gets train's shapes: a random crop gives way to a fixed one, unless the view has its own."""
    has_own = any(step.applies_to(split) and not step.applies_to("train") for step in inner.values())
    steps = []
    for keys, listed in zip(inner, numbered(inner.values()), strict=True):
        step = listed.step
        if not (has_own or step.applies_to(split)) and step.applies_to("train") and step.chance is None:
            step = step.without_draws() or step
        steps.append(
            ListedStep(step.placed_in((views.step.name, *keys)), f"{views.id}/{view}/{listed.id}", views.number)
        )
    return steps


def _refuse_unfit(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.traits.kind != "map" or node.traits.removes or node.traits.looks_up or node.traits.reads_others:
            raise SpecError("invalid-order", *unfit_for_views(node.step), (*node.step.outer_keys[1:], node.step.name))


def _changed_elsewhere(steps: Iterable[ListedStep], flow: Flow, scope: Scope, learned: Mapping[str, Any]) -> set[str]:
    """The fields that steps for other splits change. They get views here too, so that all splits have the same."""
    changed = set[str]()
    for listed in steps:
        if not listed.step.applies_to(scope.split):
            there = replace(scope, learned=learned.get(f"{listed.id}@train"))
            # If the step does not fit, the plan of a split that runs it says so.
            with contextlib.suppress(SpecError):
                changed.update(listed.step.settled(flow).traits(flow, there).writes or ())
    return changed


def _with_followers(names: set[str], flow: Flow) -> list[str]:
    """With their masks and boxes, and what follows those, even if no step moves them. In the flow's order."""
    fields = flow.schema.fields
    marks = {name: it.kind for name, it in fields.items() if it.kind.follows_geometry or it.kind.is_annotation_list}
    more = {name for name, kind in marks.items() if kind.follows & names} - names
    return _with_followers(names | more, flow) if more else [name for name in fields if name in names]


def _renamed(flow: Flow, names: Mapping[str, str]) -> dict[str, Field]:
    """These fields under their new names, each following the new name of its leader."""
    fields = {new: flow.schema.fields[old] for old, new in names.items()}
    return {new: it.following(names.get(name, name) for name in it.kind.follows) for new, it in fields.items()}


def _carrying(flow: Flow, fields: Mapping[str, Field]) -> Flow:
    return replace(flow, schema=flow.schema.plus(fields))


def _joined(
    given: Flow, views: Sequence[tuple[Sequence[Node], Flow]], changed: set[str], listed: ListedStep, scope: Scope
) -> list[Node]:
    """All views' nodes in one chain, with nodes between them that name each view's fields and restore the input."""

    def copying(part: object, sources: dict[str, str], before: Flow, after: Flow) -> Node:
        removes = frozenset(before.schema.fields.keys() - after.schema.fields.keys())
        # Called pure, the copy of the input would be stored beside the input.
        traits = map_traits(sources.values(), sources, removes=removes, pure=False)
        return Node(CopyFields(sources=sources), f"{listed.id}/{part}", listed.number, scope, before, after, traits)

    per_view = {name for _, flow in views for name in _with_followers(changed, flow)}
    kept = {name: f"{name}@views" for name in given.schema.fields if name in per_view}
    originals, finished = _renamed(given, kept), dict[str, Field]()
    chain = [copying("input", {new: old for old, new in kept.items()}, given, _carrying(given, originals))]
    for number, (nodes, flow) in enumerate(views):
        carried = originals | finished
        chain += [replace(it, before=_carrying(it.before, carried), after=_carrying(it.after, carried)) for it in nodes]
        names = {name: f"{name}_{number}" for name in flow.schema.fields if name in per_view}
        if taken := [name for name in names.values() if name in flow.schema.fields]:
            raise SpecError("invalid-value", f"there is already a field named '{taken[0]}'", "`rename` it first.")
        finished |= _renamed(flow, names)
        sources = {new: old for old, new in names.items()}
        if number + 1 < len(views):
            sources |= kept
            after = _carrying(replace(flow, schema=given.schema, index=given.index), originals | finished)
        else:
            after = _carrying(flow.removing(names), finished)
        chain.append(copying(number, sources, _carrying(flow, carried), after))
    # The last gives the result of the whole step, and so goes by its id.
    return [*chain[:-1], replace(chain[-1], id=listed.id)]
