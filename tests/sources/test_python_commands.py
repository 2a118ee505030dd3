"""The commands on a `python` source that is read by position, and on code that exits or prints."""

import pytest
from harness import HOLD_OUT, numbers, read_csv

CODE = """
import os, sys
import numpy as np

class Records:
    def __init__(self, bad=(), noise=0):
        self.bad, self.noise = bad, noise
    def __len__(self):
        return 40
    def __getitem__(self, i):
        if i in self.bad:
            raise OSError("gone")
        x = np.array([1, i + (i == 17) * int(os.environ.get("SHIFT", 0)) + self.noise * np.random.rand()])
        return {"x": x, "words": ["a"] * (i % 3 + 1), "pair": ["a", "b"], "y": i % 2}

class Twins(Records):
    def __getitem__(self, i):
        return {"x": [1.0, float(3 if i == 30 else i)], "y": i % 2}

class Exits(Records):
    def __getitem__(self, i):
        sys.exit(0)

def exits(*_):
    sys.exit(0)

def exits_later(*_):
    yield {"x": 1}
    sys.exit(0)

def prints():
    print("loading")
    yield {"x": 1}

def frames():
    import pandas as pd
    for first in (0, 2):
        days = pd.to_datetime(["2024-01-01", "2024-01-02"])
        yield pd.DataFrame({"id": [first, first + 1], "n": pd.array([1, None], "Int64"), "day": days}).set_index("id")
"""
TRAIN = {"target": "y", "task": "classification", "features": ["x"], "model": "linear", "epochs": 1}


@pytest.fixture(autouse=True)
def code(project):
    project.write("own.py", CODE)


def python(name, **args):
    return {"type": "python", "function": f"own:{name}", "args": args}


def test_a_lock_notices_one_changed_array(project, monkeypatch):
    project.spec(python("Records"), split=HOLD_OUT)
    project.pipe("lock")
    project.pipe("validate", "--locked", "--trust-code")
    monkeypatch.setenv("SHIFT", "100")
    assert "changed-data" in project.refusal("validate", "--locked", "--trust-code")


def test_a_lock_says_that_it_cannot_see_random_arrays(project):
    project.spec(python("Records", noise=1))
    assert "'x' differs from one reading to the next" in project.pipe("lock").stderr
    project.pipe("validate", "--locked", "--trust-code")


@pytest.mark.parametrize("noise", [0, 1])
def test_a_run_on_arrays_resumes_scores_and_predicts(project, noise):
    project.spec(python("Records", noise=noise), split=HOLD_OUT, train=TRAIN)
    assert "seen_in_training 0 " in " ".join(project.pipe("run", "--output", "run").stdout.split())
    project.pipe("run", "--output", "run", "--resume", "--set", "train.epochs=2")
    project.pipe("evaluate", "run")
    project.pipe("predict", "run", project.write("new.jsonl", '{"x": [1.0, 2.0]}\n'), "--output", "out.csv")
    assert len(read_csv("out.csv")) == 1


def test_an_audit_names_every_bad_record_and_compares_arrays(project):
    project.spec(python("Records", bad=[11, 33]), split=HOLD_OUT, train=TRAIN)
    problems = project.json("audit", status=1)["problems"]
    assert [it["file"] for it in problems if it["code"] == "bad-record"] == ["own:Records()[11]", "own:Records()[33]"]
    assert not {"split-leak", "conflicting-labels"} & {it["code"] for it in problems}
    project.spec(python("Twins"), train=TRAIN)
    assert [it["code"] for it in project.json("audit")["problems"]].count("conflicting-labels") == 1


@pytest.mark.parametrize("name", ["exits", "exits_later", "Exits"])
def test_a_source_that_exits_has_failed(project, name):
    project.spec(python(name))
    assert "SystemExit" in project.refusal("count")


def test_a_flat_map_that_exits_has_failed(project):
    project.spec(numbers(2), {"flat_map": {"function": "own:exits_later"}})
    assert "SystemExit" in project.refusal("run")


def test_a_module_that_exits_has_failed(project):
    project.spec(python("prints"))
    project.write("own.py", "raise SystemExit")
    assert "SystemExit" in project.refusal("count")


def test_what_a_function_prints_stays_out_of_json(project):
    project.spec(python("prints"))
    assert project.json("count")
    assert "loading" in project.pipe("count", "--format", "json").stderr


def test_a_generator_may_yield_data_frames(project):
    columns = project.columns(python("frames"))
    assert columns["id"] == [0, 1, 2, 3] and str(list(map(float, columns["n"]))) == "[1.0, nan, 1.0, nan]"
    assert columns["day"][:2] == [1704067200, 1704153600]
