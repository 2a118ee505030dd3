"""`Pipeline.train` is `pipe run`, for any spec and data, and leaves the program as it was."""

import logging
import random
import re
import signal
import stat
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from harness import PENGUINS, read_csv, weights
from PIL import Image

import pipeline_cli
from pipeline_cli import PipeError
from pipeline_cli.learning.runs import given_code
from pipeline_cli.tools.displays.terminal import Epochs

FRAME = pd.read_csv(PENGUINS["path"])
MODEL = {"type": "mlp", "units": [8]}
TRAIN = {"target": "species", "epochs": 2, "model": MODEL}
SPEC = {"split": {"train": 0.7, "test": 0.3}, "train": TRAIN}


def numbers_of(metrics):
    history = [{name: it for name, it in entry.items() if "seconds" not in name} for entry in metrics["history"]]
    return metrics | {"history": history}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return pipeline_cli.load(SPEC, data=FRAME).train(output=tmp_path_factory.mktemp("runs") / "<i>run", progress=False)


def test_a_frame_trains_to_the_numbers_and_the_files_of_the_command(project, run):
    FRAME.to_parquet("birds.parquet")
    printed = project.json("run", project.spec({"type": "parquet", "path": "birds.parquet"}, **SPEC), "--output", "out")
    assert numbers_of(run.metrics) == numbers_of(printed)
    np.testing.assert_equal(weights(run.folder), weights("out"))
    assert {it.name for it in run.folder.iterdir()} == {it.name for it in (project.root / "out").iterdir()}
    assert pipeline_cli.load_run("out").metrics == printed
    assert project.json("compare", run.folder, "out")["warnings"] == []


def test_the_commands_use_a_run_whose_data_was_in_memory(project, run):
    project.pipe("predict", run.folder, PENGUINS["path"], "--output", "p.csv")
    assert [row["prediction"] for row in read_csv("p.csv")] == list(run.predict(FRAME)["prediction"])
    assert project.json("evaluate", run.folder, PENGUINS["path"])["test"]["seen_in_training"] > 200
    assert "data that was in memory" in project.refusal("evaluate", run.folder)
    FRAME.to_parquet("birds.parquet")
    moved = project.json("evaluate", run.folder, "--set", "source={type: parquet, path: birds.parquet}")
    assert moved["test"]["loss"] == pytest.approx(run.metrics["test"]["loss"])
    assert not any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in [run.folder, *run.folder.iterdir()])


def test_an_interrupted_run_resumes_on_a_thread_and_changes_nothing(project, run, bucket, monkeypatch, capsys):
    def state():
        logger = logging.getLogger("pipeline_cli")
        settings = keras.config.dtype_policy().name, keras.config.floatx(), signal.getsignal(signal.SIGINT)
        return *settings, logger.level, list(logger.handlers), list(logger.filters), list(logging.root.handlers)

    def draws():
        tensors = tf.random.uniform([]), keras.random.uniform([], dtype="float32")
        return random.random(), np.random.rand(), *map(float, tensors)

    def interrupt(self, entry):
        raise KeyboardInterrupt

    pipeline, output = pipeline_cli.load(SPEC, data=FRAME), f"{bucket.root}/run"
    keras.utils.set_random_seed(5)
    expected = [draws(), draws()]
    keras.utils.set_random_seed(5)
    keras.config.set_dtype_policy("mixed_float16")
    keras.config.set_floatx("float64")
    try:
        before, drawn = state(), [draws()]
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stopped:
            patch.setattr(Epochs, "finished_epoch", interrupt)
            pipeline.train(output=output)
        assert stopped.value.__notes__ == [f"To go on, call train(output='{output}', resume=True)"]
        with ThreadPoolExecutor(1) as thread:
            resumed = thread.submit(pipeline.train, output=output, resume=True).result()
        assert state() == before
        drawn.append(draws())
    finally:
        keras.config.set_dtype_policy("float32")
        keras.config.set_floatx("float32")
    assert drawn == expected
    assert numbers_of(resumed.metrics) == numbers_of(run.metrics) and resumed.folder == output
    shown = capsys.readouterr()
    assert re.findall(r"^\d/2  loss", shown.err, re.MULTILINE) == ["2/2  loss"] and not shown.out
    assert "Resuming after step" in shown.err


