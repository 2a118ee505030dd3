"""With ONNX Runtime in place of TensorFlow, a run that was exported gives the answers that Keras gave.

`fixtures/exports1` has what `pipe export run --format onnx` wrote in a copy of the fixture of each name.
That of `text` was written by commit 865586f, and so has no checksums.
"""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from harness import FIXTURES, PIPE, read_csv
from PIL import Image
from saved_run_kit import assert_predicts_as_saved

JOBS = ["audio", "forecast", "pretrained", "segmentation", "text", "v2"]
MEND = "Run `pipe export run --format onnx` where TensorFlow is installed"
PREDICT = ("predict", "run", "data", "--output", "said.csv")


def exported(project, job):
    project.fixture(job if job == "v2" else f"jobs/{job}")
    # Like a copy into an image or out of a bucket, this does not keep the files' times.
    shutil.copytree(FIXTURES / "exports1" / job, "run", copy_function=shutil.copyfile, dirs_exist_ok=True)
    Path("run/model.keras").touch()


def describe(**changes):
    path = Path("run/model.onnx.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def in_one_line(text):
    return " ".join(text.split())


@pytest.mark.parametrize("job", JOBS)
def test_each_task_is_predicted_and_scored_as_by_keras(project, job):
    exported(project, job)
    if job == "segmentation":
        project.pipe("predict", "run", "data", "--output", "said")
        for mask in Path("predicted").glob("*.png"):
            np.testing.assert_array_equal(Image.open(f"said/{mask.name}"), Image.open(mask))
    else:
        assert_predicts_as_saved(project, "pets.csv" if job == "v2" else "data")
    saved = json.loads(Path("run/metrics.json").read_text())["validation"]
    found = project.json("evaluate", "run")["validation"]
    assert {name: found[name] for name in saved} == pytest.approx(saved, rel=1e-4)


def test_trees_predict_without_lightgbm(project):
    project.fixture("jobs/trees")
    assert_predicts_as_saved(project)
    Path("run/model.onnx").unlink()
    assert "pipeline-cli-slim[trees]" in in_one_line(project.refusal(*PREDICT))


def test_a_loss_and_a_metric_of_keras_need_no_keras(project):
    exported(project, "text")
    options = "--set", "train.loss=kl_divergence", "--set", "train.metrics=[true_positives, false_positives]"
    found = project.json("evaluate", "run", "data", *options)["test"]
    second = json.loads(Path("run/run.json").read_text())["classes"][1]
    positives = sum(row["prediction"] == second for row in read_csv("predictions.csv"))
    assert found["true_positives"] + found["false_positives"] == positives
    # For targets that are sure, the divergence is the cross-entropy.
    assert found["loss"] == pytest.approx(project.json("evaluate", "run", "data")["test"]["loss"], rel=1e-3)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: os.remove("run/model.onnx"), "this run has no model.onnx, and"),
        (lambda: os.remove("run/model.onnx.json"), "this run has no model.onnx.json"),
        (lambda: shutil.copyfile(FIXTURES / "v2/run/model.keras", "run/model.keras"), "has trained further"),
        (lambda: os.truncate("run/model.onnx", 100), "not the file that was exported"),
        (lambda: describe(quantization={"calibrated": True}), "is quantised"),
        (lambda: describe(inputs={}), "other features or targets"),
    ],
)
def test_an_export_that_is_not_of_the_model_is_refused_with_the_command_that_mends_it(project, damage, cause):
    exported(project, "forecast")
    damage()
    said = in_one_line(project.refusal(*PREDICT))
    assert cause in said and MEND in said and not Path("said.csv").exists()


def test_a_quantised_export_is_used_once_it_is_asked_for(project, monkeypatch):
    exported(project, "forecast")
    describe(quantization={"calibrated": True})
    monkeypatch.setenv("PIPE_USE_ONNX", "1")
    assert "is quantised" in project.pipe(*PREDICT).stderr


def test_an_earlier_export_is_judged_by_its_time(project):
    exported(project, "text")
    assert "an earlier release exported" in project.pipe(*PREDICT).stderr
    describe(format_version=2)
    assert "Upgrade pipe" in project.refusal(*PREDICT)
    describe(format_version=1)
    Path("run/model.onnx").write_text("no model")
    assert "ONNX Runtime cannot load this" in project.refusal(*PREDICT)
    minute_before = os.path.getmtime("run/model.keras") - 60
    os.utime("run/model.onnx", (minute_before, minute_before))
    assert "has trained further" in project.refusal(*PREDICT)


def test_the_runtime_reports_nothing_to_its_maker(project, monkeypatch):
    exported(project, "forecast")
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    project.pipe(*PREDICT)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert b"ORT_DISABLE_TELEMETRY" in Path(sys.modules["onnxruntime"].__file__).with_name("Privacy.md").read_bytes()


def test_a_missing_runtime_is_named(project, monkeypatch):
    exported(project, "forecast")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install 'pipeline-cli-slim[onnxruntime]'" in project.refusal(*PREDICT)


def test_a_table_is_served(project):
    exported(project, "v2")
    body = json.dumps({"records": read_csv("pets.csv")}).encode()
    with subprocess.Popen([*PIPE, "serve", "run", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1].rstrip("/")
            request = urllib.request.Request(f"{address}/predict", body, {"Content-Type": "application/json"})
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
                found = json.load(reply)["predictions"]
        finally:
            server.terminate()
    saved = read_csv("predictions.csv")
    assert [(it["kind"], it["tags"]) for it in found] == [(it["kind"], it["tags"]) for it in saved]
    assert [it["mass"] for it in found] == pytest.approx([float(it["mass"]) for it in saved], rel=1e-4)
