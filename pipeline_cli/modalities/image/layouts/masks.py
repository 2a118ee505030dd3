"""Works out how a source's masks encode their classes, and adds the `decode` that reads them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.wording import listing
from pipeline_cli.io.locations.access import with_prefetch
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.modalities.image.codecs import pillow, soft_masks
from pipeline_cli.modalities.image.tasks import numbered_classes
from pipeline_cli.steps.formats.base import bytes_of

# So many are read, since a rare class may be in few of them.
_MASKS_SAMPLED = 2000
# Fewer are looked at for the insides of their regions, which takes longer.
_SOFT_MASKS_SAMPLED = 200
# As many as uint8 can number.
_MOST_COLORS = 256
# The value that marks unlabelled pixels by custom.
_UNLABELLED = 255
# Lossless masks have soft edges if they hold this many times more values than their regions do.
_SOFT_RATIO = 8
# In a JPEG mask, over this share of the pixels lies within so many levels of a colour that it was drawn with.
_NEAR_SHARE = 0.5
_NEAR_LEVELS = 4


def add_masks(draft: SpecDraft, table: Table, field: str) -> None:
    """Adds the `decode` of the masks, and gives `train` the class to ignore."""
    files = [str(table.value(field, row)) for row in range(0, table.length, table.length // _MASKS_SAMPLED + 1)]
    options: dict[str, Any] = {"format": "mask", "field": field}
    few = files[:: len(files) // _SOFT_MASKS_SAMPLED + 1]
    if any(map(_is_lossy, with_prefetch(few))):
        _add_snapped(draft, options, soft_masks.drawn_colors(_as_rgb(few)))
        return
    values, colors = _values_and_colors(files)
    used = sorted(values)
    # Many values from 0 up to less than 255 are the numbers of classes or of objects, however small their regions.
    if len(values | colors) > 2 * _SOFT_RATIO and (colors or (used[-1] == 255 and used[-2] > 200)):
        drawn = soft_masks.drawn_colors(_as_rgb(few))
        if len(drawn) > 1 and len(values | colors) > _SOFT_RATIO * len(drawn):
            _add_snapped(draft, options | {"snap": True}, drawn)
            return
    if colors:
        greys = {value * 0x010101 for value in values}
        options["colors"] = [f"#{color:06x}" for color in sorted(colors | greys)[:_MOST_COLORS]]
        draft.add_step({"decode": options}, "a class for each colour, in this order")
        return
    if len(used) > 2 and used[-1] == _UNLABELLED and _are_class_numbers(used[:-1]) and used[-2] < _UNLABELLED - 1:
        notices.info("The masks' value %d is taken to mark unlabelled pixels, as `ignore_class`.", _UNLABELLED)
        draft.train["ignore_class"] = _UNLABELLED
    elif used and not _are_class_numbers(used):
        notices.info("The masks hold the values %s, and each is taken for a class.", listing(used))
        draft.add_step({"decode": options | {"values": used}}, "a class for each stored value, in this order")
        return
    else:
        draft.train_comments.append("If a value of the masks marks unlabelled pixels, name it as `ignore_class`.")
    if used and used[-1] > 255:
        options["dtype"] = "uint16"
    draft.add_step({"decode": options}, "it follows its image")


def _add_snapped(draft: SpecDraft, options: dict[str, Any], colors: list[soft_masks.Color]) -> None:
    if colors and soft_masks.is_grey(np.array(colors)):
        options = options | {"values": sorted({color[0] for color in colors})}
    elif colors:
        options = options | {"colors": [f"#{bytes(color).hex()}" for color in colors[:_MOST_COLORS]]}
    levels = options.get("values", [])
    if len(levels) > 2 and levels[-1] == _UNLABELLED and levels[:-1] == list(range(len(levels) - 1)):
        options["values"] = {str(level): level for level in levels}
        draft.train["ignore_class"] = _UNLABELLED
    if drawn := levels or options.get("colors"):
        notices.info("The masks are blurred, as by JPEG. They seem to have been drawn with %s.", listing(drawn))
    draft.add_step({"decode": options}, "a class for each, in this order; blurred pixels get the nearest")


def _is_lossy(file: str) -> bool:
    with contextlib.suppress(ValueError):
        return pillow.is_lossy(bytes_of(file))
    return False


def _as_rgb(files: Sequence[str]) -> Iterator[np.ndarray]:
    """The masks that can be read. One that holds a value for each pixel is given as grey."""
    for file in with_prefetch(files):
        with contextlib.suppress(ValueError):
            content = bytes_of(file)
            try:
                yield np.dstack([pillow.stored_values(content).astype(np.uint8)] * 3)
            except ValueError:
                yield pillow.decode(content, 3, "uint8")


def look_like_masks(files: Sequence[str]) -> bool:
    """Whether nearly all pixels of the images are close to a few colours, as those of photos are not."""
    images = list(_as_rgb(files))
    colors = soft_masks.drawn_colors(images)
    if len(colors) < 2:
        return False
    distances = (np.abs(pixels - np.array(colors)[soft_masks.snapped(pixels, colors)]).max(-1) for pixels in images)
    return bool(np.mean([np.mean(distance <= _NEAR_LEVELS) for distance in distances]) > _NEAR_SHARE)


def _are_class_numbers(values: list[int]) -> bool:
    """Whether the sorted values can be used as they are, unlike 0 and 255 for two classes."""
    return numbered_classes(values) > values[-1]


def _values_and_colors(files: Sequence[str]) -> tuple[set[int], set[int]]:
    """The values of the masks that store one per pixel, and the others' colours as 0xRRGGBB."""
    values: set[int] = set()
    colors: set[int] = set()
    for file in with_prefetch(files):
        with contextlib.suppress(ValueError):
            content = bytes_of(file)
            try:
                values.update(np.unique(pillow.stored_values(content)).tolist())
            except ValueError:
                colors.update(np.unique(pillow.decode(content, 3, "uint8") @ [2**16, 2**8, 1]).tolist())
    return values, colors
