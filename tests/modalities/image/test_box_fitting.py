"""Boxes whose annotations do not fit their image files, and the splits of VOC and YOLO."""

import json

import numpy as np
import pytest
from harness import encoded, zipped
from PIL import Image

import pipeline_cli
from pipeline_cli.modalities.image.sources import fitting

# On an image of 64 x 32, as left, top, right and bottom.
BOX = [8, 4, 24, 16]


def photo(project, name="a", size=(64, 32), orientation=1, format="JPEG"):
    """Black but for BOX, and then resized."""
    pixels, exif = np.zeros((32, 64), np.uint8), Image.Exif()
    pixels[BOX[1] : BOX[3], BOX[0] : BOX[2]], exif[0x0112] = 255, orientation
    image = Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST)
    project.image(f"images/{name}.jpg", image, format=format, exif=exif)


def coco(project, **records):
    """Each record is a declared width and height, and then boxes."""
    images = [{"id": n, "file_name": f"{n}.jpg", "width": it[0][0], "height": it[0][1]} for n, it in records.items()]
    found = [
        {"image_id": name, "category_id": number, "bbox": [box[0], box[1], box[2] - box[0], box[3] - box[1]]}
        for name, (_, *boxes) in records.items()
        for number, box in enumerate(boxes)
    ]
    categories = [{"id": number, "name": f"c{number}"} for number in range(5)]
    project.write("coco.json", json.dumps({"images": images, "annotations": found, "categories": categories}))
    return {"type": "coco", "path": "coco.json"}


def voc(project, **records):
    for name, ((width, height), *boxes) in records.items():
        sides = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        found = [
            f"<object><name>c{n}</name><bndbox>{sides.format(*it)}</bndbox></object>" for n, it in enumerate(boxes)
        ]
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        project.write(f"Annotations/{name}.xml", f"<annotation>{size}{''.join(found)}</annotation>")
    return {"type": "voc", "path": "Annotations"}


def yolo(project, **records):
    for name, ((width, height), *boxes) in records.items():
        shares = np.array(boxes) / [width, height, width, height]
        rows = np.hstack([(shares[:, :2] + shares[:, 2:]) / 2, shares[:, 2:] - shares[:, :2]])
        project.write(f"labels/{name}.txt", "".join(f"{n} {' '.join(map(str, it))}\n" for n, it in enumerate(rows)))
    project.write("data.yaml", "train: images\nnames: [c0, c1, c2, c3, c4]\n")
    return {"type": "yolo", "path": "data.yaml"}


def assert_on_their_objects(project, source, count=1, steps=("decode",)):
    records = list(project.load(source, *steps).loader())
    assert len(records) == count
    for record in records:
        rows, columns = np.nonzero(record["image"][..., 0] > 127)
        around = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert record["boxes"][0] == pytest.approx(around, abs=0.7)


@pytest.mark.parametrize("write", [coco, voc])
def test_boxes_follow_an_image_that_was_resized(project, write):
    sizes = {"same": (64, 32), "halved": (32, 16), "rounded": (43, 21), "doubled": (128, 64)}
    for name, size in sizes.items():
        photo(project, name, size)
    source = write(project, **dict.fromkeys(sizes, ((64, 32), BOX)))
    assert_on_their_objects(project, source, 4)
    assert_on_their_objects(project, source, 4, [{"decode": {"fast": True}}, {"resize": [16, 32]}])
    assert project.json("audit")["problems"] == []
    assert "scaled the boxes of 3 images" in project.pipe("count").stderr


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("size", [(64, 32), (32, 16)])
def test_boxes_drawn_before_exif_turned_the_image(project, size, format):
    for orientation in range(1, 9):
        photo(project, f"p{orientation}", size, orientation, format)
    assert_on_their_objects(project, coco(project, **{f"p{n}": ((64, 32), BOX) for n in range(1, 9)}), 8)


def test_boxes_drawn_after_exif_turned_the_image(project):
    photo(project, "a", orientation=6)
    photo(project, "b", (32, 16), orientation=6)
    photo(project, "c", orientation=3)
    upright = (32, 64), [16, 8, 28, 24]
    assert_on_their_objects(project, voc(project, a=upright, b=upright, c=((64, 32), [40, 16, 56, 28])), 3)


