"""Makes a table in memory of a program's records or columns, with the types that a file of them would have."""

from __future__ import annotations

import dataclasses
import functools
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.fields import Field
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.tables.cells import CellKind, Cells, spelling
from pipeline_cli.io.tables.columns import Column, Dense, Text
from pipeline_cli.io.tables.table import Origins, Table
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.json.records import ExcessKeys, JsonTabulator, Record, keys_left_out
from pipeline_cli.sources.objects.values import JSON_SCALARS, flat_record, object_type_of, plain

# For each row that does not fit its column, a message and a hint.
_Unfit = dict[int, tuple[str, str | None]]
NOT_A_RECORD_HINT = (
    'Give dicts, or name the items of each record under `source`, as in "names": ["image", "label"]. '
    'Whole columns go in one dict, as in {"x": X, "y": y}.'
)


def as_record(item: Any, names: Sequence[str] | None) -> Record:
    """A dict, or a tuple with its `names`, as a flat record. Raises ValueError with the cause."""
    if isinstance(item, tuple | list) and (keys := names or getattr(item, "_fields", None)):
        if len(keys) != len(item):
            raise ValueError(f"it has {len(item)} items, but `names` has {len(keys)}")
        item = dict(zip(keys, item, strict=True))
    if not isinstance(item, Mapping):
        raise ValueError(f"a record should be a dict, but this is of the type {type(item).__name__}")
    try:
        return flat_record(item)
    except TypeError as error:
        raise ValueError(f"a value cannot be read: {error}") from None


def table_of_records(
    items: Sequence[Any], name: str, context: ReadContext, names: Sequence[str] | None = None
) -> Table:
    """Dicts, typed as JSON Lines types them. Arrays keep their own types. Records that do not fit are its faults."""
    records: dict[int, Record | Diagnostic] = {}
    for row, item in enumerate(items, 1):
        try:
            records[row] = as_record(item, names)
        except ValueError as error:
            hint = None if isinstance(item, Mapping) else NOT_A_RECORD_HINT
            records[row] = Diagnostic("bad-row", str(error), name, row, hint=hint)
    tabulator, remarks = ObjectTabulator({}, context, {}), []
    try:
        chunk = tabulator.chunk(0, name, records)
    except ExcessKeys:
        remarks.append(replace(keys_left_out(excess := tabulator.excess_keys(), name), hint=None))
        tabulator = ObjectTabulator({}, context, {}, frozenset(excess))
        chunk = tabulator.chunk(0, name, records)
    remarks += [*tabulator.warnings(), *(left_out_note(key, why, name) for key, why in tabulator.unreadable.items())]
    fields: dict[str, Field] = {}
    columns: dict[str, Column] = {}
    for key, cells in chunk.columns.items():
        if key not in tabulator.unreadable:
            fields[key] = tabulator.object_fields.get(key) or cells.kind.field
            values = cells.stored_as(fields[key])
            columns[key] = values if isinstance(values, Text) else Dense(values)
    length = len(chunk.lines)
    origins = Origins([name], [length], chunk.lines)
    return Table(fields, columns, length, secrets.token_hex(16), origins, faults=chunk.diagnostics, remarks=remarks)


def left_out_note(field: str, cause: str, name: str) -> Diagnostic:
    return Diagnostic("column-left-out", f"'{field}' is left out, since {cause}", name, severity="note")


@dataclass
class ObjectTabulator(JsonTabulator):
    """Takes arrays and objects too."""

    # The fields of the columns that hold objects of an ObjectType, which cells cannot tell.
    object_fields: dict[str, Field] = dataclasses.field(default_factory=dict)
    # Why each of these columns cannot be read at all.
    unreadable: dict[str, str] = dataclasses.field(default_factory=dict)

    def warnings(self) -> Iterator[Diagnostic]:
        hint = "Give numbers alone, with None for a missing one, or else text alone."
        return (replace(warning, hint=hint) for warning in super().warnings())

    def note_types(self, name: str, values: list[Any], file: str, lines: list[int]) -> None:
        # A program means its text as text, even if it looks like numbers.
        self.known_text.add(name)
        super().note_types(name, values, file, lines)

    def cells(self, name: str, values: list[Any]) -> Cells | _Unfit:
        others = [value for value in values if type(value) not in JSON_SCALARS and not isinstance(value, list)]
        if others and name not in self.object_fields and (known := object_type_of(others[0])):
            self.object_fields[name] = known.field(list(filter(known.matches, others)))
        if field := self.object_fields.get(name):
            arrays, unfit = [], _Unfit()
            for row, value in enumerate(values):
                try:
                    arrays.append(object_array(name, value, field))
                except ValueError as error:
                    unfit[row] = str(error), None
            return unfit or _cells_of_arrays(arrays, field)
        if not others:
            return super().cells(name, values)
        if unknown := [value for value in others if not isinstance(value, np.ndarray)]:
            cause = f"it is of the type {type(unknown[0]).__name__}, which is neither text nor numbers"
            if len(unknown) == sum(value is not None for value in values):
                self.unreadable[name] = cause
                return Cells.absent(len(values))
            identities = set(map(id, unknown))
            return {
                row: (f"'{name}' cannot be read: {cause}", None)
                for row, it in enumerate(values)
                if id(it) in identities
            }
        # Only an array with a first dimension has a missing value of its own type, the empty one.
        if len(others) < sum(value is not None or not others[0].ndim for value in values):
            return super().cells(name, [plain(value, in_list=True) for value in values])
        [(rank, _)] = Counter(array.ndim for array in others).most_common(1)
        if odd := [row for row, value in enumerate(values) if value is not None and value.ndim != rank]:
            return {
                row: (f"'{name}' has {values[row].ndim} dimensions, but {rank} in most records", None) for row in odd
            }
        nothing = np.zeros((0, *others[0].shape[1:]))
        arrays = [nothing if value is None else value for value in values]
        shape = tuple(
            sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(it.shape for it in arrays), strict=True)
        )
        dtype = functools.reduce(np.promote_types, {array.dtype for array in others})
        return _cells_of_arrays(arrays, Field(dtype.name, shape))


def object_array(name: str, value: Any, field: Field) -> np.ndarray:
    """A value of a field that holds objects, such as paths or dates. Raises ValueError with the cause."""
    if field.is_text and isinstance(value, str | None):
        return np.array(spelling(value), object)
    if value is None:
        raise ValueError(f"'{name}' is missing here, and this {field.kind.noun} has no missing value")
    known = object_type_of(value)
    if known is None or known.field([value]).kind != field.kind:
        raise ValueError(f"'{name}' is {quoted(value)} here, and no {field.kind.noun} as in other records")
    try:
        return known.array(value, field)
    except (OSError, ValueError) as error:
        raise ValueError(f"'{name}' cannot be read: {error}") from None


def _cells_of_arrays(arrays: list[np.ndarray], field: Field) -> Cells:
    if field.is_text:
        return Cells(Text.of(array.item() for array in arrays), CellKind("text"))
    base: Any = "bool" if field.dtype == "bool" else "int" if field.is_integer else "float"
    return Cells(np.array(arrays) if field.is_static else arrays, CellKind(base, field.shape or (), field.dtype))
