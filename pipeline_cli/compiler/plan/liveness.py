"""Works out which fields each step must still pass on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pipeline_cli.steps.base import Node


def needed_before(node: Node, needed_after: frozenset[str]) -> frozenset[str]:
    reads = frozenset(node.before.schema.fields) if node.traits.reads is None else node.traits.reads
    return needed_after - (node.traits.writes or frozenset()) | reads


def touches(node: Node, fields: Iterable[str]) -> bool:
    reads, writes = node.traits.reads, node.traits.writes
    return reads is None or writes is None or not (reads | writes).isdisjoint(fields)


def needed_through(nodes: Sequence[Node], wanted: Iterable[str]) -> list[frozenset[str]]:
    """The fields needed before each node, and last those wanted after them all."""
    needed = [frozenset(wanted)]
    for node in reversed(nodes):
        needed.append(needed_before(node, needed[-1]))
    return needed[::-1]
