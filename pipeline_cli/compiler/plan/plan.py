"""The plan: everything that is known, before any record is read, about how one split will run."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.fields import Field
from pipeline_cli.io.store.fingerprints import digest_array
from pipeline_cli.io.tables.table import Table
from pipeline_cli.steps.base import Node, Step
from pipeline_cli.steps.duplicates.dedupe import Dedupe
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.mixing.mix_parts import MixParts, Mixture

# Records in a block, for a plan that has not been optimised.
_PLAIN_BLOCK = 256


@dataclass(frozen=True)
class PendingStep:
    """A step that must learn something by running before the plan is whole."""

    step: Step
    # The key under which `Planner.learn` keeps what it finds.
    key: str
    number: int | None
    nodes_before: tuple[Node, ...]
    flow: Flow
    # For a step that has to count its children: its node so far.
    expanding: Node | None = None
    # The part of a mix that has the step, in whose own plan it is pending.
    part: str | None = None
    # For `dedupe`: the steps before it, with which the held-out splits are planned up to the same place.
    steps_before: Sequence[ListedStep] = ()


@dataclass(frozen=True, eq=False)
class Plan:
    """One split's steps as a chain of nodes, from the stream that the `source` gives to the `result`.

    The planner makes it, each pass of the optimiser gives a changed copy, and the engine runs it.
    """

    name: str
    split: str
    seed: int
    table: Table
    # The split's positions in the table.
    rows: np.ndarray
    source: Flow
    nodes: tuple[Node, ...]
    result: Flow
    pending: PendingStep | None = None
    # Files that an audit found bad, and that the plan leaves out, by position.
    left_out: tuple[tuple[int, Diagnostic], ...] = ()
    # The bytes that the store may hold; 0 if it is off.
    store_budget: int = 0
    # Whether the first steps run on workers of the tf.data service.
    on_service: bool = False
    # If it is given, these positions come, each once, in place of the split's.
    only: np.ndarray | None = None
    # For a mix, each part's own plan, by its name. The first node stands for them all.
    parts: Mapping[str, Plan] = dataclasses.field(default_factory=dict)
    # By a node's id, the plans from which its kernel reads records.
    upstream: Mapping[str, tuple[Plan, ...]] = dataclasses.field(default_factory=dict)
    # Set by a pass: the node whose children the table holds. They come in the order that its upstream plan gives,
    # or for a mix in that of its shares.
    expanded_by: Node | None = None

    # Passes fill in the rest, and move some of `nodes` to other stages. The positions of records go through
    # `on_positions`. The records are then read and go through `stored`, or come from the store. They then go through
    # `nodes`, and in training last through `on_device`.
    on_positions: tuple[Node, ...] = ()
    stored: tuple[Node, ...] = ()
    # The share of the records that one pass adds to the store.
    stored_share: float = 1.0
    on_device: tuple[Node, ...] = ()
    # The source's fields to read; None for all.
    fields: frozenset[str] | None = None
    # The most records that are worked on at once.
    block: int = _PLAIN_BLOCK
    # Whether neighbouring maps run as one function.
    fused: bool = False
    # Whether it runs on several threads, and reads ahead.
    threaded: bool = False
    # A sentence for each change that a pass made, which `pipe explain` prints.
    rewrites: tuple[str, ...] = ()

    def rewritten(self, reason: str, **changes: Any) -> Plan:
        return replace(self, rewrites=(*self.rewrites, reason), **changes)

    @property
    def mixture(self) -> Mixture:
        """What is known of a mix, in a plan that no pass has changed. It has no parts until they are counted."""
        first = self.nodes[0].step if self.nodes else None
        return first.mixture if isinstance(first, MixParts) else Mixture()

    @property
    def source_rows(self) -> np.ndarray:
        """The source's records that the steps keep, as far as the index tells, up to a step that expands them."""
        nodes = self.nodes[1:] if self.parts else self.nodes
        flow = next((node.before for node in nodes if node.traits.kind == "expand"), self.result)
        if not self.parts or (flow.length is not None and not flow.expansions):
            return flow.fit_rows
        firsts = np.cumsum([0, *(part.table.length for part in self.parts.values())])
        rows = [first + part.source_rows for first, part in zip(firsts, self.parts.values(), strict=False)]
        return np.sort(np.concatenate(rows))

    @property
    def is_uncounted(self) -> bool:
        """Whether a step has yet to read records to count its children, or to find the repeats among them."""
        return self.awaits_repeats or any(it.traits.kind == "expand" and it.after.length is None for it in self.nodes)

    @property
    def awaits_repeats(self) -> bool:
        """Whether a `dedupe` still lets every record pass, since the engine has yet to compare them."""
        is_waiting = any(isinstance(node.step, Dedupe) and not node.step.is_answered for node in self.nodes)
        return is_waiting or any(part.awaits_repeats for part in self.parts.values())

    @property
    def filters_by_running(self) -> bool:
        return any(node.filters_by_running for node in self.nodes)

    @property
    def has_cache(self) -> bool:
        return any(node.traits.kind == "cache" for node in self.nodes)

    @property
    def filling_passes(self) -> int:
        """How many passes of an optimised plan fill an empty store or cache, and so are slower than later ones."""
        own = round(1 / self.stored_share) if self.stored else int(self.has_cache)
        return max([own, *(plan.filling_passes for plans in self.upstream.values() for plan in plans)])

    @property
    def fields_read(self) -> dict[str, Field]:
        """Those that come from the table's columns. If it has a `fetch`, the first node reads them all instead."""
        if self.table.fetch:
            return {}
        return {name: it for name, it in self.table.fields.items() if self.fields is None or name in self.fields}

    def locally(self) -> Plan:
        return replace(self, on_service=False)

    def without_store(self) -> Plan:
        return replace(self, store_budget=0)


def index_identity(node: Node) -> object:
    """What decides the columns that the index has after the node."""
    if node.scope.expansion:
        return [node.step.name, sorted(node.written()), node.scope.expansion.key]
    if node.traits.kind != "expand" and not node.written().keys() & node.after.index.keys():
        return None
    neighbours = [digest_array(node.before.fit_rows)] if node.traits.looks_up else []
    return [node.step.fingerprint(), node.scope.learned, *neighbours]
