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
from PIL import Image
from saved_run_kit import (
    assert_keeps_its_defaults,
    assert_predicts_as_saved,
    assert_predicts_scores_and_resumes,
    assert_resumes_to_the_unbroken_run,
    numbers_as_numbers,
)

import pipeline_cli

EARLIER_DEFAULTS = (
    "transparent",  # Alpha is dropped.
    "tokenize_written",  # Texts are cut at 512 tokens.
    "tokenize_added",  # The same, where `train` adds the step.
    "series",  # A gap is filled with the median of all series.
    "function",  # The run holds code, and its folder's train-* and test-* files are pooled.
)


@pytest.mark.parametrize("job", ["folds", "forecast", "future", "pretrained", "segmentation", "text", "trees"])
def test_a_saved_run_predicts_scores_and_resumes(project, job):
    assert_predicts_scores_and_resumes(project, job)


@pytest.mark.parametrize("job", EARLIER_DEFAULTS)
def test_a_saved_run_keeps_the_defaults_that_it_was_trained_with(project, job):
    assert_keeps_its_defaults(project, job)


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


def test_a_saved_forecast_gives_the_future_and_the_intervals_that_it_gave(project):
    project.fixture("jobs/future")
    project.pipe("predict", "run", "data", "--future", "--interval", "0.8", "--output", "said.csv")
    expected = numbers_as_numbers("future.csv", lambda value: pytest.approx(value, rel=1e-4))
    assert numbers_as_numbers("said.csv") == expected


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
