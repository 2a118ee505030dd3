import io

import numpy as np
import pytest
import tensorflow as tf
from harness import PHOTOS, check, column, noise, rows
from PIL import Image, ImageOps

from pipeline_cli import limits
from pipeline_cli.images import with_pillow

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
COMMON = [
    ("JPEG", "RGB"),
    ("JPEG", "L"),
    ("PNG", "RGB"),
    ("PNG", "RGBA"),
    ("PNG", "L"),
    ("PNG", "LA"),
    ("PNG", "P"),
    ("PNG", "1"),
]
RARE = [("PNG", "1"), ("JPEG", "CMYK"), ("BMP", "P"), ("BMP", "1"), ("GIF", "P"), ("WEBP", "RGBA"), ("TIFF", "RGB")]


def write_kinds(project, kinds):
    picture = Image.fromarray(noise(9, 13, 4))
    return [
        project.image(f"photos/a/{n}.JPG", picture.convert(mode), format=kind) for n, (kind, mode) in enumerate(kinds)
    ]


def by_pillow(path, channels=3):
    return np.atleast_3d(ImageOps.exif_transpose(Image.open(path)).convert(MODES[channels]))


@pytest.fixture
def no_pillow(monkeypatch):
    monkeypatch.setattr(with_pillow, "decode", None)


@pytest.mark.parametrize("channels", MODES)
def test_common_images_match_pillow_without_using_it(project, no_pillow, channels):
    paths = write_kinds(project, COMMON if channels < 4 else COMMON[:-1])
    found = project.records(PHOTOS, {"decode": {"channels": channels}})
    np.testing.assert_equal([row["image"] for row in found], [by_pillow(path, channels) for path in paths])


def test_rare_images_match_pillow(project):
    paths = write_kinds(project, RARE)
    found = project.records(PHOTOS, {"decode": {"channels": 4}})
    np.testing.assert_equal([row["image"] for row in found], [by_pillow(path, 4) for path in paths])


@pytest.mark.parametrize(("kind", "order"), [("JPEG", "<"), ("JPEG", ">"), ("PNG", ">")])
def test_every_exif_orientation_comes_out_upright(project, no_pillow, kind, order):
    paths = []
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = order
        exif.update({0x010F: "Maker", 0x0112: orientation})
        paths.append(project.image(f"photos/a/{orientation}.jpg", noise(16, 24), format=kind, exif=exif))
    np.testing.assert_equal([row["image"] for row in project.records(PHOTOS, "decode")], list(map(by_pillow, paths)))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_need_a_dtype(project, kind):
    deep = np.array([[0, 300, 65535]], np.uint16)
    project.image("photos/a/deep.png", deep, format=kind)
    project.spec(PHOTOS, "decode")
    assert "dtype" in project.refusal("run")
    for dtype, expected in {"uint8": deep >> 8, "uint16": deep, "float32": deep}.items():
        [record] = project.records(PHOTOS, {"decode": {"dtype": dtype, "channels": 1}})
        np.testing.assert_equal(record["image"][..., 0], expected)


def test_a_palette_mask_keeps_its_indices(project):
    mask = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    project.image("photos/a/mask.png", mask)
    assert project.columns(PHOTOS, {"decode": {"channels": 1, "palette": "indices"}})["image"] == [0, 1, 2]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: b"", "empty"),
        (lambda data: b"<html>", "not an image"),
    ],
)
def test_a_bad_image_is_named_or_skipped_once(project, damage, cause):
    project.photos(30)
    bad = project.image("photos/a/bad.jpg", noise(64, 64))
    bad.write_bytes(damage(bad.read_bytes()))
    steps = ["decode", {"resize": 4}, "shuffle", {"batch": 8}]
    with pytest.raises(tf.errors.OpError, match=r"bad\.jpg"):
        rows(project.load(PHOTOS, *steps).dataset())
    assert cause in project.refusal("run")
    assert sum(len(batch["label"]) for batch in project.records(PHOTOS, *steps, on_error="skip")) == 30
    project.spec(PHOTOS, *steps, {"repeat": 2}, on_error="skip")
    assert project.pipe("run").stderr.count("bad.jpg") == 1
    assert "too-many-errors" in project.refusal("run", "--set", "max_errors=0")


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_too_many_pixels_are_refused(project, monkeypatch, kind):
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 50)
    project.image("photos/a/x.png", format=kind)
    project.spec(PHOTOS, "decode")
    assert "over the limit of 50 pixels" in project.refusal("run")


