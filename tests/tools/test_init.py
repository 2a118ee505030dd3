"""`pipe init` on data as it is handed round."""

import json
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import BOARDS, ROOT, column, encoded, noise, tarred, zipped

import pipeline_cli
from pipeline_cli.learning.checking import build
from pipeline_cli.learning.drafts.layout import Layout, registered_layouts
from pipeline_cli.steps.formats.npy import NpyFormat

A, B, Z = np.random.default_rng(0).normal(size=(3, 120)).round(3)


def save(project, name, size=120, header=True, **columns):
    frame = pd.DataFrame(columns or {"x": A, "label": ["a", "b"] * 60})[:size]
    if name.endswith(".parquet"):
        frame.to_parquet(project.write(name, b""))
    elif name.endswith(".jsonl"):
        project.write(name, frame.to_json(orient="records", lines=True))
    else:
        project.write(name, frame.to_csv(index=False, header=header))


def records(project):
    return {split: count["records"] for split, count in project.json("count")["splits"].items()}


@pytest.mark.parametrize(
    "sizes",
    [
        {"train_0.csv": 25, "train_1.csv": 15, "val_0.csv": 10, "test_0.csv": 20, "contest.csv": 6},
        {"data.train.jsonl": 40, "data.dev.jsonl": 10, "data.test.jsonl": 20},
        {"blood-test-train.csv": 40, "blood-test-valid.csv": 10, "blood-test-test.csv": 20},
        {"TrainSet.csv": 40, "ValSet.csv": 10, "TestSet.csv": 20},
        {"train.csv": 40, "train_sample.csv": 4, "validation.csv": 10, "test.csv": 20},
        {
            "data/train-00000-of-00002.parquet": 20,
            "data/train-00001-of-00002.parquet": 20,
            "data/validation-00000-of-00001.parquet": 10,
            "data/test-00000-of-00001.parquet": 20,
        },
    ],
    ids=lambda sizes: next(iter(sizes)),
)
def test_splits_come_from_file_names(project, sizes):
    for name, size in sizes.items():
        save(project, f"data/{name}", size)
    project.pipe("init", "data")
    assert records(project) == {"train": 40, "validation": 10, "test": 20}


def test_names_with_no_split_are_pooled(project):
    for name in ("contest", "restraint", "latest"):
        save(project, f"data/{name}.csv", 40)
    project.pipe("init", "data")
    assert records(project) == {"train": 96, "validation": 24}


@pytest.mark.parametrize("first", [A, ["red", "green", "blue"] * 40], ids=["numbers", "text"])
def test_a_folder_of_tables_with_no_header(project, first):
    save(project, "data/a.csv", header=False, x=first, y=["p", "q"] * 60)
    save(project, "data/b.csv", header=False, x=first[::-1], y=["q", "p"] * 60)
    project.pipe("init", "data", "--target", "column_2")
    assert sum(records(project).values()) == 240


def test_classes_that_a_test_file_spells_otherwise_are_mended(project):
    save(project, "data/census-train.csv", x=A, label=["<=50K", ">50K"] * 60)
    save(project, "data/census-test.csv", x=B, label=["<=50K.", ">50K."] * 60)
    project.pipe("init", "data")
    assert column(pipeline_cli.load().dataset("test"), "label") == ["<=50K", ">50K"] * 60


@pytest.mark.parametrize(
    ("table", "folder", "prefix"),
    [
        ("t.csv", "img", "img/"),
        ("t.csv", "images", ""),
        ("t.csv", ".", ""),
        ("meta/t.csv", "img", "img\\"),
        ("meta/t.parquet", "img", ""),
        ("t.jsonl", "img", "img/"),
    ],
)
def test_the_images_that_a_table_names_are_opened(project, table, folder, prefix):
    for number in range(6):
        project.image(f"data/{folder}/{number}.png", np.full((8, 8, 3), number * 51, np.uint8))
    save(project, f"data/{table}", file=[*(f"{prefix}{n}.png" for n in range(6)), ""], y=np.arange(7) / 5)
    project.pipe("init", f"data/{table}" if "/" in table else "data", "--output", "specs/a.yaml")
    [batch] = pipeline_cli.load("specs/a.yaml").dataset().as_numpy_iterator()
    assert batch["image"].shape == (6, 8, 8, 3)
    np.testing.assert_allclose(batch["image"].mean((1, 2, 3)), batch["y"], atol=1e-5)


