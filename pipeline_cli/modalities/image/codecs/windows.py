"""Decodes and turns only as much of a JPEG as the crop or resize after `decode` reads.

That step's result is the same to the bit, since it is given an image of the whole size, with the true pixels wherever
it looks.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline_cli.core import buffers
from pipeline_cli.core.opencv import cv2
from pipeline_cli.modalities.image.codecs import jpeg
from pipeline_cli.modalities.image.codecs.image import ImageCodec
from pipeline_cli.modalities.image.steps.crops import Box, RegionStep, Resampling, cut
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.formats.base import BlockReader

_BYTES_AHEAD = 2**21  # of files that a thread reads before it decodes the first; some tens of small photos
_MOST_BYTES_MALLOCED = 2**22  # up to this, malloc gives back the memory of the last photo, which is still in the cache
_LEAST_SPARSE_SHRINK = 5  # from this factor, picking the lines that a resize reads costs less than turning all
_ROUNDING = 0.05  # pixels; more than OpenCV's own positions may be off by
# By EXIF's orientation: whether the stored rows run backwards in the upright image, and whether the stored columns do.
_REVERSED = {
    2: (False, True),
    3: (True, True),
    4: (True, False),
    5: (False, False),
    6: (True, False),
    7: (True, True),
    8: (False, True),
}


class _Photo(NamedTuple):
    """A JPEG that has been read, with the window that is wanted of it."""

    content: bytes
    header: jpeg.Header
    # In the upright image, and in the stored one.
    box: Box
    stored_box: Box


def window_reader(codec: ImageCodec, name: str, following: Node, seed: int) -> BlockReader | None:
    """None unless the field `name` is 8-bit RGB, and `following` cuts a window out of it in every record."""
    step = following.step
    if not isinstance(step, RegionStep) or codec.channels != 3 or codec.dtype not in (None, "uint8"):
        return None
    if step.chance is not None:
        return None
    is_bilinear = isinstance(step, Resampling) and step.method == "bilinear" and not step.antialias
    is_sparse, draw = is_bilinear and name not in step.masks, step.drawing(seed, following.id)

    def decoded(photo: _Photo) -> np.ndarray:
        content, header, box, stored_box = photo
        stored = _empty(header.height, header.width)
        if not jpeg.decode_top(content, header, stored_box[0] + stored_box[2], stored):
            return codec(content)
        if header.orientation not in _REVERSED:
            return stored
        image, (tall, wide) = _empty(*header.upright_size), step.frame(*box[2:])[2:]
        if is_sparse and min(box[2] / tall, box[3] / wide) >= _LEAST_SPARSE_SHRINK:
            rows, columns = _lines_read(box[2], tall), _lines_read(box[3], wide)
            _turn_crossings(cut(stored, stored_box), header.orientation, cut(image, box), rows, columns)
        else:
            _turn(cut(stored, stored_box), header.orientation, cut(image, box))
        return image

    def start(keys: np.ndarray, content_of: Callable[[int], bytes]) -> Callable[[int], np.ndarray]:
        draws, ready = draw(keys), dict[int, _Photo | bytes | str]()

        def read(number: int) -> np.ndarray:
            if number not in ready:
                ready.update(_read_ahead(step, content_of, draws, range(number, len(keys))))
            found = ready.pop(number)
            if isinstance(found, str):
                raise ValueError(found)
            return decoded(found) if isinstance(found, _Photo) else codec(found)

        return read

    return start


def _read_ahead(
    step: RegionStep, content_of: Callable[[int], bytes], draws: Sequence[Any], numbers: range
) -> Iterator[tuple[int, _Photo | bytes | str]]:
    """The first few files by their numbers: each a photo, or else bytes to decode whole, or why it cannot be read.

    Python does this faster for many files in a row than between two decodes, which push it out of the CPU's cache.
    """
    size = 0
    for number in numbers:
        try:
            content = content_of(number)
        except ValueError as error:
            yield number, str(error)
            continue
        yield number, _as_photo(content, step, draws[number]) or content
        if (size := size + len(content)) >= _BYTES_AHEAD:
            return


def _as_photo(content: bytes, step: RegionStep, draws: Any) -> _Photo | None:
    try:
        if (header := jpeg.read_header(content)) is None:
            return None
        height, width = header.upright_size
        box = step.window(height, width, draws) or (0, 0, height, width)
    except ValueError:
        # The decoder or the step will raise it again, as its own.
        return None
    return _Photo(content, header, box, _as_stored(box, header))


def _empty(height: int, width: int) -> np.ndarray:
    allocate: Any = np.empty if height * width * 3 <= _MOST_BYTES_MALLOCED else buffers.empty
    return allocate((height, width, 3), np.uint8)


def _as_stored(box: Box, header: jpeg.Header) -> Box:
    """Where a window of the upright image lies in the stored one."""
    if header.orientation not in _REVERSED:
        return box
    top, left, height, width = box if header.orientation < 5 else (box[1], box[0], box[3], box[2])
    from_bottom, from_right = _REVERSED[header.orientation]
    top = header.height - top - height if from_bottom else top
    left = header.width - left - width if from_right else left
    return top, left, height, width


def _turn(stored: np.ndarray, orientation: int, out: np.ndarray) -> None:
    """May change `stored`."""
    rows, columns = _REVERSED[orientation]
    if orientation >= 5:
        if rows:
            # Once transposed they would be columns, which are slower to reverse.
            cv2.flip(stored, 0, stored)
        stored, rows, columns = cv2.transpose(stored, out), columns, False
    if rows or columns:
        cv2.flip(stored, -1 if rows and columns else int(columns), out)


@functools.lru_cache(256)
def _lines_read(old: int, new: int) -> np.ndarray:
    """The lines on both sides of each new one, for a bilinear resize that shrinks more than threefold."""
    centres = (np.arange(new) + 0.5) * (old / new) - 0.5
    return np.unique((centres[:, None] + [-_ROUNDING, _ROUNDING, 1 + _ROUNDING]).astype(np.intp))


def _turn_crossings(
    stored: np.ndarray, orientation: int, out: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> None:
    """Writes only the pixels of `out` where these rows and columns cross."""
    from_bottom, from_right = _REVERSED[orientation]
    # NumPy copies a pixel faster as one value than as three.
    pixels = stored.view("V3")[:: -1 if from_bottom else 1, :: -1 if from_right else 1, 0]
    crossings = pixels[np.ix_(columns, rows)].T if orientation >= 5 else pixels[np.ix_(rows, columns)]
    out.view("V3")[rows[:, None], columns, 0] = crossings
