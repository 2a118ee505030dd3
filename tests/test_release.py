"""Splits, orders, draws and fitted values stay exactly as released, and pixels to under one level on average."""

import json
import shutil

import keras
import numpy as np
import pytest
import release_cases as cases
from harness import FIXTURES

RELEASE = FIXTURES / "release"
ANSWERS = json.loads((RELEASE / "answers.json").read_text())


@pytest.mark.parametrize("title", cases.EXACT)
def test_a_seed_gives_what_it_gave(project, title):
    case, name = cases.EXACT[title]
    assert case(project, name) == ANSWERS[title]


@pytest.mark.parametrize("name", cases.AMOUNTS)
def test_a_step_changes_each_image_by_the_amount_that_it_did(project, name):
    np.testing.assert_allclose(cases.amount(project, name), ANSWERS[f"amounts: {name}"], atol=0.05)


@pytest.mark.parametrize("name", cases.PIXELS)
def test_pixels_move_only_by_rounding(project, name):
    found, released = cases.pixels(project, name), np.load(RELEASE / "pixels.npz")[name]
    assert found.dtype == released.dtype
    assert np.abs(found.astype(float) - released).mean() < 0.5


def test_a_run_stopped_in_the_middle_of_an_epoch_resumes_to_the_same_weights(project):
    run = shutil.copytree(RELEASE / "stopped", project.root / "run")
    history = project.json("run", RELEASE / "stopped.yaml", "--output", run, "--resume")["history"]
    whole = np.load(RELEASE / "unstopped.npz")
    assert [entry["loss"] for entry in history] == pytest.approx(whole["losses"], rel=1e-4)
    for number, weights in enumerate(keras.models.load_model(run / "model.keras").get_weights()):
        np.testing.assert_allclose(weights, whole[f"arr_{number}"], atol=1e-5)
