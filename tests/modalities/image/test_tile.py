"""`tile`: its pixels, masks, boxes and count, and how seldom it decodes an image."""

import io
import json

import numpy as np
import pytest
from harness import MASK, MASKED, PHOTOS, check, noise
from PIL import Image, ImageOps

import pipeline_cli
from pipeline_cli.engine import fusing, readers, spilling
from pipeline_cli.modalities.image.codecs.image import ImageCodec

TILE = {"tile": {"size": [8, 10], "stride": [5, 10]}}
SKIP = {"on_error": "skip", "max_errors": 2}


def starts(side, size, stride):
    return [*range(0, side - size, stride), max(side - size, 0)]


def tiles_of(image, blank=0):
    """Those of `TILE`."""
    room = np.full((max(image.shape[0], 8), max(image.shape[1], 10), *image.shape[2:]), blank, image.dtype)
    room[: image.shape[0], : image.shape[1]] = image
    return [room[y : y + 8, x : x + 10] for y in starts(len(room), 8, 5) for x in starts(room.shape[1], 10, 10)]


def values(pipeline, name="image", **options):
    return [record[name] for record in pipeline.loader("train", **options)]


@pytest.fixture
def decodes(monkeypatch):
    """Gets an entry for each image that is decoded."""
    calls, decode = [], ImageCodec.__call__
    monkeypatch.setattr(ImageCodec, "__call__", lambda self, content: calls.append(1) or decode(self, content))
    return calls


def test_images_of_any_size_and_orientation_are_counted_by_their_headers(project, decodes):
    turned = Image.Exif()
    turned[0x0112] = 6
    files = [
        project.image("photos/a/0.png", noise(18, 25)),
        project.image("photos/a/1.png", noise(3, 25)),
        project.image("photos/a/2.png", noise(8, 10)),
        project.image("photos/a/3.jpg", noise(12, 31), exif=turned),
        project.image("photos/a/4.tif", noise(12, 31), exif=turned),
        project.image("photos/a/5.png", noise(12, 31), exif=turned),
    ]
    images = [np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(it.read_bytes())))) for it in files]
    expected = [tile for image in images for tile in tiles_of(image)]
    pipeline = project.load(PHOTOS, "decode", TILE)
    assert (pipeline.count().elements, pipeline.count().exact, decodes) == (len(expected), True, [])
    np.testing.assert_equal([record["image"] for record in check(pipeline)], expected)


@pytest.mark.parametrize(
    "before",
    [[{"resize": [13, 21]}], ["random_flip"], ["rescale"], [{"map": {"function": "cut:rows", "pure": True}}]],
    ids=str,
)
def test_it_cuts_what_earlier_steps_give(project, before):
    project.write("cut.py", "def rows(record):\n    return {**record, 'image': record['image'][1:]}\n")
    source = project.photos()
    whole, tiled = (project.load(source, "decode", *before, *more) for more in ([], [TILE]))
    for epoch in range(2):
        expected = [tile for image in values(whole, epoch=epoch) for tile in tiles_of(image)]
        np.testing.assert_equal(values(tiled, epoch=epoch), expected)
    assert (tiled.count().elements, tiled.count().exact) == (len(expected), True)


def test_arrays_from_numpy_and_from_a_program(project):
    images = np.stack([noise(11, 24, seed=seed) for seed in range(3)])
    np.savez("a.npz", image=images)
    expected = [tile for image in images for tile in tiles_of(image)]
    np.testing.assert_equal(values(project.load({"type": "numpy", "path": "a.npz"}, TILE)), expected)
    np.testing.assert_equal(values(pipeline_cli.load({"transforms": [TILE]}, data={"image": images})), expected)


def test_masks_follow_and_are_padded_with_the_ignored_class(project):
    masks = [noise(*size, 1)[..., 0] % 3 for size in ((15, 23), (5, 12))]
    for number, mask in enumerate(masks):
        project.image(f"images/{number}.png", noise(*mask.shape))
        project.image(f"masks/{number}.png", mask)
    train = {"target": "mask", "model": "unet", "ignore_class": 9}
    found = [it["mask"][..., 0] for it in project.load(MASKED, "decode", MASK, TILE, train=train).loader("train")]
    np.testing.assert_equal(found, [tile for mask in masks for tile in tiles_of(mask, 9)])


