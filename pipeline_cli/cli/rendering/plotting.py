"""Elements of a dataset as a grid of pictures."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipeline_cli.cli.rendering.elements import Element, plain_value, records_in
from pipeline_cli.compiler.spec.training import Train
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.fields import Field, label_text
from pipeline_cli.core.wording import listing
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.modalities.audio.steps.spectrogram import Spectrogram
from pipeline_cli.modalities.image.pixels.display import (
    LARGE_TILE,
    TILE,
    labelled_grid,
    spectrogram_picture,
    to_picture,
    with_boxes,
    with_mask,
)
from pipeline_cli.steps.flow import Flow

_MOST_TILES, _MOST_LARGE_TILES = 64, 16


def plot_elements(elements: Sequence[Element], flow: Flow, train: Train | None, path: Path) -> None:
    fields, targets = flow.schema.fields, train.targets if train else {}
    drawn = [name for name, field in fields.items() if field.is_image or field.kind == "mask"]
    drawn.sort(key=lambda name: fields[name].kind == "mask")
    for kind in ("spectrogram", "audio"):
        drawn = drawn or [name for name, field in fields.items() if field.kind == kind]
    if not drawn or not elements:
        hint = "Add a `decode` step." if any(field.kind == "path" for field in fields.values()) else None
        raise refusal("invalid-value", f"there is no image or sound to draw among {listing(list(fields))}", hint=hint)
    has_boxes = bool(flow.followers("boxes", drawn))
    most = math.ceil((_MOST_LARGE_TILES if has_boxes else _MOST_TILES) / len(drawn))
    records = list(itertools.islice(records_in(elements, len(flow.batch)), most))
    captions, tiles = _captions(fields, list(targets) or ["label"]), []
    known = sorted(
        {name for it in records for boxes in flow.followers("boxes", drawn) for name in _names(it, boxes, flow)}
    )
    for record in records:
        for name in drawn:
            picture = _picture(record, name, fields, targets[name].ignore_class if name in targets else None)
            if followers := flow.followers("boxes", [name]):
                boxes = followers[0]
                is_real = (record[boxes] != -1).any(1)
                names = list(itertools.compress(_names(record, boxes, flow), is_real))
                picture = with_boxes(picture, record[boxes][is_real], names, known)
            tiles.append(
                (picture, [_caption(record[it], fields[it]) for it in captions] if name == drawn[0] else [name])
            )
    with replacing(path) as temporary:
        labelled_grid(tiles, len(drawn), LARGE_TILE if has_boxes else TILE).save(temporary)


def _picture(record: Element, name: str, fields: Mapping[str, Field], unlabelled: int | None) -> Image.Image:
    field = fields[name]
    if field.kind == "audio":
        return spectrogram_picture(Spectrogram().transform(field)(record[name][None])[0])
    if field.kind == "spectrogram":
        return spectrogram_picture(record[name])
    if field.kind != "mask":
        return to_picture(record[name], field.bounds)
    mask, images = record[name], sorted(field.follows & fields.keys())
    if field.is_float or not images or mask.size != mask.shape[0] * mask.shape[1]:
        return to_picture(mask, field.bounds, stretch=True)
    return with_mask(to_picture(record[images[0]], fields[images[0]].bounds), mask, unlabelled)


def _names(record: Element, boxes: str, flow: Flow) -> list[str]:
    """Of each box."""
    for name in flow.followers("per_box", [boxes]):
        if record[name].ndim == 1 or flow.schema.fields[name].one_hot:
            return [_caption(value, flow.schema.fields[name]) for value in record[name]]
    return [""] * len(record[boxes])


def _captions(fields: Mapping[str, Field], labels: list[str]) -> list[str]:
    """The label or else another single value, and the file's name."""
    singles = [
        name
        for name, field in fields.items()
        if (field.shape == () or field.one_hot or field.multi_hot) and field.kind not in ("bytes", "per_box", "mask")
    ]
    singles.sort(key=lambda name: (name not in labels, fields[name].kind == "path"))
    return list(dict.fromkeys([*singles[:1], *(name for name in singles if fields[name].kind == "path")]))[:2]


def _caption(value: Any, field: Field) -> str:
    if field.classes is None:
        text = str(plain_value(value))
        return os.path.basename(text) if field.kind == "path" else text
    names = [*(label_text(label, field) for label in field.classes), "(unseen)"]
    if not (field.one_hot or field.multi_hot):
        return names[value]
    present = np.argsort(-value, kind="stable")[: np.count_nonzero(value >= 0.005)]
    return ", ".join(names[index] + (f" {value[index]:.0%}" if value[index] < 0.995 else "") for index in present)
