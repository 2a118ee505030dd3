"""The source that stands in a spec for the `data` that a program gives to `load`."""

from __future__ import annotations

import functools
import itertools
import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import PrivateAttr

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError, refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import SPLIT_NAMES, SPLITS
from pipeline_cli.core.wording import alternatives
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.tables.columns import Column, at_rows, digest_column
from pipeline_cli.io.tables.table import Table, at_index
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.objects import hugging_face
from pipeline_cli.sources.objects.columns import Borrowed, has_columns, table_of_columns
from pipeline_cli.sources.objects.labels import unlabelled_warnings, with_named_classes, with_single_labels
from pipeline_cli.sources.objects.options import DataColumn, ObjectSource
from pipeline_cli.sources.objects.sequences import Part, SequenceReader
from pipeline_cli.sources.objects.splits import joined
from pipeline_cli.sources.objects.streams import is_stream, table_of_streams
from pipeline_cli.sources.objects.tables import left_out_note, table_of_records
from pipeline_cli.sources.reading.dates import with_dates
from pipeline_cli.sources.reading.declared import check_present
from pipeline_cli.steps.blocks import KEY, OK

# What messages call it, in the place of a file's name.
_NAME = "data"
# Fields that the engine keeps for itself. WebDataset's records have the first.
_RESERVED = (KEY, OK)
# Items of a tuple that may be whole columns: features, targets and weights.
_MOST_IN_TUPLE = 3
# Rows of a large array that stand for all. Another order changes nearly every one.
_ROWS_HASHED = 16


