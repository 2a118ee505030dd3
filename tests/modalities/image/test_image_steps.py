"""Each image step against Pillow or NumPy, on pictures with no symmetry."""

import math

import numpy as np
import pytest
from harness import MASK, MASKED, noise
from PIL import Image, ImageEnhance

import pipeline_cli
from pipeline_cli.steps.randomness import hashed, salt

RECORDS = 12
PICTURE = np.asarray(Image.fromarray(noise(5, 7) // 2 + 60).resize((42, 30), Image.Resampling.BICUBIC))


def through(project, *steps, picture=PICTURE):
    np.save(project.root / "image.npy", np.stack([picture] * RECORDS))
    return [row["image"] for row in project.records({"type": "numpy", "path": "image.npy"}, *steps)]


def draws(step, number):
    """Each record's number in [0, 1) in the first epoch."""
    return (hashed(np.arange(RECORDS), salt(0, f"{step}#1/{number}")) >> np.uint64(11)) / 2.0**53


def distance(found, expected):
    return np.abs(np.asarray(found, float) - np.asarray(expected, float)).mean()


@pytest.mark.parametrize("direction", ["horizontal", "vertical", "both"])
def test_flip(project, direction):
    across = (draws("random_flip", 0) < 0.5) & (direction != "vertical")
    down = (draws("random_flip", 1) < 0.5) & (direction != "horizontal")
    assert 0 < (across | down).sum() < RECORDS
    expected = [PICTURE[:: -1 if y else 1, :: -1 if x else 1] for y, x in zip(down, across, strict=True)]
    np.testing.assert_equal(through(project, {"random_flip": direction}), expected)


def test_rotate(project):
    found = through(project, {"random_rotate": {"degrees": 80, "fill": "constant"}})
    for image, draw in zip(found, draws("random_rotate", 0), strict=True):
        expected = np.asarray(Image.fromarray(PICTURE).rotate((2 * draw - 1) * 80, Image.Resampling.BILINEAR))
        assert distance(image[8:-8, 14:-14], expected[8:-8, 14:-14]) < 1
        assert np.mean((image == 0) == (expected == 0)) > 0.9


def test_crops(project):
    np.testing.assert_equal(through(project, {"center_crop": [11, 20]})[0], PICTURE[9:20, 11:31])
    tops, lefts = ((draws("random_crop", axis) * allocate).astype(int) for axis, allocate in enumerate((20, 23)))
    expected = [PICTURE[top : top + 11, left : left + 20] for top, left in zip(tops, lefts, strict=True)]
    np.testing.assert_equal(through(project, {"random_crop": [11, 20]}), expected)


def test_resized_crop(project):
    found = through(project, {"random_resized_crop": {"size": [40, 50], "scale": [0.1, 0.4]}})
    for image, y, x, area, aspect in zip(found, *(draws("random_resized_crop", n) for n in range(4)), strict=True):
        pixels, ratio = (0.1 + 0.3 * area) * 30 * 42, 3 / 4 * (16 / 9) ** aspect
        height, width = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        top, left = int(y * (31 - height)), int(x * (43 - width))
        cut = Image.fromarray(PICTURE[top : top + height, left : left + width])
        assert distance(image, cut.resize((50, 40), Image.Resampling.BILINEAR)) < 0.5


@pytest.mark.parametrize(
    ("options", "resampling"),
    [
        ({"size": [45, 50]}, "BILINEAR"),
        ({"size": [13, 17], "antialias": True}, "BILINEAR"),
        ({"size": [13, 17], "method": "nearest"}, "NEAREST"),
        ({"size": [45, 50], "method": "bicubic"}, "BICUBIC"),
        ({"size": [13, 17], "method": "lanczos3", "antialias": True}, "LANCZOS"),
        ({"size": [10, 21], "method": "area"}, "BOX"),
    ],
)
def test_resize(project, options, resampling):
    expected = Image.fromarray(PICTURE).resize(options["size"][::-1], Image.Resampling[resampling])
    assert distance(through(project, {"resize": options})[0], expected) < 0.6


@pytest.mark.parametrize(
    ("number", "change", "enhancer"),
    [
        (0, "brightness", ImageEnhance.Brightness),
        (1, "contrast", ImageEnhance.Contrast),
        (2, "saturation", ImageEnhance.Color),
    ],
)
def test_colour(project, number, change, enhancer):
    found = through(project, {"random_color": {"brightness": 0, "contrast": 0, "saturation": 0, change: 0.4}})
    for image, draw in zip(found, draws("random_color", number), strict=True):
        assert distance(image, enhancer(Image.fromarray(PICTURE)).enhance(1 + (2 * draw - 1) * 0.4)) < 1.5
    assert max(distance(image, PICTURE) for image in found) > 4


def test_hue(project):
    found = through(project, {"random_color": {"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0.5}})
    for image, draw in zip(found, draws("random_color", 3), strict=True):
        hsv = np.array(Image.fromarray(PICTURE).convert("HSV"))
        hsv[..., 0] = (hsv[..., 0].astype(int) + round((draw - 0.5) * 255)) % 255
        assert distance(image, Image.frombytes("HSV", (42, 30), hsv.tobytes()).convert("RGB")) < 1.5


def test_rescale_goes_by_the_depth_unless_it_is_given_a_scale(project):
    deep = PICTURE.astype(np.uint16) * 257
    np.testing.assert_allclose(through(project, "rescale")[0], PICTURE / 255, rtol=1e-6)
    np.testing.assert_allclose(through(project, "rescale", picture=deep)[0], PICTURE / 255, rtol=1e-6)
    np.testing.assert_equal(through(project, {"rescale": {"scale": 2, "offset": -1}}, picture=deep)[0], deep * 2.0 - 1)


@pytest.mark.parametrize(
    "between",
    [
        [],
        [{"map": {"fields": {"mask": "mask + 0"}}}],
        [{"rename": {"fields": {"image": "photo"}}}, {"rename": {"fields": {"photo": "image"}}}],
        [{"cast": {"fields": {"mask": "int64"}}}, "shuffle", {"batch": 2}, "unbatch"],
    ],
)
@pytest.mark.parametrize("declaring", [{"random_flip": {"masks": "mask"}}, {"rescale": {"scale": 1, "masks": "mask"}}])
def test_a_declared_mask_follows_its_image_through_later_steps_in_every_split(project, declaring, between):
    grey = noise(12, 14, 1)
    np.savez(project.root / "a.npz", image=[grey] * 8, mask=[grey] * 8, other=[grey] * 8)
    later = [{"center_crop": 10}, "random_flip", {"random_crop": 6}, {"resize": {"size": 9, "method": "nearest"}}]
    unrelated = {"center_crop": {"size": 3, "fields": "other"}}
    pipeline = project.load(
        {"type": "numpy", "path": "a.npz"}, declaring, *between, unrelated, *later, split={"train": 0.5, "test": 0.5}
    )
    for split in pipeline.splits:
        for row in pipeline.dataset(split).as_numpy_iterator():
            np.testing.assert_equal(row["mask"], row["image"])


def test_a_resize_does_not_hide_a_mask_that_lies_on_its_side(project):
    for name, size in (("fits", (8, 12)), ("turned", (12, 8))):
        project.image(f"images/{name}.png", noise(8, 12))
        project.image(f"masks/{name}.png", np.zeros(size, np.uint8))
    steps = MASKED, "decode", MASK, {"resize": 6}
    with pytest.raises(pipeline_cli.PipeError, match=r"'mask' is 12 x 8, but 'image' is 8 x 12"):
        list(project.load(*steps).loader())
    assert len(project.records(*steps, on_error="skip", max_errors=1)) == 1


@pytest.mark.parametrize(
    "step",
    [
        {"random_resized_crop": [9, 14]},
        {"random_resized_crop": {"size": 8, "scale": [0.001, 3], "ratio": [0.05, 20], "method": "bicubic"}},
        "random_flip",
        {"random_color": {"brightness": 0.9, "contrast": 0.5, "saturation": 1}},
    ],
    ids=str,
)
def test_knowing_the_size_beforehand_changes_no_pixel(project, step):
    photos = project.photos(4, (21, 34))
    loaders = [
        project.load(photos, "decode", *it, step, {"repeat": 30}).loader() for it in ([], [{"resize": [21, 34]}])
    ]
    np.testing.assert_equal(*map(list, loaders))
