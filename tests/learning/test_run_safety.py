"""A run folder shows no more than its data does, runs no stranger's code, and is of the data that it names."""

import json
import os
import shutil
import stat

import numpy as np
import pytest
from harness import CSV, noise

import pipeline_cli
from pipeline_cli.learning.learners.keras.fitting.epochs import Fitting
from pipeline_cli.learning.runs.permissions import keep_as_private_as_data

TABLE = "x,y\n" + "".join(f"{n},{'pq'[n % 2]}\n" for n in range(12))
TRAIN = {"target": "y", "epochs": 1, "model": "linear"}
PHOTO_JOB = {"split": {"train": 0.5, "test": 0.5, "stratify": "label"}, "train": TRAIN | {"target": "label"}}


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_code_runs_unasked_only_for_the_user_who_trained_with_it(project, monkeypatch):
    project.write("t.csv", TABLE)
    project.write("steps.py", "open('imported', 'w').close()\ndef f(record):\n    return {'x': record['x'] * 2}\n")
    project.pipe("run", project.spec(CSV, {"map": {"function": "steps:f"}}, train=TRAIN), "--output", "first")
    shutil.move("first", "run")
    project.pipe("cache", "clear")
    project.write("run/code/0/.DS_Store", "")
    project.pipe("predict", "run", "t.csv")
    os.remove("imported")

    def assert_refused(run):
        for call in (["predict", run, "t.csv"], ["evaluate", run], ["export", run]):
            assert "--trust-code" in project.refusal(*call)
        with pytest.raises(pipeline_cli.PipeError, match="trust_code=True"):
            pipeline_cli.load_run(run)
        assert not os.path.exists("imported")

    edits = {
        "code/0/steps.py": lambda text: text + "# edited",
        "code/0/numpy.py": lambda text: "",
        "spec.yaml": lambda text: text.replace("steps:f", "os:system"),
    }
    for number, (name, edit) in enumerate(edits.items()):
        file = shutil.copytree("run", project.root / f"edited{number}") / name
        file.write_text(edit(file.read_text() if file.exists() else ""))
        assert_refused(f"edited{number}")

    monkeypatch.setenv("XDG_STATE_HOME", str(project.root / "another user"))
    assert_refused("run")
    assert project.json("compare", "run", "run")["runs"] and not os.path.exists("imported")
    project.pipe("evaluate", "run", "--trust-code")
    assert len(pipeline_cli.load_run("run", trust_code=True).predict("t.csv")) == 12


def test_a_function_among_a_runs_added_steps_is_refused(project):
    project.fixture("v2")
    facts = json.loads((project.root / "run/run.json").read_text())
    facts["preparation"]["train:map"] = {"map": {"function": "os:getcwd"}}
    project.write("run/run.json", json.dumps(facts))
    assert "names a function" in project.refusal("predict", "run", "pets.csv")


@pytest.mark.parametrize(
    ("closed", "its_mode", "expected"),
    [
        ("photos/a/0.png", 0o644, 0o755),
        ("photos/a/0.png", 0o640, 0o750),
        ("photos/b/1.png", 0o600, 0o700),
        ("photos", 0o700, 0o700),
        ("pipe.yaml", 0o600, 0o700),
        # It is above the run too.
        (".", 0o700, 0o755),
    ],
)
def test_a_folder_is_no_more_open_than_the_data(project, closed, its_mode, expected):
    planner = project.load(project.photos(2), "decode")._planner
    inner = project.write("run/code/steps.py", "")
    for path in project.root.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    os.chmod(closed, its_mode)
    keep_as_private_as_data(project.root / "run", planner)
    assert (mode("run"), mode(inner)) == (expected, expected & 0o644)


def test_a_run_and_a_search_on_a_private_table_are_private(project):
    project.write("t.csv", TABLE).chmod(0o600)
    tune = {"trials": 1, "space": {"train.model.l2": [0.1]}}
    project.pipe(
        "tune", project.spec(CSV, split={"train": 0.5, "validation": 0.5}, train=TRAIN, tune=tune), "--output", "s"
    )
    assert [path for path in ("s", "s/best", "s/best/report.html", "s/best/fitted.json") if mode(path) & 0o077] == []


def replace_keeping_the_size(path):
    size = os.path.getsize(path)
    with open(path, "rb+") as file:
        file.seek(-1, os.SEEK_END)
        last = file.read(1)[0]
        file.seek(-1, os.SEEK_END)
        file.write(bytes([last ^ 255]))
    assert os.path.getsize(path) == size


def test_resuming_sees_a_replaced_file_of_the_same_size_in_data_of_any_size(project, monkeypatch):
    monkeypatch.setattr("pipeline_cli.learning.runs.provenance.MOST_BYTES_HASHED", 1)
    for number in range(4):
        project.image(f"photos/{'ab'[number % 2]}/{number}.bmp", noise(8, 8, seed=number))
    project.pipe(
        "run", project.spec({"type": "image_folder", "path": "photos"}, "decode", **PHOTO_JOB), "--output", "run"
    )
    resume = ["run", "--output", "run", "--resume", "--set", "train.epochs=2"]
    replace_keeping_the_size("photos/a/0.bmp")
    assert "a/0.bmp" in project.refusal(*resume)

    # Earlier releases kept the sizes alone.
    data = json.loads((project.root / "run/data.json").read_text())
    data["files"] = {name: f"{stamp.split()[0]} -" for name, stamp in data["files"].items()}
    project.write("run/data.json", json.dumps(data))
    assert "a/0.bmp" in project.refusal(*resume)
    os.remove("run/pipe.lock")
    assert "holds other records" in project.refusal(*resume)
    replace_keeping_the_size("photos/a/0.bmp")
    assert len(project.json(*resume)["history"]) == 2


@pytest.mark.parametrize("is_overwritten", [True, False])
def test_a_file_that_is_overwritten_during_a_run_stops_it(project, monkeypatch, is_overwritten):
    project.spec(project.photos(4, (8, 8)), "decode", **PHOTO_JOB)
    fit = Fitting.run

    def fit_and_write(self):
        fit(self)
        project.image("photos/a/0.png", np.zeros((8, 8, 3), np.uint8) if is_overwritten else noise(8, 8))

    monkeypatch.setattr(Fitting, "run", fit_and_write)
    said = project.pipe("run", "--output", "run", status=int(is_overwritten)).output
    assert ("photos/a/0.png" in said) == is_overwritten
    assert json.loads((project.root / "run/run.json").read_text())["finished"] != is_overwritten
