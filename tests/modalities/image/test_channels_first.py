import numpy as np
import pytest
from harness import BOARDS, MASK
from PIL import Image

from pipeline_cli.compiler import passes

FIRST, BATCH, PADDED = "channels_first", {"batch": 4}, {"batch": {"size": 4, "pad_shapes": True}}
# Large enough for OpenCV to split.
LARGE = {"resize": [70, 90]}
RESCALE = {"rescale": {"scale": 2 / 255, "offset": -1}}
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


@pytest.mark.parametrize("steps", [[RESCALE, FIRST, BATCH], [FIRST, RESCALE, BATCH], [RESCALE, BATCH, FIRST]], ids=str)
def test_with_rescale_it_makes_no_copy_of_its_own(project, monkeypatch, steps):
    monkeypatch.setattr("pipeline_cli.modalities.image.pixels.planes.copy_planes", lambda *_: pytest.fail("copied"))
    assert loaded(project, project.photos(), "decode", LARGE, *steps)[0].shape == (4, 3, 70, 90)


@pytest.mark.parametrize("before", [[LARGE, RESCALE], [RESCALE], [{"normalize": "image"}]], ids=str)
def test_the_store_keeps_bytes_with_their_channels_last(project, before):
    plan = passes.optimize(project.load(project.photos(), "decode", *before, FIRST)._engine.plan("train"))
    stored = plan.stored[-1].after.schema.fields["image"]
    assert (stored.dtype, stored.shape[-1]) == ("uint8", 3)


def test_height_and_width_are_still_the_images(project):
    sizes = {"map": {"fields": {"size": "100 * height(image) + width(image / 2)"}}}
    assert loaded(project, project.photos(2), "decode", FIRST, sizes, field="size") == [1014, 1114]


def test_masks_stay_and_a_plot_is_the_same(project):
    source = {"type": "files", "path": str(BOARDS / "images"), "beside": {"mask": "../masks/{stem}.png"}}
    steps, masks, plots = ["decode", MASK, {"resize": [20, 30]}, "rescale", {"take": 4}, BATCH], [], []
    for last in ([], [FIRST]):
        masks.append(loaded(project, source, *steps, *last, field="mask"))
        project.pipe("inspect", "--plot", "grid.png")
        plots.append(np.asarray(Image.open("grid.png")))
    np.testing.assert_equal(*masks)
    np.testing.assert_equal(*plots)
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


def test_keras_refuses_what_a_supervised_loader_takes(project):
    pipeline = project.load(project.photos(), "decode", LARGE, FIRST, BATCH, train={"target": "label"})
    assert next(iter(pipeline.loader(supervised=True)))[0]["image"].shape == (4, 3, 70, 90)
    assert "Keras model takes them last" in project.refusal("run", "--output", "out")
