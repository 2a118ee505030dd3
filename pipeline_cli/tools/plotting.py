"""Draws the first records of a split as a labelled grid of pictures, for `pipe inspect --plot`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont, ImageOps

from pipeline_cli.compiler.spec.training import Train
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import BYTES, PATH
from pipeline_cli.core.wording import listing
from pipeline_cli.learning.reports.looks import Picture
from pipeline_cli.learning.reports.pictures import LARGE_TILE, TILE, fitted
from pipeline_cli.learning.reports.previews import Sample, caption, previews_in, records_in, registered_previews
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow

_SHEET = 1280  # pixels across and down that the tiles may fill, so that one screen shows them
_GAP = 10  # pixels between tiles
_LINE = 17  # pixels for each line of a caption


def plot_elements(elements: Sequence[Record], flow: Flow, train: Train | None) -> Image.Image:
    """Each record gets a tile for each picture that its previews give. Raises PipeError if there is none."""
    fields, targets = flow.schema.fields, train.targets if train else {}
    drawn = {name: preview for name, preview in previews_in(flow).items() if preview.has_pictures}
    # What is drawn on a picture, such as the names of boxes, needs room.
    side = LARGE_TILE if any(list(preview.covers(name, flow)) for name, preview in drawn.items()) else TILE
    most = (_SHEET // side) ** 2
    sample = Sample(list(itertools.islice(records_in(elements, len(flow.batch)), most)), flow, targets)
    captions = _captioned(fields, list(targets) or ["label"])
    tiles: list[tuple[Image.Image, list[str]]] = []
    for record in sample.records:
        looks = ((name, look) for name, preview in drawn.items() for look in preview.looks(name, record, sample))
        for number, (name, image) in enumerate((name, it.image) for name, it in looks if isinstance(it, Picture)):
            tiles.append((image, [name] if number else [caption(record[it], fields[it]) for it in captions]))
    if not tiles:
        nouns = " or ".join(sorted({it.noun for it in registered_previews if it.noun}))
        hint = "Add a `decode` step." if any(field.kind == PATH for field in fields.values()) else None
        raise refusal("invalid-value", f"there is no {nouns} to draw among {listing(list(fields))}", hint=hint)
    group = max(1, len(tiles) // len(sample.records))
    return _labelled_grid(tiles[: math.ceil(most / group) * group], group, side)


def _captioned(fields: Mapping[str, Field], labels: list[str]) -> list[str]:
    """The fields to write under a record: its label or else another single value, and its file's name."""
    singles = [
        name
        for name, field in fields.items()
        if field.kind != BYTES and len(field.shape or ()) <= 1
        if field.shape == () or field.one_hot or field.multi_hot
    ]
    singles.sort(key=lambda name: (name not in labels, fields[name].kind == PATH))
    return list(dict.fromkeys([*singles[:1], *(name for name in singles if fields[name].kind == PATH)]))[:2]


def _labelled_grid(tiles: Sequence[tuple[Image.Image, Sequence[str]]], group: int, side: int) -> Image.Image:
    """Each run of `group` tiles stays in one row."""
    font, lines = ImageFont.load_default(13), max(len(labels) for _, labels in tiles)
    nearly_square = max(5, math.ceil(math.sqrt(len(tiles))))
    groups_per_row = max(1, min(_SHEET // side, nearly_square) // group)
    columns = min(len(tiles), groups_per_row * group)
    width, height = side + _GAP, side + _GAP + lines * _LINE + 4
    sheet = Image.new("RGB", (columns * width + _GAP, math.ceil(len(tiles) / columns) * height + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    for number, (picture, labels) in enumerate(tiles):
        left, top = _GAP + number % columns * width, _GAP + number // columns * height
        sheet.paste(ImageOps.pad(fitted(picture, side), (side, side), color="#eee"), (left, top))
        for line, label in enumerate(labels):
            label = " ".join(label[:80].split())
            while len(label) > 4 and pen.textlength(label, font) > side:
                label = label[:-4] + "..."
            pen.text((left, top + side + 3 + line * _LINE), label, "black" if not line else "#666", font)
    return sheet
