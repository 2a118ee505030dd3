"""Finds the records in one JSON value: a list, a list in a wrapper, or a layout of pandas' `to_json`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pipeline_cli.core.wording import alternatives, counted, listing, quoted

Orient = Literal["records", "values", "columns", "index", "split", "table", "lines"]
_WHOLE = re.compile(r"-?\d+(\.0)?")
_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_UNNAMED_LEVEL = re.compile(r"index|level_\d+")
_DEEPEST_WRAPPER = 8
_NEEDS = {
    "records": "a list",
    "values": "a list",
    "columns": "an object that holds only objects, or only lists",
    "index": "an object that holds only objects, or only lists",
    "split": "an object with the list 'data', and 'columns' or 'name'",
    "table": "an object with 'schema' and 'data'",
}


class UnclearLayout(Exception):
    """The value holds no records, or could hold them in several ways."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        self.message, self.hint = message, hint


@dataclass(frozen=True)
class Rows:
    """The records that were found in one JSON value."""

    # An object for each record, or else the cause why it is none.
    records: Iterable[dict[str, Any] | str]
    # The row labels, where the layout keeps them apart from the columns.
    labels: Sequence[Any] = ()
    # Columns that the file itself declares to be text.
    text: Collection[str] = ()
    note: str | None = None


def inside(value: Any, key: str) -> Any:
    """The value under a key, whose dots may lead through objects."""
    rest = key
    while isinstance(value, dict):
        if rest in value:
            return value[rest]
        if (outer := next((name for name in value if rest.startswith(f"{name}.")), None)) is None:
            raise UnclearLayout(f"there is no key '{key}'", alternatives(rest.partition(".")[0], value, "keys"))
        value, rest = value[outer], rest[len(outer) + 1 :]
    raise UnclearLayout(f"there is no key '{key}' in {quoted(value)}", "Mend or remove `records`.")


def wrapped_lists(value: Any, prefix: str = "") -> dict[str, list[Any]]:
    """The lists of objects within an object, by dotted key, the longest first."""
    found: dict[str, list[Any]] = {}
    if isinstance(value, dict) and prefix.count(".") < _DEEPEST_WRAPPER:
        for key, inner in value.items():
            if isinstance(inner, list) and inner and isinstance(inner[0], dict):
                found[prefix + key] = inner
            elif isinstance(inner, dict):
                found |= wrapped_lists(inner, f"{prefix}{key}.")
    return dict(sorted(found.items(), key=lambda item: -len(item[1])))


def evident_orient(value: Any) -> Orient | None:
    """The layout, where the value can hardly be a single record."""
    if isinstance(value, list):
        return "records"
    if _is_table(value):
        return "table"
    if _is_split(value) and value.keys() <= {"columns", "name", "index", "data"}:
        return "split"
    if _is_grid(value):
        outer, inner = value.keys(), next(iter(value.values())).keys()
        if _are_row_numbers(outer) or _are_row_numbers(inner):
            return _by_types(value) or _by_labels(outer, inner)
    return None


def may_be_several(value: Any) -> bool:
    """Whether an object has the look of a table or of a wrapper."""
    return _is_grid(value) or _is_lists(value) or _is_series(value) or bool(wrapped_lists(value))


