"""Runs of each kind of job, a search and a loader's state, as they were first saved, still open whole.

The fixtures are never edited. Their data is made up, and the paths in each run's spec.yaml were made relative.

Those in `fixtures/defaults` were saved by commit 21bfa54, on data for which a default has changed since. Beside each
run is what that commit gave: `predictions.csv`, `scores.json` from `evaluate`, and in `four_epochs.npz` the weights
and losses of an unbroken run that was one epoch longer.
"""

import json
import shutil

import numpy as np
import pytest
from harness import JOBS, read_csv, weights
from PIL import Image

import pipeline_cli

EARLIER_DEFAULTS = (
    "transparent",  # Alpha is dropped.
    "tokenize_written",  # Texts are cut at 512 tokens.
    "tokenize_added",  # The same, where `train` adds the step.
    "series",  # A gap is filled with the median of all series.
    "function",  # The run holds code, and its folder's train-* and test-* files are pooled.
    "stereo",  # Channels are averaged, even where they cancel.
)


def numbers_as_numbers(path, number=float):
    def parsed(cell):
        try:
            return number(float(cell))
        except ValueError:
            return cell

    return [{name: parsed(cell) for name, cell in row.items()} for row in read_csv(path)]


def assert_predicts_as_saved(project):
    expected = numbers_as_numbers("predictions.csv", lambda value: pytest.approx(value, rel=1e-4, abs=1e-5))
    flags = ["--probabilities"] if any(name.startswith("p_") for name in expected[0]) else []
    project.pipe("predict", "run", "data", "--output", "said.csv", "--trust-code", *flags)
    assert numbers_as_numbers("said.csv") == expected


def assert_resumes_to_the_unbroken_run(project, run):
    history = project.json("run", "spec.yaml", "--output", run, "--resume", "--set", "train.epochs=4")["history"]
    unbroken = np.load("four_epochs.npz")
    assert [entry["loss"] for entry in history] == pytest.approx(unbroken["losses"], rel=1e-4)
    assert [entry["val_loss"] for entry in history] == pytest.approx(unbroken["val_losses"], rel=1e-4)
    for number, found in enumerate(weights(run)):
        np.testing.assert_allclose(found, unbroken[f"arr_{number}"], atol=1e-5)


@pytest.mark.parametrize("job", JOBS)
def test_a_saved_run_predicts_scores_and_resumes(project, job):
    project.fixture(f"jobs/{job}")
    saved = json.loads((project.root / "run/metrics.json").read_text())
    assert_predicts_as_saved(project)

    loss = project.json("evaluate", "run")["validation"]["loss"]
    assert loss == pytest.approx(saved["history"][-1]["val_loss"], rel=1e-4)
    assert project.json("diff", "run", "spec.yaml") == {"changes": []}

    resumed = project.json("run", "spec.yaml", "--output", "run", "--resume", "--set", "train.epochs=4")
    assert resumed["history"][:3] == saved["history"] and len(resumed["history"]) == 4
    assert len(resumed.get("folds", ())) == len(saved.get("folds", ()))


@pytest.mark.parametrize("job", EARLIER_DEFAULTS)
def test_a_saved_run_keeps_the_defaults_that_it_was_trained_with(project, job):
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


def test_a_run_stopped_in_the_middle_of_an_epoch_keeps_its_defaults(project):
    project.fixture("defaults/transparent")
    assert_resumes_to_the_unbroken_run(project, "stopped")


@pytest.mark.parametrize("job", ["transparent", "series"])
def test_a_saved_lock_still_holds(project, job):
    project.fixture(f"defaults/{job}")
    project.pipe("validate", "spec.yaml", "--locked")
    assert project.json("diff", "pipe.lock", "spec.yaml") == {"changes": []}


def assert_holds(found, saved):
    """Asserts that `found` has all of `saved`. A mapping may have gained keys, at any depth."""
    if isinstance(saved, dict):
        for key, value in saved.items():
            assert_holds(found[key], value)
    elif isinstance(saved, list):
        for found_item, saved_item in zip(found, saved, strict=True):
            assert_holds(found_item, saved_item)
    else:
        assert found == saved


def test_an_export_of_a_saved_run_is_described_as_it_was(project):
    project.fixture("defaults/series")
    project.pipe("export", "run", "--format", "tflite")
    found, saved = (json.loads((project.root / folder / "model.tflite.json").read_text()) for folder in ("run", "."))
    assert_holds(found, saved)


def test_a_saved_run_draws_the_masks_that_it_drew(project):
    project.fixture("jobs/segmentation")
    project.pipe("predict", "run", "data", "--output", "said")
    for name in (f"{number}.png" for number in range(8)):
        np.testing.assert_array_equal(Image.open(f"said/{name}"), Image.open(f"predicted/{name}"))


def test_a_saved_search_goes_on(project):
    project.fixture("search1")
    saved = json.loads((project.root / "search/search.json").read_text())["trials"]
    found = project.json("tune", "spec.yaml", "--output", "search", "--resume", "--set", "tune.trials=3")["trials"]
    assert found[:2] == saved and [trial["state"] for trial in found] == ["complete"] * 3


def test_a_saved_state_of_a_loader_resumes(project):
    project.fixture("loader1")
    loader = pipeline_cli.load("spec.yaml").loader()
    loader.load_state_dict(json.loads((project.root / "state.json").read_text()))
    assert [batch["x"].tolist() for batch in loader] == json.loads((project.root / "rest.json").read_text())


def test_a_run_and_a_search_of_the_present_defaults_keep_those(project):
    project.fixture("v3")
    shutil.copytree("search/best", "run")
    assert_predicts_as_saved(project)
    saved = json.loads((project.root / "search/search.json").read_text())["trials"]
    found = project.json("tune", "spec.yaml", "--output", "search", "--resume", "--set", "tune.trials=3")["trials"]
    assert found[:2] == saved and [trial["state"] for trial in found] == ["complete"] * 3