class Records:
    def __init__(self, values):
        self.values = values

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return {"x": self.values[index], "y": "ab"[index % 2]}


def test_a_data_set_resumes_only_with_the_same_records(project, capsys):
    spec, values = {"train": {"target": "y", "epochs": 1, "model": MODEL}}, np.arange(120.0).reshape(40, 3)
    first = pipeline_cli.load(spec, data=Records(values)).train(output="out", progress=False)
    assert capsys.readouterr().err == ""
    saved = pipeline_cli.load("out/spec.yaml", data=Records(values.copy()))
    assert saved.train(output="out", resume=True).metrics == first.metrics
    with pytest.raises(PipeError, match="another `output`, or add `resume=True`"):
        saved.train(output="out")
    values[17, 1] += 1
    with pytest.raises(PipeError, match="the source gives other records"):
        pipeline_cli.load(spec, data=Records(values)).train(output="out", resume=True)


def with_function(function):
    step = {"function": function, "numpy": True, "inputs": ["x"], "outputs": {"z": {"dtype": "float32", "shape": []}}}
    spec = {"transforms": [{"map": step}], "train": {"target": "y", "features": ["z"], "epochs": 1, "model": MODEL}}
    return pipeline_cli.load(spec, data={"x": np.arange(40, dtype="float32"), "y": np.arange(40) % 2 == 0})


def test_a_run_keeps_a_given_function_as_it_was_and_as_signed_code(project, monkeypatch):
    def load(shift):
        return with_function(lambda x: np.float32(x + shift[0]))

    project.write("new.csv", "x\n3\n30\n")
    trained = load(shift := [2]).train(output="out", progress=False)
    expected = list(trained.predict("new.csv")["probability"])
    shift[0] = 50
    project.pipe("predict", "out", "new.csv", "--output", "p.csv")
    assert [float(row["probability"]) for row in read_csv("p.csv")] == pytest.approx(expected, abs=1e-4)
    assert "shift = [2]" in (project.root / "out/code/0/given.py").read_text()
    assert load([2]).train(output="out", resume=True).metrics == trained.metrics
    with pytest.raises(PipeError, match="changed code"):
        load([3]).train(output="out", resume=True)
    monkeypatch.setenv("XDG_STATE_HOME", str(project.root / "another user"))
    assert "untrusted-code" in project.refusal("predict", "out", "new.csv")
    with pytest.raises(PipeError, match="trust_code"):
        load([2]).train(output="out", resume=True)


def test_a_function_that_cannot_be_kept_is_named_before_training(project, caplog, monkeypatch):
    scaler, warned = types.SimpleNamespace(factor=2), []
    monkeypatch.setattr(Epochs, "stepped", lambda *_: warned.append(caplog.text))
    project.write("new.csv", "x\n3\n30\n")
    trained = with_function(lambda x: x * scaler.factor).train(output="out")
    assert "it uses 'scaler', which is of the type SimpleNamespace" in warned[0]
    expected = list(trained.predict("new.csv")["probability"])
    # As in another process.
    monkeypatch.setattr(given_code, "_unwritten", {})
    assert "--set transforms.0.map.function=MODULE:NAME" in project.refusal("predict", "out", "new.csv")
    project.write("mine.py", "def doubled(x):\n    return x * 2\n")
    project.pipe("predict", "out", "new.csv", "--output", "p.csv", "--set", "transforms.0.map.function=mine:doubled")
    assert [float(row["probability"]) for row in read_csv("p.csv")] == pytest.approx(expected, abs=1e-4)


