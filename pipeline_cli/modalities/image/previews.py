"""Shows images to people, with their masks and boxes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.learning.reports.looks import Picture
from pipeline_cli.learning.reports.pictures import thinned, to_picture
from pipeline_cli.learning.reports.previews import Preview, Sample, caption
from pipeline_cli.modalities.image.kinds import Boxes, Mask, PerBox, is_image
from pipeline_cli.modalities.image.pixels.colors import class_colors
from pipeline_cli.modalities.image.pixels.display import mask_colors, with_boxes, with_mask
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow

_MOST_BOXES = 500  # on one picture; more would hide it


class ImagePreview(Preview):
    """Draws an image over the range that its steps allow, and outlines its boxes. A class has one colour throughout."""

    noun = "image"

    def __init__(self) -> None:
        # The classes in the order in which they were first drawn, so that each keeps its colour from page to page.
        self._classes: dict[str, None] = {}

    def shows(self, name: str, field: Field) -> bool:
        return is_image(field) and not field.has_frames

    def covers(self, name: str, flow: Flow) -> list[str]:
        boxes = flow.followers(Boxes, [name])[:1]
        return [*boxes, *flow.followers(PerBox, boxes)]

    def looks(self, name: str, record: Record, sample: Sample) -> Iterator[Picture]:
        flow, pixels = sample.flow, _channels_last(record[name], sample.fields[name])
        picture, (height, width) = to_picture(pixels, sample.fields[name].bounds), pixels.shape[:2]
        legend = {}
        for boxes in flow.followers(Boxes, [name])[:1]:
            every = flow.followers(Boxes, sample.fields)
            known = sorted({label for it in sample.records for each in every for label in _boxes(it, each, flow)[1]})
            self._classes.update(dict.fromkeys(known))
            rectangles, labels = _boxes(record, boxes, flow)
            classes = list(self._classes)
            colors = dict(zip(classes, class_colors(len(classes)).tolist(), strict=True))
            picture = with_boxes(picture, rectangles / (width, height, width, height), labels, colors)
            legend = {f"{it or boxes}: {count}": colors[it] for it, count in Counter(labels).most_common()}
        yield Picture(picture, legend=legend, note=f"{height} high, {width} wide")


def _channels_last(value: np.ndarray, field: Field) -> np.ndarray:
    """Of several frames, the first."""
    if value.ndim > 3:
        value = value.reshape(-1, *value.shape[-3:])[0]
    return np.moveaxis(value, 0, -1) if field.has_channels_first else value


def _boxes(record: Record, name: str, flow: Flow) -> tuple[np.ndarray, list[str]]:
    """The rectangles to draw, and the words to write on each."""
    rectangles, fields = record[name].reshape(-1, 4), flow.schema.fields
    # A batch pads with boxes of -1.
    real = np.flatnonzero((rectangles != -1).any(1) & np.isfinite(rectangles).all(1))[:_MOST_BOXES]
    for other in flow.followers(PerBox, [name]) if record[name].ndim > 1 else ():
        if record[other].ndim == 1 or fields[other].one_hot:
            return rectangles[real], [caption(value, fields[other]) for value in record[other][real]]
    return rectangles[real], [""] * len(real)


class MaskPreview(Preview):
    """Draws a mask of classes as tints on its image, and any other mask by itself."""

    def shows(self, name: str, field: Field) -> bool:
        return isinstance(field.kind, Mask) and not field.is_text

    def looks(self, name: str, record: Record, sample: Sample) -> Iterator[Picture]:
        field, mask, target = sample.fields[name], record[name], sample.targets.get(name)
        images = [it for it in sorted(field.kind.follows & sample.fields.keys()) if sample.fields[it].is_raster]
        if field.is_float or not images or mask.size != mask.shape[0] * mask.shape[1]:
            yield Picture(to_picture(_channels_last(mask, field), field.bounds, stretch=True))
            return
        image, unlabelled = sample.fields[images[0]], target.ignore_class if target else None
        picture = with_mask(to_picture(_channels_last(record[images[0]], image), image.bounds), mask, unlabelled)
        names = dict(enumerate((target and target.classes) or field.classes or field.class_names or ()))
        present = np.unique(thinned(mask)).astype(np.int64)
        labels = ["unlabelled" if it == unlabelled else str(names.get(it, it)) for it in present.tolist()]
        yield Picture(picture, legend=dict(zip(labels, mask_colors(present, unlabelled).tolist(), strict=True)))


PREVIEWS = (ImagePreview(), MaskPreview())
