import struct
import sys
import unicodedata
import zlib

import numpy as np
import pillow_heif
import pytest
import tensorflow as tf
from harness import CSV, PHOTOS, check, column, noise, rows
from PIL import Image, ImageOps, PngImagePlugin

from pipeline_cli.core import limits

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


def by_pillow(path, channels=3, on_white=False):
    image = ImageOps.exif_transpose(Image.open(path))
    if on_white:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(image.convert(MODES[channels]))


@pytest.mark.parametrize("channels", MODES)
def test_common_images_match_pillow(project, channels):
    paths = write_kinds(project, COMMON)
    found = project.records(PHOTOS, {"decode": {"channels": channels}})
    np.testing.assert_equal([row["image"] for row in found], [by_pillow(it, channels, channels < 4) for it in paths])
    found = project.records(PHOTOS, {"decode": {"channels": channels, "background": "none"}})
    np.testing.assert_equal([row["image"] for row in found], [by_pillow(path, channels) for path in paths])


def test_rare_images_match_pillow(project):
    paths = write_kinds(project, RARE)
    found = project.records(PHOTOS, {"decode": {"channels": 4}})
    np.testing.assert_equal([row["image"] for row in found], [by_pillow(path, 4) for path in paths])


@pytest.mark.parametrize(("kind", "order"), [("JPEG", "<"), ("JPEG", ">"), ("PNG", ">")])
def test_every_exif_orientation_comes_out_upright(project, kind, order):
    paths = []
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = order
        exif.update({0x010F: "Maker", 0x0112: orientation})
        paths.append(project.image(f"photos/a/{orientation}.jpg", noise(16, 24), format=kind, exif=exif))
    np.testing.assert_equal([row["image"] for row in project.records(PHOTOS, "decode")], list(map(by_pillow, paths)))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize(
    "directory",
    [
        struct.pack("<HHHIII", 1, 0x0112, 4, 1, 6, 0),
        struct.pack("<HHHIIIHHHIII", 1, 0x0100, 3, 1, 24, 26, 1, 0x0112, 3, 1, 6, 0),
        struct.pack("<HHHIIH", 3, 0x0112, 3, 1, 8, 0),
        b"",
    ],
    ids=["as a long number", "only for the thumbnail", "cut short", "missing"],
)
def test_an_unusual_exif_directory_is_read_as_pillow_reads_it(project, directory):
    path = project.image("photos/a/1.jpg", noise(16, 24), exif=b"Exif\0\0II*\0\x08\0\0\0" + directory)
    np.testing.assert_equal(project.records(PHOTOS, "decode")[0]["image"], by_pillow(path))


def save_on_its_side(project, name, pixels, how):
    """Saves the pixels with a note that they are to be turned clockwise."""
    xmp, exif, text = '<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>', Image.Exif(), None
    exif[0x0112] = 6
    if how.endswith("xmp"):
        xmp = "<tiff:Orientation>6</tiff:Orientation>" if "element" in how else xmp
        text = PngImagePlugin.PngInfo()
        text.add_itxt("XML:com.adobe.xmp", xmp, zip="packed" in how)
        del exif[0x0112]
        exif[0x010F] = "Maker"
    elif how == "png profile":
        text = PngImagePlugin.PngInfo()
        text.add_text("Raw profile type exif", f"\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}\n", zip=True)
    if how.startswith("jpeg"):
        return project.image(name, pixels, format="JPEG", xmp=xmp.encode(), exif=exif)
    path = project.image(name, pixels, format="PNG", pnginfo=text)
    if how == "png late exif":
        content, chunk = path.read_bytes(), b"eXIf" + exif.tobytes()[6:]
        late = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
        path.write_bytes(content[:-12] + late + content[-12:])
    return path


@pytest.mark.parametrize(
    "how", ["jpeg xmp", "jpeg element xmp", "jpeg both", "png xmp", "png packed xmp", "png profile", "png late exif"]
)
def test_an_orientation_is_found_wherever_it_is_kept(project, how):
    upright = np.rot90(Image.open(save_on_its_side(project, "photos/a/1.jpg", noise(16, 24), how)), -1)
    project.image("photos/a/2.png", upright)
    for options in ({}, {"dtype": "uint8"}):
        [batch] = project.records(PHOTOS, {"decode": options}, {"batch": 2})
        np.testing.assert_equal(batch["image"], [upright, upright])
    assert project.codes() == []


def test_an_orientation_in_exif_wins_over_one_in_xmp(project):
    exif = Image.Exif()
    exif[0x0112] = 1
    path = project.image("photos/a/1.jpg", noise(16, 24), exif=exif, xmp=b'<x tiff:Orientation="6"/>')
    for options in ({}, {"dtype": "uint8"}):
        np.testing.assert_equal(project.records(PHOTOS, {"decode": options})[0]["image"], np.array(Image.open(path)))


@pytest.mark.parametrize(
    ("color", "ground"), [("white", [255] * 3), ("#0a141e", [10, 20, 30]), ([0, 9, 200], [0, 9, 200])]
)
def test_a_background_shows_through_transparent_pixels(project, color, ground):
    rgba, indexed = noise(4, 6, 4), Image.fromarray(np.array([[0, 1]], np.uint8))
    indexed.putpalette([1, 2, 3, 4, 5, 6])
    project.image("photos/a/1.png", rgba)
    project.image("photos/a/2.gif", indexed, transparency=0)
    project.image("photos/a/3.png", rgba[..., :3])
    blended, keyed, opaque = (row["image"] for row in project.records(PHOTOS, {"decode": {"background": color}}))
    alpha = rgba[..., 3:] / 255
    np.testing.assert_allclose(blended, rgba[..., :3] * alpha + np.array(ground) * (1 - alpha), atol=1)
    assert keyed.tolist() == [[ground, [4, 5, 6]]]
    np.testing.assert_equal(opaque, rgba[..., :3])


