"""Sizes past which input is refused, so that a damaged file cannot exhaust the machine."""

import contextlib
from collections.abc import Iterator

IMAGE_PIXELS = 175_000_000
# In the part of a sound that is read: 100 minutes of stereo at 44.1 kHz.
SOUND_SAMPLES = 2**29
# Of one clip's pixels. It holds 345 frames of 1080p, or 86 of 4K.
CLIP_BYTES = 2**31
CSV_FIELD_BYTES = 16 * 2**20
JSON_LINE_CHARACTERS = 16 * 2**20
# One line, paragraph or file of the `text` source. The corpus text8 is a single line of 100 MB.
TEXT_RECORD_BYTES = 128 * 2**20
# One JSON value is parsed whole, into objects several times its size.
JSON_FILE_BYTES = 256 * 2**20
# A key is rare if fewer than one record in this many has it.
JSON_RARITY = 1_000
# Past this many rare keys, they are left out.
JSON_RARE_KEYS = 2_000
# An archive or a compressed file may expand to this size, however small it is.
ARCHIVE_BYTES = 256 * 10**6
# Past that size, it may expand to this many times its packed size. Ordinary tables reach about 20.
ARCHIVE_RATIO = 200
# Room for the names of some 30,000 columns. Parsing a header takes over a hundred times its size in memory.
NPY_HEADER_BYTES = 2**20
# The rows that a NumPy array with no data at all, such as one of shape [N, 0], may claim.
EMPTY_ARRAY_ROWS = 10**7
TFRECORD_BYTES = 2**30
EXPRESSION_DEPTH = 100
EXPRESSION_CHARACTERS = 100_000
SPEC_BYTES = 4 * 2**20
SPEC_DEPTH = 50
SPEC_VALUES = 1_000_000
# A clip may take as much memory as four images, at three bytes a pixel.
_CLIP_BYTES_PER_PIXEL = 12


@contextlib.contextmanager
def lowered(pixels: int) -> Iterator[None]:
    """Meanwhile, on every thread, an image may have at most this many pixels, and a sound as many samples."""
    global IMAGE_PIXELS, SOUND_SAMPLES, CLIP_BYTES
    before = IMAGE_PIXELS, SOUND_SAMPLES, CLIP_BYTES
    IMAGE_PIXELS, SOUND_SAMPLES, CLIP_BYTES = map(min, before, (pixels, pixels, pixels * _CLIP_BYTES_PER_PIXEL))
    try:
        yield
    finally:
        IMAGE_PIXELS, SOUND_SAMPLES, CLIP_BYTES = before
