"""The sources of boxes, and boxes under geometry."""

import json

import numpy as np
import pytest
from harness import BOARDS, GEOMETRY
from PIL import Image

COCO = {"type": "coco", "path": "coco.json"}
VOC = {"type": "voc", "path": "annotations"}
YOLO = {"type": "yolo", "path": "data.yaml"}


def coco(project, *annotations, images=("a.png",)):
    listed = [{"id": number, "file_name": name} for number, name in enumerate(images)]
    found = [{"id": 70 + n, "image_id": 0, "category_id": 1} | it for n, it in enumerate(annotations)]
    categories = [{"id": 1, "name": "cat"}, {"id": 5, "name": "dog"}]
    project.write("coco.json", json.dumps({"images": listed, "annotations": found, "categories": categories}))
    for name in images:
        project.image(name, np.zeros((48, 64, 3), np.uint8))
    return COCO


def around(is_inside):
    rows, columns = np.nonzero(is_inside)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(("kind", "path"), [("coco", "coco.json"), ("voc", "annotations"), ("yolo", "data.yaml")])
def test_each_format_gives_the_boxes_around_the_masks(project, kind, path):
    records = project.records({"type": kind, "path": str(BOARDS / path)})
    assert len(records) >= 6
    for record in records:
        mask = np.asarray(Image.open(BOARDS / "masks" / record["path"].decode().rpartition("/")[2]))
        wanted = {(b"circle", b"square", b"triangle")[it - 1]: around(mask == it) for it in np.unique(mask)[1:]}
        assert sorted(record["classes"]) == sorted(wanted)
        np.testing.assert_allclose(record["boxes"], [wanted[name] for name in record["classes"]], atol=1e-3)


@pytest.mark.parametrize("step", GEOMETRY, ids=str)
def test_a_box_stays_on_its_object(project, step):
    coco(project, {"bbox": [24, 18, 14, 10]})
    pixels = np.zeros((48, 64), np.uint8)
    pixels[18:28, 24:38] = 255
    project.image("a.png", pixels)
    records = [it for it in project.records(COCO, {"repeat": 8}, "decode", step) if (it["image"] > 127).sum() > 100]
    assert records
    for record in records:
        assert record["boxes"][0] == pytest.approx(around(record["image"][..., 0] > 127), abs=2.5)


@pytest.mark.parametrize(("encoding", "kept", "padding"), [([], b"dog", b""), ([{"categorize": "classes"}], 1, -1)])
def test_a_box_that_leaves_takes_its_class_and_batches_are_padded(project, encoding, kept, padding):
    source = coco(
        project, {"bbox": [0, 0, 9, 9]}, {"bbox": [30, 20, 30, 8], "category_id": 5}, images=("a.png", "b.png")
    )
    [batch] = project.records(source, "decode", *encoding, {"center_crop": 20}, {"batch": 2})
    assert batch["boxes"].tolist() == [[[8, 6, 20, 14]], [[-1] * 4]]
    assert batch["classes"].tolist() == [[kept], [padding]]


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        ({"bbox": [1, 2, 3]}, "annotation 70 of 'a.png': its 'bbox' should be four numbers"),
        ({"bbox": [1, 2, 3, float("nan")]}, "four finite numbers"),
        ({"bbox": [1, 2, 3, 4], "category_id": 2}, "there is no category 2"),
    ],
)
def test_a_bad_coco_annotation_spoils_only_its_image(project, annotation, cause):
    assert cause in project.fault(coco(project, annotation, images=("a.png", "b.png"))).message
    [record] = project.records(COCO, on_error="skip", max_errors=1)
    assert record["path"].endswith(b"b.png") and record["boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    ("source", "file", "content", "line", "cause"),
    [
        (COCO, "coco.json", '{\n"images": [,', 2, "not JSON"),
        (COCO, "coco.json", "[]", None, "no list of 'images'"),
        (COCO, "coco.json", '{"images": [{"id": 1}]}', None, "lacks 'file_name'"),
        (VOC, "annotations/a.xml", "<annotation>\n<object>\n</annotation>", 3, "not XML"),
        (VOC, "annotations/a.xml", "<annotation><object><name>a</name></object></annotation>", None, "object 1"),
        (YOLO, "labels/a.txt", "\n0 0.5 0.5 0.2\n", 2, "a centre, a width and a height"),
        (YOLO, "labels/a.txt", "0 30 20 8 8\n", 1, "30 should be a share"),
        (YOLO, "labels/a.txt", "3 0.5 0.5 0.2 0.2\n", 1, "no class '3'"),
    ],
)
def test_a_bad_file_is_named_with_its_place(project, source, file, content, line, cause):
    project.image("images/a.png")
    project.write("data.yaml", "train: images\nnames: [cat]\n")
    project.write(file, content)
    found = project.fault(source)
    assert found.file.endswith(file) and found.line == line and cause in found.message