def test_each_split_may_have_its_own_folder_of_images(project):
    for seed, split in enumerate(("train", "test")):
        project.image(f"data/{split}_images/1.png", noise(8, 8, seed=seed))
        save(project, f"data/{split}.csv", image=["1.png"] * 2, label=["a", "b"])
    project.pipe("init", "data")
    [batch] = pipeline_cli.load().dataset("test").as_numpy_iterator()
    np.testing.assert_allclose(batch["image"][0], noise(8, 8, seed=1) / 255, atol=1e-6)


def test_a_table_beside_class_folders_does_not_replace_them(project):
    project.photos(12)
    save(project, "photos/credits.csv")
    project.pipe("init", "photos")
    assert sum(records(project).values()) == 12


def test_leaks_and_targets_that_are_not_finite_are_left_out(project):
    save(project, "t.csv", id=range(120), a=A, b=B, z=Z, y=[np.inf, np.nan, -np.inf, *(A + B)[3:]])
    project.pipe("init", "t.csv")
    assert build("pipe.yaml", ()).supervision.features == ("z",)
    assert sum(records(project).values()) == 117
    assert "# a leak: 'a' + 'b' gives the target 'y'" in (project.root / "pipe.yaml").read_text()
    project.pipe("run", "--output", "out", "--set", "train.epochs=1")
    save(project, "new.csv", z=Z)
    assert project.json("predict", "out", "new.csv", "--output", "p.csv")["predicted"] == 120


def test_the_only_feature_is_not_dropped(project):
    save(project, "t.csv", x=A, y=2 * A)
    project.pipe("init", "t.csv")
    assert build("pipe.yaml", ()).supervision.features == ("x",)


def test_a_totals_row_is_skipped(project):
    project.write("t.csv", "item,n,price\n" + "".join(f"i{n},{n},2.5\n" for n in range(20)) + "TOTAL,190,50\n")
    project.pipe("init", "t.csv")
    assert sum(records(project).values()) == 20 and "ignore" not in (project.root / "pipe.yaml").read_text()


def test_stray_quotes_are_ordinary_characters(project):
    texts = ['"so it begins' if number == 3 else f"message {number}" for number in range(30)]
    project.write("t.tsv", "".join(f"{'spam' if n % 3 else 'ham'}\t{text}\n" for n, text in enumerate(texts)))
    project.pipe("init", "t.tsv")
    assert sum(records(project).values()) == 30


def save_for_the_hub(project, name, labels, classes=("rose", "daisy")):
    images = [{"bytes": encoded(noise(6, 6, seed=n)), "path": None} for n in range(len(labels))]
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": classes}}
    columns = {"image": images, "label": labels, "sizes": [[1] * (n % 3) for n in range(len(labels))]}
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, project.write(f"hub/data/{name}-00000-of-00001.parquet", b""))


