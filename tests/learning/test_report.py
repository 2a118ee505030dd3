"""What report.html and `pipe bench` say of the wait for input, and of records that were trained on."""

import re

import numpy as np
import pandas as pd
import pytest
from harness import CSV, inline

import pipeline_cli
from pipeline_cli.learning.learners.keras.fitting import model_speed
from pipeline_cli.learning.learners.keras.fitting.stepper import Stepper, StepsTaken

HELD_BACK = "Input is holding the model back"


def report(project):
    """Its text, with one space for each tag."""
    return " ".join(re.sub("<[^>]+>", " ", (project.root / "run/report.html").read_text()).split())


@pytest.fixture
def slow_steps(monkeypatch):
    """Stands in for the clock. Each step takes 1 s, and the steps whose numbers are put in the set wait 10 s more."""
    slow, done, run = set(), [], Stepper.run

    def timed(self, batches, most):
        numbers = range(len(done), len(done) + run(self, batches, most).taken)
        done.extend(numbers)
        waited = 10.0 * len(slow.intersection(numbers))
        return StepsTaken(len(numbers), len(numbers) + waited, waited)

    monkeypatch.setattr(Stepper, "run", timed)
    return slow


@pytest.mark.parametrize(
    ("settings", "slow", "wanted"),
    [
        # A pass has three batches, so here it lasts for three epochs.
        (["train.epochs=4", "train.steps_per_epoch=1"], 3, "30.0 s fell in the first pass"),
        (["runtime.store=false"], 9, "the frozen network, which ran in every epoch"),
    ],
)
def test_a_frozen_networks_own_work_is_not_blamed_on_input(project, slow_steps, settings, slow, wanted):
    project.fixture("jobs/pretrained")
    (project.root / "run").rename("saved")
    slow_steps.update(range(slow))
    project.pipe("run", "spec.yaml", "--output", "run", *(f"--set={it}" for it in settings))
    assert wanted in report(project) and HELD_BACK not in report(project)


@pytest.mark.parametrize(("slow", "is_held_back"), [([0, 2], False), ([0, 1, 2, 3], True)])
def test_input_is_blamed_only_for_a_wait_that_lasts(project, slow_steps, slow, is_held_back):
    slow_steps.update(slow)
    project.spec(project.photos(4, (4, 4)), "decode", train={"target": "label", "model": "linear", "epochs": 4})
    project.pipe("run", "--output", "run")
    assert (HELD_BACK in report(project)) == is_held_back


def test_bench_fills_a_cache_before_it_times_the_model(project, monkeypatch):
    # With small records or a whole shuffle, reading one batch would read them all, and so fill the cache.
    body = "open('calls', 'a').write('.')\n    return {'wide': x.repeat(2**17)}"
    project.write("steps.py", f"def note(x):\n    {body}\n")
    outputs = {"wide": {"dtype": "float32", "shape": [2**17]}}
    step = {"function": "steps:note", "numpy": True, "inputs": ["x"], "outputs": outputs}
    source = inline(x=[0.0, 1.0] * 100, y=["a", "b"] * 100)
    options = {"target": "y", "model": "linear", "features": "wide", "unprepared": "wide"}
    project.spec(source, {"map": step}, "cache", {"shuffle": 2}, {"batch": 1}, train=options)
    calls, timed = [], model_speed._timed
    monkeypatch.setattr(model_speed, "_SECONDS", 0.01)
    monkeypatch.setattr(
        model_speed, "_timed", lambda *given: calls.append((project.root / "calls").read_text()) or timed(*given)
    )
    project.pipe("bench", "--epochs", 1)
    assert calls[0] == (project.root / "calls").read_text() != ""


def test_scores_without_the_records_that_were_trained_on_stand_beside_the_others(project):
    x, noise = np.random.default_rng(0).normal(size=(2, 40)).round(3)
    frame = pd.DataFrame({"x": x, "y": x + noise})
    for split, rows in {"train": frame[:30], "validation": frame[24:], "test": frame[:5]}.items():
        rows.to_csv(f"{split}.csv", index=False)
    paths = {split: f"{split}.csv" for split in ("train", "validation", "test")}
    project.spec(CSV | {"path": paths}, train={"target": "y", "model": "linear", "epochs": 1})
    project.pipe("run", "--output", "run")
    errors = (pipeline_cli.load_run("run").predict(frame)["prediction"] - frame["y"]).abs()
    text = report(project)
    assert 'trained on 6 of the records of validation, since train has them too. The column "unseen"' in text
    assert "trained on 5 of the records of test, since train has them too. It has no others" in text
    # Train's score, then validation's score, range, baseline and unseen score.
    [(score, unseen)] = re.findall(r"mae \S+ (\S+) \S+ to \S+ \S+ (\S+)", text)
    assert (float(score), float(unseen)) == pytest.approx((errors[24:].mean(), errors[30:].mean()), rel=1e-3)
