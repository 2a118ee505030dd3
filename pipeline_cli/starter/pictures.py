"""The steps that open a source's images, and the search for those that a table's column names."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline_cli.codecs.pillow import read_header
from pipeline_cli.diagnostics import PipeError, counted, notices
from pipeline_cli.expressions.parse import presence_test
from pipeline_cli.images.files import has_image_suffix, is_image
from pipeline_cli.locations.access import expect, statuses_of
from pipeline_cli.locations.addresses import file_name, is_remote, joined, parent, relative
from pipeline_cli.locations.failures import Unreachable
from pipeline_cli.sources.globbing import entries
from pipeline_cli.starter.draft import Draft
from pipeline_cli.starter.masks import mask_step
from pipeline_cli.starter.modelling import BACKBONE, takes_pretrained
from pipeline_cli.starter.reading import read
from pipeline_cli.tables.columns import is_missing
from pipeline_cli.tables.table import Table

_FILES_SAMPLED, _FOLDERS_TRIED, _LARGEST_SIDE = 16, 200, 96
_PRETRAINED_SIDE, _LARGEST_WITH_MASKS, _LARGEST_WITH_BOXES = 224, 160, 416


def with_listed_masks(draft: Draft, table: Table, target: str) -> Table:
    """Makes a manifest of a CSV file whose target names images, as another of its columns does."""
    texts = [name for name, about in table.fields.items() if about.is_text and not about.shape]
    named = [it for it in texts if all(map(has_image_suffix, _sample(table, it, np.arange(table.length)) or [""]))]
    if draft.source["type"] != "csv" or target not in named or len(named) < 2:
        return table
    draft.source |= {"type": "manifest", "path_column": [next(it for it in named if it != target), target]}
    return read(draft.source)


def add_images(draft: Draft, table: Table, target: str | None) -> list[str | bytes]:
    """Adds the step that opens them. Returns a sample of them, which is empty if there are none."""
    if table.path_fields:
        field = next((name for name in table.path_fields if name != target), "path")
        decode = "decode" if field == "path" else {"decode": {"field": field}}
        return _opened(draft, decode, _sample(table, field, np.arange(table.length)))
    contents = [name for name, about in table.fields.items() if about.kind == "bytes" and not about.shape]
    texts = [
        name for name, about in table.fields.items() if about.is_text and about.kind == "value" and not about.shape
    ]
    tries = [*((_add_embedded_images, name) for name in contents), *((_add_named_images, name) for name in texts)]
    return next(filter(None, (add(draft, table, name) for add, name in tries if name != target)), [])


def _add_embedded_images(draft: Draft, table: Table, field: str) -> list[str | bytes]:
    sample = table.columns[field].take(_spread(table, field, np.arange(table.length))).tolist()
    if len(_sizes(sample)) <= len(sample) / 2:
        return []
    _leave_out_gaps(draft, table, field, field)
    return _opened(draft, {"decode": {"field": field}}, sample)


def _leave_out_gaps(draft: Draft, table: Table, field: str, called: str) -> None:
    if gaps := int(is_missing(table.columns[field], np.arange(table.length)).sum()):
        comment = f"{counted(gaps, 'record')} with no image"
        draft.steps.append(({"filter": presence_test(called, is_text=True)}, comment))


def _names_image(file: str) -> bool:
    """A link is not followed to find out what it is."""
    return has_image_suffix(file) if is_remote(file) else is_image(file)


def _add_named_images(draft: Draft, table: Table, field: str) -> list[str | bytes]:
    if table.origins is None:
        return []
    splits = {split: rows for split, rows in (table.splits or {"train": np.arange(table.length)}).items() if len(rows)}
    names = {split: _sample(table, field, rows) for split, rows in splits.items()}
    homes = {split: parent(table.origins.find(int(rows[0]))[0]) for split, rows in splits.items()}
    first = next(iter(splits))
    if sum(_names_image(joined(homes[first], name)) for name in names[first]) <= len(names[first]) / 2:
        return []
    found = {split: _root(homes[split], names[split], split) for split in splits}
    if (first_root := found[first]) is None:
        notices.info("'%s' names images that are not near the table. Open them with `decode` and its `root`.", field)
        return []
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
        return []
    _leave_out_gaps(draft, table, field, column)
    return _opened(draft, decode, [joined(first_root, name) for name in names[first]])


def _make_manifest(draft: Draft, field: str, roots: dict[str, str]) -> None:
    source: dict[str, Any] = draft.source | {"type": "manifest", "path_column": field}
    if len(set(roots.values())) > 1:
        parts = [source | {"path": {split: source["path"][split]}, "root": root} for split, root in roots.items()]
        draft.source = {"type": "concat", "sources": parts}
    else:
        draft.source = source | ({"root": next(iter(roots.values()))} if roots else {})


def _spread(table: Table, field: str, rows: np.ndarray) -> np.ndarray:
    rows = rows[~is_missing(table.columns[field], rows)]
    return rows[:: max(1, len(rows) // _FILES_SAMPLED)]


def _sample(table: Table, field: str, rows: np.ndarray) -> list[str]:
    return [str(table.value(field, row)).replace("\\", "/").replace("\0", "") for row in _spread(table, field, rows)]


def _root(home: str, names: list[str], split: str) -> str | None:
    """The folder that holds most of the files: the table's own, one in it, the one above it, or one beside it."""
    inside, above = _folders(home), parent(home)
    deeper = [inner for folder in inside[:_FILES_SAMPLED] for inner in _folders(folder)]
    # Each split's folder may number its images from 1.
    near = sorted([*inside, *deeper], key=lambda folder: split[:3] not in relative(folder, home).lower())
    candidates = [home, *near[:_FOLDERS_TRIED], above, *_folders(above)]

    def holds_most(folder: str) -> bool:
        # A column of links may be of no use from here, and the rest of the table still is.
        with contextlib.suppress(Unreachable):
            found = statuses_of([joined(folder, name) for name in names])
            return sum(bool(status and not status.is_folder) for status in found) > len(names) / 2
        return False

    ranked = sorted(candidates, key=lambda folder: "mask" in file_name(folder).lower())
    return next(filter(holds_most, [home] if all(map(is_remote, names)) else ranked), None)


