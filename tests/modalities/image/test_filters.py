"""Blurs, greys and affine warps, each against a calculation in plain NumPy."""

import numpy as np
import pytest
from harness import noise
from PIL import Image

from pipeline_cli.extend import check_step
from pipeline_cli.modalities.image.steps.affine import RandomAffine
from pipeline_cli.modalities.image.steps.augment import RandomBlur, RandomGrayscale
from pipeline_cli.modalities.image.steps.crops import Resize


def changed(step, images):
    return np.array([it["image"] for it in check_step(step, {"image": images})])


def gaussian(image, sigma, side):
    """As torchvision defines it."""
    weights = np.exp(-0.5 * ((np.arange(side) - side // 2) / sigma) ** 2)
    padded = np.pad(image.astype(float), [(side // 2,) * 2] * 2 + [(0, 0)], "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (0, 1))
    return windows @ weights @ weights / weights.sum() ** 2


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 3), ("uint8", 1), ("float32", 3), ("int32", 6)])
@pytest.mark.parametrize("side", [3, 23])
def test_a_blur(project, dtype, channels, side):
    image = noise(24, 30, channels).astype(dtype)
    [found] = changed(RandomBlur(sigma=1.5, kernel_size=side), image[None])
    assert found.dtype == dtype
    np.testing.assert_allclose(found, gaussian(image, 1.5, side), atol=1.5)


def test_a_blur_draws_from_its_whole_range(project):
    dots = np.zeros((60, 21, 21, 1), np.float32)
    dots[:, 10, 10] = 1
    sigmas = np.sqrt(changed(RandomBlur(sigma=[1, 2]), dots).sum((1, 3)) @ (np.arange(21) - 10) ** 2)
    assert 0.98 < sigmas.min() < 1.1
    assert 1.9 < sigmas.max() < 2


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 3), ("uint8", 4), ("float32", 3), ("int32", 3)])
def test_grey(project, dtype, channels):
    image = noise(9, 11, channels)
    [found] = changed(RandomGrayscale(chance=1), image.astype(dtype)[None])
    np.testing.assert_allclose(found[..., :3], np.array(Image.fromarray(image).convert("L").convert("RGB")), atol=1)
    np.testing.assert_equal(found[..., 3:], image[..., 3:])


def test_boxes_and_masks_follow_an_affine_warp(project):
    mask = np.zeros((40, 60, 80), np.uint8)
    mask[:, 20:40, 30:55] = 1
    arrays = {"image": mask[..., None] * 200, "mask": mask, "boxes": np.tile([[[30.0, 20, 55, 40]]], (40, 1, 1))}
    step = RandomAffine(size=[70, 70], degrees=20, shear=10, masks=["mask"], boxes=["boxes"])
    widths = []
    for record in check_step(step, arrays):
        rows, columns = np.nonzero(record["mask"])
        np.testing.assert_allclose(
            record["boxes"], [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], atol=1.6
        )
        assert ((record["image"][..., 0] > 100) != record["mask"]).mean() < 0.005
        widths.append(np.ptp(columns))
    assert max(widths) > 2 * min(widths)


def test_a_box_that_has_mostly_left_goes(project):
    arrays = {"image": noise(40, 40)[None], "boxes": np.array([[[0.0, 0, 12, 12], [8, 8, 20, 20]]])}
    [record] = check_step(RandomAffine(size=20, scale=[1, 1], translate=0, boxes=["boxes"]), arrays)
    np.testing.assert_equal(record["image"], arrays["image"][0, 10:30, 10:30])
    assert record["boxes"].tolist() == [[0, 0, 10, 10]]


@pytest.mark.parametrize(
    "step",
    [
        Resize(size=20, fit="pad", fill=114, masks=["mask"]),
        RandomAffine(size=20, fill=114, masks=["mask"]).without_draws(),
    ],
    ids=["resize", "held-out affine"],
)
def test_a_letterbox_is_padded_with_the_fill_and_its_mask_is_not(project, step):
    image, mask = noise(10, 20), np.ones((10, 20), np.uint8)
    [record] = check_step(step, {"image": image[None], "mask": mask[None]})
    np.testing.assert_equal(record["image"], np.pad(image, [(5, 5), (0, 0), (0, 0)], constant_values=114))
    np.testing.assert_equal(record["mask"], np.pad(mask, [(5, 5), (0, 0)]))


@pytest.mark.parametrize("step", ["resize", "random_affine", "mosaic"])
def test_a_fill_that_the_pixels_cannot_hold(project, step):
    project.spec(project.photos(4), "decode", {step: {"size": 8, "fill": 256}})
    assert "cannot hold this" in project.refusal("validate")
