import json
import shutil

import numpy as np
import pandas as pd
import pytest
from harness import FIXTURES, HOLD_OUT, ROOT, read_csv

SEEN = "seen_in_training"
TABLE = {"type": "csv", "path": "t.csv"}
LINEAR = {"target": "y", "epochs": 1, "model": "linear"}


def noisy(count, classes="ab"):
    x, noise = np.random.default_rng(0).normal(size=(2, count)).round(3)
    labels = np.array(list(classes))[np.digitize(x + noise, [0.6, 1.5][: len(classes) - 1])]
    return pd.DataFrame({"note": range(count), "x": x, "n": np.arange(count) % 7, "k": "word", "y": labels})


def test_a_runs_splits_are_kept_and_its_rows_are_known_anywhere(project):
    frame = noisy(40)
    frame.to_csv("t.csv", index=False)
    project.spec(TABLE, split=HOLD_OUT | {"order_by": "note"}, train=LINEAR | {"features": ["x", "n", "k"]})
    scores = {"validation": pytest.approx(project.json("run", "--output", "run")["validation"])}
    assert "split.order_by was 'note'" in project.refusal("evaluate", "run", "--set", "split.order_by=x")
    shutil.copy("t.csv", "moved.csv")
    frame[3:].to_csv("t.csv", index=False)
    assert "changed: t.csv" in project.refusal("evaluate", "run")
    assert project.json("evaluate", "run", "--set", "source.path=moved.csv") == scores

    # The first 30 rows were train. A gap makes the whole numbers floats.
    other = frame[:19:-1].drop(columns="note").assign(n=lambda rows: rows.n.where(rows.index != 25))
    other[["y", "k", "n", "x"]].to_parquet("other.parquet")
    result = project.pipe("evaluate", "run", "other.parquet", "--format", "json")
    assert json.loads(result.stdout)["test"][SEEN] == 9 and "trained on 9 records" in result.stderr
    assert b"word" not in (project.root / "run/records.npz").read_bytes()


def test_a_trained_photo_is_known_under_any_name(project):
    project.spec(project.photos(8), "decode", {"resize": 4}, split=HOLD_OUT, train=LINEAR | {"target": "label"})
    assert project.json("run", "--output", "run")["validation"][SEEN] == 0
    assert "seed was 0, and is 1" in project.refusal("evaluate", "run", "--set", "seed=1")
    for number, photo in enumerate(project.root.glob("photos/*/*")):
        project.write(f"other/a/copy{number}.png", photo.read_bytes())
    assert project.json("evaluate", "run", "other")["test"][SEEN] == 6
    for number in range(4):
        project.image(f"photos/a/new{number}.png")
    assert "new: a/new0.png" in project.refusal("evaluate", "run")


def test_a_run_with_no_list_of_records_works_it_out_from_unchanged_data(project):
    run, penguins = (
        shutil.copytree(FIXTURES / "v1/run", project.root / "run"),
        ROOT / "sample_data/penguins/penguins.csv",
    )
    copy = project.write("copy.csv", penguins.read_bytes())
    moved = ("--set", "source.path=copy.csv")
    assert project.json("evaluate", run, *moved)["validation"][SEEN] == 0
    assert project.json("evaluate", run, penguins, *moved)["test"][SEEN] == 258
    assert "seed was 7" in project.refusal("evaluate", run, *moved, "--set", "seed=1")
    copy.write_bytes(copy.read_bytes().replace(b"39.1", b"39.2"))
    assert "changed-run" in project.refusal("evaluate", run, *moved)
    assert project.json("evaluate", run, penguins, *moved)["test"][SEEN] is None


