"""Training, scoring and predicting after a step that makes several records of one."""

import json

import numpy as np
import pandas as pd
import pytest
from harness import HOLD_OUT, MASK, MASKED, noise, read_csv
from PIL import Image
from predictor_kit import assert_forms_agree

import pipeline_cli
from pipeline_cli.learning.learners.keras.trained_model import KerasModel

TINY = {"epochs": 1, "model": {"type": "mlp", "units": [4]}}
LINES = {"type": "jsonl", "path": "t.jsonl"}


def write_lines(project, name, rows):
    project.write(name, "".join(json.dumps(row) + "\n" for row in rows))


def test_exploded_lists_get_a_row_for_each_item_and_need_no_target(project):
    lists = [[(n * 7 + i) % 10 + 0.5 for i in range(n % 4)] for n in range(40)]
    rows = [{"id": n, "x": xs, "y": ["high" if x > 5 else "low" for x in xs]} for n, xs in enumerate(lists)]
    write_lines(project, "t.jsonl", rows)
    project.spec(LINES, {"explode": ["x", "y"]}, split=HOLD_OUT, train={"target": "y", **TINY})
    project.pipe("run", "--output", "run", "--folds", 2)
    items = [(n + 1, i + 1, y) for n, row in enumerate(rows) for i, y in enumerate(row["y"])]
    assert [(int(it["row"]), int(it["part"]), it["target"]) for it in read_csv("run/out_of_fold.csv")] == items
    project.pipe("evaluate", "run", "t.jsonl", "--output", "scored.csv")
    assert [(int(it["row"]), int(it["part"]), it["target"]) for it in read_csv("scored.csv")] == items

    write_lines(project, "new.jsonl", [{"n": 7, "x": [1.5, 9.5]}, {"n": 8, "x": []}, {"n": 9, "x": [9.5]}])
    project.pipe("predict", "run", "new.jsonl", "--keep", "x", "--keep", "n", "--output", "p.csv")
    found = read_csv("p.csv")
    places = [("1", "1", "1.5", "7"), ("1", "2", "9.5", "7"), ("2", "", "", "8"), ("3", "1", "9.5", "9")]
    assert [(it["row"], it["part"], it["x"], it["n"]) for it in found] == places
    assert found[1]["probability"] == found[3]["probability"] != found[2]["probability"] == ""
    run = pipeline_cli.load_run("run")
    frame = run.predict(pd.DataFrame({"x": [[1.5, 9.5], [], [9.5]]}, list("abc")))
    assert list(frame.index) == list("aabc")
    assert_forms_agree(run, "new.jsonl", [{"x": [1.5, 9.5]}, {"x": []}, {"x": np.array([9.5])}])
    assert frame["probability"].iloc[3] == pytest.approx(float(found[3]["probability"]), abs=1e-5)


def test_evaluate_and_predict_keep_the_same_values_of_yielded_records(project):
    function = "def parts(record):\n    return [{**record, 'x': float(x) * 2} for x in record['x']]\n"
    project.write("mine.py", function)
    rows = [{"id": n, "x": [0.25, 0.75][: n % 3], "y": "ab"[n % 2]} for n in range(12)]
    write_lines(project, "t.jsonl", rows)
    steps = [{"flat_map": "mine:parts"}, {"map": {"fields": {"x": "x + 5"}}}]
    project.spec(LINES, *steps, train={"target": "y", "features": ["x"], "model": "trees"})
    project.pipe("run", "--output", "run")
    project.pipe("evaluate", "run", "t.jsonl", "--keep", "id,x", "--output", "scored.csv")
    project.pipe("predict", "run", "t.jsonl", "--keep", "id,x", "--output", "p.csv")
    expected = [(str(row["id"]), x) for row in rows for x in ["0.5", "1.5"][: len(row["x"])] or [""]]
    assert [(it["id"], it["x"]) for it in read_csv("p.csv")] == expected
    assert [(it["id"], it["x"]) for it in read_csv("scored.csv")] == [it for it in expected if it[1]]
    # The function is given a placeholder for the target, which is no value to show.
    write_lines(project, "new.jsonl", [{"id": 1, "x": [0.25]}])
    assert "no field 'y'" in project.refusal("predict", "run", "new.jsonl", "--keep", "y")
    write_lines(project, "new.jsonl", [{"id": 1, "x": []}])
    project.pipe("predict", "run", "new.jsonl", "--keep", "id", "--output", "p.csv")
    assert [(it["id"], it["prediction"]) for it in read_csv("p.csv")] == [("1", "")]


