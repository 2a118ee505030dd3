"""Finds the part of a plan that some fields depend on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pipeline_cli.compiler.plan.liveness import needed_before
from pipeline_cli.steps.base import Node


def nodes_for(nodes: Sequence[Node], wanted: Iterable[str]) -> tuple[tuple[Node, ...], frozenset[str]]:
    """The nodes without their work on other fields, and the source's fields that they read."""
    needed = frozenset(wanted)
    kept: list[Node] = []
    for node in reversed(nodes):
        if node.traits.kind == "map":
            if not needed & (node.traits.writes or frozenset()):
                continue
            node = node.narrowed(needed)
        elif node.traits.kind == "expand":
            node = node.narrowed(needed)
        kept.insert(0, node)
        needed = needed_before(node, needed)
    return tuple(kept), needed
