"""A run.json of any version is read as the newest."""

import json

import pytest
from harness import FIXTURES, PENGUINS

from pipeline_cli import PipeError
from pipeline_cli.learning.runs.upgrades import FORMAT_VERSION, upgrade

KEYS_OF_VERSION_1 = {"target", "task", "class_counts", "target_mean", "target_deviation"}
SAVED = sorted(str(file.parent.relative_to(FIXTURES)) for file in FIXTURES.rglob("run.json"))


def saved(folder):
    return json.loads((folder / "run.json").read_text())


@pytest.mark.parametrize("name", SAVED)
def test_each_saved_run_is_upgraded_once_and_for_all(name):
    folder = FIXTURES / name
    old = saved(folder)
    new = upgrade(old, folder)
    assert old == saved(folder) and upgrade(new, folder) == new
    assert (new["format_version"], new["plugins"]) == (FORMAT_VERSION, {})
    assert new["earlier_defaults"] == (old["format_version"] < 3)
    assert not new.keys() & KEYS_OF_VERSION_1
    if not old.keys() & KEYS_OF_VERSION_1:
        assert new["targets"] == old["targets"]
        return
    first = new["targets"][0]
    assert (first["field"], first["task"], first["goal"]["classes"]) == (old["target"], old["task"], old["classes"])
    assert (first["goal"]["mean"], first["goal"]["counts"]) == (old["target_mean"], old.get("class_counts"))


def test_a_new_run_needs_no_upgrade_and_has_no_old_keys(project):
    project.pipe("run", project.spec(PENGUINS, train={"target": "species", "epochs": 1}), "--output", "run")
    facts = saved(project.root / "run")
    assert upgrade(facts, project.root / "run") == facts and not facts["earlier_defaults"]
    assert not facts.keys() & KEYS_OF_VERSION_1
    assert facts["classes"] == ["Adelie", "Chinstrap", "Gentoo"]


@pytest.mark.parametrize("facts", [{}, {"format_version": FORMAT_VERSION + 1}])
def test_an_unknown_version_is_refused(tmp_path, facts):
    with pytest.raises(PipeError, match=f"reads up to {FORMAT_VERSION}"):
        upgrade(facts, tmp_path)


@pytest.mark.parametrize("content", ["[]", '{"format_version": 1}', '{"format_version": 3}'])
def test_a_damaged_run_is_named(project, content):
    project.write("run/run.json", content)
    project.write("run/spec.yaml", (FIXTURES / "v2/run/spec.yaml").read_text())
    project.write("run/model.keras", "")
    assert "not a whole run folder" in project.refusal("evaluate", "run")
