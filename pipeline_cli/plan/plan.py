from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline_cli.diagnostics import Diagnostic
from pipeline_cli.tables.table import Table
from pipeline_cli.transforms.base import Node, Step
from pipeline_cli.transforms.flow import Flow

PLAIN_BLOCK = 256


@dataclass(frozen=True)
class Pending:
    """A step that must learn something from the graph before the plan can be lowered."""

    step: Step
    key: str
    number: int | None
    nodes_before: tuple[Node, ...]
    flow: Flow


@dataclass(frozen=True, eq=False)
class Plan:
    name: str
    split: str
    seed: int
    table: Table
    # The split's positions in the table.
    rows: np.ndarray
    source: Flow
    nodes: tuple[Node, ...]
    result: Flow
    pending: Pending | None = None
    # Files that an audit found bad, and that the plan leaves out, by position.
    left_out: tuple[tuple[int, Diagnostic], ...] = ()
    # The bytes that the store may hold; 0 if it is off.
    store_budget: int = 0

    # Passes fill in the rest. Records go through `on_positions`, are read, go through `stored`
    # (or come from the store), then through `nodes`, and in training last through `on_device`.
    on_positions: tuple[Node, ...] = ()
    stored: tuple[Node, ...] = ()
    on_device: tuple[Node, ...] = ()
    # The source's fields to read; None for all.
    fields: frozenset[str] | None = None
    block: int = PLAIN_BLOCK
    rewrites: tuple[str, ...] = ()

    def rewritten(self, reason: str, **changes: Any) -> Plan:
        return replace(self, rewrites=(*self.rewrites, reason), **changes)

    @property
    def filters_by_running(self) -> bool:
        return any(node.filters_by_running for node in self.nodes)

    def without_store(self) -> Plan:
        return replace(self, store_budget=0)