@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_precision_recall_and_f1_are_of_the_same_predictions(project, classes):
    noisy(200, classes).to_csv("t.csv", index=False)
    options = {
        "metrics": ["precision", "recall", "f1"],
        "optimizer": {"learning_rate": 0.3},
        "early_stopping": {"monitor": "f1"},
    }
    project.spec(TABLE, split=HOLD_OUT, train=LINEAR | options)
    project.pipe("run", "--output", "run")
    # Keras's own metrics, which earlier checkpoints hold, have more variables.
    saved = dict(np.load("run/checkpoint.npz"))
    count = sum(name.startswith("variable_") for name in saved)
    np.savez("run/checkpoint.npz", **saved, **{f"variable_{count + n}": np.zeros(1) for n in range(5)})
    project.pipe("run", "--output", "run", "--resume", "--set", "train.epochs=2")
    scores = project.json("evaluate", "run", "--output", "scored.csv")["validation"]
    rows = pd.DataFrame(read_csv("scored.csv"))
    expected = []
    for name in classes if len(classes) > 2 else "b":
        said, real = rows.prediction == name, rows.target == name
        right = (said & real).sum()
        expected.append([right / max(said.sum(), 1), right / real.sum(), 2 * right / (said.sum() + real.sum())])
    assert [scores[name] for name in options["metrics"]] == pytest.approx(np.mean(expected, 0))


@pytest.mark.parametrize("split", ["validation", "test"])
def test_a_held_out_loss_that_is_not_finite_fails_the_run(project, split):
    project.write("t.csv", "x,y\n" + "".join(f"{n},{100 + n}.5\n" for n in range(9)))
    project.write("far.csv", "x,y\n1e9,1.5\n-1e9,1.5\n")
    project.spec(TABLE | {"path": {"train": "t.csv", split: "far.csv"}}, train=LINEAR | {"loss": "poisson"})
    said = project.refusal("run", "--output", "run")
    assert f"the {split} loss is nan" in said and "far.csv" in said and "above 0" in said


def test_weights_that_the_last_step_ruins_fail_the_run(project):
    project.write("t.csv", "x,y\n1,1.5\n2,9.5\n")
    # The root of zero is finite, and its gradient is not.
    body = "keras.ops.sqrt(keras.layers.Dense(1)(inputs['x'][:, None]) * 0)"
    project.write("net.py", f"import keras\ndef build(inputs):\n    return {body}\n")
    project.spec(TABLE, train=LINEAR | {"model": {"type": "python", "function": "net:build"}})
    assert "weights stopped being finite" in project.refusal("run", "--output", "run")
    assert not (project.root / "run/model.keras").exists()


def test_the_advice_for_an_infinite_target_works(project):
    project.write("t.csv", "x,k\n1,1\n2,2\n3,0\n")
    project.write("steps.py", "def ratio(record):\n    return {'y': record['x'] / record['k']}\n")
    step = {"map": {"function": "steps:ratio"}}
    project.spec(TABLE, step, train=LINEAR)
    said = project.refusal("run", "--output", "run")
    assert "t.csv:4" in said and "infinite" in said and "filter: abs(y) < 1e38" in said
    project.pipe("run", project.spec(TABLE, step, {"filter": "abs(y) < 1e38"}, train=LINEAR), "--output", "run")


def test_a_gap_that_a_step_cannot_take_is_a_bad_record_as_it_is_in_a_prediction(project):
    noisy(20).drop(columns="note").to_csv("t.csv", index=False)
    project.spec(TABLE, {"map": {"fields": {"n": "str(n)"}}}, train={"target": "y", "model": "trees"})
    project.pipe("run", "--output", "run")
    project.write("new.csv", "x,n,k,y\n1,2,word,a\n1,,word,a\n1,3,word,b\n")
    for command, rows in (("predict", ["2", "3", "4"]), ("evaluate", ["2", "4"])):
        said = project.refusal(command, "run", "new.csv")
        assert "bad-value" in said and "new.csv:3" in said
        project.pipe(
            command, "run", "new.csv", "--output", "said.csv", "--set", "on_error=skip", "--set", "max_errors=1"
        )
        assert [row["row"] for row in read_csv("said.csv")] == rows
