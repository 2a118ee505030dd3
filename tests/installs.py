"""Installs pipe as users do, with no pinned versions, and uses each install. `make installs` runs these, and CI not."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import deltalake
import pillow_heif
import pyarrow as pa
import pytest
from harness import FIXTURES, PENGUINS, ROOT
from PIL import Image

UV = Path(sys.executable).with_name("uv")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"all", "benchmarks", "dev", "gpu"})
SERVERS = {"s3": "bucket", "gcs": "google", "hf": "hub", "http": "web"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def install(folder, origin, extras=()):
    """Gives the command."""
    subprocess.run([UV, "venv", "--python", os.environ.get("PYTHON", "python3"), folder], check=True)
    wanted = [f"pipeline-cli[{','.join(extras)}] @ {origin}" if extras else f"pipeline-cli @ {origin}"]
    if os.environ.get("LOWEST"):
        # Only what is named here counts as direct.
        optional = [it for extra in extras for it in PROJECT["optional-dependencies"][extra]]
        wanted += ["--resolution=lowest-direct", *PROJECT["dependencies"], *(it for it in optional if "[" not in it)]
    subprocess.run([UV, "pip", "install", "--python", folder / "bin/python", *wanted], check=True)
    return folder / "bin/pipe"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return install(tmp_path_factory.mktemp("base"), f"git+{ROOT.as_uri()}")


@pytest.fixture(scope="module")
def everything(tmp_path_factory, wheel):
    return install(
        tmp_path_factory.mktemp("all"), wheel.as_uri(), ["all", *EXTRAS] if os.environ.get("LOWEST") else ["all"]
    )


@pytest.fixture(params=EXTRAS)
def use(request, project, monkeypatch):
    """An extra, and the arguments of a command that needs it."""
    extra, penguins = request.param, ROOT / "configs/penguins.yaml"
    if extra in SERVERS:
        server = request.getfixturevalue(SERVERS[extra])
        monkeypatch.setenv("FSSPEC_GCS_TOKEN", "anon")
        monkeypatch.setenv("FSSPEC_HF", json.dumps({"endpoint": server.url, "token": False}))
        return extra, [
            "count",
            penguins,
            f"--set=source.path={server.put('t.csv', Path(PENGUINS['path']).read_bytes())}",
        ]
    if extra in ("onnx", "tflite"):
        project.fixture("jobs/segmentation")
        return extra, ["export", "run", "--format", extra, "--quantize"]
    if extra == "delta":
        deltalake.write_deltalake(project.root.parent / "table", pa.table({"x": [1]}))
        return extra, ["count", project.spec({"type": "parquet", "path": "../table"})]
    if extra == "heic":
        pillow_heif.from_pillow(Image.new("RGB", (8, 8))).save("a.heic")
        return extra, ["run", project.spec({"type": "files", "path": "a.heic"}, "decode")]
    return extra, {
        "audio": ["run", FIXTURES / "jobs/audio/spec.yaml"],
        "excel": ["count", ROOT / "configs/excel.yaml"],
        "pretrained": [
            "run",
            ROOT / "configs/pretrained.yaml",
            "--set=train.epochs=1",
            "--set=train.model.fine_tune=null",
        ],
        "tensorboard": ["run", penguins, "--set=train.epochs=1", "--set=train.tensorboard=true"],
        "tune": ["tune", FIXTURES / "search1/spec.yaml"],
    }[extra]


def call(*words, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(words, capture_output=True, text=True, env=environment)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


@pytest.mark.parametrize("config", ["shapes", "penguins", "text", "forecast"])
def test_the_base_install_trains(project, base, config):
    done = call(base, "run", ROOT / f"configs/{config}.yaml", "--output=run", "--format=json")
    scores = json.loads(done.stdout)
    assert scores["validation"]["loss"] < scores["baseline"]["validation"]["loss"]
    call(base, "export", "run")


def test_a_missing_extra_names_its_command(base, use):
    extra, arguments = use
    if extra == "hf":
        pytest.skip("tokenizers brings its libraries")
    assert f"pip install 'pipeline-cli[{extra}]'" in call(base, *arguments, status=1).stderr


def test_each_extra_works_alone(tmp_path, wheel, use):
    extra, arguments = use
    call(install(tmp_path / "env", wheel.as_uri(), [extra]), *arguments)


def test_each_extra_works_among_all(everything, use):
    call(everything, *use[1])
