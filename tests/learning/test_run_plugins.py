"""A run records the plugins that it needs, and says so where one is missing, broken or of another version."""

import json
import os
import shutil
import subprocess

import pytest
from harness import PENGUINS, PIPE, Project

STEP = '''
from pipeline_cli.steps.array_step import ArrayStep

class Negate(ArrayStep):
    """Changes the sign."""

    name = "negate"

    def apply(self, value):
        return -value

STEPS = [Negate]
'''


def install(project, name, version, code):
    project.write(f"site/{name}.py", code)
    project.write(f"site/{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")
    project.write(f"site/{name}-{version}.dist-info/entry_points.txt", f"[pipeline_cli.plugins]\n{name} = {name}\n")


def pipe(project, *args):
    """In a process of its own, since a process looks for plugins only once."""
    path = os.pathsep.join(filter(None, [str(project.root / "site"), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path, "PIPE_CACHE_DIR": str(project.root / "cache"), "COLUMNS": "200"}
    return subprocess.run([*PIPE, *map(str, args)], cwd=project.root, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("plugins") / "project")
    install(project, "signs", "1.0", STEP)
    install(project, "unused", "1.0", "")
    spec = project.spec(PENGUINS, {"negate": "year"}, train={"target": "species", "epochs": 1, "model": "linear"})
    done = pipe(project, "run", spec, "--output", "run")
    assert done.returncode == 0, done.stderr
    shutil.rmtree(project.root / "site")
    return project.root / "run"


def test_only_the_plugins_in_use_are_recorded(run):
    assert json.loads((run / "run.json").read_text())["plugins"] == {"signs": "1.0"}


@pytest.mark.parametrize("command", ["evaluate", "compare"])
def test_a_missing_plugin_is_named(project, run, command):
    assert "needs the plugin signs, which is not installed" in project.refusal(command, run)


def test_a_broken_plugin_is_named_with_its_cause(project, run):
    install(project, "signs", "1.0", "import absent_library")
    done = pipe(project, "evaluate", run)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "needs the plugin signs, which is installed but" in done.stderr and "absent_library" in done.stderr


def test_another_version_is_a_warning(project, run):
    install(project, "signs", "2.0", STEP)
    done = pipe(project, "predict", run, PENGUINS["path"])
    assert done.returncode == 0 and done.stdout.startswith("row,prediction")
    assert done.stderr.count("version 1.0 of the plugin signs, and 2.0 is installed") == 1