def test_parquet_from_the_hub_gives_images_and_class_names(project):
    save_for_the_hub(project, "train", [0, 1] * 3)
    save_for_the_hub(project, "validation", [1, 1, 0])
    save_for_the_hub(project, "test", [-1] * 2)
    project.write("hub/README.md", "")
    project.pipe("init", "hub")
    # Validation has the first three images of train, which `dedupe` leaves out there.
    assert records(project) == {"train": 3, "validation": 3}
    [batch] = pipeline_cli.load("pipe.yaml").loader("validation")
    assert batch["label"].tolist() == [b"daisy", b"daisy", b"rose"]
    np.testing.assert_allclose(batch["image"][2], noise(6, 6, seed=2) / 255, atol=1e-6)
    save_for_the_hub(project, "validation", [1, 1, 0], ("daisy", "rose"))
    assert "classes differ" in project.refusal("count")
    save_for_the_hub(project, "validation", [1, 2])
    assert "validation-00000-of-00001.parquet:2" in project.refusal("count")


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_is_looked_into(project, pack):
    images = {f"{n}.png": encoded(noise(6, 6, seed=n)) for n in range(4)}
    listing = "\n".join(["file,label", *(f"{name},{'ab'[n % 2]}" for n, name in enumerate(images))]).encode()
    layouts = {
        "image_folder": {f"set/{'ab'[n % 2]}/{name}": content for n, (name, content) in enumerate(images.items())},
        "manifest": {"set/list.csv": listing} | {f"set/images/{name}": content for name, content in images.items()},
        "csv": {"a.csv": b"x,label\n1,a\n2,b\n1,a\n5,a\n"},
    }
    for kind, members in layouts.items():
        archive = project.write(f"{kind}.{'zip' if pack is zipped else 'tar'}", pack(members))
        project.pipe("init", archive, "--output", f"{kind}.yaml")
        assert f"type: {kind}" in (project.root / f"{kind}.yaml").read_text()
        assert len(column(pipeline_cli.load(f"{kind}.yaml").dataset(), "label")) == 4


def resolved_starter(project, *args):
    project.pipe("init", *args)
    return project.json("explain", "--resolved")


@pytest.mark.parametrize(
    ("images", "masks", "scale"),
    [
        ("train/images/{}.jpg", "train/masks/{}.png", 1),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", 1),
        ("all/{}.png", "all/{}_mask.png", 255),
    ],
)
def test_images_beside_masks(project, images, masks, scale):
    for number in range(4):
        project.image("data/" + images.format(number))
        project.image("data/" + masks.format(number), np.eye(8, 12, dtype=np.uint8) * scale)
    assert resolved_starter(project, "data")["train"]["target"] == "mask"
    [(_, target)] = pipeline_cli.load("pipe.yaml").loader(supervised=True)
    assert target[..., 0].tolist() == [np.eye(8, 12).tolist()] * 4


def test_a_table_of_images_and_masks_trains_and_predicts_a_folder(project):
    scenes = ROOT / "sample_data/scenes"
    assert resolved_starter(project, scenes / "scenes.csv")["source"]["path_column"] == ["photo", "mask"]
    project.pipe("run", "--output", "run", "--set", "train.epochs=1", "--set", "train.model={type: unet, filters: 2}")
    assert project.json("predict", "run", scenes / "photos", "--output", "masks")["predicted"] == 24


@pytest.mark.parametrize(("kind", "name"), [("coco", "coco.json"), ("voc", "annotations"), ("yolo", "")])
def test_layouts_of_boxes(project, kind, name):
    assert resolved_starter(project, BOARDS / name)["source"]["type"] == kind
    assert project.json("inspect")["schema"]["boxes"]["shape"] == [None, None, 4]


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("tags", ["a b", "a", "b c", "c", "", "a b c"], "multilabel"),
        ("y", ["a|b", "a", "b|c", "c", "b", "a|c"], "multilabel"),
        ("y", ["['a', 'b c']", "['a']", "[]"] * 2, "multilabel"),
        ("y", ["red fox", "grey wolf", "red deer"] * 2, None),
    ],
)
def test_tags_are_told_from_classes_of_several_words(project, name, values, task):
    save(project, "data.csv", x=A, **{name: values * 20})
    assert resolved_starter(project, "data.csv", "--target", name)["train"].get("task") == task


@pytest.mark.parametrize(
    ("label", "words", "model", "codes"),
    [
        (Z, 8, "trees", ["zip_code"]),
        (Z, 70, None, ["weekday", "zip_code"]),
        ([f"class{number}" for number in range(110)] + ["class0"] * 10, 8, None, ["weekday", "zip_code"]),
    ],
)
def test_a_table_gets_trees_unless_it_has_documents_or_many_classes(project, label, words, model, codes):
    numbers, random = np.arange(120), np.random.default_rng(0)
    notes = [" ".join(f"w{word}" for word in random.integers(0, 50, words)) for _ in numbers]
    columns = {"weekday": numbers % 5, "zip_code": numbers % 3, "hours_per_week": numbers % 4, "note": notes}
    save(project, "data.csv", **columns, label=label)
    spec = resolved_starter(project, "data.csv")
    assert [step["categorize"]["fields"] for step in spec["transforms"] if "categorize" in step] == [codes]
    assert spec["train"].get("model", {}).get("type") == model
    assert ("early_stopping" in spec["train"]) == (model is None)