def find_orient(value: Any, known: Collection[str]) -> Orient:
    """`known` holds names that are sure to be columns. A single record is `lines`."""
    if isinstance(value, list):
        return "records"
    if not isinstance(value, dict):
        raise UnclearLayout(f"there should be a list or an object, but there is {quoted(value)}")
    if _holds_only(value, dict) and known and not _is_table(value):
        outer, inner = value.keys() & known, next(iter(value.values())).keys() & known
        if bool(outer) != bool(inner):
            return "columns" if outer else "index"
    if orient := evident_orient(value):
        return orient
    if keys := list(wrapped_lists(value)):
        others = f" Other lists: {listing(keys[1:], 5)}." if len(keys) > 1 else ""
        hint = f"Set `records: {keys[0]}`, or `orient: lines` if the object is one record.{others}"
        raise UnclearLayout(f"the records seem to be under the key '{keys[0]}'", hint)
    if _is_split(value):
        return "split"
    if _holds_only(value, dict):
        if orient := _by_types(value):
            return orient
        names = listing([quoted(key) for key in value], 3)
        labels = listing([quoted(key) for key in next(iter(value.values()))], 3)
        hint = f"Set `orient: columns` if the columns are {names}, or `orient: index` if they are {labels}."
        raise UnclearLayout("the outer keys could be the columns or the rows", f"{hint} One record is `orient: lines`.")
    if _holds_only(value, list):
        return "columns"
    for key, inner in value.items():
        if isinstance(inner, dict) and evident_orient(inner):
            raise UnclearLayout(f"the records seem to be under the key '{key}'", f"Set `records: {key}`.")
        if isinstance(inner, list) and (len(inner) > 1 or not inner) and all(isinstance(item, list) for item in inner):
            hint = f"Set `records: {key}`, or `orient: lines` if the object is one record."
            raise UnclearLayout(f"the records may be under the key '{key}'", hint)
    return "index" if _is_series(value) else "lines"


def _holds_only(value: Any, kind: type) -> bool:
    return isinstance(value, dict) and bool(value) and all(isinstance(inner, kind) for inner in value.values())


def _is_grid(value: Any) -> bool:
    if not _holds_only(value, dict):
        return False
    first = next(iter(value.values())).keys()
    return all(inner.keys() == first for inner in value.values())


def _is_lists(value: Any) -> bool:
    if not _holds_only(value, list):
        return False
    lengths = set(map(len, value.values()))
    return len(lengths) == 1 and min(lengths) > 1


def _is_series(value: Any) -> bool:
    return isinstance(value, dict) and _are_row_numbers(value)


def _is_table(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("schema"), dict):
        return False
    fields = value["schema"].get("fields")
    is_described = isinstance(fields, list) and all(isinstance(field, dict) and "name" in field for field in fields)
    return is_described and isinstance(value.get("data"), list)


def _is_split(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("data"), list):
        return False
    return isinstance(value.get("columns"), list) or ("name" in value and isinstance(value.get("index"), list))


def _are_row_numbers(keys: Collection[str]) -> bool:
    # Years head columns as often as rows.
    return bool(keys) and all(map(_WHOLE.fullmatch, keys)) and not all(map(_YEAR.fullmatch, keys))


def _by_types(value: dict[str, dict[str, Any]]) -> Orient | None:
    """A column holds one type of value, while a row need not."""
    outer: dict[str, set[type]] = {}
    inner: dict[str, set[type]] = {}
    for key, cells in value.items():
        for label, cell in cells.items():
            if cell is not None:
                # Other writers than pandas drop the point of a whole float.
                kind = float if type(cell) is int else type(cell)
                outer.setdefault(key, set()).add(kind)
                inner.setdefault(label, set()).add(kind)
    by_outer, by_inner = (all(len(kinds) == 1 for kinds in groups.values()) for groups in (outer, inner))
    if by_outer == by_inner or min(len(outer), len(inner)) < 2:
        return None
    return "columns" if by_outer else "index"


def _by_labels(outer: Collection[str], inner: Collection[str]) -> Orient | None:
    if _are_row_numbers(outer) == _are_row_numbers(inner):
        return None
    if _are_row_numbers(inner):
        return "columns"
    # pandas writes `columns` unless told otherwise, so `index` needs more: a count from 0, or timestamps.
    return "index" if "0" in outer or min(map(len, outer)) > 9 else None


