"""Transparent pixels lie on white, however a file marks them."""

import io
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import MASK, MASKED, PHOTOS, encoded
from PIL import Image

import pipeline_cli

# A transparent pixel, and then a black one.
DRAWING = np.array([[[0, 0, 0, 0], [0, 0, 0, 255]]], np.uint8)


def png(bits, color_type, row, **chunks):
    """A PNG of two pixels, in a layout that Pillow may not write."""
    header = struct.pack(">IIBBBBB", 2, 1, bits, color_type, 0, 0, 0)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(b"\0" + row), "IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(data).to_bytes(4) + name.encode() + data + zlib.crc32(name.encode() + data).to_bytes(4)
        for name, data in parts.items()
    )


def deep(*samples):
    return np.array(samples, ">u2").tobytes()


def saved(format, **options):
    Image.fromarray(DRAWING).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


SHALLOW = {
    "RGBA": saved("PNG"),
    "grey with alpha": png(8, 4, bytes([0, 0, 0, 255])),
    "palette": png(8, 3, bytes([0, 1]), PLTE=bytes(6), tRNS=bytes([0, 255])),
    "one colour": png(8, 2, bytes([1, 2, 3, 0, 0, 0]), tRNS=deep(1, 2, 3)),
    "one grey": png(8, 0, bytes([9, 0]), tRNS=deep(9)),
    "one grey of 4 bits": png(4, 0, bytes([0x30]), tRNS=deep(3)),
    "one grey of 2 bits": png(2, 0, bytes([0x40]), tRNS=deep(1)),
    "GIF": saved("GIF"),
    "WebP": saved("WEBP", lossless=True),
    "TIFF": saved("TIFF"),
}
DEEP = {
    "RGBA": png(16, 6, deep(0, 0, 0, 0, 0, 0, 0, 65535)),
    "grey with alpha": png(16, 4, deep(0, 0, 0, 65535)),
    "one colour": png(16, 2, deep(1, 2, 3, 0, 0, 0), tRNS=deep(1, 2, 3)),
    "one grey": png(16, 0, deep(9, 0), tRNS=deep(9)),
}


def decoded(project, files, **options):
    for name, content in files.items():
        project.write(f"photos/{name}/1.png", content)
    records = project.load(PHOTOS, {"decode": options}).loader()
    return {record["label"].decode(): record["image"][0].tolist() for record in records}


@pytest.mark.parametrize("channels", [1, 3])
def test_every_form_lies_on_white(project, channels):
    assert decoded(project, SHALLOW, channels=channels) == {key: [[255] * channels, [0] * channels] for key in SHALLOW}


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 65535)])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bits_lie_on_white_too(project, channels, dtype, white):
    found = decoded(project, DEEP, channels=channels, dtype=dtype)
    assert found == {key: [[white] * channels, [0] * channels] for key in DEEP}


def test_16_bits_blend_at_their_own_depth(project):
    half = png(16, 6, deep(1000, 1000, 1000, 13107, 7, 8, 9, 65535))
    found = decoded(project, {"a": half}, dtype="uint16", background="red")
    assert found["a"] == [[200 + 65535 * 4 // 5, 200, 200], [7, 8, 9]]


@pytest.mark.parametrize(
    ("options", "first"),
    [
        ({"background": "none"}, [0, 0, 0]),
        ({"channels": 4}, [0, 0, 0, 0]),
        ({"channels": 4, "background": "red"}, [255, 0, 0, 255]),
        ({"palette": "indices"}, [0, 0, 0]),
    ],
)
def test_alpha_can_be_dropped_or_kept(project, options, first):
    assert decoded(project, {"a": SHALLOW["RGBA"]}, **options)["a"][0] == first


def test_bytes_in_a_table_and_a_fast_decode(project):
    pq.write_table(pa.table({"photo": [encoded(DRAWING)]}), project.root / "t.parquet")
    steps = {"decode": {"field": "photo", "fast": True}}, {"resize": [1, 2]}
    [record] = project.records({"type": "parquet", "path": "t.parquet"}, *steps)
    assert record["image"].tolist() == [[[255] * 3, [0] * 3]]


def test_a_mask_gets_no_background(project):
    project.image("images/a.png", DRAWING)
    project.image("masks/a.png", np.array([[[0, 0, 0, 0], [255, 0, 0, 255]]], np.uint8))
    [record] = project.records(MASKED, "decode", {"decode": MASK["decode"] | {"colors": ["black", "red"]}})
    assert record["mask"].ravel().tolist() == [0, 1]


@pytest.mark.parametrize("inks", [(0, 0), (255, 255), (0, 255)])
def test_init_chooses_a_ground_that_shows_the_drawings(project, inks):
    shape = np.eye(8, dtype=np.uint8) * 255
    for label, ink in zip("ab", inks, strict=True):
        project.image(f"photos/{label}/1.png", np.dstack([np.full_like(shape, ink), shape]))
    project.pipe("init", "photos")
    [batch] = pipeline_cli.load().loader()
    assert np.ptp(batch["image"], axis=(1, 2, 3)).min() > 0.4