def test_yolo_has_splits_polygons_and_empty_images(project):
    for name in ("train/images/a.png", "valid/images/b.png"):
        project.image(name, np.zeros((10, 20), np.uint8))
    project.write("train/labels/a.txt", "\ufeff1 0.1 0.2 0.5 0.1 0.3 0.9\r\n")
    project.write("data.yaml", "train: ../train/images\nval: ../valid/images\nnames: {0: cat, 1: dog}\n")
    pipeline = project.load(YOLO)
    [first], [second] = (list(pipeline.loader(split)) for split in ("train", "validation"))
    assert (first["boxes"].tolist(), first["classes"].tolist()) == ([[2, 1, 10, 9]], [b"dog"])
    assert second["boxes"].shape == (0, 4)
    project.write("train/labels/a.txt", "0 0.5 0.5 1 1\n")
    assert project.records(YOLO)[0]["boxes"].tolist() == [[0, 0, 20, 10]]


@pytest.mark.parametrize(
    ("description", "files"),
    [
        ("data.yaml", {"data.yaml": "train: list.txt\nnames: [cat]", "list.txt": "data/images/a.png"}),
        (
            "data.yaml",
            {"data.yaml": "train: images\nnames: [cat]\nkpt_shape: [1, 2]", "labels/a.txt": "0 .5 .5 1 1 .2 .2"},
        ),
        ("classes.txt", {"classes.txt": "cat\n"}),
        ("labels/classes.txt", {"labels/classes.txt": "cat\n"}),
    ],
)
def test_yolo_as_other_tools_write_it(project, description, files):
    project.image("images/a.png", np.zeros((10, 20), np.uint8))
    for name, text in {"labels/a.txt": "0 0.5 0.5 1 1", **files}.items():
        project.write(name, text)
    project.pipe("init", ".", "--output", "first.yaml")
    assert project.json("explain", "first.yaml", "--resolved")["source"]["path"].endswith(description)
    [record] = project.records({"type": "yolo", "path": description})
    assert (record["boxes"].tolist(), record["classes"].tolist()) == ([[0, 0, 20, 10]], [b"cat"])


@pytest.mark.parametrize("root", [None, "images"])
def test_voc_with_a_folder_for_each_split(project, root):
    project.image("images/train/a.png")
    project.write("annotations/train/a.xml", "<annotation/>")
    assert project.records({**VOC, "root": root}, "decode")[0]["image"].shape == (8, 12, 3)


def test_boxes_that_an_expression_has_changed_still_follow_and_pad(project):
    source = coco(project, {"bbox": [1, 1, 32, 24]}, images=("a.png", "b.png"))
    before, after = ({"map": {"fields": {"boxes": text}}} for text in ("boxes - 1", "boxes / 10"))
    [batch] = project.records(source, "decode", before, {"resize": 10}, after, {"batch": 2})
    assert batch["boxes"].tolist() == [[[0, 0, 0.5, 0.5]], [[-1] * 4]]


def test_audit_finds_stray_boxes_and_annotations_with_no_image(project):
    source = coco(project, {"bbox": [0, 0, 64, 48]}, {"bbox": [60, 0, 9, 9]}, {"bbox": [0, 0, 1, 1], "image_id": 8})
    project.spec(source, "decode")
    found = {it["code"]: it["message"] for it in project.json("audit", status=1)["problems"]}
    assert found.keys() == {"box-outside", "orphan-annotation"}
    assert "box 2, [60, 0, 69, 9]" in found["box-outside"] and "annotation 72" in found["orphan-annotation"]


def test_a_plot_draws_a_box_where_it_is(project):
    def drawn(*annotations):
        project.spec(coco(project, *annotations), "decode")
        project.pipe("inspect", "--plot", "grid.png")
        return np.asarray(Image.open("grid.png"), int)

    empty, whole, half = drawn(), drawn({"bbox": [0, 0, 64, 48]}), drawn({"bbox": [32, 24, 32, 24]})
    (left, top, right, bottom), found = (around((it != empty).any(-1)) for it in (whole, half))
    assert found[0] == pytest.approx((left + right) / 2, abs=4) and found[2:] == [right, bottom] and found[1] > top


def test_a_yolo_label_file_that_cannot_be_opened_costs_only_its_image(project):
    for name in "ab":
        project.image(f"images/{name}.png")
    project.write("data.yaml", "train: images\nnames: [cat]\n")
    project.write("labels/a.txt", "0 0.5 0.5 1 1")
    (project.root / "labels/b.txt").mkdir()
    fault = project.fault(YOLO)
    assert (fault.code, fault.where) == ("unreadable-file", "labels/b.txt")
    assert len(project.records(YOLO, on_error="skip", max_errors=1)) == 1
