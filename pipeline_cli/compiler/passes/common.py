"""Questions that several passes ask about nodes."""

from __future__ import annotations

from collections.abc import Iterable

from pipeline_cli.steps.base import Node


def step_names(nodes: Iterable[Node]) -> str:
    return ", ".join(node.step.name for node in nodes)


def is_recordwise(node: Node) -> bool:
    """Whether it looks at one record at a time, whatever the order of the records."""
    return node.traits.kind in ("map", "filter") and not (node.traits.takes == "element" and node.before.batch)


def is_repeatable(node: Node) -> bool:
    return node.traits.pure and not node.traits.random


def is_vectorized(node: Node) -> bool:
    """Whether it can run on any number of records stacked together."""
    traits, fields = node.traits, node.before.schema.fields
    if traits.takes != "batch" or traits.reads is None or traits.writes is None:
        return False
    return all(fields[name].is_static for name in traits.reads if name in fields)


def are_independent(first: Node, second: Node) -> bool:
    one, other = first.traits, second.traits
    if one.reads is None or one.writes is None or other.reads is None or other.writes is None:
        return False
    changed_by_one, changed_by_other = one.writes | one.removes, other.writes | other.removes
    return changed_by_one.isdisjoint(other.reads | changed_by_other) and changed_by_other.isdisjoint(one.reads)
