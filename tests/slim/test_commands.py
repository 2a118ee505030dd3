"""Without TensorFlow, whatever does not need it works, and the rest says what to install."""

import json
from importlib import metadata

import numpy as np
import pytest
from harness import CONFIGS, FIXTURES, PENGUINS, ROOT, SHAPES, inline, numbers
from PIL import Image

import pipeline_cli
from pipeline_cli.io.store.fingerprints import library_versions

HINT = "pip install 'pipeline-cli-slim[tensorflow]'"
# The examples that need an extra which is not installed here.
LACKING = {"excel": "excel", "pretrained": "tensorflow-pretrained"}


@pytest.mark.parametrize("config", [it for it in CONFIGS if it.stem not in LACKING], ids=lambda it: it.stem)
def test_each_example_is_checked_and_loaded(project, config):
    assert project.json("validate", config)["ok"]
    assert project.json("explain", config)["after"]
    assert len(project.json("inspect", config, "--take", 1)["elements"]) == 1
    pipeline = pipeline_cli.load(config)
    assert sum(1 for _ in pipeline.loader()) == pipeline.count(exact=True).elements
    if project.json("explain", config, "--resolved").get("train"):
        features, target = next(iter(pipeline.loader(supervised=True)))
        assert len(features) and len(target)


@pytest.mark.parametrize(("config", "extra"), LACKING.items())
def test_a_hint_names_an_extra_of_this_distribution(project, config, extra):
    assert f"'pipeline-cli-slim[{extra}]'" in project.refusal("validate", ROOT / f"configs/{config}.yaml")
    assert extra in metadata.metadata("pipeline-cli-slim").get_all("Provides-Extra")


def test_a_table_from_init_to_diff(project):
    rows = [f"{n % 7},{n / 8},{'ab'[n % 2]}" for n in range(60)]
    project.write("t.csv", "\n".join(["x,y,kind", *rows, ""]))
    project.pipe("init", "t.csv", "--target", "kind")
    assert pipeline_cli.load().classes() == ["a", "b"]
    assert project.json("audit")["ok"]
    assert project.json("lock")["locked"][0]["records"] == 60
    project.write("t.csv", "\n".join(["x,y,kind", *rows[1:], ""]))
    assert "train lost 1 record" in project.pipe("diff", "pipe.lock", "pipe.yaml").output
    project.refusal("validate", "--locked")
    assert str(project.store) in json.dumps(project.json("cache"))


def test_photos_are_drawn_and_passed_over(project):
    project.spec(SHAPES, "decode", {"resize": 16}, {"batch": 8})
    project.pipe("inspect", "--plot", "grid.png")
    assert np.asarray(Image.open("grid.png")).std() > 0
    assert project.json("run")["splits"]["train"]["elements"] == project.json("count")["splits"]["train"]["elements"]


def test_bench_times_all_but_the_model(project):
    project.spec(inline(x=[0.5] * 10, y=[1.5] * 10), {"batch": 4}, train={"target": "y"})
    done = project.pipe("bench", "--epochs", 2, "--format", "json")
    result = json.loads(done.stdout)
    assert [it["records"] for it in result["epochs"]] == [10, 10]
    first = result["epochs"][0]
    assert first["megabytes_per_second"] * first["seconds"] == pytest.approx(10 * 8 / 1e6)
    assert "model" not in result and HINT in " ".join(done.stderr.split())


def test_dates_in_a_zone_and_in_order(project):
    project.write("t.csv", "at\n2024-07-01T12:00:00.5Z\n2024-07-01T13:00:00.25+01:00\n")
    source = {"type": "csv", "path": "t.csv"}
    earlier = project.load(source, split={"train": 0.5, "test": 0.5, "order_by": "at"}).loader()
    assert [record["at"] for record in earlier] == [b"2024-07-01T13:00:00.25+01:00"]
    source["columns"] = {"at": {"dtype": "date", "timezone": "Asia/Tokyo"}}
    assert [it["h"] for it in project.load(source, {"map": {"fields": {"h": "hour(at)"}}}).loader()] == [21, 21]


def test_the_version_reaches_reports_and_the_stores_keys(project):
    version = metadata.version("pipeline-cli-slim")
    report = json.loads(project.pipe("validate", project.spec(numbers(2)), "--format", "sarif").stdout)
    assert report["runs"][0]["tool"]["driver"]["version"] == version
    assert library_versions("pipeline-cli") == {"pipeline-cli": version}


def test_runs_are_compared_and_the_schema_is_written(project):
    assert len(project.json("compare", FIXTURES / "v1/run", FIXTURES / "v2/run")["runs"]) == 2
    assert "tokenize" in project.pipe("schema").stdout


@pytest.mark.parametrize(
    "command",
    [
        "run --output new --set source.path=absent",
        "tune --output new --set source.path=absent",
        "bench --device gpu",
        "predict run data --output new",
        "evaluate run --output new",
        "export run --output new",
        "export run --format onnx",
        "service dispatcher",
        "service worker",
    ],
)
def test_a_command_that_needs_tensorflow_says_so_before_all_else(project, monkeypatch, command):
    project.fixture("jobs/text")
    monkeypatch.setenv("PIPE_CONFIG", "spec.yaml")
    before = set(project.root.rglob("*"))
    assert HINT in project.refusal(*command.split())
    assert set(project.root.rglob("*")) == before


def test_a_call_that_needs_tensorflow_says_so(project):
    project.write("mine.py", "import tensorflow as tf\ndef double(record): return {'x': record['x'] * 2}")
    calls = [
        lambda: project.load(PENGUINS).dataset(),
        lambda: pipeline_cli.load_run(FIXTURES / "jobs/text/run"),
        lambda: list(project.load(numbers(2), {"map": {"function": "mine:double"}}).loader()),
    ]
    for call in calls:
        with pytest.raises(pipeline_cli.PipeError) as raised:
            call()
        assert HINT in raised.value.diagnostics[0].hint
