"""Values that are fitted a part of the data at a time equal NumPy's on all of it, and are never stale."""

import numpy as np
import pytest
from harness import HOLD_OUT, PHOTOS, column, inline, noise, rows


def test_normalize_merges_images_of_different_sizes_and_brightness(project):
    images = [noise(3 + 2 * number, 5, seed=number) // 8 + 50 * number for number in range(5)]
    for number, image in enumerate(images):
        project.image(f"photos/a/{number}.png", image)
    pixels = np.concatenate([image.reshape(-1, 3) for image in images])
    for record, image in zip(project.records(PHOTOS, "decode", {"normalize": "image"}), images, strict=True):
        np.testing.assert_allclose(record["image"], (image - pixels.mean(0)) / pixels.std(0), atol=1e-5)


def test_normalize_merges_a_long_column_that_drifts(project):
    project.write("steps.py", "def same(record):\n    return {'y': record['x']}\n")
    x = np.arange(2500.0) ** 2
    found = project.columns(inline(x=x.tolist()), {"map": {"function": "steps:same"}}, {"normalize": "y"})["y"]
    np.testing.assert_allclose(found, (x - x.mean()) / x.std(), atol=1e-5)


@pytest.mark.parametrize(("strategy", "average"), [("mean", np.nanmean), ("median", np.nanmedian)])
def test_fill_takes_its_average_over_all_the_lists(project, strategy, average):
    lists = [[1.0, np.nan, 2.0, 4.0], [8.0], [np.nan, 50.0, 70.0]]
    values = np.concatenate(lists)
    found = project.columns(inline(x=lists), {"fill": {"fields": "x", "strategy": strategy}})["x"]
    assert found == pytest.approx(np.where(np.isnan(values), average(values), values))


def test_the_store_gives_no_record_that_was_scaled_for_another_split(project):
    levels = [10.0, 20.0, 40.0, 70.0, 110.0, 160.0, 220.0, 250.0]
    for number, level in enumerate(levels):
        project.image(f"photos/a/{number}.png", np.full((8, 8, 3), level, np.uint8))
    means = set()
    for seed in (0, 1):
        pipeline = project.load(PHOTOS, "decode", {"normalize": "image"}, {"resize": 2}, split=HOLD_OUT, seed=seed)
        assert "decode + normalize + resize" in " ".join(project.pipe("explain").stdout.split())
        train = np.array([levels[int(path[-5])] for path in column(pipeline.dataset(), "path")])
        found = [record["image"].mean() for record in rows(pipeline.dataset())]
        assert found == pytest.approx((train - train.mean()) / train.std(), abs=1e-4)
        means.add(train.mean())
    assert len(means) == 2
