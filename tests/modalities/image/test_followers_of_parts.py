"""Boxes, masks and frames once a record has been taken apart, and the checks on `views` and `mosaic`."""

import numpy as np
import pytest
from harness import ABSENT, BOARDS, HOLD_OUT, MASK, MASKED, ROOT, check, noise

YOLO = {"type": "yolo", "path": str(BOARDS / "data.yaml")}
START = [{"take": 4}, "decode"]
MOVES = [{"resize": [40, 56]}, {"center_crop": 20}, {"resize": 30}]
FUNCTIONS = """
def each(record):
    for box, name in zip(record["boxes"], record["classes"]):
        yield {**record, "boxes": box, "classes": name}

def lists_of_one(record):
    for box, name in zip(record["boxes"], record["classes"]):
        yield {**record, "boxes": [box], "classes": [name]}

def stacked(record, shape):
    import tensorflow as tf
    return {"mask": tf.stack([tf.reshape(record["mask"], shape)] * 2)}
"""


@pytest.fixture
def masked(project):
    for number in range(4):
        project.image(f"images/{number}.png", image := noise(12, 16, seed=number))
        project.image(f"masks/{number}.png", image[..., 0])
    return MASKED


@pytest.mark.parametrize(
    "step",
    [
        {"explode": ["boxes", "classes"]},
        {"explode": "boxes"},
        {"flat_map": "parts:each"},
        {"flat_map": "parts:lists_of_one"},
    ],
)
def test_one_box_moves_as_it_does_in_its_list(project, step):
    project.write("parts.py", FUNCTIONS)
    wanted = np.concatenate([it["boxes"] for it in project.records(YOLO, *START, *MOVES)])
    records = project.records(YOLO, *START, step, *MOVES)
    found = np.concatenate([it["boxes"].reshape(-1, 4) for it in records])
    assert 0 < len(wanted) < len(records)
    np.testing.assert_allclose(found[(found != -1).any(1)], wanted, atol=1e-4)
    assert all(len(it["boxes"]) == len(it["classes"]) for it in records if it["boxes"].ndim == 2)
    project.pipe("inspect", "pipe.yaml", "--plot", "boxes.png")


@pytest.mark.parametrize("shape", [[12, 16], [12, 16, 1]])
def test_one_of_a_stack_of_masks_follows(project, masked, shape):
    project.write("parts.py", FUNCTIONS)
    stack = {"map": {"function": "parts:stacked", "args": {"shape": shape}}}
    for record in project.records(masked, "decode", MASK, stack, {"explode": "mask"}, {"random_crop": 8}):
        np.testing.assert_equal(record["mask"].reshape(8, 8), record["image"][..., 0])


@pytest.mark.skipif("video" in ABSENT, reason="needs video")
def test_frames_are_images(project):
    clips, start = {"type": "video_folder", "path": str(ROOT / "sample_data/moves")}, [{"take": 1}, "decode"]
    [whole] = project.records(clips, *start, {"resize": 8})
    frames = project.records(clips, *start, {"explode": "video"}, {"resize": 8})
    np.testing.assert_equal([it["video"] for it in frames], list(whole["video"]))


@pytest.mark.skipif("video" in ABSENT, reason="needs video")
def test_the_hint_for_tiles_of_random_clips_can_be_followed(project):
    clips = {"type": "video_folder", "path": str(ROOT / "sample_data/moves")}
    assert "`splits: [eval]`" in project.refusal("count", project.spec(clips, "decode", {"tile": 16}))
    steps = ["decode", {"random_crop": 16}, {"tile": {"size": 16, "splits": ["eval"]}}, {"take": 2}]
    pipeline = project.load(clips, *steps, split=HOLD_OUT)
    for split in HOLD_OUT:
        assert {it["video"].shape for it in check(pipeline, split, epochs=1)} == {(8, 16, 16, 3)}


def views(*steps):
    return {"views": {"transforms": list(steps)}}


SOMETIMES = {"mosaic": {"size": 8, "chance": 0.5}}
GROUPS = [{"transforms": [{"resize": 8}]}, {"transforms": ["random_flip"]}]


@pytest.mark.parametrize(
    ("steps", "codes"),
    [
        ([views("random_flip"), MASK], ["mask-after-geometry"]),
        ([{"views": GROUPS}, MASK], ["mask-after-geometry"]),
        ([views("random_color"), MASK], []),
        ([SOMETIMES, {"batch": 2}], ["shape-mismatch"]),
        ([{"resize": 9}, SOMETIMES, "rescale", {"batch": 2}], ["shape-mismatch"]),
        ([SOMETIMES, {"resize": 8}, {"batch": 2}], []),
        ([{"mosaic": {"size": [12, 16], "chance": 0.5}}, {"batch": 2}], []),
        ([views({"resize": 8})], ["identical-views"]),
        ([{"views": GROUPS}], []),
    ],
)
def test_checks(project, masked, steps, codes):
    assert project.codes(str(project.spec(masked, "decode", *steps))) == codes


def test_mosaic_needs_a_target_that_it_joins(project, masked):
    spec = project.spec(project.photos(), "decode", {"resize": 8}, "mosaic", train={"target": "label"})
    assert "stays that of one" in project.refusal("validate", spec)
    spec = project.spec(masked, "decode", MASK, {"resize": 8}, "mosaic", train={"target": "mask"})
    assert "model-mismatch" not in project.codes(str(spec))


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([views("random_flip"), "rescale"], "fields: [image_0, image_1]"),
        ([views("random_flip"), {"resize": 8}], "fields: [image_0, image_1]"),
        ([{"views": 3}], "{count: 3, transforms:"),
        ([{"views": [{"random_crop": 4}, "random_flip"]}], "{count: 2, transforms:"),
    ],
)
def test_hints_about_views(project, steps, words):
    [found] = project.json("validate", project.spec(project.photos(), "decode", *steps), status=1)["diagnostics"]
    assert words in found["hint"]
