"""The kinds of field for images, and for the masks and boxes that mark places in them."""

from __future__ import annotations

from dataclasses import replace

from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import VALUE, Kind, Shape

# Grey, colour, and colour with alpha.
USUAL_CHANNELS = (1, 3, 4)
SHORTEST_SIDE = 8  # pixels; with less, [3, 3, 200] or [4, 6, 13] may well be a small patch of many bands


class Image(Kind):
    """Pixels, as [height, width, channels] or [height, width]."""

    name = noun = "image"
    is_raster = True
    feature_rank = 30
    varying_size_hint = "Put a `resize` before it"

    @classmethod
    def recognises(cls, dtype: str | None, shape: Shape, scaled: str | None) -> bool:
        is_grey = len(shape) == 2 and (dtype == "uint8" or scaled == "rescale")
        return is_grey or (len(shape) == 3 and shape[2] in USUAL_CHANNELS)

    def has_channels(self, shape: Shape) -> bool:
        return len(shape) != 2

    def of_item(self, shape: Shape) -> Kind:
        return self if len(shape) > 3 else VALUE


class PlanarImage(Image):
    """Pixels as `channels_first` leaves them: [channels, height, width], perhaps after a dimension of frames."""

    name = "planar_image"
    channel_axis = -3

    @classmethod
    def recognises(cls, dtype: str | None, shape: Shape, scaled: str | None) -> bool:
        return False

    def survives(self, dtype: str | None, shape: Shape) -> bool:
        if dtype == "string" or len(shape) < 3:
            return False
        # A function may have moved the channels back.
        return shape[-3] in USUAL_CHANNELS or shape[-1] not in USUAL_CHANNELS


class Mask(Kind):
    """A class for each pixel of the images that it `follows`. Pixels from no part of an image are `blank`."""

    name = noun = "mask"
    follows_geometry = True
    varying_size_hint = Image.varying_size_hint

    def survives(self, dtype: str | None, shape: Shape) -> bool:
        # With four dimensions it is a stack of masks of [height, width, 1].
        return dtype != "string" and (len(shape) in (2, 3) or shape[3:] == (1,))

    def of_item(self, shape: Shape) -> Kind:
        # The items of [height, width] and of [height, width, 1] are only rows.
        return VALUE if shape[2:] in ((), (1,)) else self


class Boxes(Kind):
    """Rectangles in the images that it `follows`, as [n, 4]: left, top, right and bottom, in pixels."""

    name = noun = "boxes"
    follows_geometry = True
    is_annotation_list = True

    def survives(self, dtype: str | None, shape: Shape) -> bool:
        return dtype != "string" and shape[1:] == (4,)

    def of_item(self, shape: Shape) -> Kind:
        return SingleBox(self.follows) if len(shape) == 2 else VALUE


class SingleBox(Boxes):
    """One rectangle, as [4]. Once nothing of it is left in its image, all four numbers are -1, as in padding."""

    name = noun = "box"
    is_annotation_list = False
    is_table_feature = True

    def survives(self, dtype: str | None, shape: Shape) -> bool:
        return dtype != "string" and shape == (4,)


class PerBox(Kind):
    """An entry, such as a class, for each of the boxes that it `follows`."""

    name = "per_box"
    is_annotation_list = True

    def survives(self, dtype: str | None, shape: Shape) -> bool:
        return shape[:1] == (None,)


def is_image(field: Field) -> bool:
    """Whether it is declared as an image, or is shaped like one."""
    return field.is_raster and isinstance(field.apparent_kind, Image)


def is_single_box(field: Field) -> bool:
    """Whether a field of boxes holds one, and not a list."""
    return isinstance(field.kind, SingleBox) if field.shape is None else field.shape == (4,)


def has_pixels(field: Field) -> bool:
    """Whether it is an image, or several frames that are each one."""
    return is_image(field) or field.has_frames


def one_frame(field: Field) -> Field:
    """The field of each of its frames. A field with no frames is its own."""
    if not (field.has_frames and field.shape):
        return field
    kind = PlanarImage if field.has_channels_first else Image
    return replace(field, shape=field.shape[1:], kind=kind(blank=field.kind.blank))


def seems_planar(field: Field) -> bool:
    """Whether nothing says where its channels are, and its shape plainly ends in [channels, height, width]."""
    if not (field.kind == VALUE or isinstance(field.kind, Mask)) or field.shape is None or len(field.shape) < 3:
        return False
    channels, height, width = field.shape[-3:]
    if channels is None or any(side is not None and side < SHORTEST_SIDE for side in (height, width)):
        return False
    # Any other number of bands shows beside a width that varies, or beside a square that is far larger.
    return channels in USUAL_CHANNELS or width is None or (height == width and width >= 4 * channels)


KINDS = (Image, PlanarImage, Mask, Boxes, SingleBox, PerBox)
