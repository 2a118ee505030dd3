"""Arrays that a run is given to predict are converted or refused, and never misread."""

import numpy as np
import pytest
from harness import noise
from PIL import Image

import pipeline_cli
from pipeline_cli import PipeError
from pipeline_cli.modalities.image.formats.image import ImageFormat
from pipeline_cli.modalities.image.pixel_scales import PixelScale
from pipeline_cli.steps.base import Scope

PIXELS = np.stack([noise(8, 9, seed=seed) for seed in range(4)])
LINEAR = {"target": "label", "epochs": 1, "model": "linear"}


def trained(records, *transforms, train=LINEAR):
    spec = {"transforms": list(transforms), "train": train}
    return pipeline_cli.load(spec, data=records).train(output="run", progress=False)


class Records:
    """A data set, which is read a record at a time."""

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, index):
        pixels = PIXELS[index]
        planar, deep = pixels.transpose(2, 0, 1) / 255, pixels.astype(np.uint16) * 257
        return {"planar": planar, "deep": deep, "grey": pixels[..., 0] / 255, "label": "ab"[index % 2]}


def test_pixels_of_another_scale_are_refused_unless_their_type_tells_it(project):
    run = trained(Records(), train=LINEAR | {"features": ["planar", "deep", "grey"]})
    record = Records()[0]
    expected = run.predict(record)["probability"][0]
    for deep in (PIXELS[0], Image.fromarray(PIXELS[0])):
        assert run.predict(record | {"deep": deep})["probability"][0] == expected
    wrong = {"planar": record["planar"] * 255, "grey": PIXELS[0, ..., 0], "deep": PIXELS[0].tolist()}
    for name, value in wrong.items():
        with pytest.raises(PipeError, match=rf"records:2: '{name}' goes from \d+ to 25\d, but went from 0 to") as error:
            run.predict([record, record | {name: value}])
        assert error.value.diagnostics[0].field == name
    np.savez(
        "new.npz", **{name: value[None] for name, value in {**record, "grey": wrong["grey"]}.items() if name != "label"}
    )
    assert "'grey' goes from" in project.refusal("predict", "run", "new.npz")
    project.pipe("predict", "run", "new.npz", "--set", "ignore=[drift]")


@pytest.mark.parametrize(
    ("scale", "alike", "unlike"),
    [
        ((0, 1, 0.6), [(0, 0), (0, 0.01), (-0.1, 1.2)], [(0, 40), (-1, 1), (-2.1, -0.5)]),
        ((0, 0.1, 0.05), [(0, 1)], [(0, 255)]),
        ((-2.1, 2.6, 1.5), [(-2.1, -2), (-4, 5)], [(0, 255)]),
        ((0, 255, 150), [(0, 0), (0, 3), (-20, 270)], [(0, 1), (-2.1, 2.6), (0, 65535)]),
        ((0, 65535, 30000), [(0, 900)], [(0, 255), (0, 1)]),
    ],
)
def test_dark_and_bright_images_are_on_the_same_scale(scale, alike, unlike):
    scale = PixelScale(**dict(zip(("least", "greatest", "darkest"), scale, strict=True)))
    assert [ends for ends in alike + unlike if scale.rules_out(*ends)] == unlike


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("factor", [1, 200])
def test_an_array_of_16_bits_keeps_its_values(channels, factor):
    pixels, format = noise(5, 7, channels).astype(np.uint16) * factor, ImageFormat(channels=channels, dtype="uint16")
    np.testing.assert_array_equal(format.codec(Scope())(format.encoded(pixels, Scope())), pixels)


def test_a_mask_comes_back_at_the_size_of_a_pil_image(project):
    images = [np.zeros((height, 32), np.uint8) for height in (16, 24)]
    for image in images:
        image[:, 24:] = 255
    records = [{"image": Image.fromarray(it), "mask": it // 255} for it in images]
    # A fixed layer, for which the bright pixels are class 1.
    layer = {"filters": 2, "kernel_size": 1, "activation": "softmax", "trainable": False}
    for key, value in {"kernel_initializer": [[[[0, 10]]]], "bias_initializer": [5, 0]}.items():
        layer[key] = {"class_name": "Constant", "config": {"value": value}}
    train = {"target": "mask", "epochs": 1, "model": {"type": "layers", "layers": [{"Conv2D": layer}]}}
    halving = {"size": 8, "scale": [0.5, 0.5], "translate": 0, "splits": ["train", "eval"]}
    run = trained(
        records, {"resize": {"size": 16, "fit": "pad", "masks": ["mask"]}}, {"random_affine": halving}, train=train
    )
    found = run.predict([{"image": it["image"]} for it in records])["prediction"]
    for mask, record in zip(found, records, strict=True):
        # Interpolation rounds the bright part's two corners.
        assert mask.shape == record["mask"].shape and (mask != record["mask"]).sum() <= 2