@pytest.mark.parametrize("is_written", [False, True])
def test_a_function_that_passes_the_class_on_predicts_a_flat_folder(project, is_written):
    function = "def rows(it):\n    return [{'x': row.mean(), 'label': it['label']} for row in it['image'][:2]]\n"
    project.write("mine.py", function)
    project.spec(project.photos(4), "decode", {"flat_map": "mine:rows"}, train={"target": "label", "model": "trees"})
    if is_written:
        project.pipe("write", "--to", "parquet", "--output", "out")
    project.pipe("run", *["out/pipe.yaml"] * is_written, "--output", "run")
    project.image("new/a.png", np.uint8([[[10] * 3], [[20] * 3]]))
    project.pipe("predict", "run", "new", "--keep", "x", "--output", "p.csv")
    assert [float(it["x"]) for it in read_csv("p.csv")] == [10, 20]


def test_a_missing_target_is_named_at_its_source_record(project):
    write_lines(project, "t.jsonl", [{"x": [1, 2], "y": ["a", "" if n == 5 else "b"]} for n in range(8)])
    project.spec(LINES, {"explode": ["x", "y"]}, train={"target": "y"})
    assert "t.jsonl:6" in project.refusal("validate")


@pytest.fixture
def chances_from_pixels(monkeypatch):
    """Stands in for a network. Each pixel's chances are its colour, and a tile favours class 0 towards its left."""

    def predict(self, features):
        chances = features["image"] / np.float32(255)
        chances[..., 0] += np.linspace(0.5, 0, chances.shape[2])
        return {"mask": chances}

    return lambda: monkeypatch.setattr(KerasModel, "predict", predict)


def averaged(image):
    """What tiles of 8 with a stride of 5 should give, worked out on all of the image at once."""
    (height, width), sums = image.shape[:2], np.zeros(image.shape)
    for top in {*range(0, height - 8, 5), max(height - 8, 0)}:
        for left in {*range(0, width - 8, 5), max(width - 8, 0)}:
            window = np.s_[top : top + 8, left : left + 8]
            sums[window] += image[window] / 255
            sums[window][..., 0] += np.linspace(0.5, 0, 8)[: min(width, 8)]
    return sums.argmax(-1)


def test_a_segmentation_of_tiles_predicts_whole_images(project, chances_from_pixels):
    for number in range(4):
        project.image(f"images/{number}.png", image := noise(12, 14 + number, seed=number))
        project.image(f"masks/{number}.png", image.argmax(-1).astype(np.uint8))
    train = {"target": "mask", "epochs": 1, "model": {"type": "unet", "filters": [2]}}
    project.spec(MASKED, "decode", MASK, {"tile": {"size": 8, "stride": 5}}, split=HOLD_OUT, train=train)
    project.pipe("run", "--output", "run")
    # One image is too few for a range, however many tiles it has.
    assert not json.loads((project.root / "run/metrics.json").read_text())["interval"].get("validation")

    chances_from_pixels()
    images = [noise(*size, seed=9) for size in ((5, 6), (8, 30), (27, 19))]
    for number, image in enumerate(images):
        project.image(f"new/{number}.png", image)
    expected = list(map(averaged, images))
    project.pipe("predict", "run", "new", "--output", "out")
    np.testing.assert_equal([np.asarray(Image.open(f"out/{number}.png")) for number in range(3)], expected)
    run = pipeline_cli.load_run("run")
    np.testing.assert_equal(list(run.predict("new")["prediction"]), expected)
    assert_forms_agree(run, "new", [{"path": image} for image in images])

    # A flip of each tile, and a resize of the image before it is cut, are undone too.
    blocks = np.kron(np.eye(3, dtype=np.uint8)[noise(4, 5)[..., 0] % 3] * 255, np.ones((8, 8, 1), np.uint8))
    project.image("blocks/a.png", blocks)
    steps = ["decode", MASK, {"resize": [16, 20]}, {"tile": 8}, {"random_flip": {"splits": ["train", "eval"]}}]
    found = pipeline_cli.load_run("run", overrides=[f"transforms={json.dumps(steps)}"]).predict("blocks")
    np.testing.assert_equal(found["prediction"][0], blocks.argmax(-1))
