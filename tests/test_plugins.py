"""The example plugin, installed as a stranger's package is, and plugins that are broken."""

import gzip
import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from harness import PIPE, ROOT, noise
from PIL import Image, ImageOps

from pipeline_cli import PipeError, extend

EXAMPLE = ROOT / "examples/plugin"
FASTA = {"type": "fasta", "path": "genes"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", folder, EXAMPLE], check=True)
    return folder


@pytest.fixture
def site(installed, tmp_path):
    """A copy of the folder that the example is installed in."""
    return shutil.copytree(installed, tmp_path / "site")


def pipe(site, *args, status=0):
    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([*PIPE, *map(str, args)], capture_output=True, text=True, env=environment)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def elements(site):
    return json.loads(pipe(site, "inspect", "--format", "json").stdout)["elements"]


def add_plugin(site, name, code):
    (site / f"{name}.py").write_text(code)
    (folder := site / f"{name}-1.0.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text(f"[pipeline_cli.plugins]\n{name} = {name}\n")


@pytest.mark.parametrize("bits", [1, 4, 8])
def test_posterize_is_pillows(bits):
    posterize = runpy.run_path(EXAMPLE / "pipe_example.py")["Posterize"]
    [found] = extend.check_step(posterize(bits=bits), {"image": noise(5, 7)[None]})
    np.testing.assert_equal(found["image"], np.asarray(ImageOps.posterize(Image.fromarray(noise(5, 7)), bits)))
    with pytest.raises(PipeError, match="needs uint8"):
        extend.check_step(posterize(), {"image": np.zeros((1, 4, 4, 3), np.float32)})


def test_a_source_is_read_stored_by_its_code_and_names_a_bad_record(project, site):
    project.write("genes/a.fasta.gz", gzip.compress(b"\xef\xbb\xbf>007\r\nACGT\r\nAC\r\n\r\n>empty\r\n>two\r\nGG"))
    project.spec(FASTA)
    assert "a.fasta.gz:5" in pipe(site, "validate", status=1).stdout
    project.spec(FASTA, on_error="skip", max_errors=1)
    assert elements(site) == [{"name": "007", "sequence": "ACGTAC"}, {"name": "two", "sequence": "GG"}]
    module = site / "pipe_example.py"
    module.write_text(module.read_text().replace('"".join(parts)}', '"".join(parts).lower()}'))
    assert elements(site)[1]["sequence"] == "gg"
    assert "unknown source type 'fasta'" in project.refusal("count")


def test_a_step_is_listed_and_checked_and_a_run_names_its_plugin(project, site):
    assert '"posterize"' in pipe(site, "schema").stdout
    project.spec(project.photos(4, (8, 8)), "decode", {"posterize": {"bitz": 2}})
    assert "Did you mean 'bits'?" in pipe(site, "validate", status=1).stdout
    project.spec(project.photos(4, (8, 8)), "decode", {"posterize": 2}, train={"target": "label", "epochs": 1})
    pipe(site, "run", "--output", "run")
    assert "plugin pipe-example-plugin" in project.refusal("predict", "run", "photos")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import not_there", "ModuleNotFoundError: No module named 'not_there'"),
        ("from pipeline_cli.extend import Step\nclass B(Step):\n    name = 'batch'\nSTEPS = [B]", "'batch' is already"),
        ("from pipeline_cli.extend import Step\nclass B(Step): ...\nSTEPS = [B]", "B has no name"),
        ("from pipeline_cli.extend import ArrayStep as A\nSTEPS = [A]", "ArrayStep lacks the method apply"),
    ],
)
def test_a_broken_plugin_is_named_and_stops_only_its_own_specs(project, site, code, cause):
    add_plugin(site, "broken", code)
    project.spec(project.photos(2, (8, 8)), "decode", "posterize", {"batch": 2})
    project.spec(project.photos(2, (8, 8)), "decode", "its_step", file="other.yaml")
    assert pipe(site, "validate", "--strict").stderr.count(cause) == 1
    assert re.search(
        f"plugin broken cannot be loaded: .*{cause}", pipe(site, "validate", "other.yaml", status=1).stdout
    )


def test_the_guide_names_all_of_the_api_and_its_examples_work(project, site):
    guide = (ROOT / "docs/plugins.md").read_text(encoding="utf-8")
    assert [name for name in extend.__all__ if not re.search(rf"\b{name}\b", guide)] == []
    add_plugin(site, "guide", "\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)))
    project.write("a.pairs", "tea=4\nmilk=-9\n")
    project.spec({"type": "pairs", "path": "a.pairs"}, {"clip": {"fields": "amount", "limit": 5}}, {"jitter": "amount"})
    found = elements(site)
    assert [it["name"] for it in found] == ["tea", "milk"] and found == elements(site)
    assert 0 < abs(found[0]["amount"] - 4) <= 0.5 and 0 < abs(found[1]["amount"] + 5) <= 0.5
    project.write("a.xyz", "1 2.5 3")
    project.spec({"type": "files", "path": "a.xyz"}, {"decode": {"format": "point", "into": "position"}})
    assert elements(site)[0]["position"] == [1, 2.5, 3]