def test_what_cannot_train_is_refused_before_a_folder_is_made(project):
    def network(inputs):
        return keras.layers.Lambda(lambda x: x * 2)(keras.layers.Reshape([1])(inputs["x"]))

    data = {"x": np.arange(40.0), "y": np.arange(40) % 2 == 0}
    with pytest.raises(PipeError, match="could not be opened"):
        pipeline_cli.load(
            {"train": {"target": "y", "model": {"type": "python", "function": network}}}, data=data
        ).train()
    with pytest.raises(PipeError, match="no `train` section"):
        pipeline_cli.load({}, data=data).train()
    with pytest.raises(ValueError, match="folds"):
        pipeline_cli.load(SPEC, data=FRAME).train(folds=1)
    assert not list(project.root.iterdir())


def test_a_notebook_gets_one_output_for_a_run_and_its_folds(project, monkeypatch, capsys):
    outputs = []

    def display(content, **_):
        outputs.append(versions := [content])
        return types.SimpleNamespace(update=lambda content, **_: versions.append(content))

    shell = types.SimpleNamespace(kernel=None)
    ipython = types.SimpleNamespace(get_ipython=lambda: shell, display=types.SimpleNamespace(display=display))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    data = {"<script>": np.arange(40.0) % 7, "y": np.arange(40) % 2 == 0}
    trained = pipeline_cli.load({"train": {"target": "y", "epochs": 2, "model": MODEL}}, data=data).train(folds=2)
    [versions] = outputs
    assert "<progress" in versions[0]["text/html"] and "Finished" in versions[-1]["text/html"]
    assert "Features: &lt;script&gt;" in versions[-1]["text/html"] and "loss" not in capsys.readouterr().err
    assert len(trained.metrics["folds"]) == 2 and trained.folder.parent == project.root / "runs"


def test_a_run_shows_its_scores_with_their_ranges_and_baselines(run):
    metrics = run.metrics
    for shown in (repr(run), run._repr_html_()):
        for value in (
            metrics["test"]["loss"],
            metrics["baseline"]["test"]["loss"],
            *metrics["interval"]["test"]["loss"],
        ):
            assert f"{value:.4f}" in shown
    assert str(run.folder) in repr(run) and "&lt;i&gt;run" in run._repr_html_() and "<polyline" in run._repr_html_()


def test_a_pipeline_shows_its_plan_and_warnings_with_names_as_text():
    data = {"<b>\x1b": np.zeros((10, 4, 4, 3), "uint8"), "y": np.arange(10)}
    pipeline = pipeline_cli.load(
        {"split": {"train": 0.8, "test": 0.2}, "transforms": [{"batch": 4}, "shuffle"]}, data=data
    )
    assert "train 8, test 2" in repr(pipeline) and r"<b>\x1b uint8[?, 4, 4, 3]" in repr(pipeline)
    page = pipeline._repr_html_()
    assert r"&lt;b&gt;\x1b" in page and not re.search(r"<b>(\x1b|\\x1b)", page)
    assert "warning[shuffle-after-batch]" in page


def test_a_run_from_pil_images_predicts_image_files(project):
    project.photos()
    files = sorted(project.root.glob("photos/*/*.png"))
    records = [{"image": Image.open(file), "label": file.parent.name} for file in files]
    spec = {"transforms": [{"resize": 8}], "train": {"target": "label", "epochs": 1, "model": {"type": "linear"}}}
    expected = pipeline_cli.load(spec, data=records).train(output="out", progress=False).predict(records)
    project.pipe("predict", "out", "photos", "--output", "p.csv")
    assert [float(row["probability"]) for row in read_csv("p.csv")] == pytest.approx(expected["probability"], abs=1e-4)
    assert read_csv("p.csv")[0]["file"].endswith("0.png")
    project.write("photos/a/cut.png", files[0].read_bytes()[:60])
    assert "cut.png" in project.refusal("predict", "out", "photos")
