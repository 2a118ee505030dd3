import json

import numpy as np
import pytest
from harness import HOLD_OUT, MASK, check

import pipeline_cli

COUNT = 16


@pytest.fixture
def source(project):
    """Image N is all 10 * (N + 1) in its red, with a green rectangle whose box has the class N. Its mask is N + 1."""
    images, annotations = [], []
    for number in range(COUNT):
        height, width = (32, 20 + number % 2 * 12) if number % 4 else (64, 64)
        image = np.zeros((height, width, 3), np.uint8)
        image[..., 0], image[4:20, 2:12, 1] = 10 * (number + 1), 255
        project.image(f"images/{number}.png", image)
        project.image(f"masks/{number}.png", np.full((height, width), number + 1, np.uint8))
        images.append({"id": number, "file_name": f"{number}.png"})
        annotations.append({"id": number, "image_id": number, "category_id": number, "bbox": [2, 4, 10, 16]})
    categories = [{"id": number, "name": str(number)} for number in range(COUNT)]
    project.write("coco.json", json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return {"type": "coco", "path": "coco.json", "root": "images"}


def shown(records):
    """The numbers of the images that have pixels in the records."""
    return {int(red) // 10 - 1 for record in records for red in np.unique(record["image"][..., 0]) if red}


def test_boxes_and_classes_lie_on_their_objects(project, source):
    found = project.records(source, "decode", {"mosaic": 64}, "shuffle")
    for record in found:
        image, covered = record["image"], np.zeros((64, 64), bool)
        for box, name in zip(record["boxes"].round().astype(int), record["classes"], strict=True):
            inside = np.s_[box[1] : box[3], box[0] : box[2]]
            assert (image[inside][..., :2] == (10 * (int(name) + 1), 255)).all()
            covered[inside] = True
        np.testing.assert_equal(covered, image[..., 1] > 0)
    assert np.mean([len(record["boxes"]) for record in found]) > 3
    assert len({record["image"].tobytes() for record in found}) == COUNT


def test_masks_follow_and_the_size_stays(project, source):
    masked = {"type": "files", "path": "images", "beside": {"mask": "../masks/{stem}.png"}}
    for record in project.records(masked, "decode", MASK, {"resize": 24}, {"mosaic": {"chance": 0.7}}, {"batch": 4}):
        assert record["image"].shape == (4, 24, 24, 3)
        np.testing.assert_equal(record["mask"].reshape(4, 24, 24) * 10, record["image"][..., 0])


@pytest.mark.parametrize(
    "start",
    [
        ["decode"],
        [{"take": 5}, "decode"],
        [{"filter": "len(path) % 2 == 0"}, "decode"],
        ["decode", {"filter": "width(image) == 32"}, "random_flip"],
    ],
)
def test_partners_are_records_that_the_split_gives(project, source, start):
    own = shown(project.records(source, *start, split=HOLD_OUT))
    found = project.records(source, *start, {"mosaic": 32}, split=HOLD_OUT)
    assert len(found) == len(own) < COUNT
    assert shown(found) == own
    assert np.mean([len(shown([record])) for record in found]) > 1.5


def test_epochs_differ_and_ranks_and_a_resume_change_nothing(project, source):
    pipeline = project.load(source, "decode", {"mosaic": 32}, {"select": "image"}, "shuffle", {"batch": 4})
    whole = [batch["image"] for batch in pipeline.loader("train", epoch=0)]
    assert not {it.tobytes() for it in whole[0]} & {
        it.tobytes() for b in pipeline.loader("train", epoch=1) for it in b["image"]
    }
    ranks = [[batch["image"] for batch in pipeline.loader("train", rank=rank, world_size=2)] for rank in (0, 1)]
    np.testing.assert_equal(np.concatenate(ranks, 1), whole)
    stopped, resumed = pipeline.loader("train"), pipeline.loader("train")
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    np.testing.assert_equal([batch["image"] for batch in resumed], whole[1:])


def test_a_bad_partner_is_named_or_replaced(project, source):
    project.write("images/9.png", b"no image")
    files = {"type": "files", "path": "images"}
    with pytest.raises(pipeline_cli.PipeError, match=r"9\.png"):
        # It is the last record, and so is only met as a partner.
        list(project.load(files, "decode", "mosaic", {"take": COUNT - 1}).loader("train"))
    found = check(project.load(files, "decode", "mosaic", on_error="skip", max_errors=1))
    assert len(found) == COUNT - 1


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([{"batch": 2}, "mosaic"], "single records"),
        (["unbatch", "mosaic"], "single records"),
        ([{"mosaic": {"fill": 300}}], "cannot hold"),
        ([{"views": {"transforms": ["mosaic"]}}], "for each view"),
    ],
)
def test_refusals(project, steps, words):
    assert words in project.fault(project.photos(), "decode", {"resize": 8}, *steps).message
