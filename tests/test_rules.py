"""Each rule has a spec in rules/ that sets it off, the output expected, and a near miss.

Run with UPDATE_EXPECTED=1 to write the expected output anew.
"""

import os
from types import SimpleNamespace

import psutil
import pytest
from harness import PENGUINS, ROOT, numbers

from pipeline_cli.lint import RULES

EACH_RULE = pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.find.__name__)


@pytest.fixture
def at_root(project, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16 * 10**9))
    return project


@EACH_RULE
def test_a_rule_says_what_is_expected(at_root, rule):
    spec = f"tests/rules/{rule.find.__name__}.yaml"
    output, expected = at_root.pipe("validate", spec, "--strict", status=1).stdout, (ROOT / spec).with_suffix(".txt")
    if os.environ.get("UPDATE_EXPECTED"):
        expected.write_text(output)
    assert output == expected.read_text()
    assert set(at_root.codes(spec)) == {rule.code}


@EACH_RULE
def test_a_near_miss_raises_nothing(at_root, rule):
    assert at_root.codes(f"tests/rules/{rule.find.__name__}.near.yaml") == []


def test_ignore_silences_warnings_but_not_errors(project):
    project.spec(numbers(9), "shuffle", "repeat", "cache", ignore=["random-before-cache", "endless-cache"])
    assert project.codes() == ["endless-cache"]


def test_run_shows_warnings_first_and_stops_at_errors(project):
    project.spec(numbers(9), {"batch": 2}, "shuffle")
    assert project.pipe("run").stderr.startswith("warning[shuffle-after-batch]")
    project.spec(numbers(9), "repeat", "cache")
    assert "endless-cache" in project.refusal("run")


def test_an_unseen_target_is_named_with_its_row(project):
    project.write("train.csv", "x,y\n1,a\n2,b\n")
    project.write("test.csv", "x,y\n1,a\n2,b.\n")
    project.spec({"type": "csv", "path": {"train": "train.csv", "test": "test.csv"}}, train={"target": "y"})
    [found] = project.json("validate", status=1)["diagnostics"]
    assert (found["code"], found["file"], found["line"]) == ("unknown-class", "test.csv", 3)


def test_without_data_nothing_is_opened_or_run(project):
    project.write("boom.py", "open('ran', 'w')\n")
    source = {"type": "csv", "path": "${PIPE_TEST_UNSET}/*.csv"}
    project.write(
        "pipe.yaml",
        f"source: {source}\ntransforms: [filter: a > 1, map: {{function: 'boom:f'}}]\ntrain: {{target: y}}\n",
    )
    found = project.json("validate", "--no-data", "--strict")["diagnostics"]
    assert {(it["severity"], it["code"]) for it in found} == {("note", "unset-variable"), ("note", "not-checked")}
    assert not (project.root / "ran").exists()
    project.spec(PENGUINS, {"batch": 2}, "shuffle")
    assert "shuffle-after-batch" in project.codes("--no-data")