def test_boxes_are_clipped_and_those_outside_go_with_their_labels(project):
    project.image("a.png", noise(10, 30))
    row = {"path": "a.png", "boxes": [[2, 1, 14, 5], [16, 2, 20, 9]], "kinds": ["wide", "tall"]}
    project.write("t.jsonl", json.dumps(row))
    step = {"tile": {"size": 10, "boxes": "boxes", "per_box": "kinds"}}
    found = project.records({"type": "jsonl", "path": "t.jsonl"}, "decode", step)
    assert [it["boxes"].tolist() for it in found] == [[[2, 1, 10, 5]], [[0, 1, 4, 5], [6, 2, 10, 9]], []]
    assert [it["kinds"].tolist() for it in found] == [[b"wide"], [b"wide", b"tall"], []]


def test_a_bad_header_or_a_mask_of_another_size_is_named_before_the_run(project):
    for number in range(3):
        project.image(f"images/{number}.png", noise(8, 20))
        project.image(f"masks/{number}.png", np.zeros((8, 20 + (number == 2)), np.uint8))
    project.write("masks/1.png", b"words")
    assert "masks/1.png: this is not an image" in project.fault(MASKED, "decode", MASK, TILE).message
    assert len(values(project.load(MASKED, "decode", MASK, TILE, **SKIP))) == 2
    project.image("masks/1.png", np.zeros((8, 20), np.uint8))
    fault = project.fault(MASKED, "decode", MASK, TILE)
    assert fault.file.endswith("2.png") and "'image' is 8 x 20, and 'mask' is 8 x 21" in fault.message


def test_an_image_that_is_not_as_its_header_said_is_named(project, decodes):
    pipeline = project.load(project.photos(2, (20, 20)), "decode", TILE)
    project.image("photos/b/1.png", noise(20, 19))
    with pytest.raises(pipeline_cli.PipeError, match=r"(?s)(?=.*1\.png).*is 20 x 19, but was 20 x 20"):
        values(pipeline)
    cut = project.image("photos/b/1.png", noise(20, 20))
    cut.write_bytes(cut.read_bytes()[:200])
    decodes.clear()
    assert len(values(project.load(PHOTOS, "decode", TILE, **SKIP, runtime={"store": False}))) == 8
    assert len(decodes) == 2


@pytest.fixture
def large(project, monkeypatch):
    """More images than a reader can hold."""
    monkeypatch.setattr(readers, "_BYTES_HELD", 100_000)
    return project.photos(6, (160, 160))


@pytest.mark.parametrize("budget", ["1GB", "100kB", "0"])
@pytest.mark.parametrize("before", [[], ["random_flip"]], ids=str)
def test_a_shuffle_permutes_all_tiles_and_decodes_no_image_twice(project, large, decodes, monkeypatch, budget, before):
    monkeypatch.setenv("PIPE_CACHE_SIZE", budget)
    shuffled = [it.tobytes() for it in values(project.load(large, "decode", *before, {"tile": 40}, "shuffle"))]
    assert len(decodes) == 6
    in_order = [it.tobytes() for it in values(project.load(large, "decode", *before, {"tile": 40}))]
    assert sorted(shuffled) == sorted(in_order)
    assert len({in_order.index(tile) // 16 for tile in shuffled[:16]}) > 3


def test_with_no_room_on_disk_it_says_that_it_decodes_again(project, large, monkeypatch, caplog):
    monkeypatch.setenv("PIPE_CACHE_SIZE", "0")
    monkeypatch.setattr(spilling, "_SHARE_LEFT_FREE", 1)
    assert len(values(project.load(large, "decode", {"tile": 40}, "shuffle"))) == 96
    assert "is computed again for each record made of it" in caplog.text


def test_tiles_that_lie_in_the_store_are_copied_together(project, monkeypatch):
    """The last image is too low for a tile, so padded copies lie among them."""
    images = [noise(296, 300), noise(5, 300)]
    for number, image in enumerate(images):
        project.image(f"photos/a/{number}.png", image)
    expected = np.array([tile for image in images for tile in tiles_of(image)])
    gathered, gather = [], fusing._gather
    monkeypatch.setattr(fusing, "_gather", lambda parts, out: gathered.append(len(parts)) or gather(parts, out))
    for _ in range(2):
        np.testing.assert_array_equal(
            np.concatenate(values(project.load(PHOTOS, "decode", TILE, {"batch": 50}))), expected
        )
    assert max(gathered) > 1
