"""The pass that drops a `cache` which the index or the store makes needless."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pipeline_cli.compiler.passes.common import is_recordwise, is_repeatable
from pipeline_cli.compiler.passes.store_prefix import storable_prefix
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.steps.base import Node


def replace_caches(plan: Plan) -> Plan:
    """Drops a cache whose work the index or the store does better: either can be read in any order."""
    if not _is_table_fixed(plan):
        return plan
    for cache in [node for node in plan.nodes if node.traits.kind == "cache"]:
        place = plan.nodes.index(cache)
        before, after = plan.nodes[:place], plan.nodes[place + 1 :]
        if any(node.traits.random or not (is_recordwise(node) or node.traits.kind == "order") for node in before):
            break
        if cache.traits.persists:
            # Asking for a disk cache is a promise that the functions before it need not run again. It is none about
            # the records that a step reads upstream, whose files and steps only the cache's own key covers.
            before = tuple(node if node.traits.reads_others else _with_traits(node, pure=True) for node in before)
        if not all(map(is_repeatable, before)):
            break
        if not any(node.traits.costly for node in before):
            plan = plan.rewritten("Dropped cache: the index already holds these records.", nodes=before + after)
            continue
        before = tuple(_with_traits(node, persists=True) for node in before)
        if not _will_be_stored(plan, before):
            break
        plan = plan.rewritten("Dropped cache: the store holds these records, on disk.", nodes=before + after)
    return plan


def _is_table_fixed(plan: Plan) -> bool:
    """Whether every epoch has the same records in the same order. A table of children depends on earlier steps."""
    upstream = plan.upstream[plan.expanded_by.id] if plan.expanded_by else ()
    nodes = (node for it in upstream for node in (*it.on_positions, *it.stored, *it.nodes))
    return all(map(is_repeatable, nodes)) and all(map(_is_table_fixed, upstream))


def _with_traits(node: Node, **changes: Any) -> Node:
    return replace(node, traits=replace(node.traits, **changes))


def _will_be_stored(plan: Plan, before: tuple[Node, ...]) -> bool:
    maps = tuple(node for node in before if is_recordwise(node))
    stored = storable_prefix(replace(plan, nodes=maps))
    # A slice that must follow a drop would stand between the stored steps.
    is_sliced = len(maps) < len(before) and any(node.traits.may_drop for node in maps[: len(stored) - 1])
    return not is_sliced and not any(node.traits.costly for node in maps[len(stored) :])