def test_few_photos_get_a_pretrained_model_or_the_way_to_one(project, monkeypatch):
    project.photos(size=(100, 120))
    assert resolved_starter(project, "photos")["train"]["model"]["type"] == "pretrained"
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    assert "[pretrained]" in project.pipe("init", "photos", "--output", "plain.yaml").stderr
    assert "model" not in project.json("explain", "plain.yaml", "--resolved")["train"]


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("mixed-column", "x,z,label\n" + "".join(f"{n if n != 7 else '?'},{n % 3},{'ab'[n % 2]}\n" for n in range(30))),
        ("title-rows", "words\n" + "".join(f"w{n % 5},{'ab'[n % 2]}{n % 3}\n" for n in range(30))),
        ("numeric-header", "400,410,label\n" + "".join(f"{n % 5},{n % 7},{'ab'[n % 2]}\n" for n in range(30))),
    ],
    ids=lambda value: value[:14],
)
def test_a_warning_that_only_the_user_can_settle_stays(project, code, text):
    project.write("t.csv", text)
    assert code in project.pipe("init", "t.csv").stderr
    assert code in project.codes()


@pytest.mark.parametrize(
    ("option", "said", "name", "text"),
    [
        ("skip_footer: 1", "t.csv:5: this row looks like totals", "t.csv", "a,n\nb,1\nc,2\nd,4\nTotal,7\n"),
        ("names: [", "looks like a record: 1, 2", "t.csv", "1,2\n3,4\n5,6\n"),
        ("quote: none", "lines 2 to 3", "t.tsv", 'n\ttext\n1\t"a\n2\tb"\n3\tc\n'),
        ("escape: backslash", "t.csv:2: a quote", "t.csv", 'n,text\n1,"a \\"b, c\\""\n'),
        ("escape: backslash", "t.csv:3", "t.csv", "n,text\n1,a\n2,b\\, c\n3,d\n"),
        ("header_rows: 2", "line 2 has x, y", "t.csv", "a,a\nx,y\n1,2\n3,4\n"),
        ("records: train", "test would be left out", "t.json", '{"train": [{"x": 1}, {"x": 2}], "test": [{"x": 3}]}'),
    ],
    ids=lambda value: value[:10],
)
def test_what_an_option_settles_is_said(project, option, said, name, text):
    project.write(name, text)
    assert said in " ".join(project.pipe("init", name).stderr.split())
    assert option in (project.root / "pipe.yaml").read_text()


class Arrays(Layout):
    noun = "array"
    format = NpyFormat

    def add_steps(self, draft, table, media, target):
        draft.add_step({"decode": {"format": "npy", **media.decode}})
        draft.batch_size = 3


def test_a_registered_layout_opens_the_files_that_a_table_names(project, monkeypatch):
    monkeypatch.setitem(registered_layouts.by_name, Arrays.noun, Arrays())
    for number in range(3):
        np.save(project.write(f"arrays/{number}.npy", b""), np.full(2, number, np.float32))
    project.write("list.csv", "file\n0.npy\n1.npy\n2.npy\n")
    project.pipe("init", "list.csv")
    [batch] = pipeline_cli.load("pipe.yaml").loader()
    assert sorted(batch["data"].tolist()) == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize(("is_complete", "advice"), [(True, "Next: pipe run"), (False, "Next, in Python")])
def test_the_next_step_is_one_that_the_installation_can_take(project, monkeypatch, is_complete, advice):
    monkeypatch.setattr("pipeline_cli.learning.learners.trees.learners.TreesLearner.is_installed", lambda: is_complete)
    save(project, "t.csv", x=A, label=["p", "q"] * 60)
    said = project.pipe("init", "t.csv").stdout
    assert advice in said and ("pipe run" in said) == is_complete
