"""Runs of each kind of job, a search and a loader's state, as they were first saved, still open whole.

The fixtures are never edited. Their data is made up, and the paths in each run's spec.yaml were made relative.
"""

import json

import numpy as np
import pytest
from harness import JOBS, read_csv
from PIL import Image

import pipeline_cli


def numbers_as_numbers(path, number=float):
    def parsed(cell):
        try:
            return number(float(cell))
        except ValueError:
            return cell

    return [{name: parsed(cell) for name, cell in row.items()} for row in read_csv(path)]


@pytest.mark.parametrize("job", JOBS)
def test_a_saved_run_predicts_scores_and_resumes(project, job):
    project.fixture(f"jobs/{job}")
    saved = json.loads((project.root / "run/metrics.json").read_text())
    expected = numbers_as_numbers("predictions.csv", lambda value: pytest.approx(value, rel=1e-4, abs=1e-5))
    flags = ["--probabilities"] if any(name.startswith("p_") for name in expected[0]) else []
    project.pipe("predict", "run", "data", "--output", "said.csv", *flags)
    assert numbers_as_numbers("said.csv") == expected

    loss = project.json("evaluate", "run")["validation"]["loss"]
    assert loss == pytest.approx(saved["history"][-1]["val_loss"], rel=1e-4)
    assert project.json("diff", "run", "spec.yaml") == {"changes": []}

    resumed = project.json("run", "spec.yaml", "--output", "run", "--resume", "--set", "train.epochs=4")
    assert resumed["history"][:3] == saved["history"] and len(resumed["history"]) == 4
    assert len(resumed.get("folds", ())) == len(saved.get("folds", ()))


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
