"""A loaded model's own calls, and when a run's ONNX file stands in for it."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from harness import FIXTURES, read_csv

import pipeline_cli
from pipeline_cli.learning.padding import trimmed
from pipeline_cli.learning.runs.models import model_loader
from pipeline_cli.learning.runs.run_folder import RunFolder

PREDICT = ("predict", "run", "data", "--output", "said.csv")


def loaded(path):
    folder = RunFolder(path)
    return model_loader(folder, folder.load())()


def test_one_trace_serves_all_sizes_on_all_threads(project, monkeypatch):
    model, random, traces = loaded(FIXTURES / "jobs/text/run"), np.random.default_rng(0), []
    batches = [{"text": random.integers(0, 9, (size, 13 - size), np.int32)} for size in range(1, 13)]
    expected, call = [model.network(batch) for batch in batches], model.network.call
    monkeypatch.setattr(model.network, "call", lambda inputs, **rest: traces.append(1) or call(inputs, **rest))
    with ThreadPoolExecutor(4) as threads:
        for found, wanted in zip(threads.map(model.predict, batches), expected, strict=True):
            np.testing.assert_allclose(found["verdict"], wanted, rtol=1e-5)
    assert len(traces) == 1


def test_only_the_padding_that_all_records_end_in_is_trimmed():
    features = {"a": np.array([[1, 7, 2, 7], [3, 7, 7, 7]]), "b": np.full((2, 3), 7), "c": np.full((2, 3), 7)}
    assert [it.shape[1] for it in trimmed(features, {"a": 7, "b": 7}).values()] == [3, 1, 3]


@pytest.mark.parametrize("onnx", ["0", "1"])
def test_a_wrong_shape_is_named(project, monkeypatch, onnx):
    project.fixture("jobs/segmentation")
    shutil.copytree(FIXTURES / "exports1/segmentation", "run", dirs_exist_ok=True)
    monkeypatch.setenv("PIPE_USE_ONNX", onnx)
    with pytest.raises(pipeline_cli.PipeError, match=r"'image' is \[8, 8, 1\], but the model takes \[.*, 3\]"):
        loaded(project.root / "run").predict({"image": np.zeros((1, 8, 8, 1), np.uint8)})


def test_the_onnx_file_is_used_only_when_asked_for_and_of_the_latest_model(project, monkeypatch):
    project.fixture("jobs/forecast")
    shutil.copytree(FIXTURES / "exports1/forecast", "run", dirs_exist_ok=True)
    project.pipe("run", "spec.yaml", "--output", "run", "--resume", "--set", "train.epochs=4")
    # It now looks newer than the model, as it may after a copy.
    os.utime("run/model.onnx")
    project.pipe("predict", "run", "data", "--output", "own.csv")

    monkeypatch.setenv("PIPE_USE_ONNX", "1")
    assert "has trained further" in project.refusal(*PREDICT)
    project.pipe("export", "run", "--format", "onnx")
    monkeypatch.delattr(keras.models, "load_model")
    project.pipe(*PREDICT)
    found, own, earlier = (
        [float(row["prediction"]) for row in read_csv(name) if row["prediction"]]
        for name in ("said.csv", "own.csv", "predictions.csv")
    )
    assert found == pytest.approx(own, rel=1e-4) and found != pytest.approx(earlier, rel=1e-4)
