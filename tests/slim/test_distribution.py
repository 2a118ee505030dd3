"""What pipeline-cli-slim is built of, and what it brings."""

import importlib.util
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

from harness import ROOT
from packaging.requirements import Requirement

COMPLETE = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_nothing_here_brought_tensorflow_or_pandas():
    assert not any(map(importlib.util.find_spec, ("tensorflow", "keras", "pandas")))


def test_the_command_gives_the_complete_distributions_version():
    done = subprocess.run([Path(sys.executable).with_name("pipe"), "--version"], capture_output=True, text=True)
    assert done.stdout == f"pipe {COMPLETE['version']}\n"


def test_only_an_extra_that_says_so_brings_tensorflow():
    slim = metadata.distribution("pipeline-cli-slim")
    required = list(map(Requirement, slim.requires))
    by_extra = {
        extra: {it.name for it in required if it.marker is None or it.marker.evaluate({"extra": extra})}
        for extra in ["", *slim.metadata.get_all("Provides-Extra")]
    }
    heavy = {extra for extra, names in by_extra.items() if any("keras" in it or "tensorflow" in it for it in names)}
    assert heavy == {"tensorflow", "tensorflow-gpu", "tensorflow-pretrained"}
    assert by_extra["trees"] - by_extra[""] == {"lightgbm", "scipy"}
    assert by_extra["tensorflow"] | by_extra["trees"] == {Requirement(it).name for it in COMPLETE["dependencies"]}
    assert by_extra["http"] < by_extra["s3"] < by_extra["all"]
    assert "pipeline-cli" not in {it.name for it in required}


def test_a_wheel_built_from_the_sdist_has_the_whole_package(tmp_path):
    uv = ROOT / ".venv/bin/uv"
    subprocess.run([uv, "build", "--python", sys.executable, "--out-dir", tmp_path, ROOT / "slim"], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        built = metadata.PathDistribution(zipfile.Path(wheel, f"pipeline_cli_slim-{COMPLETE['version']}.dist-info/"))
        assert sorted(built.requires) == sorted(metadata.requires("pipeline-cli-slim"))
        assert [entry.name for entry in built.entry_points] == ["pipe"]
    files = (it for it in (ROOT / "pipeline_cli").rglob("*") if it.is_file() and "__pycache__" not in it.parts)
    assert packed == {file.relative_to(ROOT).as_posix() for file in files}