class Data(ObjectSource):
    """A program's own objects. A spec gives these options as a `source` with no `type`."""

    type: Literal["data"] = "data"

    _data: Any = PrivateAttr()
    _returned_by: str | None = PrivateAttr(None)

    @classmethod
    def of(cls, data: Any, options: Mapping[str, Any], returned_by: str | None = None) -> Data:
        """`returned_by` names the function of a `python` source, whose data may also be an iterable."""
        source = cls.model_validate(options)
        source._data, source._returned_by = data, returned_by
        return source

    @property
    def _name(self) -> str:
        return f"{self._returned_by}()" if self._returned_by else _NAME

    def read_table(self, context: ReadContext) -> Table:
        parts = _parts(self._data, self._name, takes_streams=bool(self._returned_by))
        has_streams = any(is_stream(part.records) and not has_columns(part.records) for part in parts.values())
        is_lazy = any(not (has_columns(it.records) or isinstance(it.records, list | tuple)) for it in parts.values())
        for part in parts.values():
            if is_lazy and has_columns(part.records):
                message = "this is a table, but another split is a data set"
                raise refusal("invalid-value", message, part.name, hint="Give all splits in the same way.")
        if has_streams or (is_lazy and context.is_part):
            table = self._read_once(parts, context)
        else:
            # The records are in memory already, and may be meant to stay there.
            context = replace(context, store=replace(context.store, budget=0))
            table = self._read_lazily(parts, context) if is_lazy else self._read_whole(parts, context)
            table = replace(table, is_in_memory=True)
        for name in table.fields.keys() & _RESERVED:
            note = left_out_note(name, "pipe uses that name", self._name)
            table = replace(table.minus(name), remarks=[*table.remarks, note])
        splits = table.splits if _is_by_split(self._data) else None
        unused = [_unused_split(self._name, key) for key in self._data if key not in SPLIT_NAMES] if splits else []
        remarks = [*table.remarks, *unused, *unlabelled_warnings(table.fields, parts)]
        return replace(table, splits=splits, remarks=remarks, inputs=())

    def _read_once(self, parts: dict[str, Part], context: ReadContext) -> Table:
        self._refuse_declared_types()
        table = table_of_streams(parts, self.names, context)
        if not table.length:
            raise PipeError(table.faults[0]) if table.faults else _no_records(self._name)
        table = with_single_labels(table, context.labels)
        indexed = [part for part in parts.values() if not is_stream(part.records)]
        table = replace(table, fields=with_named_classes(table.fields, indexed, self.names or ()))
        return self._with_dates(table, context)

    def _refuse_declared_types(self) -> None:
        for name, column in self.columns.items():
            if column.dtype != "date" or column.shape is not None:
                message = "this data has its own types, so only a date can be declared"
                raise SpecError("invalid-value", message, "Change a type with the step `cast`.", ("columns", name))

    def _with_dates(self, table: Table, context: ReadContext) -> Table:
        check_present(self.columns, table.fields, "data")
        return with_dates(table, self.columns, context)

    def _read_whole(self, parts: dict[str, Part], context: ReadContext) -> Table:
        self._refuse_declared_types()
        try:
            tables = {split: self._table_of(part, context) for split, part in parts.items()}
        except PipeError as error:
            raise PipeError(*map(at_index, error.diagnostics)) from None
        if not any(table.length for table in tables.values()):
            faults = [fault for table in tables.values() for fault in table.faults]
            raise PipeError(faults[0]) if faults else _no_records(self._name)
        borrowed = {name for table in tables.values() for name, it in table.columns.items() if isinstance(it, Borrowed)}
        table = joined(tables, [part.name for part in parts.values()])
        table = self._with_dates(replace(table, is_in_memory=True), context)
        content = digest(
            [(name, repr(it), _digest_of(table.columns[name], name in borrowed)) for name, it in table.fields.items()]
        )
        key = secrets.token_hex(16) if borrowed else content
        return replace(table, key=key, content_hash=content, may_change=bool(borrowed))

    def _table_of(self, part: Part, context: ReadContext) -> Table:
        if has_columns(part.records):
            table = table_of_columns(part.records, part.name, context, list(self.columns))
        else:
            table = table_of_records(part.records, part.name, context, self.names)
        table = with_single_labels(table, context.labels)
        return replace(table, faults=list(map(at_index, table.faults)), remarks=list(map(at_index, table.remarks)))

    def _read_lazily(self, parts: dict[str, Part], context: ReadContext) -> Table:
        if not any(len(part.records) for part in parts.values()):
            raise _no_records(self._name)
        if self.constants:
            raise SpecError(
                "invalid-value", "a data set takes no `constants`", "Add a field with `map`.", ("constants",)
            )

        def settle(fields: dict[str, Field]) -> dict[str, Field]:
            for part in parts.values():
                if hugging_face.is_plain_dataset(part.records):
                    fields = {name: hugging_face.widened(part.records, name, field) for name, field in fields.items()}
            fields = fields | {
                name: replace(it, shape=())
                for name, it in fields.items()
                if name in context.labels and it.shape == (1,)
            }
            fields = with_named_classes(fields, parts.values(), self.names or ())
            return fields | {name: _as_declared(name, it, fields.get(name)) for name, it in self.columns.items()}

        if self.thread_safe:
            parts = {split: replace(part, is_thread_safe=True) for split, part in parts.items()}
        return replace(SequenceReader(parts, self.names, context).table(settle), may_change=True)


def _no_records(name: str) -> PipeError:
    return refusal("empty-dataset", "there are no records", name)


def _digest_of(column: Column, is_borrowed: bool) -> str:
    """Of an array that is not copied, only some rows are read, since it may be a large memory map."""
    if is_borrowed and len(column) > _ROWS_HASHED:
        column = at_rows(column, np.linspace(0, len(column) - 1, _ROWS_HASHED).astype(np.int64))
    return digest_column(column)


def _unused_split(name: str, key: Any) -> Diagnostic:
    message, hint = f"'{key}' is not a split, and is left out", alternatives(str(key), SPLITS, "splits")
    return Diagnostic("unused-split", message, f'{name}["{key}"]', hint=hint, severity="warning")


