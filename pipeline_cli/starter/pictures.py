"""The steps that open a source's images, and the search for those that a table's column names."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.accents import as_on_disk
from pipeline_cli.codecs.pillow import read_header
from pipeline_cli.diagnostics import counted, notices
from pipeline_cli.expressions.parse import presence_test
from pipeline_cli.images.files import is_image
from pipeline_cli.sources.paths import is_clutter
from pipeline_cli.starter.draft import Draft
from pipeline_cli.tables.columns import is_missing
from pipeline_cli.tables.table import Table

_FILES_SAMPLED, _FOLDERS_TRIED, _LARGEST_SIDE = 16, 200, 96


def add_images(draft: Draft, table: Table, target: str | None) -> bool:
    """Returns whether there are any."""
    if draft.source["type"] == "image_folder":
        _add_steps(draft, "decode", _sample(table, "path", np.arange(table.length)))
        return True
    texts = [
        name for name, about in table.fields.items() if about.is_text and about.kind == "value" and not about.shape
    ]
    return any(_add_named_images(draft, table, name) for name in texts if name != target)


def _add_named_images(draft: Draft, table: Table, field: str) -> bool:
    if table.origins is None:
        return False
    splits = {split: rows for split, rows in (table.splits or {"train": np.arange(table.length)}).items() if len(rows)}
    names = {split: _sample(table, field, rows) for split, rows in splits.items()}
    homes = {split: os.path.dirname(table.origins.find(int(rows[0]))[0]) for split, rows in splits.items()}
    first = next(iter(splits))
    if sum(is_image(os.path.join(homes[first], name)) for name in names[first]) <= len(names[first]) / 2:
        return False
    found = {split: _root(homes[split], names[split], split) for split in splits}
    if (first_root := found[first]) is None:
        notices.info("'%s' names images that are not near the table. Open them with `decode` and its `root`.", field)
        return False
    roots = {split: root or first_root for split, root in found.items()}
    has_one_root = len(set(roots.values())) == 1
    decode: Any = "decode"
    if draft.source["type"] == "csv" and (field == "path" or "path" not in table.fields):
        _make_manifest(draft, field, {} if roots == homes else roots)
        column = "path"
    elif has_one_root:
        decode, column = {"decode": {"field": field, "root": first_root}}, field
    else:
        notices.info("'%s' names images in a folder for each split, which one `decode` cannot open.", field)
        return False
    if gaps := int(is_missing(table.columns[field], np.arange(table.length)).sum()):
        draft.steps.append(
            ({"filter": presence_test(column, is_text=True)}, f"{counted(gaps, 'record')} with no image")
        )
    _add_steps(draft, decode, [os.path.join(first_root, name) for name in names[first]])
    return True


def _make_manifest(draft: Draft, field: str, roots: dict[str, str]) -> None:
    source: dict[str, Any] = draft.source | {"type": "manifest", "path_column": field}
    if len(set(roots.values())) > 1:
        parts = [source | {"path": {split: source["path"][split]}, "root": root} for split, root in roots.items()]
        draft.source = {"type": "concat", "sources": parts}
    else:
        draft.source = source | ({"root": next(iter(roots.values()))} if roots else {})


def _sample(table: Table, field: str, rows: np.ndarray) -> list[str]:
    rows = rows[~is_missing(table.columns[field], rows)]
    spread = rows[:: max(1, len(rows) // _FILES_SAMPLED)]
    return [str(table.value(field, row)).replace("\\", "/").replace("\0", "") for row in spread]


def _root(home: str, names: list[str], split: str) -> str | None:
    """The folder that holds most of the files: the table's own, one in it, the one above it, or one beside it."""
    inside, above = _folders(home), os.path.dirname(home)
    deeper = [inner for folder in inside[:_FILES_SAMPLED] for inner in _folders(folder)]
    # Each split's folder may number its images from 1.
    near = sorted([*inside, *deeper], key=lambda folder: split[:3] not in os.path.relpath(folder, home).lower())
    candidates = [home, *near[:_FOLDERS_TRIED], above, *_folders(above)]

    def count(folder: str) -> int:
        return sum(os.path.isfile(as_on_disk(os.path.join(folder, name))) for name in names)

    best = max(candidates, key=lambda folder: (count(folder) > len(names) / 2, "mask" not in Path(folder).name.lower()))
    return best if count(best) > len(names) / 2 else None


def _folders(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return sorted(it.path for it in os.scandir(folder) if it.is_dir() and not is_clutter(it.name))[:_FOLDERS_TRIED]
    return []


def _add_steps(draft: Draft, decode: Any, files: Sequence[str]) -> None:
    draft.steps += [
        (decode, "any common format, upright, as RGB"),
        ({"resize": _side(files)}, "height and width"),
        ("rescale", "from 0-255 to 0-1; to augment, add random_flip above"),
    ]


def _side(files: Sequence[str]) -> int:
    sides = []
    for file in files:
        with contextlib.suppress(ValueError):
            header = read_header(as_on_disk(file))
            sides.append(min(header.height, header.width))
    side = int(np.median(sides or [64]))
    return side if side <= 64 else 64 if side < 2 * _LARGEST_SIDE else _LARGEST_SIDE