def rows_of(value: Any, orient: Orient, names: Sequence[str] | None) -> Rows:
    """`names` are for rows that are lists or single values."""
    if orient in ("records", "values") and isinstance(value, list):
        return _listed(value, names)
    if orient == "table" and _is_table(value):
        return _table(value)
    if orient == "split" and isinstance(value, dict) and (_is_split(value) or value.keys() == {"name", "data"}):
        return _split(value, names)
    if orient == "columns" and _holds_only(value, dict):
        labels = list(dict.fromkeys(label for cells in value.values() for label in cells))
        records: dict[str, dict[str, Any]] = {label: {} for label in labels}
        for name, cells in value.items():
            for label, cell in cells.items():
                records[label][name] = cell
        return Rows(records.values(), labels)
    if orient == "columns" and _holds_only(value, list):
        return _column_lists(value)
    if orient == "index" and isinstance(value, dict):
        rows = _listed(list(value.values()), names)
        return Rows(rows.records, list(value), note=rows.note)
    raise UnclearLayout(f"`orient: {orient}` needs {_NEEDS[orient]}, but there is {quoted(value)}")


def _listed(items: list[Any], names: Sequence[str] | None) -> Rows:
    if not items or any(isinstance(item, dict) for item in items):
        return Rows(
            item if isinstance(item, dict) else f"this should be an object, but is {quoted(item)}" for item in items
        )
    if not any(isinstance(item, list) for item in items):
        items = [[item] for item in items]
    if names:
        return Rows(_named(items, names))
    width = next(len(item) for item in items if isinstance(item, list))
    note = "the columns have no names, so they are numbered and the first row is a record; `names` gives others"
    return Rows(_named(items, [f"column_{number + 1}" for number in range(width)]), note=note)


def _named(rows: list[Any], names: Sequence[str]) -> Iterator[dict[str, Any] | str]:
    for row in rows:
        if isinstance(row, list) and len(row) == len(names):
            yield dict(zip(names, row, strict=True))
        else:
            yield f"this should be a list of {counted(len(names), 'value')}, but is {quoted(row)}"


def _column_lists(columns: dict[str, list[Any]]) -> Rows:
    first, *_ = columns
    for name, cells in columns.items():
        if len(cells) != len(columns[first]):
            message = f"'{name}' has {counted(len(cells), 'value')}, but '{first}' has {len(columns[first]):,}"
            raise UnclearLayout(message, "Set `records` to the key of the rows, or `orient: lines` for one record.")
    return Rows(dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _split(value: dict[str, Any], names: Sequence[str] | None) -> Rows:
    data, labels = value["data"], value.get("index") or ()
    if not isinstance(data, list) or not isinstance(labels, list | tuple) or len(labels) not in (0, len(data)):
        raise UnclearLayout("'index' and 'data' should be lists of one length")
    if "columns" in value:
        names = list(map(_column_name, value["columns"]))
    else:
        data, names = [[cell] for cell in data], names or [_column_name(value["name"] or "column_1")]
    if len(set(names)) < len(names):
        raise UnclearLayout(f"two columns are named '{next(name for name in names if names.count(name) > 1)}'")
    return Rows(_named(data, names), labels)


def _column_name(label: Any) -> str:
    """A column of several levels is named as a nested key is."""
    return ".".join(str(level) for level in label if level != "") if isinstance(label, list) else str(label)


def _table(value: dict[str, Any]) -> Rows:
    schema, data = value["schema"], value["data"]
    text = {str(field["name"]) for field in schema["fields"] if field.get("type") in ("string", "any")}
    keys = schema.get("primaryKey")
    if not isinstance(keys, list):
        keys = []
    # The levels of an index that had no name are row labels, and no columns.
    unnamed = [key for key in keys if _UNNAMED_LEVEL.fullmatch(str(key))]
    labels = [_popped_label(row, unnamed) for row in data] if unnamed else []
    return Rows(_listed(data, None).records, labels, text)


def _popped_label(row: Any, levels: list[str]) -> Any:
    if not isinstance(row, dict):
        return []
    label = [row.pop(level, None) for level in levels]
    return label[0] if len(label) == 1 else label