def test_an_image_that_does_not_fit_is_named(project):
    project.photos(4, (8, 8))
    project.image("photos/b/small.png", noise(4, 8))
    for step, cause in [({"random_crop": 6}, "smaller than the crop"), ({"batch": 5}, "image 4x8x3")]:
        with pytest.raises(tf.errors.OpError, match=rf"small\.png.*{cause}"):
            rows(project.load(PHOTOS, "decode", step).dataset())


def test_resize_rounds_as_tensorflow_would(project):
    project.image("photos/a/x.png", noise(20, 40))
    expected = np.round(tf.image.resize(noise(20, 40), [7, 9]))
    np.testing.assert_equal(project.records(PHOTOS, "decode", {"resize": [7, 9]})[0]["image"], expected)
    cropped = project.records(PHOTOS, "decode", {"resize": {"size": 20, "fit": "crop"}})[0]["image"]
    np.testing.assert_equal(cropped, noise(20, 40)[:, 10:30])
    padded = project.records(PHOTOS, "decode", {"resize": {"size": 40, "fit": "pad"}})[0]["image"]
    np.testing.assert_equal(padded, np.pad(noise(20, 40), [(10, 10), (0, 0), (0, 0)]))


@pytest.mark.parametrize(
    "step",
    [
        {"random_crop": {"size": 12}},
        {"random_flip": {"direction": "both"}},
        {"random_rotate": {"degrees": 90}},
        {"random_resized_crop": {"size": 24, "scale": [0.5, 1]}},
        {"resize": {"size": [30, 20], "fit": "pad", "method": "bicubic"}},
    ],
)
def test_a_mask_follows_its_image_and_keeps_its_values(project, step):
    mask = np.kron(noise(2, 2, 1, seed=3) > 127, np.ones((12, 12, 1), np.uint8))
    np.savez(project.root / "a.npz", image=np.stack([mask * 200] * 4), mask=np.stack([mask[..., 0] * 7] * 4))
    [(name, options)] = step.items()
    for record in project.records({"type": "numpy", "path": "a.npz"}, {name: options | {"masks": "mask"}}):
        assert set(np.unique(record["mask"])) <= {0, 7}
        assert np.mean((record["image"][..., 0] > 100) == (record["mask"] == 7)) > 0.95


def test_random_draws_differ_by_record_and_epoch_but_not_by_batching(project):
    np.save(project.root / "image.npy", np.stack([noise(12, 12)] * 8))
    source, steps = {"type": "numpy", "path": "image.npy"}, [{"random_crop": 4}, "random_color"]
    before = project.load(source, *steps, {"batch": 3}, {"repeat": 2})
    after = project.load(source, {"batch": 3}, *steps, {"repeat": 2})
    np.testing.assert_equal(check(before), check(after))
    assert len({image.tobytes() for batch in rows(before.dataset()) for image in batch["image"]}) == 16


def test_fast_decoding_is_close_to_the_exact_one(project):
    smooth = Image.fromarray(noise(4, 6)).resize((600, 400), Image.Resampling.BICUBIC)
    exif = Image.Exif()
    exif[0x0112] = 6
    project.image("photos/a/1.jpg", smooth)
    project.image("photos/a/2.jpg", smooth, exif=exif)
    project.image("photos/a/3.bmp", smooth)
    resize = {"resize": {"size": [40, 30], "fit": "crop"}}
    exact = np.array(column(project.load(PHOTOS, "decode", resize).dataset(), "image"))
    fast = np.array([row["image"] for row in project.records(PHOTOS, {"decode": {"fast": True}}, resize)]).ravel()
    assert 0 < np.abs(exact - fast).mean() < 3
    assert project.records(PHOTOS, {"decode": {"fast": True}}, {"random_resized_crop": 16}, {"batch": 3})


def test_arrays_raw_bytes_and_text_are_decoded(project):
    arrays = [np.arange(6, dtype="<f4").reshape(2, 3), np.asfortranarray(np.arange(9, dtype=">f8").reshape(3, 3))]
    for number, array in enumerate(arrays):
        np.save(content := io.BytesIO(), array)
        project.write(f"{number}.npy", content.getvalue())
    found = project.records({"type": "files", "path": "*.npy"}, {"decode": "npy"})
    np.testing.assert_equal([row["data"] for row in found], arrays)
    project.write("a.txt", "\ufeffé")
    source = {"type": "files", "path": "a.txt"}
    assert project.columns(source, {"decode": "text"})["data"] == ["é"]
    assert project.columns(source, {"decode": "raw"})["data"] == list("\ufeffé".encode())
