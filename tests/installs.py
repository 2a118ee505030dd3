"""Installs pipe as users do, with no pinned versions, and uses each install. `make installs` runs these, and CI not."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import av
import deltalake
import numpy as np
import pillow_heif
import pyarrow as pa
import pytest
from harness import FIXTURES, PENGUINS, ROOT, SHAPES
from PIL import Image
from postgres import PASSWORD, USER, running_server

UV = Path(sys.executable).with_name("uv")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"all", "benchmarks", "dev", "gpu"})
SERVERS = {"s3": "bucket", "gcs": "google", "hf": "hub", "http": "web"}
SLIM = "pipeline-cli-slim"
# In bytes, with the bytecode that pip writes.
SLIM_LIMIT = 600e6
# Their commands train or export a Keras model.
NEED_TENSORFLOW = {"mlflow", "onnx", "pretrained", "serve", "tensorboard", "tflite", "tune"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def slim_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slim")
    subprocess.run([UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT / "slim"], check=True)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


def install(folder, origin, extras=(), name="pipeline-cli"):
    """Gives the command."""
    subprocess.run([UV, "venv", "--python", os.environ.get("PYTHON", "python3"), folder], check=True)
    wanted = [f"{name}[{','.join(extras)}] @ {origin}" if extras else f"{name} @ {origin}"]
    if os.environ.get("LOWEST") and name != SLIM:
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


@pytest.fixture(scope="module")
def socket_folder():
    with running_server() as folder:
        yield folder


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
    if extra == "onnxruntime":
        project.fixture("jobs/forecast")
        shutil.copytree(FIXTURES / "exports1/forecast", "run", dirs_exist_ok=True)
        monkeypatch.setenv("PIPE_USE_ONNX", "1")
        return extra, ["predict", "run", "data", "--output", "said.csv"]
    if extra == "serve":
        project.fixture("v2")
        return extra, ["serve", "run", "--port=0"]
    if extra == "mlflow":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", (project.root.parent / "mlruns").as_uri())
        monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        return extra, ["run", penguins, "--set=train.epochs=1", "--set=train.mlflow=true"]
    if extra == "delta":
        deltalake.write_deltalake(project.root.parent / "table", pa.table({"x": [1]}))
        return extra, ["count", project.spec({"type": "parquet", "path": "../table"})]
    if extra == "sql":
        url = f"postgresql://{USER}:{PASSWORD}@/postgres?host={request.getfixturevalue('socket_folder')}"
        return extra, ["count", project.spec({"type": "sql", "url": url, "query": "SELECT 1 AS x"})]
    if extra == "video":
        with av.open(str(project.write("clips/a/1.mp4", b"")), "w") as file:
            stream = file.add_stream("mpeg4", 8, width=32, height=32)
            for _ in range(8):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
            file.mux(stream.encode())
        decode = {"decode": {"format": "video", "frames": 2}}
        return extra, ["run", project.spec({"type": "video_folder", "path": "clips"}, decode)]
    if extra == "heic":
        pillow_heif.from_pillow(Image.new("RGB", (8, 8))).save("a.heic")
        return extra, ["run", project.spec({"type": "files", "path": "a.heic"}, "decode")]
    return extra, {
        "audio": ["run", FIXTURES / "jobs/audio/spec.yaml"],
        "excel": ["count", ROOT / "configs/excel.yaml"],
        "ray": ["write", penguins, "--to=parquet", "--output=shards", "--ray=auto"],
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


def call_with_extra(pipe, extra, arguments):
    """A Ray cluster takes only clients of its own version, so the install starts one itself."""
    in_cluster = (
        "import os, subprocess, sys, ray\n"
        "os.environ['RAY_ADDRESS'] = ray.init('local', num_cpus=1, include_dashboard=False).address_info['address']\n"
        "sys.exit(subprocess.call(sys.argv[1:]))"
    )
    # A server ends only when it is told to.
    asked_once = (
        "import subprocess, sys, urllib.request\n"
        "with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True) as server:\n"
        "    try: urllib.request.urlopen(server.stdout.readline().split()[-1] + '/metrics')\n"
        "    finally: server.terminate()"
    )
    wrapper = {"ray": in_cluster, "serve": asked_once}.get(extra)
    call(*([pipe.with_name("python"), "-c", wrapper] if wrapper else []), pipe, *arguments)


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
    call_with_extra(install(tmp_path / "env", wheel.as_uri(), [extra]), extra, arguments)


def test_each_extra_works_among_all(everything, use):
    call_with_extra(everything, *use)


def packages_of(folder):
    return next(folder.glob("lib/*/site-packages"))


def has_tensorflow(folder):
    return any((packages_of(folder) / name).exists() for name in ("tensorflow", "keras"))


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("origin", ["folder", "editable", "wheel", "sdist", "git"])
def test_slim_installs_small_and_works(project, tmp_path, slim_files, installer, origin):
    folder = tmp_path / "env"
    subprocess.run([UV, "venv", "--python", os.environ.get("PYTHON", "python3"), folder], check=True)
    wanted = {
        "folder": [ROOT / "slim"],
        "editable": ["--editable", ROOT / "slim"],
        "git": [f"git+{ROOT.as_uri()}#subdirectory=slim"],
    }.get(origin) or [slim_files[origin]]
    python = ["--python", folder / "bin/python"]
    command = (
        [UV, "pip", "install", *python] if installer == "uv" else [sys.executable, "-m", "pip", *python, "install"]
    )
    call(*command, *wanted)
    assert not has_tensorflow(folder)
    assert sum(file.lstat().st_size for file in folder.rglob("*")) < SLIM_LIMIT
    assert call(folder / "bin/pipe", "--version").stdout == f"pipe {PROJECT['version']}\n"
    for config in ("shapes", "text"):
        call(folder / "bin/pipe", "inspect", ROOT / f"configs/{config}.yaml")


@pytest.fixture(scope="module")
def slim_everything(tmp_path_factory, slim_files):
    return install(tmp_path_factory.mktemp("slim-all"), slim_files["wheel"].as_uri(), ["all"], SLIM)


def test_slims_extras_work_without_tensorflow(slim_everything, use):
    extra, arguments = use
    assert not has_tensorflow(slim_everything.parents[1])
    if extra in NEED_TENSORFLOW:
        assert f"pip install '{SLIM}[tensorflow]'" in call(slim_everything, *arguments, status=1).stderr
    else:
        call_with_extra(slim_everything, extra, ["inspect", *arguments[1:]] if extra == "audio" else arguments)


def test_slim_trains_once_its_hint_is_followed(project, tmp_path, slim_files):
    pipe = install(tmp_path / "env", slim_files["wheel"].as_uri(), name=SLIM)
    arguments = ["run", ROOT / "configs/text.yaml", "--output=run", "--set=train.epochs=1"]
    hinted = shlex.split(call(pipe, *arguments, status=1).stderr.split("`")[1])
    call(sys.executable, "-m", "pip", "--python", pipe.with_name("python"), *hinted[1:], "--no-compile")
    call(pipe, *arguments)
    assert json.loads(Path("run/run.json").read_text())["versions"]["pipeline-cli"] == PROJECT["version"]


def test_a_plugin_installs_and_works_beside_slim(project, tmp_path, slim_files):
    pipe = install(tmp_path / "env", slim_files["wheel"].as_uri(), name=SLIM)
    call(UV, "pip", "install", "--python", pipe.with_name("python"), ROOT / "examples/plugin")
    call(pipe, "inspect", project.spec(SHAPES, "decode", {"posterize": {"bits": 4}}))
    assert not has_tensorflow(tmp_path / "env")
