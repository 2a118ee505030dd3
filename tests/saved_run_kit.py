"""Checks that a run among the fixtures still gives what it gave when it was saved."""

import json

import numpy as np
import pytest
from harness import read_csv, weights


def numbers_as_numbers(path, number=float):
    def parsed(cell):
        try:
            return number(float(cell))
        except ValueError:
            return cell

    return [{name: parsed(cell) for name, cell in row.items()} for row in read_csv(path)]


def assert_predicts_as_saved(project, data="data"):
    expected = numbers_as_numbers("predictions.csv", lambda value: pytest.approx(value, rel=1e-4, abs=1e-5))
    flags = ["--probabilities"] if any(name.startswith("p_") for name in expected[0]) else []
    project.pipe("predict", "run", data, "--output", "said.csv", "--trust-code", *flags)
    assert numbers_as_numbers("said.csv") == expected


def assert_resumes_to_the_unbroken_run(project, run):
    history = project.json("run", "spec.yaml", "--output", run, "--resume", "--set", "train.epochs=4")["history"]
    unbroken = np.load("four_epochs.npz")
    assert [entry["loss"] for entry in history] == pytest.approx(unbroken["losses"], rel=1e-4)
    assert [entry["val_loss"] for entry in history] == pytest.approx(unbroken["val_losses"], rel=1e-4)
    for number, found in enumerate(weights(run)):
        np.testing.assert_allclose(found, unbroken[f"arr_{number}"], atol=1e-5)


def assert_predicts_scores_and_resumes(project, job):
    project.fixture(f"jobs/{job}")
    saved = json.loads((project.root / "run/metrics.json").read_text())
    assert_predicts_as_saved(project)

    loss = project.json("evaluate", "run")["validation"]["loss"]
    assert loss == pytest.approx(saved["history"][-1]["val_loss"], rel=1e-4)
    assert project.json("diff", "run", "spec.yaml") == {"changes": []}

    resumed = project.json("run", "spec.yaml", "--output", "run", "--resume", "--set", "train.epochs=4")
    assert resumed["history"][:3] == saved["history"] and len(resumed["history"]) == 4
    assert len(resumed.get("folds", ())) == len(saved.get("folds", ()))


def assert_keeps_its_defaults(project, job):
    project.fixture(f"defaults/{job}")
    assert_predicts_as_saved(project)

    saved = json.loads((project.root / "scores.json").read_text())["validation"]
    found = project.json("evaluate", "run", "--trust-code")["validation"]
    for name in saved.keys() & {"loss", "accuracy", "mae", "rmse"}:
        assert found[name] == pytest.approx(saved[name], rel=1e-4)

    assert_resumes_to_the_unbroken_run(project, "run")
    # It has now been saved in the newest format, and still goes with the same spec.
    assert (
        "already finished"
        in project.pipe("run", "spec.yaml", "--output", "run", "--resume", "--set", "train.epochs=4").stderr
    )
