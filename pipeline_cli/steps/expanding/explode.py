"""The step that gives a record for each item of a list."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import UNKNOWN, Field
from pipeline_cli.core.options import Names, option
from pipeline_cli.core.wording import counted
from pipeline_cli.io.store.entries import FORMAT_VERSION, Draft
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Column, Dense, Text, digest_column, looked_up
from pipeline_cli.io.tables.stored import ColumnWriter
from pipeline_cli.steps.base import Node, Scope, Traits
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block, Record, values_at
from pipeline_cli.steps.expanding.base import CountingPass, Expanding, as_column
from pipeline_cli.steps.expansion import Expansion
from pipeline_cli.steps.fields.fitting import Gathered
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordError

# Lists that are taken from the index at once. Each may be long.
_LISTS_AT_ONCE = 2**10


class Explode(Expanding):
    """One record for each item of a list, with the other fields repeated. An empty list gives none.

    Any array is a list of its rows, so a clip gives its frames, which later steps treat as images. One box, or one of a
    stack of masks, still follows its image. A list of paths can be exploded and then decoded, and the store keeps the
    result.
    """

    name = "explode"
    main = "fields"

    fields: Names = option(
        "The list. Several lists of one length, such as words and their tags, go together.", min_length=1
    )

    def _lists(self, flow: Flow) -> dict[str, Field]:
        lists = {name: flow.schema.need(name, ("fields", number)) for number, name in enumerate(self.fields)}
        for number, (name, field) in enumerate(lists.items()):
            if field.shape == ():
                hint = "`flat_map` can cut a text into parts." if field.is_text else None
                raise SpecError("invalid-value", f"'{name}' is {field}, not a list", hint, ("fields", number))
        if len({field.shape[0] for field in lists.values() if field.shape} - {None}) > 1:
            found = ", ".join(f"{name} is {field}" for name, field in lists.items())
            raise SpecError("shape-mismatch", f"the lists should have one length, but {found}", at=("fields",))
        return lists

    def _items(self, flow: Flow) -> dict[str, Field]:
        return {name: _item_of(field) for name, field in self._lists(flow).items()}

    def changed(self, flow: Flow, scope: Scope) -> Flow:
        index = {name: column for name, column in flow.index.items() if name not in self.fields}
        return replace(flow, schema=flow.schema.plus(self._items(flow)), index=index)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("expand", frozenset(self.fields), frozenset(self.fields))

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        return self.model_copy(update={"fields": [name for name in self.fields if name in wanted] or self.fields[:1]})

    def lineage(self, node: Node) -> Mapping[str, frozenset[str]]:
        return {name: frozenset([name]) for name in self.fields}

    def expand(self, flow: Flow, scope: Scope, store: Store, earlier: Sequence[Node]) -> Expansion | None:
        lists, rows = self._lists(flow), np.sort(flow.fit_rows)
        lengths = {field.shape[0] if field.shape else None for field in lists.values()}
        if None not in lengths:
            counts = np.zeros(flow.length or 0, np.int64)
            counts[rows] = size = lengths.pop() or 0
            indexed = [name for name, field in lists.items() if name in flow.index and field.is_static]
            return Expansion(counts, {name: _items_in_place(flow.index[name](), rows, size) for name in indexed})
        # The engine leaves bad records out, and notes them.
        if not lists.keys() <= flow.index.keys() or (scope.skip_errors and len(lists) > 1):
            return None
        columns = {name: flow.index[name]() for name in lists}
        key = digest(
            FORMAT_VERSION, self.name, list(lists), list(map(digest_column, columns.values())), digest_array(rows)
        )

        def blocks() -> Iterator[Block]:
            for start in range(0, len(rows), _LISTS_AT_ONCE):
                part = rows[start : start + _LISTS_AT_ONCE]
                yield {KEY: part} | {name: values_at(column, lists[name], part) for name, column in columns.items()}

        label = f"the items of '{self.fields[0]}'"
        entry = store.remember(key, label, lambda draft: self._write(flow, blocks(), _refuse, draft))
        return replace(self.stored_children(entry, key), has_read=False)

    def write_children(self, node: Node, reading: CountingPass, draft: Draft) -> dict[str, Any]:
        return self._write(node.before, reading.blocks, reading.reject, draft)

    def _write(
        self, flow: Flow, blocks: Iterator[Block], reject: Callable[[int, RecordError], None], draft: Draft
    ) -> dict[str, Any]:
        items, writer, counts = self._items(flow), ColumnWriter(draft), np.zeros(flow.length or 0, np.int64)
        for name, field in items.items():
            writer.append(name, as_column([], field))
        for block in blocks:
            positions = block[KEY] & POSITION_MASK
            lengths = np.array([list(map(len, block[name])) for name in items])
            is_even = (lengths == lengths[0]).all(0)
            for row in np.flatnonzero(~is_even):
                found = ", ".join(
                    f"'{name}' has {counted(n, 'item')}" for name, n in zip(items, lengths[:, row], strict=True)
                )
                reject(
                    int(positions[row]),
                    RecordError(f"'explode' needs lists of one length, but {found}", "shape-mismatch"),
                )
            counts[positions] = np.where(is_even, lengths[0], 0)
            if not len(rows := np.flatnonzero(counts[positions])):
                continue
            for name, field in items.items():
                lists = [block[name][row] for row in rows]
                values = np.concatenate(lists) if field.is_static else [item for it in lists for item in it]
                writer.append(name, as_column(values, field))
        draft.append("counts", counts)
        return {"columns": list(items)}

    def child(self, node: Node) -> Callable[[Record, int], Record]:
        names = [name for name in self.fields if name in node.written()]
        return lambda parent, number: {name: parent[name][number] for name in names}


def _item_of(field: Field) -> Field:
    if field.shape is None:
        return UNKNOWN
    kind, shape = field.kind.of_item(field.shape), field.shape[1:]
    if not shape and (field.one_hot or field.multi_hot):
        field = replace(field, classes=None, one_hot=False, multi_hot=False)
    return replace(field, shape=shape, kind=kind, over_rows=False)


def _items_in_place(column: Column, rows: np.ndarray, size: int) -> Column:
    """The items of lists that all have one size. Lists that are held are not copied, since each may be large."""
    if isinstance(column, Text):
        return column.recoded(column.codes[rows].reshape(len(rows) * size, *column.codes.shape[2:]))
    parts = [column.whole()] if isinstance(column, Gathered) else column.parts
    items = Dense(*(it.reshape(len(it) * size, *it.shape[2:]) for it in parts), dtype=column.dtype.name)
    return looked_up(items, len(rows) * size, lambda numbers: rows[numbers // size] * size + numbers % size)


def _refuse(position: int, error: RecordError) -> None:
    error.key = position
    raise error
