"""Elements of a dataset as text, as JSON and as a picture."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.cli.terminal import console, print_table, say
from pipeline_cli.diagnostics import counted, listing, refusal, shown_path
from pipeline_cli.plan.supervision import label_text
from pipeline_cli.schema import Field, shape_text
from pipeline_cli.spec.training import Train
from pipeline_cli.transforms.flow import Flow

Element = Mapping[str, Any]
_MOST_VALUES_LISTED, _LONGEST_TEXT, _LONGEST_CELL, _MOST_TILES = 256, 10_000, 60, 64
_ROWS_PER_BATCH = 4


def _scalar(value: Any) -> Any:
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        return f"<{len(value):,} bytes>" if len(value) > _LONGEST_TEXT or "\0" in text else text
    # The shortest text for a float32 reads as the number in the file.
    return float(str(value)) if isinstance(value, np.floating) else value.item()


def _array(value: Any) -> np.ndarray:
    return np.asarray(value, object if isinstance(value, bytes) else None)


def _statistics(array: np.ndarray) -> dict[str, Any]:
    if array.dtype == object or not array.size:
        return {}
    with warnings.catch_warnings(action="ignore"):
        return {
            "min": _scalar(np.nanmin(array)),
            "max": _scalar(np.nanmax(array)),
            "mean": float(np.nanmean(array, dtype=np.float64)),
        }


def as_json(value: Any) -> Any:
    array = _array(value)
    if array.size <= _MOST_VALUES_LISTED or (array.ndim == 1 and array.size <= _MOST_VALUES_LISTED * 4):
        return [as_json(item) for item in array] if array.ndim else _scalar(array[()])
    dtype = "string" if array.dtype == object else array.dtype.name
    return {"dtype": dtype, "shape": list(array.shape), **_statistics(array)}


def _cell(value: Any, about: Field) -> str:
    text = str(_scalar(value))
    if about.kind == "path":
        text = shown_path(text)
        return text if len(text) <= _LONGEST_CELL else os.path.join("...", *Path(text).parts[-2:])
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 3] + "..."


def _summary(value: Any, about: Field) -> str:
    array = _array(value)
    if not array.ndim:
        return _cell(array[()], about)
    figures = "  ".join(
        f"{name} {figure:.6g}" if name != "mean" else f"mean {figure:.4g}"
        for name, figure in _statistics(array).items()
    )
    if array.dtype == object or (array.ndim == 1 and array.size <= 6):
        return listing([_cell(item, about) for item in array.flat], 1 if about.kind == "path" else 6)
    return figures


def print_elements(elements: Sequence[Element], flow: Flow) -> None:
    fields = flow.schema.fields
    is_table = all(about.shape == () for about in fields.values())
    if is_table and not flow.batch:
        _print_rows(elements, fields)
        return
    for number, element in enumerate(elements, 1):
        say()
        if is_table:
            records = list(_records([element], len(flow.batch)))
            part = f"the first {_ROWS_PER_BATCH} of " if len(records) > _ROWS_PER_BATCH else ""
            say(f"batch {number}: {part}{counted(len(records), 'record')}", "bold")
            _print_rows(records[:_ROWS_PER_BATCH], fields)
        else:
            shapes = {name: shape_text(np.shape(element[name])) for name in fields}
            rows = [[name, str(it.dtype), shapes[name], _summary(element[name], it)] for name, it in fields.items()]
            print_table([f"{'batch' if flow.batch else 'record'} {number}", "dtype", "shape", "values"], rows)


def _print_rows(elements: Sequence[Element], fields: Mapping[str, Field]) -> None:
    rows = [[str(about.dtype) for about in fields.values()]]
    rows += [[_cell(element[name], about) for name, about in fields.items()] for element in elements]
    columns = [[name, *(row[number] for row in rows)] for number, name in enumerate(fields)]
    if sum(max(map(len, column)) + 2 for column in columns) <= console().width:
        print_table(list(fields), rows)
        return
    # Too many fields to go across: each record gets a column, and as many as fit share a table.
    widths = [max(len(column[place]) for column in columns) + 2 for place in range(len(rows) + 1)]
    across = max(1, (console().width - sum(widths[:2])) // max(widths[2:], default=1))
    for start in range(0, max(len(elements), 1), across):
        if start:
            say()
        numbers = [str(number + 1) for number in range(len(elements))[start : start + across]]
        print_table(
            ["field", "dtype", *numbers], [[*column[:2], *column[2:][start : start + across]] for column in columns]
        )


def _records(elements: Sequence[Element], depth: int) -> Iterator[Element]:
    for element in elements:
        if not depth:
            yield element
            continue
        length = len(next(iter(element.values())))
        yield from _records(
            [{name: values[row] for name, values in element.items()} for row in range(length)], depth - 1
        )


def _caption(value: Any, about: Field) -> str:
    if about.classes:
        index = int(np.argmax(value) if about.one_hot else value)
        return label_text(about.classes[index], about) if index < len(about.classes) else "(unseen)"
    return os.path.basename(str(_scalar(value))) if about.kind == "path" else str(_scalar(value))


def plot_elements(elements: Sequence[Element], flow: Flow, train: Train | None, path: Path) -> None:
    from pipeline_cli.images.display import labelled_grid, to_picture

    fields = flow.schema.fields
    images = [name for name, about in fields.items() if about.is_image or about.kind == "mask"]
    images.sort(key=lambda name: fields[name].kind == "mask")
    if not images or not elements:
        hint = "Add a `decode` step." if any(about.kind == "path" for about in fields.values()) else None
        raise refusal("invalid-value", f"there is no image to draw among {listing(list(fields))}", hint=hint)
    scalars = [name for name, about in fields.items() if (about.shape == () or about.one_hot) and about.kind != "bytes"]
    label = train.target if train else "label"
    captions = sorted(scalars, key=lambda name: (name != label, fields[name].kind == "path"))
    captions = list(dict.fromkeys([*captions[:1], *(name for name in scalars if fields[name].kind == "path")]))[:2]
    tiles = []
    for record in _records(elements, len(flow.batch)):
        labels = [_caption(record[name], fields[name]) for name in captions]
        for name in images:
            picture = to_picture(record[name], fields[name].bounds, stretch=fields[name].kind == "mask")
            tiles.append((picture, labels if name == images[0] else [name]))
        if len(tiles) >= _MOST_TILES:
            break
    path.parent.mkdir(parents=True, exist_ok=True)
    labelled_grid(tiles, len(images)).save(path)
