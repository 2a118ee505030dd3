"""Records that are in two splits are named, and the scores are also given without them."""

import numpy as np
import pytest
from harness import CSV, read_csv
from sklearn.metrics import accuracy_score, log_loss


def test_the_scores_without_copies_are_those_of_the_other_records(project):
    draw = np.random.default_rng(0)
    lines = [f"{draw.random():.4f},{draw.choice(['p', 'q'])}\n" for _ in range(60)]
    project.write("train.csv", "x,y\n" + "".join(lines[:40]))
    project.write("test.csv", "x,y\n" + "".join(lines[25:]))
    source = CSV | {"path": {"train": "train.csv", "test": "test.csv"}}
    done = project.pipe(
        "run", project.spec(source, {"batch": 8}, train={"target": "y", "epochs": 1}), "--output", "run"
    )
    assert "warning[split-leak]: the run trained on 15 records of test" in done.stderr
    assert "unseen_accuracy" in done.stdout

    project.pipe("predict", "run", "test.csv", "--keep", "y", "--probabilities", "--output", "said.out")
    unseen = read_csv("said.out")[15:]
    labels = [row["y"] for row in unseen]
    expected = {
        "seen_in_training": 15,
        "unseen_accuracy": accuracy_score(labels, [row["prediction"] for row in unseen]),
        "unseen_loss": log_loss(labels, [float(row["p_q"]) for row in unseen]),
    }
    for scores in (project.json("run", "--output", "run", "--resume"), project.json("evaluate", "run", "test.csv")):
        assert {name: scores["test"][name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert "split-leak" in project.pipe("evaluate", "run").stderr
    assert "split-leak" not in project.pipe("evaluate", "run", "--set", "ignore=split-leak").stderr
    assert "It has no others" in project.pipe("evaluate", "run", "train.csv").stderr


def test_copies_in_other_folds_are_counted(project):
    lines = [f"{n},{'pq'[n % 2]}\n" for n in [*range(20), *range(10)]]
    project.write("t.csv", "x,y\n" + "".join(lines))
    project.spec(CSV, train={"target": "y", "epochs": 1, "model": "linear"})
    done = project.pipe("run", "--output", "run", "--folds", 2)
    rows = read_csv("run/out_of_fold.csv")
    folds = [row["fold"] for row in sorted(rows, key=lambda row: int(row["row"]))]
    apart = 2 * sum(folds[n] != folds[20 + n] for n in range(10))
    assert apart and f"trained on {apart} records of the folds" in done.stderr
    assert "unseen_accuracy" in project.json("compare", "run")["runs"][0]["validation"]


def test_rows_that_agree_by_chance_are_told_apart_by_their_ids(project):
    lines = [f"{n},{n % 5},{'pq'[n % 2]}\n" for n in range(60)]
    project.write("train.csv", "id,x,y\n" + "".join(lines[:40]))
    project.write("test.csv", "id,x,y\n" + "".join(lines[37:]))
    project.write("no_ids.csv", "x,y\n1,p\n")
    source = CSV | {"path": {"train": "train.csv", "test": "test.csv"}}
    project.spec(source, train={"target": "y", "features": ["x"], "model": {"type": "trees", "rounds": 2}, "epochs": 1})
    assert project.json("run", "--output", "run")["test"]["seen_in_training"] == 3
    for paths, seen in (([], 3), (["test.csv"], 3), (["no_ids.csv"], None)):
        assert project.json("evaluate", "run", *paths)["test"]["seen_in_training"] == seen