@pytest.mark.parametrize("write", [coco, voc])
@pytest.mark.parametrize("size", [(0, 0), (None, None), (-1, -1), ("", 32)])
def test_with_no_declared_size_the_boxes_are_the_file_s(project, write, size):
    photo(project)
    assert_on_their_objects(project, write(project, a=(size, BOX)))


@pytest.mark.parametrize(
    ("declared", "box", "cause"),
    [
        ((32, 64), BOX, "32 x 64, and nothing tells which way it was turned"),
        ((64, 64), BOX, "64 x 64, and it may have been cropped or stretched"),
        ((32, 16), [8, 4, 60, 30], "32 x 16, and its boxes fit only the file"),
    ],
)
def test_another_size_for_no_plain_cause_is_a_bad_record(project, declared, box, cause):
    for name in "ab":
        photo(project, name)
    source = coco(project, a=(declared, box), b=((64, 32), BOX))
    fault = project.fault(source, "decode")
    assert (fault.code, fault.where) == ("image-size", "images/a.jpg")
    assert fault.message == f"this image is 64 x 32, but coco.json declares {cause}"
    assert "image-size" in [it["code"] for it in project.json("audit", status=1)["problems"]]
    assert len(project.records(source, "decode", on_error="skip", max_errors=1)) == 1
    assert project.records(source | {"declared_size": "ignore"})[0]["boxes"].tolist() == [box]


def test_a_stretch_must_be_declared(project):
    photo(project, size=(32, 32))
    assert_on_their_objects(project, voc(project, a=((64, 32), BOX)) | {"declared_size": "stretch"})


def test_headers_are_read_once_and_again_when_an_image_changes(project, monkeypatch):
    read, real = [], fitting.read_start
    monkeypatch.setattr(fitting, "read_start", lambda path, size: read.append(path) or real(path, size))
    source = coco(project, a=((64, 32), BOX))
    for size in ((64, 32), (32, 16)):
        photo(project, size=size)
        for _ in range(2):
            assert_on_their_objects(project, source)
    assert len(read) == 2


def test_images_in_an_archive_or_on_the_web(project, web):
    photo(project, size=(32, 16))
    coco(project, a=((64, 32), BOX))
    members = {name: (project.root / name).read_bytes() for name in ("coco.json", "images/a.jpg")}
    project.write("set.zip", zipped(members))
    assert_on_their_objects(project, {"type": "coco", "path": "set.zip/coco.json"})
    for name, content in members.items():
        web.put(name, content)
    assert_on_their_objects(project, {"type": "coco", "path": f"{web.url}/coco.json"})


@pytest.mark.parametrize("write", [coco, voc, yolo])
def test_boxes_with_no_area_are_named_and_left_out(project, write):
    photo(project)
    source = write(project, a=((64, 32), [8, 4, 8, 16], BOX, [24, 16, 8, 4], [64, 0, 72, 8]))
    [batch] = project.records(source, "decode", {"batch": 1})
    assert (batch["boxes"].tolist(), batch["classes"].tolist()) == ([[BOX]], [[b"c1"]])
    assert project.codes() == ["empty-box"]
    assert [(it["code"], it["file"], it["message"]) for it in project.json("audit", status=1)["problems"]] == [
        ("empty-box", "images/a.jpg", "box 1, [8, 4, 8, 16], has no area, and is left out"),
        ("box-outside", "images/a.jpg", "box 3, [24, 16, 8, 4], ends before it starts, and is left out"),
        ("box-outside", "images/a.jpg", "box 4, [64, 0, 72, 8], lies outside the image, and is left out"),
    ]


def test_a_box_with_no_area_from_a_table(project):
    photo(project)
    project.write("t.jsonl", json.dumps({"path": "images/a.jpg", "found": [[8, 4, 8, 16], BOX]}))
    turn = {"random_rotate": {"degrees": 20, "boxes": "found"}}
    [record] = project.records({"type": "jsonl", "path": "t.jsonl"}, "decode", turn)
    assert len(record["found"]) == 1
    assert [it["code"] for it in project.json("audit")["problems"]] == ["empty-box"]


def stems_by_split(pipeline):
    def stems(split):
        return "".join(record["path"].decode().rpartition("/")[2][0] for record in pipeline.loader(split))

    return {split: stems(split) for split in pipeline.splits}


