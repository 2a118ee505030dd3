"""Each step's TensorFlow form, which an exported model runs, gives what its kernel gives."""

import io

import cv2
import numpy as np
import pytest
import tensorflow as tf
from harness import PHOTOS, inline, noise
from PIL import Image

from pipeline_cli.adapters.tensorflow.forms.base import registered_forms
from pipeline_cli.adapters.tensorflow.forms.nodes import in_graph
from pipeline_cli.steps.base import Step, registered_steps
from pipeline_cli.steps.blocks import KEY
from pipeline_cli.steps.expressions.dates import PARTS

IMAGE_STEPS = [
    *(
        {"resize": {"size": [30, 20], "method": method}}
        for method in ("bilinear", "nearest", "bicubic", "area", "lanczos3")
    ),
    {"resize": {"size": 16, "fit": "crop", "antialias": True}},
    {"resize": {"size": 90, "fit": "pad"}},
    {"resize": {"size": 90, "fit": "pad", "fill": 114}},
    {"center_crop": 21},
    {"random_crop": 21},
    {"random_resized_crop": 12},
    {"random_flip": "both"},
    {"random_rotate": 40},
    {"random_color": {"hue": 0.2}},
    {"rescale": {"scale": 2, "offset": -1}},
    {"normalize": "image"},
]
BY_CHANNEL = {"rescale": {"mean": [0.2, 0.4, 0.6], "std": [0.1, 0.2, 0.3]}}
CHANNEL_STEPS = [
    [BY_CHANNEL],
    ["channels_first", BY_CHANNEL, "channels_last"],
    ["channels_first", {"normalize": "image"}],
]
TABLE_STEPS = [
    {"map": {"fields": {"y": "n * 2 + len(word)"}}},
    {"map": {"function": "steps:draw", "random": True}},
    {"fill": ["x", "word"]},
    {"normalize": ["n"]},
    {"categorize": ["n"]},
    {"categorize": {"fields": "word", "one_hot": True}},
    {"cast": {"fields": {"n": "uint8"}}},
    {"rename": {"fields": {"n": "m"}}},
    {"drop": "x"},
    {"select": "x"},
]


def both_forms(project, source, *steps):
    """Pairs of values, for each field of each record."""
    records, pipeline = list(project.load(source).loader()), project.load(source, *steps)
    plan = pipeline._engine.plan("train")
    for key, (record, expected) in enumerate(zip(records, pipeline.loader(), strict=True)):
        tensors = {name: tf.constant(value) for name, value in record.items()} | {KEY: tf.constant(key, tf.int64)}
        found = in_graph(plan.nodes, tensors, plan.seed)
        assert found.keys() - {KEY} == expected.keys()
        yield from ((np.asarray(found[name].numpy()), np.asarray(value)) for name, value in expected.items())


def assert_close(pairs):
    for found, expected in pairs:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert np.abs(found.astype(float) - expected).mean() < 0.6 if expected.ndim == 3 else found == expected


def assert_same(pairs):
    for found, expected in pairs:
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.fixture
def photos(project):
    for orientation in (1, 3, 6, 7):
        exif = Image.Exif()
        exif[0x0112] = orientation
        smooth = Image.fromarray(noise(5, 7, seed=orientation)).resize((75, 53), Image.Resampling.BICUBIC)
        project.image(f"photos/a/{orientation}.{'png' if orientation == 7 else 'jpg'}", smooth, exif=exif)
    return PHOTOS


def test_every_form_is_tried():
    tried = {next(iter(step)) for step in (*IMAGE_STEPS, *TABLE_STEPS)} | {"decode"}
    tried |= {step for steps in CHANNEL_STEPS for step in steps if isinstance(step, str)}
    with_form = {step.name for step in registered_steps if any(issubclass(step, it.of) for it in registered_forms)}
    # A step that only removes fields needs no form.
    assert with_form | {"drop", "select"} == tried


@pytest.mark.parametrize(
    ("package", "formless"),
    [
        ("steps", {"dedupe", "filter", "multi_hot", "drop", "select", "views"}),
        (
            "modalities.image",
            {
                "rand_augment",
                "random_erase",
                "mixup",
                "cutmix",
                "mosaic",
                "random_affine",
                "random_blur",
                "random_grayscale",
            },
        ),
        ("modalities.text", {"tokenize", "chat", "causal_lm"}),
        ("modalities.time", {"window", "scale_window", "naive_error"}),
    ],
)
def test_which_maps_have_no_form(package, formless):
    own = [step for step in registered_steps if step.__module__.startswith(f"pipeline_cli.{package}.")]
    maps = [step for step in own if step.stream is Step.stream]
    assert {step.name for step in maps if not any(issubclass(step, it.of) for it in registered_forms)} == formless


