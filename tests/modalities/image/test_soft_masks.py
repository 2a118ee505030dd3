"""Masks that JPEG or smoothed edges have blurred."""

import io

import numpy as np
import pytest
from harness import MASK, noise
from PIL import Image, ImageDraw

import pipeline_cli

GREYS = np.array([0, 255, 128], np.uint8)
COLORS = np.array([[0, 0, 0], [0, 0, 255], [255, 255, 0]], np.uint8)


def drawing(count, seed=0, scale=1):
    """Class numbers, with one ellipse for each class but 0."""
    classes = Image.new("L", (96 * scale, 64 * scale))
    for number in range(1, count):
        left, top = 45 * number - 42 + seed, 5 + 3 * seed
        ImageDraw.Draw(classes).ellipse([it * scale for it in (left, top, left + 38, top + 42)], fill=number)
    return np.asarray(classes)


def decoded(project, stored, suffix="jpg", saving=None, **options):
    project.image("images/a.png", noise(64, 96))
    project.image(f"masks/a.{suffix}", stored, **(saving or {}))
    source = {"type": "files", "path": "images", "beside": {"mask": f"../masks/{{stem}}.{suffix}"}}
    [record] = project.load(source, "decode", {"decode": MASK["decode"] | options}).loader()
    return record["mask"][..., 0]


@pytest.mark.parametrize(
    ("suffix", "saving"), [("jpg", {}), ("jpg", {"quality": 50}), ("webp", {}), ("tif", {"compression": "jpeg"})]
)
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_lossy_mask_gives_the_classes_that_were_drawn(project, suffix, saving, mode):
    classes = drawing(2)
    stored = Image.fromarray(GREYS[classes]).convert(mode)
    np.testing.assert_equal(decoded(project, stored, suffix, saving, values=[0, 255]), classes)
    np.testing.assert_equal(decoded(project, stored, suffix, saving), classes * 255)


def test_several_values_or_colours(project):
    classes = drawing(3)
    np.testing.assert_equal(decoded(project, GREYS[classes], values={"0": 0, "128": 2, "255": 1}), classes)
    colors = COLORS.tolist()
    np.testing.assert_equal(decoded(project, COLORS[classes], saving={"subsampling": 0}, colors=colors), classes)
    # By default JPEG keeps one colour for four pixels, so a few at the edges cannot be told.
    assert np.mean(decoded(project, COLORS[classes], colors=colors) == classes) > 0.997


@pytest.mark.parametrize(
    ("stored", "options", "cause"),
    [
        (GREYS[drawing(3)], {"values": [0, 255]}, r"a region of the value 1[23]\d, which `values` lacks"),
        (COLORS[drawing(3)], {"colors": ["black", "blue"]}, "a region of the colour #f.f.0., which `colors` lacks"),
        (COLORS[drawing(3)], {"values": [0, 255]}, "in colour"),
        (GREYS[drawing(3)], {}, "list those that it was drawn with"),
        (drawing(3), {}, "list those that it was drawn with"),
        (GREYS[drawing(2)], {"values": [0, 255], "snap": False}, "the mask has the value"),
    ],
)
def test_no_class_is_snapped_away(project, stored, options, cause):
    with pytest.raises(pipeline_cli.PipeError, match=cause):
        decoded(project, stored, **options)


def test_a_lossless_webp_is_not_snapped(project):
    np.testing.assert_equal(decoded(project, drawing(3), "webp", {"lossless": True}), drawing(3))


def thin(seed):
    return np.eye(64, 96, seed, dtype=np.uint8)


def numbers_in_jpeg(seed):
    """Classes that are one level apart cannot be restored, but none beyond the last may appear."""
    Image.fromarray(drawing(3, seed)).save(file := io.BytesIO(), "JPEG", quality=90)
    return np.minimum(Image.open(file), 2)


def smoothed(seed):
    return Image.fromarray(GREYS[drawing(2, seed, 8)]).resize((96, 64), Image.Resampling.BICUBIC)


@pytest.mark.parametrize(
    ("images", "masks", "draw", "truth", "share"),
    [
        ("images/{}.jpg", "masks/{}.jpg", lambda n: GREYS[drawing(2, n)], lambda n: drawing(2, n), 1),
        ("scans/{}.jpg", "gt/{}.JPEG", lambda n: GREYS[thin(n)], thin, 1),
        ("all/{}.jpg", "all/{}_mask.jpg", lambda n: drawing(3, n) * 100, lambda n: drawing(3, n), 1),
        ("scenes/{}.jpg", "labels/{}.jpg", lambda n: COLORS[drawing(3, n)], lambda n: drawing(3, n), 0.997),
        ("images/{}.jpg", "masks/{}.jpg", lambda n: drawing(3, n), numbers_in_jpeg, 1),
        ("images/{}.jpg", "masks/{}.png", smoothed, lambda n: drawing(2, n, 8)[4::8, 4::8], 0.995),
    ],
    ids=["two values", "thin lines", "three values", "colours", "class numbers", "smoothed edges"],
)
def test_init_finds_what_the_masks_were_drawn_with(project, images, masks, draw, truth, share):
    for number in range(4):
        project.image("data/" + images.format(number), noise(64, 96, seed=number))
        project.image("data/" + masks.format(number), draw(number), quality=90)
    project.pipe("init", "data")
    [batch] = pipeline_cli.load("pipe.yaml").loader()
    assert project.json("explain", "--resolved")["train"]["target"] == "mask"
    for path, mask in zip(batch["path"], batch["mask"], strict=True):
        assert np.mean(mask[..., 0] == truth(int(path[-5:-4]))) >= share


def test_photos_of_a_class_called_mask_are_no_masks(project):
    for number in range(8):
        project.image(f"data/{('mask', 'bare')[number % 2]}/{number // 2}.jpg", noise(32, 32, seed=number))
    project.pipe("init", "data")
    assert project.json("explain", "--resolved")["train"]["target"] == "label"
