"""How a source's masks encode their classes."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from pipeline_cli.codecs import pillow
from pipeline_cli.locations.access import with_prefetch
from pipeline_cli.starter.draft import SpecDraft
from pipeline_cli.tables.table import Table
from pipeline_cli.tasks.segmentation import numbered_classes
from pipeline_cli.transforms.formats.base import bytes_of

_MASKS_SAMPLED, _MOST_COLORS, _UNLABELLED = 2000, 256, 255


def add_masks(draft: SpecDraft, table: Table, field: str) -> None:
    """Adds the `decode` of the masks, and gives `train` the class to ignore."""
    values, colors = _values_and_colors(table, field)
    used = sorted(values)
    options: dict[str, Any] = {"format": "mask", "field": field}
    if colors:
        greys = {value * 0x010101 for value in values}
        options["colors"] = [f"#{color:06x}" for color in sorted(colors | greys)[:_MOST_COLORS]]
        draft.add_step({"decode": options}, "a class for each colour, in this order")
        return
    if len(used) > 2 and used[-1] == _UNLABELLED and _are_class_numbers(used[:-1]) and used[-2] < _UNLABELLED - 1:
        draft.train["ignore_class"] = _UNLABELLED
    elif used and not _are_class_numbers(used):
        draft.add_step({"decode": options | {"values": used}}, "a class for each stored value, in this order")
        return
    else:
        draft.train_comments.append("If a value of the masks marks unlabelled pixels, name it as `ignore_class`.")
    if used and used[-1] > 255:
        options["dtype"] = "uint16"
    draft.add_step({"decode": options}, "it follows its image")


def _are_class_numbers(values: list[int]) -> bool:
    """Whether the sorted values can be used as they are, unlike 0 and 255 for two classes."""
    return numbered_classes(values) > values[-1]


def _values_and_colors(table: Table, field: str) -> tuple[set[int], set[int]]:
    """In a sample of the masks: the values of those that store one per pixel, and the others' colours as 0xRRGGBB."""
    rows = range(0, table.length, table.length // _MASKS_SAMPLED + 1)
    values: set[int] = set()
    colors: set[int] = set()
    for file in with_prefetch([str(table.value(field, row)) for row in rows]):
        with contextlib.suppress(ValueError):
            content = bytes_of(file)
            try:
                values.update(np.unique(pillow.stored_values(content)).tolist())
            except ValueError:
                colors.update(np.unique(pillow.decode(content, 3, "uint8") @ [2**16, 2**8, 1]).tolist())
    return values, colors
