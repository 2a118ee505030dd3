"""How a source's masks encode their classes."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from pipeline_cli.codecs import pillow
from pipeline_cli.locations.access import in_turn
from pipeline_cli.starter.draft import Draft
from pipeline_cli.tables.table import Table
from pipeline_cli.tasks.segmentation import numbered_classes
from pipeline_cli.transforms.decode import content_of

_MASKS_SAMPLED, _MOST_COLORS, _UNLABELLED = 2000, 256, 255


def mask_step(draft: Draft, table: Table, field: str) -> tuple[dict[str, Any], str]:
    """Its `decode`, with a comment. It also gives `train` the class to ignore."""
    rows = np.arange(table.length)[:: table.length // _MASKS_SAMPLED + 1]
    files, options = [str(table.value(field, row)) for row in rows.tolist()], {"format": "mask", "field": field}
    values, colors = set[int](), set[int]()
    for file in in_turn(files):
        with contextlib.suppress(ValueError):
            content = content_of(file)
            try:
                values.update(np.unique(pillow.stored_values(content)).tolist())
            except ValueError:
                colors.update(np.unique(pillow.decode(content, 3, "uint8") @ [2**16, 2**8, 1]).tolist())
    if colors:
        listed = sorted(colors | {value * 0x010101 for value in values})[:_MOST_COLORS]
        step = {"decode": options | {"colors": [f"#{it:06x}" for it in listed]}}
        return step, "a class for each colour, in this order"
    used = sorted(values)
    if len(used) > 2 and used[-1] == _UNLABELLED and numbered_classes(used[:-1]) > used[-2] < _UNLABELLED - 1:
        draft.train["ignore_class"] = _UNLABELLED
    elif used and numbered_classes(used) <= used[-1]:
        return {"decode": options | {"values": used}}, "a class for each stored value, in this order"
    else:
        draft.cautions.append("If a value of the masks marks unlabelled pixels, name it as `ignore_class`.")
    return {"decode": options | ({"dtype": "uint16"} if used and used[-1] > 255 else {})}, "it follows its image"
