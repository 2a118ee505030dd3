"""Works out which pixels an image's boxes were drawn on, from the size that its annotation declares."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# A width and a height, in pixels.
Size = tuple[float, float]
# How far a box may reach past an edge, in pixels, since tools count from 0 or from 1, and round.
SPARE_PIXELS = 1.5
# The EXIF orientations that swap width and height, and those that mirror the stored image's x and its y.
_ON_ITS_SIDE = (5, 6, 7, 8)
_MIRRORS_X = (2, 3, 7, 8)
_MIRRORS_Y = (3, 4, 6, 7)


@dataclass(frozen=True)
class Photo:
    """An image's upright size, and the EXIF orientation that turns its stored pixels upright."""

    size: Size
    orientation: int = 1

    @property
    def stored_size(self) -> Size:
        return (self.size[1], self.size[0]) if self.orientation in _ON_ITS_SIDE else self.size

    @property
    def is_turned(self) -> bool:
        return self.orientation in (*_ON_ITS_SIDE, *_MIRRORS_X, *_MIRRORS_Y)


@dataclass(frozen=True)
class Frame:
    """What boxes were drawn on."""

    # None for the file's own size.
    size: Size | None
    # Whether it was the pixels as they are stored, before EXIF turns them. None if the size does not tell.
    is_stored: bool | None


def frame_of(declared: Size | None, photo: Photo, boxes: np.ndarray, *, may_stretch: bool) -> Frame:
    """Raises ValueError with the reason if the declared size differs from the file's for no plain cause."""
    upright, stored = photo.size, photo.stored_size
    if declared is None:
        fits_upright, fits_stored = _lie_within(boxes, upright), _lie_within(boxes, stored)
        return Frame(None, None if fits_upright == fits_stored else fits_stored)
    if declared != upright and not _lie_within(boxes, declared) and _lie_within(boxes, upright):
        raise ValueError("its boxes fit only the file")
    if declared in (upright, stored):
        return Frame(None, None if upright == stored else declared == stored)
    is_upright, is_stored = _is_in_proportion(declared, upright), _is_in_proportion(declared, stored)
    if is_upright or is_stored:
        return Frame(declared, None if is_upright and is_stored else is_stored)
    if may_stretch:
        return Frame(declared, None)
    if _is_in_proportion(declared, (upright[1], upright[0])):
        raise ValueError("nothing tells which way it was turned")
    raise ValueError("it may have been cropped or stretched")


def onto_photo(boxes: np.ndarray, frame: Frame, photo: Photo) -> np.ndarray:
    """The boxes in pixels of the upright image."""
    width, height = photo.stored_size if frame.is_stored else photo.size
    left, top, right, bottom = boxes.astype(np.float64).T
    if frame.size:
        left, right = left * width / frame.size[0], right * width / frame.size[0]
        top, bottom = top * height / frame.size[1], bottom * height / frame.size[1]
    orientation = photo.orientation if frame.is_stored else 1
    if orientation in _MIRRORS_X:
        left, right = width - right, width - left
    if orientation in _MIRRORS_Y:
        top, bottom = height - bottom, height - top
    sides = (top, left, bottom, right) if orientation in _ON_ITS_SIDE else (left, top, right, bottom)
    return np.stack(sides, axis=1).astype(np.float32)


def size_text(size: Size) -> str:
    return f"{size[0]:g} x {size[1]:g}"


def _lie_within(boxes: np.ndarray, size: Size) -> bool:
    right, bottom = boxes[:, 2:].max(0).tolist()
    return bool(right <= size[0] + SPARE_PIXELS and bottom <= size[1] + SPARE_PIXELS)


def _is_in_proportion(first: Size, second: Size) -> bool:
    """Whether one is the other resized alike on both sides, and then rounded to whole pixels."""
    return abs(first[0] * second[1] - first[1] * second[0]) < max(*first, *second)
