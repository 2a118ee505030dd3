"""A JPEG is decoded and turned only as far as the next crop or resize reads, which must change nothing."""

import io

import numpy as np
import pytest
import simplejpeg
from harness import PHOTOS, noise
from PIL import Image

from pipeline_cli import PipeError
from pipeline_cli.modalities.image.codecs import jpeg

NO_STORE = {"store": False}
KINDS = [
    {"subsampling": 0},
    {"subsampling": 1},
    {"subsampling": 2},
    {"progressive": True},
    {"restart_marker_rows": 1},
]


def as_jpeg(pixels, orientation=1, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", exif=exif, **options)
    return content.getvalue()


@pytest.mark.parametrize(
    "step",
    [
        {"random_resized_crop": 24},
        {"random_resized_crop": {"size": [5, 3], "scale": [0.3, 1]}},
        {"random_crop": [9, 20]},
        {"resize": [7, 11]},
        {"resize": {"size": 10, "fit": "crop"}},
        {"resize": {"size": 10, "fit": "pad"}},
        {"resize": {"size": 8, "antialias": True}},
    ],
    ids=str,
)
def test_the_result_is_that_of_the_whole_image(project, step):
    for orientation in range(1, 9):
        pixels, options = noise(91, 70 + orientation, seed=orientation), KINDS[orientation % len(KINDS)]
        project.write(f"photos/a/{orientation}.jpg", as_jpeg(pixels, orientation, **options))
    project.write("photos/a/grey.jpg", as_jpeg(noise(77, 99)[..., 0], 6))
    project.image("photos/a/other.png", noise(40, 50))
    # This holds the optimised steps to the same ones run one by one.
    assert len(project.records(PHOTOS, "decode", step, runtime=NO_STORE)) == 10


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}], ids=str)
def test_rows_below_a_crop_are_not_decoded(project, monkeypatch, options):
    """This also pins the words of libjpeg's warning, without which the file would be decoded a second time."""
    project.write("photos/a/tall.jpg", as_jpeg(noise(400, 30), **options))
    heights, decode = [], simplejpeg.decode_jpeg

    def noting(content, *arguments, **options):
        heights.append(simplejpeg.decode_jpeg_header(content)[0])
        return decode(content, *arguments, **options)

    monkeypatch.setattr(simplejpeg, "decode_jpeg", noting)
    list(project.load(PHOTOS, "decode", {"center_crop": 20}).loader())
    [height] = heights
    assert 210 <= height < 230


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_every_count_of_rows_gives_the_same_pixels(options):
    content = as_jpeg(noise(70, 24), **options)
    whole = np.asarray(Image.open(io.BytesIO(content)))
    for rows in range(1, 71):
        top = np.zeros_like(whole)
        assert jpeg.decode_top(content, jpeg.read_header(content), rows, top)
        np.testing.assert_equal(top[:rows], whole[:rows])


@pytest.mark.parametrize("options", KINDS[2:], ids=str)
@pytest.mark.parametrize("flaw", ["cut", "marker"])
def test_damage_below_the_crop_is_still_named(project, flaw, options):
    content = as_jpeg(noise(400, 30), **options)
    start, end = content[:-300], content[-300:]
    project.write("photos/a/good.jpg", content)
    project.write("photos/a/bad.jpg", start + {"cut": b"", "marker": b"\xff\x12" + end}[flaw])
    loader = project.load(PHOTOS, "decode", {"center_crop": 20}).loader()
    with pytest.raises(PipeError, match=r"bad\.jpg"):
        list(loader)


def test_a_step_before_the_crop_sees_the_whole_image(project):
    project.write("photos/a/tall.jpg", as_jpeg(noise(400, 30)))
    flip = {"random_flip": "vertical"}
    assert project.records(PHOTOS, "decode", flip, {"random_crop": 20}, {"repeat": 20}, runtime=NO_STORE)
