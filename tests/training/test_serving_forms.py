"""Each step's TensorFlow form, which an exported model runs, gives what its kernel gives."""

import io

import numpy as np
import pytest
import tensorflow as tf
from harness import PHOTOS, inline, noise
from PIL import Image

from pipeline_cli.expressions.dates import PARTS
from pipeline_cli.training.serving.nodes import in_graph
from pipeline_cli.transforms import STEPS
from pipeline_cli.transforms.blocks import KEY

IMAGE_STEPS = [
    *(
        {"resize": {"size": [30, 20], "method": method}}
        for method in ("bilinear", "nearest", "bicubic", "area", "lanczos3")
    ),
    {"resize": {"size": 16, "fit": "crop", "antialias": True}},
    {"resize": {"size": 90, "fit": "pad"}},
    {"center_crop": 21},
    {"random_crop": 21},
    {"random_resized_crop": 12},
    {"random_flip": "both"},
    {"random_rotate": 40},
    {"random_color": {"hue": 0.2}},
    {"rescale": {"scale": 2, "offset": -1}},
    {"normalize": "image"},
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


@pytest.fixture
def photos(project):
    for orientation in (1, 3, 6, 7):
        exif = Image.Exif()
        exif[0x0112] = orientation
        smooth = Image.fromarray(noise(5, 7, seed=orientation)).resize((75, 53), Image.Resampling.BICUBIC)
        project.image(f"photos/a/{orientation}.{'png' if orientation == 7 else 'jpg'}", smooth, exif=exif)
    return PHOTOS


def test_every_map_is_tried():
    tried = {next(iter(step)) for step in (*IMAGE_STEPS, *TABLE_STEPS)} | {"decode"}
    maps = {step.name for step in STEPS if "kernel" in dir(step) and step.stream is STEPS[0].stream}
    assert maps - tried == {
        "filter", "rand_augment", "random_erase", "mixup", "cutmix", "multi_hot",
        "tokenize", "window", "spectrogram", "random_shift", "random_gain", "random_noise", "random_mask",
    }  # fmt: skip


@pytest.mark.parametrize("step", IMAGE_STEPS, ids=str)
def test_image_steps(project, photos, step):
    assert_close(both_forms(project, photos, "decode", step))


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
    assert_close(both_forms(project, photos, *steps))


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