@pytest.mark.parametrize(
    ("lists", "splits"),
    [
        (
            {"train": "a\nb", "val": "c", "trainval": "a\nb\nc", "test": "d\nunlabelled", "cat_train": "e  1"},
            {"train": "ab", "validation": "c", "test": "d"},
        ),
        ({"trainval": "a\r\nb\r\nc\r\n", "test": "d\r\n"}, {"train": "abc", "test": "d"}),
        ({"trainval": "a\nb\nc", "val": "b.jpg"}, {"train": "ac", "validation": "b"}),
        ({"trainval": "a\nb\nc", "train": "JPEGImages/a.jpg"}, {"train": "a", "validation": "bc"}),
        ({"test": "a 1", "val": ""}, {"train": "bcde", "test": "a"}),
        ({"test": "a\nb\nc\nd\ne"}, {"train": "abcde"}),
        ({"cat_train": "a 1", "cat_val": "b -1"}, {"train": "abcde"}),
    ],
)
def test_voc_takes_its_splits_from_image_sets(project, lists, splits):
    source = voc(project, **dict.fromkeys("abcde", ((64, 32), BOX)))
    for name in "abcde":
        photo(project, name)
    for name, text in lists.items():
        project.write(f"ImageSets/Main/{name}.txt", text)
    assert stems_by_split(project.load(source)) == splits
    unlisted = sorted(set("abcde") - set("".join(splits.values())))
    assert project.json("audit", status=int(len(splits) > 1))["left_out"] == [f"Annotations/{n}.xml" for n in unlisted]
    assert stems_by_split(project.load(source | {"image_sets": "none"})) == {"train": "abcde"}
    project.pipe("init", ".", "--output", "first.yaml")
    assert {split: pipeline_cli.load("first.yaml").count(split).records for split in splits} == {
        split: len(stems) for split, stems in splits.items()
    }


@pytest.mark.parametrize(
    ("description", "lists"),
    [
        ("train: set-1/train/images\nval: set-1/valid/images\ntest: ../test/images", {}),
        ("train: /content/set/train/images\nval: valid/images\ntest: C:\\set\\test\\images", {}),
        ("path: ../datasets/set-1\ntrain: [./train/images]\nval: [../valid/images]\ntest: test", {}),
        (
            "train: lists/train.txt\nval: set-1/valid.txt\ntest: test/images",
            {"lists/train.txt": "./train/images/a.png", "valid.txt": "/home/dev/set/valid/images/b.png"},
        ),
    ],
)
def test_yolo_splits_may_start_from_different_folders(project, description, lists):
    for split, name in {"train": "a", "valid": "b", "test": "c"}.items():
        project.image(f"set-1/{split}/images/{name}.png")
        project.write(f"set-1/{split}/labels/{name}.txt", "0 0.5 0.5 1 1")
    for name, text in {"data.yaml": f"{description}\nnames: [cat]", **lists}.items():
        project.write(f"set-1/{name}", text)
    pipeline = project.load({"type": "yolo", "path": "set-1/data.yaml"})
    assert stems_by_split(pipeline) == {"train": "a", "validation": "b", "test": "c"}


def test_yolo_takes_no_other_folder_for_a_split_that_is_not_there(project):
    for name in ("set/train/images/a.png", "set/images/b.png", "train/images/c.png"):
        project.write(name, encoded(np.zeros((4, 4), np.uint8)))
    project.write("set/train/labels/a.txt", "0 0.5 0.5 1 1")
    description = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [cat]\n"
    source = {"type": "yolo", "path": "set/data.yaml"}
    project.write("set/data.yaml", description)
    assert "no images at valid/images" in project.fault(source).message
    project.write("set/data.yaml", description + "roboflow: {version: 1}")
    assert stems_by_split(project.load(source)) == {"train": "a"}
    assert "names a test split" in project.pipe("count").stderr


def test_yolo_with_a_list_of_classes_takes_its_splits_from_the_folders(project):
    for name in ("train/a", "val/b"):
        project.image(f"set/images/{name}.png")
        project.write(f"set/labels/{name}.txt", "0 0.5 0.5 1 1")
    project.write("set/classes.txt", "cat\n")
    project.write("configs/data.yaml", "train: set/images/train\nval: set/images/val\nnames: [cat]")
    for path in ("set/classes.txt", "configs/data.yaml"):
        assert stems_by_split(project.load({"type": "yolo", "path": path})) == {"train": "a", "validation": "b"}