@pytest.mark.parametrize("step", IMAGE_STEPS, ids=str)
def test_image_steps(project, photos, step):
    assert_close(both_forms(project, photos, "decode", step))


@pytest.mark.parametrize("steps", CHANNEL_STEPS, ids=str)
def test_steps_on_channels(project, steps):
    assert_same(both_forms(project, project.photos(2), "decode", *steps))


@pytest.mark.parametrize(
    "steps",
    [
        [{"decode": {"channels": 1}}],
        [{"decode": {"channels": 4, "dtype": "uint16"}}],
        [{"decode": {"fast": True}}, {"resize": {"size": 10, "fit": "crop"}}],
        [{"decode": {"fast": True}}, {"random_resized_crop": 8}],
    ],
    ids=str,
)
def test_ways_to_decode_images(project, photos, steps):
    assert_same(both_forms(project, photos, *steps))


@pytest.mark.parametrize(
    "options",
    [
        {"size": 32},
        {"size": [150, 61]},
        {"size": 48, "fit": "pad"},
        {"size": [45, 64], "method": "area"},
        {"size": 32, "antialias": True},
        {"size": 29, "method": "bicubic", "antialias": True, "fit": "crop"},
        {"size": 29, "method": "lanczos3", "antialias": True},
        {"size": [150, 61], "method": "bicubic", "antialias": True},
    ],
    ids=str,
)
def test_a_resize_gives_the_very_same_pixels(project, options):
    project.image("photos/a/1.jpg", noise(90, 128))
    assert_same(both_forms(project, PHOTOS, "decode", {"resize": options}))


def test_padding_after_a_rescale_is_still_black(project, photos):
    steps = "decode", {"rescale": {"scale": 2, "offset": -1}}, {"resize": {"size": 20, "fit": "pad"}}
    for found, expected in both_forms(project, photos, *steps, {"select": "image"}):
        np.testing.assert_allclose(found, expected, atol=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"background": "none"},
        {"channels": 1, "dtype": "uint8"},
        {"channels": 1, "dtype": "uint16"},
        {"channels": 4},
        {"channels": 4, "dtype": "float32", "background": [9, 99, 199]},
    ],
    ids=str,
)
def test_every_kind_of_png_gives_the_very_same_pixels(project, options):
    rgba = Image.fromarray(noise(20, 30, 4))
    for mode in ("RGBA", "LA", "RGB", "1"):
        project.image(f"photos/a/{mode}.png", rgba.convert(mode))
    project.image("photos/a/palette.png", rgba.quantize(16))
    project.image("photos/a/few colours.png", rgba.convert("RGB").quantize(4))
    project.image("photos/a/marked.png", rgba.convert("RGB"), transparency=rgba.getpixel((0, 0))[:3])
    for channels in (3, 4) if "dtype" in options else ():
        deep = np.random.default_rng(0).integers(0, 2**16, (20, 30, channels), np.uint16)
        project.write(f"photos/a/deep{channels}.png", cv2.imencode(".png", deep)[1].tobytes())
    assert_same(both_forms(project, PHOTOS, {"decode": options}))


@pytest.mark.parametrize("kind", ["npy", "raw", "text"])
def test_other_formats(project, kind):
    np.save(content := io.BytesIO(), np.arange(6.0).reshape(2, 3))
    project.write("a.data", content.getvalue() if kind == "npy" else "\ufeffé")
    for found, expected in both_forms(project, {"type": "files", "path": "a.data"}, {"decode": kind}):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_calendar_functions(project):
    days = np.arange("1890-12-20T05:07", "2410-01-01", 1_234_567, dtype="M8[m]")
    project.write("t.csv", "d\n2000-02-29\n2100-03-01\n" + "\n".join(map(str, days[::4])))
    source, step = {"type": "csv", "path": "t.csv", "columns": {"d": "date"}}, {it: f"{it}(d)" for it in PARTS}
    for found, expected in both_forms(project, source, {"map": {"fields": step}}):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("step", TABLE_STEPS, ids=str)
def test_table_steps(project, step):
    project.write("steps.py", "def draw(record, seed):\n    return {'z': seed[0] + record['n']}\n")
    source = inline(n=[3, 200, 3], x=[0.5, float("nan"), 2.0], word=["é", "", "b"])
    for found, expected in both_forms(project, source, step):
        np.testing.assert_array_equal(found, expected, strict=True)
