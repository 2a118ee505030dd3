"""A variable in a function's `args` is used by its value, and stored and shown by its name."""

import json

import pytest
from harness import CSV, column, numbers, read_csv

import pipeline_cli

FIRST_KEY, SECOND_KEY = "made-up-0451", "made-up-1984"
STEPS = """
def scale(x, key, factor, more):
    if not key.startswith("made-up") or more != ["Bearer " + key]:
        raise PermissionError(f"the key {key} is refused")
    return x * factor

def model(inputs, key):
    assert key.startswith("made-up")
    return inputs["z"][:, None]
"""
SPEC = """
source: {type: csv, path: t.csv}
transforms:
  - map:
      function: steps:scale
      numpy: true
      pure: true
      inputs: [x]
      outputs: {z: float32}
      args:
        key: "${KEY}"
        factor: ${FACTOR:-2}
        more: ["Bearer ${KEY}"]
train:
  target: y
  features: [z]
  epochs: 1
  model: {type: python, function: "steps:model", args: {key: "${KEY}"}}
"""


@pytest.fixture
def keyed(project, monkeypatch):
    monkeypatch.setenv("KEY", FIRST_KEY)
    project.write("steps.py", STEPS)
    project.write("t.csv", "x,y\n" + "".join(f"{n},{'pq'[n % 2]}\n" for n in range(12)))
    project.write("pipe.yaml", SPEC)
    return project


def files_with_a_key(project):
    files = filter(lambda path: path.is_file() and path.suffix != ".py", project.root.parent.rglob("*"))
    return [file for file in files if b"made-up" in file.read_bytes()]


def test_nothing_that_is_written_or_shown_holds_the_value(keyed, monkeypatch):
    said = [keyed.pipe(*call).output for call in (["lock"], ["run", "--output", "run"], ["explain", "--resolved"])]
    keyed.pipe("predict", "run", "t.csv", "--output", "first.csv")
    monkeypatch.setenv("KEY", SECOND_KEY)
    said += [keyed.pipe(*call).output for call in (["explain"], ["count"], ["validate", "--locked", "--strict"])]
    assert keyed.json("diff", "pipe.lock", "pipe.yaml") == {"changes": []}
    said.append(keyed.pipe("predict", "run", "t.csv", "--output", "second.csv").output)
    assert "${KEY} has another value" in said[-1] and "FACTOR" not in said[-1]
    # The saved spec still gives the function a number for `factor`, and not text.
    assert read_csv("second.csv") == read_csv("first.csv")
    said.append(keyed.pipe("run", "--output", "run", "--resume", "--set", "train.epochs=2").output)
    assert "${KEY}" in (keyed.root / "run/report.html").read_text()
    assert "made-up" not in "".join(said) and files_with_a_key(keyed) == []

    monkeypatch.delenv("KEY")
    assert keyed.json("diff", "run", "run") == {"changes": []}
    assert "the variable KEY is not set" in keyed.refusal("predict", "run", "t.csv")


def test_the_store_follows_the_value(keyed, monkeypatch):
    for factor in (2, 5):
        monkeypatch.setenv("FACTOR", str(factor))
        assert column(pipeline_cli.load().dataset(), "z") == [n * factor for n in range(12)]


def test_an_error_of_the_function_does_not_repeat_the_value(keyed, monkeypatch):
    monkeypatch.setenv("KEY", "expired-0451")
    said = keyed.refusal("inspect")
    assert "the key ${KEY} is refused" in said and "0451" not in said


def test_a_lock_that_holds_a_value_is_compared_without_showing_it(keyed, monkeypatch):
    keyed.pipe("lock")
    lock = keyed.root / "pipe.lock"
    lock.write_text(lock.read_text().replace("${KEY}", FIRST_KEY))
    assert keyed.json("diff", "pipe.lock", "pipe.yaml") == {"changes": []}
    monkeypatch.setenv("KEY", SECOND_KEY)
    changes = keyed.json("diff", "pipe.lock", "pipe.yaml")["changes"]
    assert len(changes) == 3 and "made-up" not in json.dumps(changes)


def test_an_escaped_variable_stays_text(project):
    project.write("steps.py", "def f(x, text):\n    return text\n")
    step = {"function": "steps:f", "numpy": True, "inputs": ["x"], "outputs": {"t": "string"}, "args": {"text": "${A}"}}
    assert project.columns(numbers(1), {"map": step})["t"] == ["${A}"]


def test_a_password_from_a_variable_is_refused_without_being_shown(project, monkeypatch):
    monkeypatch.setenv("PASSWORD", FIRST_KEY)
    project.spec(CSV)
    said = project.refusal("validate", "--set", "source.path=https://me:${PASSWORD}@127.0.0.1/t.csv")
    assert "holds a password" in said and FIRST_KEY not in said
