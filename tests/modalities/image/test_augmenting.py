"""RandAugment, erasing, mixing and balancing."""

from collections import Counter

import numpy as np
import pytest
from harness import PENGUINS, PHOTOS, column, inline, noise
from PIL import Image, ImageEnhance, ImageOps
from scipy import stats

PILLOW = {
    "brightness": lambda image, sign: ImageEnhance.Brightness(image).enhance(1 + sign * 0.45),
    "contrast": lambda image, sign: ImageEnhance.Contrast(image).enhance(1 + sign * 0.45),
    "saturation": lambda image, sign: ImageEnhance.Color(image).enhance(1 + sign * 0.45),
    "sharpness": lambda image, sign: ImageEnhance.Sharpness(image).enhance(1 + sign * 0.45),
    "posterize": lambda image, _: ImageOps.posterize(image, 6),
    "solarize": lambda image, _: ImageOps.solarize(image, 128),
    "autocontrast": lambda image, _: ImageOps.autocontrast(image),
    "equalize": lambda image, _: ImageOps.equalize(image),
    "rotate": lambda image, sign: image.rotate(sign * 15, Image.BILINEAR),
}


@pytest.mark.parametrize("name", PILLOW)
def test_an_operation_of_rand_augment_is_pillows(project, name):
    image = Image.fromarray(noise(16, 16) // 2 + 40).resize((64, 64), Image.BICUBIC)
    project.image("photos/a/0.png", image)
    step = {"rand_augment": {"magnitude": 15, "count": 1, "operations": name}}
    wanted = [np.asarray(PILLOW[name](image, sign), int)[12:-12, 12:-12] for sign in (1, -1)]
    for record in project.records(PHOTOS, {"repeat": 4}, "decode", step):
        errors = [np.abs(record["image"][12:-12, 12:-12] - it).mean() for it in wanted]
        assert min(errors) < min(2, 0.6 * np.abs(np.asarray(image)[12:-12, 12:-12] - wanted[0]).mean())


def test_erasing_blanks_one_rectangle_in_a_share_of_images(project):
    project.image("photos/a/0.png", np.full((40, 40), 255, np.uint8))
    records = project.records(PHOTOS, {"repeat": 200}, "decode", {"random_erase": {"chance": 0.3, "scale": [0.1, 0.2]}})
    holes = list(filter(np.any, (record["image"][..., 0] == 0 for record in records)))
    assert 40 < len(holes) < 80
    assert all(0.09 < hole.mean() < 0.22 and hole.sum() == hole.any(0).sum() * hole.any(1).sum() for hole in holes)


def two_tones(project, *steps, **train):
    for number in range(8):
        project.image(f"photos/{'ab'[number % 2]}/{number}.png", np.full((20, 20), 200 * (number % 2), np.uint8))
    return project.load(PHOTOS, "decode", {"resize": 20}, "shuffle", *steps, train={"target": "label", **train})


@pytest.mark.parametrize("steps", [["mixup"], ["cutmix"], ["cutmix", {"mixup": 1.0}]], ids=str)
def test_targets_are_mixed_as_the_pixels_are(project, steps):
    pipeline = two_tones(project, {"batch": 8}, *steps)
    [(features, target)] = pipeline.loader(supervised=True)
    assert features["image"].mean((1, 2, 3)) / 200 == pytest.approx(target[:, 1], abs=0.01)
    assert target.sum(1) == pytest.approx(1) and ((target > 0.01) & (target < 0.99)).any()


def test_mixups_shares_follow_the_beta_distribution(project):
    source = inline(x=[0.0, 1.0] * 1000, y=[0.0, 1.0] * 1000)
    [batch] = project.records(source, {"batch": 2000}, {"mixup": {"alpha": 0.4, "fields": "x", "targets": "y"}})
    assert batch["x"] == pytest.approx(batch["y"])
    assert stats.kstest(batch["y"][::2], lambda share: 2 * stats.beta.cdf(share, 0.4, 0.4)).pvalue > 0.01


def test_mixing_comes_after_a_batch(project):
    assert "after `batch`" in project.fault(project.photos(), "decode", "mixup", train={"target": "label"}).hint


@pytest.mark.parametrize(
    ("shares", "counts"),
    [(None, [114, 115, 115]), ({"Chinstrap": 0.5}, [86, 86, 172]), ({"Gentoo": 0}, [172, 172])],
)
def test_balance_keeps_the_count_and_sets_the_shares(project, shares, counts):
    records = project.records(PENGUINS, {"balance": {"field": "species", "shares": shares}})
    assert sorted(Counter(it["species"] for it in records).values()) == counts


def test_under_balance_common_records_take_turns_and_copies_differ(project):
    source = inline(n=list(range(20)), rare=[n < 2 for n in range(20)], image=[noise(4, 4).tolist()] * 20)
    dataset = project.load(source, {"balance": "rare"}).dataset()
    epochs = [column(dataset, "n") for _ in range(12)]
    assert all(Counter(epoch)[0] == Counter(epoch)[1] == 5 and len(set(epoch)) == 12 for epoch in epochs)
    assert set().union(*epochs) == set(range(20))
    copies = [it["image"] for it in project.records(source, {"balance": "rare"}, {"random_crop": 2}) if it["n"] == 0]
    assert len({copy.tobytes() for copy in copies}) > 1


def test_balance_names_a_value_that_no_record_has(project):
    assert "Gentoo" in project.fault(PENGUINS, {"balance": {"field": "species", "shares": {"gentoo": 0.5}}}).hint
