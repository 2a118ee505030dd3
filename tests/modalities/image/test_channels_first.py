import numpy as np
import pytest
from harness import BOARDS, MASK, weights
from PIL import Image

import pipeline_cli
from pipeline_cli.compiler import passes

FIRST, BATCH, PADDED = "channels_first", {"batch": 4}, {"batch": {"size": 4, "pad_shapes": True}}
# Large enough for OpenCV to split.
LARGE = {"resize": [70, 90]}
RESCALE = {"rescale": {"scale": 2 / 255, "offset": -1}}
LAST, MEAN, STD = "channels_last", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
IMAGENET = {"rescale": {"mean": MEAN, "std": STD}}
MIXUP = [{"categorize": {"fields": "label", "one_hot": True}}, BATCH, {"mixup": {"targets": "label"}}]


def loaded(project, source, *steps, field="image", **rest):
    return [element[field] for element in project.load(source, *steps, **rest).loader()]


def arrays(project, values):
    np.savez(project.root / "data.npz", image=values)
    return {"type": "numpy", "path": "data.npz"}


@pytest.mark.parametrize(
    "steps",
    [
        [FIRST],
        [LARGE, FIRST, BATCH],
        [LARGE, BATCH, FIRST],
        [LARGE, RESCALE, FIRST, "shuffle", BATCH],
        [LARGE, FIRST, BATCH, RESCALE],
        [{"resize": [5, 7]}, RESCALE, "random_flip", FIRST, BATCH],
        [RESCALE, FIRST, PADDED],
        [RESCALE, PADDED, FIRST],
        [LARGE, FIRST, {"normalize": "image"}, BATCH],
        [LARGE, FIRST, {"map": {"fields": {"image": "image * 2"}}}, BATCH, {"normalize": "image"}],
        [LARGE, FIRST, *MIXUP],
    ],
    ids=str,
)
def test_it_only_moves_the_channels(project, steps):
    photos = project.photos()
    expected = [np.moveaxis(it, -1, -3) for it in loaded(project, photos, "decode", *(s for s in steps if s != FIRST))]
    found = loaded(project, photos, "decode", *steps)
    np.testing.assert_equal(found, expected)
    assert all(it.flags.c_contiguous and it.dtype == expected[0].dtype for it in found)
    np.testing.assert_equal([it["image"] for it in project.records(photos, "decode", *steps)], expected)


@pytest.mark.parametrize(
    ("shape", "dtype", "axes"),
    [((5, 6, 13), "int16", (2, 0, 1)), ((2, 70, 90, 4), "uint8", (0, 3, 1, 2)), ((5, 6), "uint8", (2, 0, 1))],
    ids=["bands", "frames", "grey"],
)
@pytest.mark.parametrize("scale", [None, 2])
def test_arrays_of_any_channels(project, shape, dtype, axes, scale):
    values = np.random.default_rng(0).integers(0, 256, (3, *shape)).astype(dtype)
    found = loaded(project, arrays(project, values), *([{"rescale": scale}] if scale else []), FIRST)
    np.testing.assert_equal(found, [np.atleast_3d(it).transpose(axes) * float(scale or 1) for it in values])


@pytest.mark.parametrize(
    "steps",
    [[RESCALE, FIRST, BATCH], [FIRST, RESCALE, BATCH], [RESCALE, BATCH, FIRST], [IMAGENET, FIRST, BATCH]],
    ids=str,
)
def test_with_rescale_it_makes_no_copy_of_its_own(project, monkeypatch, steps):
    monkeypatch.setattr("pipeline_cli.modalities.image.pixels.planes.copy_planes", lambda *_: pytest.fail("copied"))
    assert loaded(project, project.photos(), "decode", LARGE, *steps)[0].shape == (4, 3, 70, 90)


@pytest.mark.parametrize("before", [[LARGE, RESCALE], [RESCALE], [IMAGENET], [{"normalize": "image"}]], ids=str)
def test_the_store_keeps_bytes_with_their_channels_last(project, before):
    plan = passes.optimize(project.load(project.photos(), "decode", *before, FIRST)._engine.plan("train"))
    stored = plan.stored[-1].after.schema.fields["image"]
    assert (stored.dtype, stored.shape[-1]) == ("uint8", 3)


def test_height_and_width_are_still_the_images(project):
    sizes = {"map": {"fields": {"size": "100 * height(image) + width(image / 2)"}}}
    assert loaded(project, project.photos(2), "decode", FIRST, sizes, field="size") == [1014, 1114]


def test_masks_stay_and_a_plot_is_the_same(project):
    source = {"type": "files", "path": str(BOARDS / "images"), "beside": {"mask": "../masks/{stem}.png"}}
    steps, masks, plots = ["decode", MASK, {"resize": [20, 30]}, {"take": 4}, BATCH], [], []
    for last in (["rescale"], ["rescale", FIRST], [IMAGENET, FIRST]):
        masks.append(loaded(project, source, *steps, *last, field="mask"))
        project.pipe("inspect", "--plot", "grid.png")
        plots.append(np.asarray(Image.open("grid.png")))
    np.testing.assert_equal(masks[1:], masks[:-1])
    np.testing.assert_equal(plots[1:], plots[:-1])
    assert "keeps its shape" in project.fault(source, *steps, {FIRST: "mask"}).message