def _folders(folder: str) -> list[str]:
    with contextlib.suppress(PipeError):
        inside = entries(folder)
        return sorted(name for name, holds_files in inside.items() if holds_files)[:_FOLDERS_TRIED]
    return []


def _opened(draft: Draft, decode: Any, sample: Sequence[str | bytes]) -> list[str | bytes]:
    draft.steps.append((decode, "any common format, upright, as RGB"))
    return list(sample)


def _sizes(images: Sequence[str | bytes]) -> list[tuple[int, int]]:
    """The height and width of each that can be read."""
    expect([image for image in images if isinstance(image, str)])
    sizes = []
    for image in images:
        with contextlib.suppress(ValueError):
            sizes.append(((header := read_header(image)).height, header.width))
    return sizes


def add_sizing(draft: Draft, table: Table, sample: Sequence[str | bytes], target: str | None) -> int:
    """Adds the steps that follow the decoding, and a model that suits them. Returns the size of a batch."""
    sizes = np.array(_sizes(sample) or [(64, 64)])
    side, usual = int(np.median(sizes.min(1))), np.median(sizes, 0)
    if "boxes" in table.fields and table.fields["boxes"].kind == "boxes":
        size = {"size": int(min(usual.max(), _LARGEST_WITH_BOXES)), "fit": "pad"}
        draft.steps += [
            ({"resize": size}, "the boxes follow this, and any crop or flip"),
            ("rescale", "from 0-255 to 0-1"),
        ]
        return 8
    has_masks, is_pretrained = target in table.path_fields, target and takes_pretrained(table, side)
    if target and has_masks:
        draft.steps.append(mask_step(draft, table, target))
        fitted = np.rint(usual * min(1, _LARGEST_WITH_MASKS / usual.max())).clip(1).astype(int).tolist()
        draft.steps.append(({"resize": fitted}, "height and width; to augment, add random_flip below"))
    elif is_pretrained:
        draft.steps.append(({"resize": _PRETRAINED_SIDE}, "height and width; the model scales the colours itself"))
    else:
        small = side if side <= 64 else 64 if side < 2 * _LARGEST_SIDE else _LARGEST_SIDE
        draft.steps.append(({"resize": small}, "height and width"))
        draft.steps.append(("rescale", "from 0-255 to 0-1; to augment, add random_flip above"))
    if is_pretrained:
        draft.train["model"] = {"type": "pretrained", "name": BACKBONE}
        stored = " Its features are stored, unless a random step comes first." * (not has_masks)
        draft.cautions.append(f"The model is fetched once.{stored}")
    if target:
        draft.train["epochs"] = 60 if is_pretrained and not has_masks else 20
    return 8 if has_masks else 32
