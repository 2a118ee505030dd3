"""Each rule has a spec that sets it off, the output expected, and a near miss.

They are in tests/rules/MODULE/, or for a kind of data in tests/modalities/KIND/rules/.
Run with UPDATE_EXPECTED=1 to write the expected output anew.
"""

import os
import re
import sys
from types import SimpleNamespace

import psutil
import pytest
from harness import CSV, HOLD_OUT, PENGUINS, ROOT, inline, numbers

from pipeline_cli.compiler.rules.rule import Rule, registered_rules
from pipeline_cli.core.registry import plugin_of

RULES = [rule for rule in registered_rules if not plugin_of(rule.find)]
EACH_RULE = pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.find.__name__)


def case_of(rule):
    parts = rule.find.__module__.split(".")[1:]
    return "/".join(["tests", *(parts if parts[0] == "modalities" else parts[1:]), rule.find.__name__])


@pytest.fixture
def at_root(project, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16 * 10**9))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    return project


@EACH_RULE
def test_a_rule_says_what_is_expected(at_root, rule, monkeypatch):
    spec = f"{case_of(rule)}.yaml"
    for library in re.findall(r"# Without (\w+)", (ROOT / spec).read_text()):
        monkeypatch.setitem(sys.modules, library, None)
    output, expected = at_root.pipe("validate", spec, "--strict", status=1).stdout, (ROOT / spec).with_suffix(".txt")
    if os.environ.get("UPDATE_EXPECTED"):
        expected.write_text(output)
    assert output == expected.read_text()
    assert set(at_root.codes(spec)) == {rule.code}


@EACH_RULE
def test_a_near_miss_raises_nothing(at_root, rule):
    assert at_root.codes(f"{case_of(rule)}.near.yaml") == []


def test_every_rule_is_listed():
    modules = [module for name, module in sys.modules.items() if re.match(r"pipeline_cli\..*\.rules\b", name)]
    assert {value for module in modules for value in vars(module).values() if isinstance(value, Rule)} == set(RULES)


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


@pytest.mark.parametrize(
    ("steps", "is_warned"),
    [
        (["shuffle", {"take": 80}], True),
        ([{"shuffle": 10}, {"filter": "x > 2"}, {"batch": 5}, {"skip": 2}], True),
        (["cache", "shuffle", {"take": 80}, "repeat"], True),
        (["shuffle", "cache", "shuffle", {"skip": 80}], True),
        (["shuffle", {"repeat": 2}, {"take": 80}], True),
        (["shuffle", "cache", {"take": 80}], False),
        (["shuffle", {"take": 80}, "cache"], False),
        (["shuffle", "repeat", {"batch": 5}, {"take": 8}], False),
        (["repeat", {"shuffle": 10}, {"take": 300}, {"skip": 10}], False),
        (["shuffle", {"repeat": 3}, {"take": 250}], False),
        (["shuffle", {"take": 100}], False),
        ([{"take": 80}, "shuffle"], False),
    ],
)
def test_only_a_part_that_changes_with_the_shuffle_is_warned_of(project, steps, is_warned):
    project.spec(numbers(100), *steps)
    assert ("take-after-shuffle" in project.codes()) == is_warned


@pytest.mark.parametrize("split", [None, HOLD_OUT])
def test_each_feature_of_free_text_is_named(project, split):
    notes = [f"note {n}" for n in range(80)]
    source = inline(a=notes, b=notes, town=[f"t{n % 9}" for n in range(80)], y=["p", "q"] * 40)
    project.spec(source, split=split, train={"target": "y", "features": ["a", "town", "b"]})
    found = project.json("validate")["diagnostics"]
    assert [(it["code"], it["message"][:3]) for it in found] == [("unseen-values", "'a'"), ("unseen-values", "'b'")]
    assert all("100%" in it["message"] for it in found)


@pytest.mark.parametrize("steps", [[], [{"fill": "x"}, {"normalize": "x"}]])
def test_infinite_features_are_counted_and_placed(project, steps):
    project.write("t.csv", "x,y\n1.5,a\n,b\n-inf,a\n2,b\ninf,a\n")
    project.spec(CSV, *steps, train={"target": "y"})
    [found] = project.json("validate")["diagnostics"]
    assert (found["code"], found["severity"], found["line"]) == ("infinite-value", "warning", 4)
    assert "'x' is infinite in 2 records" in found["message"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_advice_on_an_infinite_target_works(project, dtype):
    project.write("t.csv", "x,my y\n1,1.5\n2,\n3,inf\n4,-inf\n5,-3e38\n")
    source, train = {**CSV, "columns": {"my y": dtype}}, {"target": "my y"}
    project.spec(source, train=train)
    missing, infinite = project.json("validate", status=1)["diagnostics"]
    assert "missing in 1 record" in missing["message"] and "infinite in 2 records" in infinite["message"]
    assert missing["hint"] == infinite["hint"]
    kept = project.records(source, {"filter": missing["hint"].split('"')[1]}, train=train)
    assert [row["x"] for row in kept] == [1, 5] and project.codes() == []


def test_a_class_is_known_in_either_unicode_form(project):
    project.write("train.csv", "x,y\n1,caf\u00e9\n2,tea\n")
    project.write("test.csv", "x,y\n3,cafe\u0301\n4,tea\n")
    source = {"type": "csv", "path": {"train": "train.csv", "test": "test.csv"}}
    project.spec(source, train={"target": "y", "class_weight": {"cafe\u0301": 2}})
    assert project.codes() == []
    assert project.json("audit")["classes"] == {"caf\u00e9": {"train": 1, "test": 1}, "tea": {"train": 1, "test": 1}}