@pytest.mark.parametrize(
    "steps",
    [
        [{"resize": 8}],
        [FIRST],
        [{"map": {"fields": {"image": "image / 2"}}}, "random_flip"],
        [*MIXUP[:2], {"cutmix": {"targets": "label"}}],
    ],
    ids=str,
)
def test_a_step_that_needs_the_channels_last_is_refused(project, steps):
    fault = project.fault(project.photos(), "decode", {"resize": 8}, FIRST, *steps)
    assert fault.code == "invalid-order" and "with its channels first" in fault.message


def test_arrays_that_have_them_first_already_are_refused(project):
    assert "first already" in project.fault(arrays(project, np.zeros((2, 3, 8, 8), np.uint8)), FIRST).message


@pytest.mark.parametrize("shapes", [[(3, 32, 32)], [(1, 28, 20)], [(3, 9, 12), (3, 14, 10)], [(13, 64, 64)]], ids=str)
def test_undeclared_channels_first_are_refused_with_a_way_out(shapes):
    images = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes * 4]

    def through(images, *steps):
        pipeline = pipeline_cli.load({"transforms": list(steps)}, data=[{"image": it} for it in images])
        return [record["image"] for record in pipeline.loader()]

    for step in ("random_flip", {"resize": 16}):
        with pytest.raises(pipeline_cli.PipeError, match="channels_last: image"):
            through(images, step)
        expected = [it.transpose(2, 0, 1) for it in through([it.transpose(1, 2, 0) for it in images], step)]
        np.testing.assert_equal(through(images, LAST, step, FIRST), expected)


def test_so_are_a_files_images_and_masks(project):
    np.savez("data.npz", image=np.zeros((2, 3, 8, 8), np.uint8), mask=np.zeros((2, 1, 8, 8), np.uint8))
    source, flip = {"type": "numpy", "path": "data.npz"}, {"random_flip": {"masks": "mask"}}
    assert "channels_last: image" in project.fault(source, flip).hint
    assert "channels_last: mask" in project.fault(source, LAST, flip).hint
    assert loaded(project, source, {LAST: ["image", "mask"]}, flip, field="mask")[0].shape == (8, 8, 1)
    assert "not an image of [channels" in project.fault(source, LAST, LAST).message


@pytest.mark.parametrize(
    "shape", [(32, 32, 13), (16, 16, 200), (3, 3, 200), (4, 6, 13), (3, 40, 3), (1, 1, 1)], ids=str
)
def test_many_bands_and_tiny_images_are_not_mistaken(project, shape):
    source = arrays(project, np.zeros((2, *shape), np.float32))
    assert loaded(project, source, "random_flip", FIRST)[0].shape == (shape[2], *shape[:2])


@pytest.mark.parametrize("steps", [[IMAGENET, FIRST], [FIRST, IMAGENET], [IMAGENET]], ids=str)
@pytest.mark.parametrize("size", [LARGE, {"resize": 3}], ids=str)
def test_mean_and_std_are_torchvisions(project, size, steps):
    photos = project.photos()
    pixels = np.concatenate(loaded(project, photos, "decode", size, BATCH)).astype(np.float32)
    expected = (pixels / 255 - np.float32(MEAN)) / np.float32(STD)
    found = np.concatenate(loaded(project, photos, "decode", size, *steps, BATCH))
    np.testing.assert_allclose(np.moveaxis(found, 1, -1) if FIRST in steps else found, expected, 0, 1e-6, strict=True)


def test_mean_and_std_of_tensors_and_of_grey(project):
    values = np.random.default_rng(0).random((2, 3, 8, 8), np.float32)
    source, expected = arrays(project, values), (values.T - np.c_[MEAN]) / np.c_[STD]
    assert "`scale: 1`" in project.fault(source, IMAGENET).hint
    found = loaded(project, source, {"rescale": {"scale": 1, "mean": MEAN, "std": STD}})
    np.testing.assert_allclose(found, expected.T, 0, 1e-6)
    source = arrays(project, np.full((2, 4, 3), 51, np.uint8))
    np.testing.assert_allclose(loaded(project, source, {"rescale": {"mean": 0.1, "std": 0.5}}), 0.2, 1e-6)
    assert "is for 3 channels" in project.fault(source, IMAGENET).message


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([{"rescale": {"std": [1, 0, 1]}}], "greater than 0"),
        ([{"rescale": {"mean": [0, 0], "std": STD}}], "differ in length"),
        ([IMAGENET, "random_color"], "before `rescale`"),
        ([{"normalize": {"fields": "image", "mean": MEAN}}], "use `rescale"),
    ],
    ids=str,
)
def test_mean_and_std_that_cannot_work(project, steps, words):
    fault = project.fault(project.photos(2), "decode", *steps)
    assert words in f"{fault.message} {fault.hint}"


def test_keras_learns_the_same_from_either_order(project):
    train = {"target": "label", "epochs": 1, "model": {"type": "cnn", "filters": [2], "units": []}}
    for run, last in (("last", []), ("first", [FIRST])):
        project.spec(project.photos(), "decode", {"resize": [6, 8]}, IMAGENET, *last, BATCH, train=train)
        project.pipe("run", "--output", run)
    for found, expected in zip(weights("first"), weights("last"), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
