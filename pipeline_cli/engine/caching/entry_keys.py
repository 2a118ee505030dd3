"""Makes the key under which the store holds the result of some steps, from all that decides that result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.compiler.passes.store_prefix import opened_fields
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.io.locations.access import stamp_files
from pipeline_cli.io.store.entries import FORMAT_VERSION
from pipeline_cli.io.store.fingerprints import digest, library_versions
from pipeline_cli.io.tables.columns import Column, digest_column
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.computed.imported_code import plugin_state
from pipeline_cli.steps.decode import path_of

_LIBRARIES = ("numpy", "opencv-python-headless", "pillow", "pipeline-cli", "tensorflow")


@dataclass(frozen=True)
class PathColumn:
    """A column of paths, and the folder that they start from."""

    column: Column
    root: str | None
    # False for text that a function merely might open. That is never fetched, or any link in a table would be.
    is_certain: bool

    def addresses(self, paths: Iterable[bytes]) -> list[str]:
        # No file has a NUL in its name, so a link counts as a file that does not exist.
        return [path_of(self.root, path if self.is_certain or b"://" not in path else b"\0") for path in paths]

    def stamp(self, rows: np.ndarray) -> str:
        """A key for the names and states of the files in these rows."""
        return stamp_files(self.addresses(dict.fromkeys(self.column.take(rows).flat)))


def steps_key(plan: Plan, nodes: Sequence[Node], fields: Iterable[str]) -> str:
    """Covers the table, the steps, their plugins and the types that they write, but not the files that they open."""
    steps = [(node.step.fingerprint(), node.scope.learned, node.scope.skip_errors, node.after.batch) for node in nodes]
    types = [{name: str(field) for name, field in node.written().items()} for node in nodes]
    seed = [plan.seed, [node.id for node in nodes]] if any(node.traits.random for node in nodes) else None
    looked_up = [digest_column(node.before.index[name]()) for node in nodes for name in sorted(node.traits.looks_up)]
    versions = library_versions(*_LIBRARIES)
    plugins = [state for node in nodes if (state := plugin_state(node.step))]
    return digest(FORMAT_VERSION, versions, plan.table.key, steps, types, seed, sorted(fields), *looked_up, *plugins)


def steps_label(plan: Plan, nodes: Sequence[Node]) -> str:
    return f"'{plan.name}' after {' + '.join(node.step.name for node in nodes) or 'reading'}"


def path_columns(nodes: Sequence[Node]) -> list[PathColumn]:
    return [
        PathColumn(node.before.index[name](), node.traits.opens_from, name in opened_fields(node))
        for node in nodes
        for name in _may_name_files(node)
        if name in node.before.index
    ]


def _may_name_files(node: Node) -> list[str]:
    """A function may open whatever text it is given."""
    fields, traits = node.before.schema.fields, node.traits
    given = [name for name in fields if traits.takes == "element" and (traits.reads is None or name in traits.reads)]
    texts = [name for name in given if fields[name].is_text and fields[name].is_static and fields[name].kind != BYTES]
    return list(dict.fromkeys([*opened_fields(node), *texts]))
