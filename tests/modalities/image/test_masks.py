"""Masks are read as classes, follow their images, and are audited."""

import numpy as np
import pytest
from harness import GEOMETRY, MASK, MASKED, noise
from PIL import Image

CLASSES = np.array([[0, 1, 2], [2, 1, 0]], np.uint8)
RED_GREEN_BLUE = np.eye(3, dtype=np.uint8) * 255


def pair(project, mask, name="a", size=(2, 3)):
    project.image(f"images/{name}.png", noise(*size))
    project.image(f"masks/{name}.png", mask)


def with_palette(classes):
    mask = Image.fromarray(classes)
    mask.putpalette(RED_GREEN_BLUE.tobytes())
    return mask


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (CLASSES, {}),
        (with_palette(CLASSES), {}),
        (np.dstack([CLASSES] * 3), {}),
        (CLASSES.astype(np.uint16), {}),
        (np.dstack([CLASSES * 0, CLASSES * 100]), {"values": [0, 100, 200]}),
        (CLASSES * 100, {"values": [0, 100, 200]}),
        (CLASSES + 7, {"values": {"7": 0, "8": 1, "9": 2, "10": 0}}),
        (RED_GREEN_BLUE[CLASSES], {"colors": ["red", "#00ff00", [0, 0, 255]]}),
        (with_palette(CLASSES), {"colors": {"blue": 2, "lime": 1, "red": 0}}),
    ],
)
def test_each_encoding_gives_the_same_classes(project, stored, options):
    pair(project, stored)
    [record] = project.records(MASKED, "decode", {"decode": MASK["decode"] | options})
    assert record["mask"].dtype == np.uint8 and record["mask"][..., 0].tolist() == CLASSES.tolist()


@pytest.mark.parametrize(
    ("stored", "options", "cause"),
    [
        (RED_GREEN_BLUE[CLASSES], {}, "`colors`"),
        (RED_GREEN_BLUE[CLASSES], {"colors": ["red", "lime"]}, "at x 2, y 0 the mask has the colour #0000ff"),
        (CLASSES, {"values": [0, 2]}, "at x 1, y 0 the mask has the value 1"),
        (CLASSES.astype(np.uint16) * 200, {}, "the value 400"),
    ],
)
def test_a_mask_that_cannot_be_read_as_classes_is_named(project, stored, options, cause):
    pair(project, stored)
    project.spec(MASKED, "decode", {"decode": MASK["decode"] | options})
    said = project.refusal("run")
    assert cause in said and "masks/a.png" in said


@pytest.mark.parametrize("step", GEOMETRY, ids=str)
def test_a_mask_follows_its_image_unnamed(project, step):
    classes = np.kron(noise(3, 4, 1)[..., 0] % 3, np.ones((16, 16), np.uint8))
    project.image("images/a.png", classes * 100)
    project.image("masks/a.png", classes)
    for record in project.records(MASKED, {"repeat": 4}, "decode", MASK, step):
        assert set(np.unique(record["mask"])) <= {0, 1, 2}
        assert np.mean(np.rint(record["image"][..., :1] / 100) == record["mask"]) > 0.93


def test_steps_on_colours_leave_a_mask_alone(project):
    pair(project, CLASSES)
    tones = {"rand_augment": {"magnitude": 30, "operations": ["solarize", "brightness", "equalize"]}}
    [record] = project.records(MASKED, "decode", MASK, tones, "random_color", {"random_erase": 1.0}, "rescale")
    assert record["mask"][..., 0].tolist() == CLASSES.tolist()


def test_new_pixels_are_the_ignored_class(project):
    pair(project, CLASSES)
    padded = {"resize": {"size": [4, 3], "fit": "pad"}}
    [record] = project.records(MASKED, "decode", MASK, padded, train={"target": "mask", "ignore_class": 9})
    assert record["mask"][..., 0].tolist() == [[9] * 3, *CLASSES.tolist(), [9] * 3]


def test_an_image_with_no_mask_is_a_bad_record(project):
    pair(project, CLASSES)
    project.image("images/b.png")
    found = project.fault(MASKED)
    assert found.file.endswith("images/b.png") and "masks/b.png" in found.message
    assert len(project.records(MASKED, on_error="skip", max_errors=1)) == 1
    assert "Did you mean 'stem'" in project.fault({**MASKED, "beside": {"mask": "{stm}.png"}}).hint


def test_masks_among_the_images_are_no_records(project):
    pair(project, CLASSES)
    [record] = project.records({**MASKED, "path": "*/*.png"})
    assert record["path"].endswith(b"images/a.png")


def test_audit_finds_masks_of_other_sizes_and_values(project):
    pair(project, CLASSES)
    pair(project, CLASSES[::-1], "small", size=(4, 6))
    pair(project, CLASSES + 253 * (CLASSES == 2).astype(np.uint8), "odd", size=(2, 3))
    steps = MASKED, "decode", MASK, {"resize": 4}

    def problems(**options):
        project.spec(*steps, train={"target": "mask", **options})
        return {(it["code"], it["file"]) for it in project.json("audit", status=1)["problems"]}

    assert problems() == {("mask-size", "images/small.png"), ("unknown-mask-value", "images/odd.png")}
    assert problems(ignore_class=255) == {("mask-size", "images/small.png")}
    steps = *steps, {"map": {"fields": {"mask": "mask > 1"}}}
    assert problems() == {("mask-size", "images/small.png")}


def test_masks_laid_out_as_in_voc_take_their_splits_from_its_lists(project):
    for name in "abcd":
        project.image(f"voc/JPEGImages/{name}.jpg")
        project.image(f"voc/SegmentationClass/{name}.png", np.eye(8, 12, dtype=np.uint8))
    project.write("voc/ImageSets/Segmentation/train.txt", "a\nc\n")
    project.write("voc/ImageSets/Segmentation/val.txt", "b\n")
    assert "Left out 1 file that no list" in project.pipe("init", "voc").stderr

    def records(*options):
        return {split: it["records"] for split, it in project.json("count", *options)["splits"].items()}

    assert records() == {"train": 2, "validation": 1}
    assert records("--set", "source.pool_splits=true") == {"train": 4}
