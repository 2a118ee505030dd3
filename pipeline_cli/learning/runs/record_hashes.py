"""Makes a 64-bit hash of each record's content, which its file, format and position do not change.

Run folders keep these hashes, so the way that they are made must stay as it is.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from pipeline_cli.compiler.passes.store_prefix import opened_fields
from pipeline_cli.compiler.plan.dependencies import nodes_for
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.io.tables.hashing import mix_bits
from pipeline_cli.learning.runs.parts import registered_parts
from pipeline_cli.learning.snapshots.file_hashes import FileHashes
from pipeline_cli.learning.supervision.supervision import Supervision
from pipeline_cli.steps.base import Node


def identifying_fields(plan: Plan, supervision: Supervision) -> list[str]:
    """The source's fields behind the features and the target. A file is the same one under any name or label."""
    nodes, fields = _behind(plan, supervision.features)
    opening = [node for node in nodes if _opened(node)]
    if opening:
        # What is read only to find a file is no part of its content.
        rest = nodes_for([node for node in nodes if node not in opening], supervision.features)[1]
        paths = {name for node in opening for name in _opened(node)}
        fields = (fields & rest) - paths - {*supervision.targets}
    else:
        fields = _behind(plan, (*supervision.features, *supervision.targets))[1]
    return sorted(fields & plan.table.fields.keys())


def hash_records(files: FileHashes, plan: Plan, supervision: Supervision, fields: Sequence[str]) -> np.ndarray:
    """One for each of the plan's rows, from these fields and from the files that the features are read from."""
    hashes = np.zeros(len(plan.rows), np.uint64)
    for name in fields:
        hashes = mix_bits(hashes ^ files.of_field(plan.table, name, plan.rows))
    nodes = _behind(plan, supervision.features)[0]
    listed = [(node.traits.opens_from or "", node.before.index[name]) for node in nodes for name in _opened(node)]
    for root, paths in dict.fromkeys(listed):
        hashes = mix_bits(hashes ^ files.of_column(paths(), plan.rows, root))
    for node in nodes:
        for part in registered_parts:
            hashes = part.record_hashes(plan, node, hashes)
    return hashes


def _behind(plan: Plan, wanted: Iterable[str]) -> tuple[tuple[Node, ...], frozenset[str]]:
    return nodes_for([node for node in plan.nodes if not node.step.selects_records], wanted)


def _opened(node: Node) -> list[str]:
    return sorted(name for name in opened_fields(node) if name in node.before.index)