@pytest.mark.parametrize("color", ["whit", "#ffffff80", [1, 2], [0, 0, 256], 255])
def test_a_background_that_is_no_colour_is_refused(project, color):
    fault = project.fault(project.photos(), {"decode": {"background": color}})
    assert fault.line and "is not an opaque colour" in fault.message


def save_heic(project, name, pixels, **options):
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(project.write(name, b""), quality=95, **options)


def test_heic_photos_are_read_upright_under_any_name(project):
    pixels, exif = np.kron(noise(2, 4), np.ones((32, 32, 1), np.uint8)), Image.Exif()
    exif[0x0112] = 6
    save_heic(project, "photos/a/1.HEIC", np.rot90(pixels, -1).copy())
    save_heic(project, "photos/a/2", pixels, exif=exif.tobytes())
    [batch] = project.records(PHOTOS, "decode", {"batch": 2})
    assert np.abs(batch["image"].astype(int) - np.rot90(pixels, -1)).mean(axis=(1, 2, 3)).max() < 4
    assert project.codes() == []
    cut = project.root / "photos/a/1.HEIC"
    cut.write_bytes(cut.read_bytes()[:-40])
    assert "1.HEIC" in project.refusal("run") and "1.HEIC" in project.refusal("audit")


@pytest.mark.parametrize(("name", "on_error"), [("1.heic", "skip"), ("1.jpg", "fail")])
def test_heic_without_its_library_names_the_install_command(project, monkeypatch, name, on_error):
    save_heic(project, f"photos/a/{name}", noise(16, 16))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    project.spec(PHOTOS, "decode", on_error=on_error, max_errors=1)
    [found] = project.json("run", status=1)["diagnostics"]
    assert name in str(found) and "pip install 'pipeline-cli[heic]'" in str(found)


@pytest.mark.parametrize(("on_disk", "in_table"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_path_in_any_table_finds_its_file_in_either_unicode_form(project, on_disk, in_table):
    project.write("a.csv", unicodedata.normalize(in_table, "file\naño/señal.png\n"))
    for seed in (1, 2):
        project.image(unicodedata.normalize(on_disk, "año/señal.png"), noise(4, 4, seed=seed))
        [record] = project.records(CSV, {"decode": {"field": "file"}})
        np.testing.assert_equal(record["image"], noise(4, 4, seed=seed))
    assert project.codes() == []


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


def test_resize_is_within_a_level_of_tensorflows(project):
    project.image("photos/a/x.png", noise(20, 40))
    [resized] = project.records(PHOTOS, "decode", {"resize": [7, 9]})
    errors = np.abs(resized["image"] - tf.image.resize(noise(20, 40), [7, 9]).numpy())
    assert errors.max() < 1 and errors.mean() < 0.3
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


@pytest.mark.parametrize("crop", [{"random_crop": 48}, {"random_resized_crop": 48}])
def test_fast_decoding_draws_the_same_crops(project, crop):
    for number in range(6):
        smooth = Image.fromarray(noise(6, 8, seed=number)).resize((320, 240), Image.Resampling.BICUBIC)
        project.image(f"photos/a/{number}.{'png' if number == 5 else 'jpg'}", smooth)
    exact, fast = (
        np.array([row["image"] for row in project.records(PHOTOS, {"decode": {"fast": fast}}, crop)], int)
        for fast in (False, True)
    )
    # A coarser decode moves the window by under one of its pixels. Another draw differs by about 70 levels.
    assert np.abs(exact - fast).mean(axis=(1, 2, 3)).max() < 15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "raw", "dtype": "string"}, "the format 'raw' cannot give string"),
        ({"shape": [2]}, "'shape' is for the formats npy and raw"),
        ({"format": "npy", "encoding": "utf-8"}, "'encoding' is for the format text"),
        ({"format": "text", "background": "red"}, "'background' is for images that are read as colours"),
        ({"values": [0, 1]}, "a mask takes either `colors` or `values`, and other formats neither"),
        ({"format": "mask", "values": {"1": 256}}, "these classes do not fit uint8"),
    ],
)
def test_an_option_that_does_not_fit_the_format_is_refused(project, options, message):
    assert project.fault(PHOTOS, {"decode": options}).message == message


def test_arrays_raw_bytes_and_text_are_decoded(project):
    arrays = [np.arange(6, dtype="<f4").reshape(2, 3), np.asfortranarray(np.arange(9, dtype=">f8").reshape(3, 3))]
    for number, array in enumerate(arrays):
        np.save(project.root / f"{number}.npy", array)
    found = project.records({"type": "files", "path": "*.npy"}, {"decode": "npy"})
    np.testing.assert_equal([row["data"] for row in found], arrays)
    project.write("a.txt", "\ufeffé")
    source = {"type": "files", "path": "a.txt"}
    assert project.columns(source, {"decode": "text"})["data"] == ["é"]
    assert project.columns(source, {"decode": "raw"})["data"] == list("\ufeffé".encode())
