"""Shows images to people, with their masks and boxes."""

from __future__ import annotations

import itertools

import numpy as np
from PIL.Image import Image

from pipeline_cli.core.fields import Field
from pipeline_cli.learning.reports.pictures import to_picture
from pipeline_cli.learning.reports.previews import Preview, Sample, caption
from pipeline_cli.modalities.image.kinds import Boxes, Mask, PerBox, is_image
from pipeline_cli.modalities.image.pixels.display import with_boxes, with_mask
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow


class ImagePreview(Preview):
    """Draws an image over the range of its values: in a plot, the range that its steps allow."""

    noun = "image"
    is_thumbnail = True

    def draws(self, field: Field) -> bool:
        return is_image(field)

    def picture(self, value: np.ndarray, field: Field) -> Image:
        # One range for channels that were scaled differently would tint the picture.
        return to_picture(_channels_last(value, field), field.bounds if field.has_channel_bounds else None)

    def tile(self, name: str, record: Record, sample: Sample) -> Image:
        field = sample.flow.schema.fields[name]
        return to_picture(_channels_last(record[name], field), field.bounds)


def _channels_last(value: np.ndarray, field: Field) -> np.ndarray:
    """Of several frames, the first."""
    return np.moveaxis(value.reshape(-1, *value.shape[-3:])[0], 0, -1) if field.has_channels_first else value


class MaskPreview(Preview):
    """Draws a mask of classes as tints on its image, and any other mask by itself."""

    def draws(self, field: Field) -> bool:
        return isinstance(field.kind, Mask)

    def tile(self, name: str, record: Record, sample: Sample) -> Image:
        fields, mask = sample.flow.schema.fields, record[name]
        images = sorted(fields[name].kind.follows & fields.keys())
        if fields[name].is_float or not images or mask.size != mask.shape[0] * mask.shape[1]:
            return to_picture(mask, fields[name].bounds, stretch=True)
        unlabelled = sample.targets[name].ignore_class if name in sample.targets else None
        return with_mask(ImagePreview().tile(images[0], record, sample), mask, unlabelled)


class BoxesPreview(Preview):
    """Outlines boxes on their image. A class has one colour throughout the plot."""

    def overlays(self, name: str, flow: Flow) -> bool:
        return bool(flow.followers(Boxes, [name]))

    def overlaid(self, tile: Image, name: str, record: Record, sample: Sample) -> Image:
        flow = sample.flow
        boxes, every = flow.followers(Boxes, [name])[0], flow.followers(Boxes, flow.schema.fields)
        known = sorted({label for it in sample.records for each in every for label in _labels(it, each, flow)})
        # A batch pads with boxes of -1.
        rectangles = record[boxes].reshape(-1, 4)
        is_real = (rectangles != -1).any(1)
        labels = list(itertools.compress(_labels(record, boxes, flow), is_real))
        return with_boxes(tile, rectangles[is_real], labels, known)


def _labels(record: Record, boxes: str, flow: Flow) -> list[str]:
    """The words to write on each box."""
    if record[boxes].ndim == 1:
        return [""]
    for name in flow.followers(PerBox, [boxes]):
        if record[name].ndim == 1 or flow.schema.fields[name].one_hot:
            return [caption(value, flow.schema.fields[name]) for value in record[name]]
    return [""] * len(record[boxes])


PREVIEWS = (ImagePreview(), MaskPreview(), BoxesPreview())