def _as_declared(name: str, column: DataColumn, seen: Field | None) -> Field:
    if column.dtype == "date" or column.default is not None:
        message = "a data set's field takes only a `dtype` of numbers or text, and a `shape`"
        raise SpecError("invalid-value", message, "Give dates as `datetime` objects.", ("columns", name))
    if seen is None and column.dtype is None:
        raise SpecError("unknown-field", f"no sampled record has '{name}'", "Give its `dtype` too.", ("columns", name))
    seen = seen or Field()
    return replace(
        seen, dtype=column.dtype or seen.dtype, shape=seen.shape if column.shape is None else tuple(column.shape)
    )


def _is_by_split(data: Any) -> bool:
    """Tells a mapping of splits from one of columns, which may well be named `train` or `test`."""

    def may_be_split(key: Any, value: Any) -> bool:
        if has_columns(value):
            return True
        if hasattr(value, "__array__") or isinstance(value, str | bytes | range):
            return False
        if not _is_sequence(value):
            return key in SPLIT_NAMES or (is_stream(value) and not SPLIT_NAMES.keys().isdisjoint(data))
        # A data set is not read here if its key tells enough.
        is_named = key in SPLIT_NAMES and (not isinstance(value, list | tuple) or _is_tuple_of_columns(value))
        return is_named or hugging_face.is_dataset(value) or not len(value) or isinstance(value[0], Mapping | tuple)

    if not isinstance(data, Mapping) or not all(itertools.starmap(may_be_split, data.items())):
        return False
    # Under other keys, lists of dicts and mappings are nested columns.
    return any(key in SPLIT_NAMES or not isinstance(value, list | tuple | Mapping) for key, value in data.items())


def _is_tuple_of_columns(value: Any) -> bool:
    """Whether it is like (X, y), as scikit-learn and Keras take their data."""
    if not isinstance(value, list | tuple) or not 0 < len(value) <= _MOST_IN_TUPLE:
        return False
    arrays = [it for it in value if not isinstance(it, list)]
    return bool(arrays) and all(hasattr(it, "__array__") and len(getattr(it, "shape", ())) for it in arrays)


def _is_sequence(value: Any) -> bool:
    is_indexed = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    return is_indexed and not isinstance(value, str | bytes) and not hasattr(value, "__array__")


def _parts(data: Any, name: str, *, takes_streams: bool) -> dict[str, Part]:
    """By split, in the order in which a file source has them."""
    if not _is_by_split(data):
        return {"train": _part(name, data, takes_streams)}
    parts: dict[str, Part] = {}
    for key, records in data.items():
        if key not in SPLIT_NAMES and data.keys() & SPLIT_NAMES.keys():
            continue
        if (split := SPLIT_NAMES.get(key)) is None or split in parts:
            message = (
                f"'{key}' is not a split" if split is None else f"{parts[split].name} is the {split} split already"
            )
            raise refusal("unknown-split", message, f'{name}["{key}"]', hint=alternatives(key, SPLITS, "splits"))
        parts[split] = _part(f'{name}["{key}"]', records, takes_streams)
    return {split: parts[split] for split in SPLITS if split in parts}


def _part(name: str, records: Any, takes_streams: bool) -> Part:
    if hugging_face.is_plain_dataset(records):
        return Part(name, records, True, functools.partial(hugging_face.with_columns, records))
    if _is_tuple_of_columns(records):
        message = f"this {type(records).__name__} holds arrays with no names"
        raise refusal("invalid-value", message, name, hint='Name them, as in {"x": X, "y": y}, or give one DataFrame.')
    if has_columns(records) or (takes_streams if is_stream(records) else _is_sequence(records)):
        return Part(name, records)
    hint = "Records are read by position, so make a list of a stream. A file is named under `source`."
    if takes_streams:
        hint = "The function should return the records, or yield them."
    if hasattr(records, "__array__"):
        hint = 'Give an array a name, as in {"x": array}.'
    message = f"this {type(records).__name__} is no table, dict of columns or sequence of dicts"
    raise refusal("invalid-value", message, name, hint=hint)
