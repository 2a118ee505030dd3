"""The base class of the steps that make any number of records, the children, of each record, their parent."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import UNBOUNDED, Count, Field
from pipeline_cli.io.store.entries import Draft, Entry
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Column, Dense, Text, looked_up
from pipeline_cli.io.tables.stored import stored_column
from pipeline_cli.io.tables.tensors import serialize
from pipeline_cli.steps.base import Node, Scope, Step, StreamContext, refuse_after_batch, refuse_after_regrouping
from pipeline_cli.steps.blocks import KEY, Block, Record, Stream, length
from pipeline_cli.steps.expansion import Expansion
from pipeline_cli.steps.flow import Flow, LazyColumn
from pipeline_cli.steps.kernels import Kernel, RecordError, RecordFunction, RecordKernel


@dataclass(frozen=True)
class CountingPass:
    """One reading of all the records that can reach a step, in the order of their positions."""

    blocks: Iterator[Block]
    # Is given a bad record's position and what is wrong. It raises PipeError unless the record may be left out.
    reject: Callable[[int, RecordError], None]
    # The most that the step may write.
    most_bytes: int


class Expanding(Step):
    """A step that knows how many children each record has before an epoch begins.

    So the count is exact, and a later `shuffle` permutes all children with none held. A subclass gives:

    - `changed`, with the fields that differ from the parent's, and `traits` of the kind `expand`;
    - `expand`, where the index or the files' headers tell the counts, or else `write_children`;
    - `child`, for any changed field that is not among the expansion's columns.
    """

    effect = "expand"
    # Whether `write_children` keeps all that the children are made of, so that no parent is stored or read again.
    keeps_parents: ClassVar[bool] = False
    # The names of the columns that `place_of_children` gives.
    place_columns: ClassVar[tuple[str, ...]] = ()

    def changed(self, flow: Flow, scope: Scope) -> Flow:
        """The flow with the fields of a child. Raises SpecError if the step does not fit."""
        raise NotImplementedError

    def expand(self, flow: Flow, scope: Scope, store: Store, earlier: Sequence[Node]) -> Expansion | None:
        """The children of the flow's `fit_rows`, or None if the records must be read for that."""
        return None

    def write_children(self, node: Node, reading: CountingPass, draft: Draft) -> dict[str, Any]:
        """Writes the array `counts`, by position, and any columns. Returns `columns`, their names, and `learned`."""
        raise NotImplementedError

    def stored_children(self, entry: Entry, key: str | None) -> Expansion:
        """From what `write_children` wrote."""
        columns = {name: stored_column(entry, name) for name in entry.facts["columns"]}
        return Expansion(entry.arrays["counts"], columns, key, has_read=True, learned=entry.facts.get("learned"))

    def for_counting(self, node: Node) -> Node:
        """The node with only what decides what `write_children` writes. The store's key covers no more."""
        return node

    def arranged(self, stored: Expansion, node: Node, seed: int, store: Store) -> Expansion:
        """The children, from what `stored_children` gave and the options that `for_counting` left out."""
        return stored

    def child(self, node: Node) -> Callable[[Record, int], Record]:
        """A function that gives the changed fields of a parent's child with some number. It may give views."""
        return lambda parent, number: {}

    def for_parents(self, node: Node) -> Step | None:
        """A map that each parent goes through once, before it is stored or held, where the kernel reads its fields."""
        return None

    def place_of_children(self, node: Node, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Columns that tell a reader of predictions where in its parent each of these children lies."""
        return {}

    def copied(self, node: Node) -> Sequence[str]:
        """Those of the fields that it sets in which each child has its parent's value."""
        return ()

    def check_place(self, earlier: Sequence[Node], flow: Flow, scope: Scope) -> None:
        """Raises SpecError unless the earlier steps can give any one record by its key."""
        refuse_after_batch(self, flow)
        refuse_after_regrouping(self, earlier)
        dropping: Node | None = None
        for place, node in enumerate(earlier):
            traits, name = node.traits, node.step.name
            if scope.targets and node.step.futures:
                message = f"a run's forecasts are one for each record of '{name}', so '{self.name}' cannot follow it"
                raise SpecError("invalid-order", message, f"Remove `{self.name}`, or leave out `train`.")
            if traits.kind == "order" and dropping and not traits.sorts_by_key:
                message = f"which records '{name}' gives depends on those that '{dropping.step.name}' leaves out"
                raise _out_of_place(self, f"{message}, so '{self.name}' cannot count them", name)
            if traits.kind == "cache" and any(it.traits.random or not it.traits.pure for it in earlier[:place]):
                raise _out_of_place(self, f"'{self.name}' cannot find single records in this 'cache'", name)
            if traits.kind == "expand" and node.after.count.exact:
                dropping = None
            elif traits.may_drop and node.keep is None:
                dropping = node

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        after, expansion = self.changed(flow, scope), scope.expansion
        if expansion is None:
            count = Count(flow.count.size and UNBOUNDED, exact=flow.count.size == 0)
            return replace(after, count=count, index={}, positions=None, fit_rows=flow.fit_rows[:0], length=None)
        total = expansion.first + len(expansion.parents)
        index = {name: _inherited(column, expansion, total) for name, column in after.index.items()}
        index |= {name: _of_children(column, expansion, total) for name, column in expansion.columns.items()}
        positions = None if scope.reaching is None else expansion.children(scope.reaching)
        # Where the parents were read, those that earlier steps leave out have no children.
        is_sure = flow.positions is not None or expansion.has_read
        after = replace(
            after,
            count=Count(len(positions), is_sure) if positions is not None else _count_of_any(flow, expansion),
            index=index,
            positions=positions if is_sure else None,
            fit_rows=expansion.children(flow.fit_rows),
            earlier=expansion.children(flow.earlier),
            fits_on_index=flow.fits_on_index or expansion.has_read,
            length=total,
            expansions=(*flow.expansions, expansion),
        )
        return after.thinned() if self.traits(flow, scope).may_drop else after

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        """From the parents' keys to their children's."""
        expansion = node.scope.expansion
        assert expansion is not None
        if not len(expansion.parents):
            # An endless stream of parents would be searched for ever.
            return lambda epoch: iter(())
        return lambda epoch: filter(length, ({KEY: expansion.children(block[KEY])} for block in upstream(epoch)))

    def kernel(self, node: Node, seed: int) -> Kernel:
        """Sets the fields that the index lacks, from each child's parent as the earlier steps give it."""
        expansion, (reader,), names, child = node.scope.expansion, node.readers, list(node.written()), self.child(node)
        assert expansion is not None

        def start(keys: np.ndarray) -> RecordFunction:
            parents, numbers = (values.tolist() for values in expansion.origins(keys))

            def run(row: int, record: Record, _: Record) -> None:
                parent = reader.record(parents[row])
                made = child(parent, numbers[row])
                for name in names:
                    record[name] = made[name] if name in made else parent[name]

            return run

        return RecordKernel(start)


def changed_fields(node: Node) -> set[str]:
    """The fields that any node sets, less those that it copies from a parent to its children."""
    return node.written().keys() - (node.step.copied(node) if isinstance(node.step, Expanding) else ())


def records_reaching(earlier: Sequence[Node], flow: Flow) -> np.ndarray | None:
    """The positions that come to a step in every epoch, if no record is dropped by running. None if they vary."""
    if flow.positions is not None or flow.count.size is None:
        return flow.positions
    for node in reversed(earlier):
        if node.traits.kind == "expand" or (node.traits.kind == "order" and not node.traits.sorts_by_key):
            return None
        if (positions := node.before.positions) is not None:
            return np.tile(positions[np.isin(positions, flow.fit_rows)], flow.passes // node.before.passes)
    return None


def _out_of_place(step: Step, message: str, other: str) -> SpecError:
    return SpecError("invalid-order", message, f"Move `{other}` after `{step.name}`.")


def _count_of_any(flow: Flow, expansion: Expansion) -> Count:
    """Where each epoch has other parents, as after a shuffle and a `take`."""
    counts = expansion.counts[flow.fit_rows]
    if not counts.any():
        return Count(0)
    if flow.count.size is None:
        return flow.count
    return Count(flow.count.size * int(counts.max()), flow.count.exact and bool(counts.min() == counts.max()))


def _inherited(column: LazyColumn, expansion: Expansion, total: int) -> LazyColumn:
    return functools.cache(lambda: looked_up(column(), total, expansion.parent_or_own))


def _of_children(column: Column, expansion: Expansion, total: int) -> LazyColumn:
    """Expressions are worked out for all positions, so the earlier ones get the first child's value."""
    if not len(column):
        shape = (1, *column.take(np.zeros(0, np.int64)).shape[1:])
        is_text = isinstance(column, Text)
        column = Text.coded(np.zeros(shape, np.int64), [b""]) if is_text else Dense(np.zeros(shape, np.int64))
    return functools.cache(lambda: looked_up(column, total, lambda rows: np.maximum(rows - expansion.first, 0)))


def as_column(values: Sequence[Any] | np.ndarray, field: Field) -> np.ndarray | Text:
    """Some values of a field, in the form in which a table holds them."""
    if not field.is_static:
        return Text.coded(np.arange(len(values)), [serialize(np.asarray(it, field.array_type)) for it in values])
    array = np.asarray(values, field.array_type).reshape(len(values), *field.sizes)
    return Text.of(array.flat, array.shape) if field.is_text else array
