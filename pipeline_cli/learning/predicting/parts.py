"""Tells which of the source's records a prediction is for, and for which part of it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.io.tables.columns import looked_up
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.tasks.base import Cells
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.expanding.base import Expanding, changed_fields

# The column that numbers a record's parts, from 1.
PART = "part"


def part_columns(nodes: Sequence[Node]) -> list[str]:
    """The names of the columns that tell apart the records which these expanding nodes make of one."""
    if not nodes:
        return []
    return [PART, *(nodes[-1].step.place_columns if isinstance(nodes[-1].step, Expanding) else ())]


def fields_of_parts(nodes: Sequence[Node], source_fields: Collection[str]) -> frozenset[str]:
    """Those that these expanding nodes set for each part. One that they only pass on is still the source's."""
    written = {name for node in nodes for name in node.written()}
    return frozenset(written.difference(source_fields).union(*map(changed_fields, nodes)))


@dataclass(frozen=True, eq=False)
class Parts:
    """The records that steps such as `explode` and `tile` make of a table's. With no such `nodes`, the table's own."""

    source: Table
    nodes: Sequence[Node] = ()
    # How many bad records were left out in counting the parts.
    left_out: int = 0

    @classmethod
    def of(cls, plan: Plan, *, is_joined: bool = False) -> Parts:
        """With `is_joined`, the parts that the last such step makes are put together again."""
        # A mix is among them if a step in one of its parts is.
        nodes = [node for node in plan.nodes if node.traits.kind == "expand" and node.after.expansions]
        nodes = nodes[:-1] if is_joined else nodes
        return cls(plan.table, nodes, sum(len(it.after.expansions[-1].left_out) for it in nodes))

    @property
    def count(self) -> int:
        """How many should get a prediction."""
        return len(self._positions) + self.left_out

    @functools.cached_property
    def _positions(self) -> np.ndarray:
        """Those of the parts. Those of one record follow each other."""
        if not self.nodes:
            return np.arange(self.source.length)
        expansion = self.nodes[-1].after.expansions[-1]
        return expansion.first + np.arange(len(expansion.parents))

    @functools.cached_property
    def _sources(self) -> np.ndarray:
        return self.sources(self._positions)

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        """The position of each record's first part."""
        return self._positions[np.diff(self._sources, prepend=-1) != 0]

    def sources(self, positions: np.ndarray) -> np.ndarray:
        """The positions in the table of the records that these are parts of."""
        return self.source.source_positions(positions)

    @functools.cached_property
    def in_order(self) -> np.ndarray:
        """The position of each part, with that of a record that has no parts in its place among them."""
        if not self.nodes:
            return self._positions
        positions = np.concatenate([np.setdiff1d(np.arange(self.source.length), self._sources), self._positions])
        return positions[np.argsort(self.sources(positions), kind="stable")]

    @functools.cached_property
    def _rows(self) -> np.ndarray:
        """Each part's place in that order."""
        return np.flatnonzero(self.in_order >= self._positions[0])

    def rows_up_to(self, position: int) -> int:
        """How many of `in_order` there are up to this part and with it."""
        return int(self._rows[position - self._positions[0]] if self.nodes else position) + 1

    @property
    def column_names(self) -> list[str]:
        return part_columns(self.nodes)

    def columns(self, positions: np.ndarray) -> dict[str, Cells]:
        """What tells a record's parts apart. A position that is no part's gets empty cells."""
        if not self.nodes:
            return {}
        node, first = self.nodes[-1], self.nodes[-1].after.expansions[-1].first
        is_part = positions >= first
        parts = positions[is_part]
        numbers = parts - self._starts[np.searchsorted(self._starts, parts, "right") - 1] + 1
        places = node.step.place_of_children(node, parts) if isinstance(node.step, Expanding) else {}
        columns: dict[str, Cells] = {}
        for name, values in {PART: numbers, **places}.items():
            cells = np.full(len(positions), None)
            cells[is_part] = values.tolist()
            columns[name] = cells.tolist()
        return columns

    @functools.cached_property
    def own_fields(self) -> frozenset[str]:
        """The fields that the steps set for each part, and whose values are known with no step run."""
        written = fields_of_parts(self.nodes, self.source.fields)
        return written & frozenset(self.nodes[-1].after.index) if self.nodes else written

    @functools.cached_property
    def table(self) -> Table:
        """With a row for any position: the part's `own_fields`, and the other fields of its record."""
        if not self.nodes:
            return self.source
        flow = self.nodes[-1].after
        columns = {name: looked_up(it, flow.length or 0, self.sources) for name, it in self.source.columns.items()}
        table = replace(self.source, columns=columns, length=flow.length or 0)
        for name in sorted(self.own_fields):
            table = table.plus(name, flow.schema.fields[name], flow.index[name]())
        return table
