"""The pipes, files and settings around a command."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import PIPE, inline, read_csv

from pipeline_cli.io.atomic_writes import replacing

LINEAR = {"target": "y", "epochs": 1, "model": "linear"}


def status_with_no_reader(*args, **settings):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        return subprocess.run([*PIPE, *args], stdout=pipe, stderr=pipe, env=os.environ | settings).returncode


def test_a_run_needs_no_reader_and_ignores_the_users_keras_settings(project):
    settings = '{"image_data_format": "channels_first", "floatx": "float16", "epsilon": 0.4, "backend": "jax"}'
    project.write("home/keras.json", settings)
    project.spec(project.photos(), "decode", {"resize": 8}, train={"target": "label", "epochs": 2})
    expected = [entry["loss"] for entry in project.json("run", "--output", "plain")["history"]]
    settings = {"KERAS_HOME": "home", "KERAS_BACKEND": "torch", "TF_DETERMINISTIC_OPS": "1"}
    assert status_with_no_reader("run", "--output", "other", **settings) == 0
    assert (project.root / "other/model.keras").exists()
    assert [float(row["loss"]) for row in read_csv("other/history.csv")] == pytest.approx(expected, rel=1e-4)


def test_a_failure_is_no_success_for_want_of_a_reader(project):
    project.spec(inline(x=[1]), "no_such_step")
    assert status_with_no_reader("validate", PYTHONUNBUFFERED="1") == 1
    assert subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "sh", *PIPE, "schema"]).returncode == 0


def test_the_library_leaves_its_hosts_keras_alone(project):
    project.write("home/keras.json", '{"image_data_format": "channels_first"}')
    project.spec(inline(x=[1, 2]))
    program = """
import os, pipeline_cli
assert len(list(pipeline_cli.load().dataset())) == 2
import keras
print(os.environ.get("KERAS_BACKEND"), keras.config.image_data_format())
"""
    settings = os.environ | {"KERAS_HOME": "home", "KERAS_BACKEND": ""}
    assert subprocess.check_output([sys.executable, "-c", program], env=settings).split() == [b"channels_first"]


def test_predictions_go_through_links_and_into_fifos(project):
    records = project.write("t.jsonl", '{"x": 1, "y": "a\\rb"}\n{"x": 2, "y": "c\\rd"}\n')
    project.pipe("run", project.spec({"type": "jsonl", "path": "t.jsonl"}, train=LINEAR), "--output", "run")
    Path("link.csv").symlink_to("elsewhere/said.csv")
    project.pipe("predict", "run", records, "--output", "link.csv")
    said = read_csv("elsewhere/said.csv")
    assert len(said) == 2 and {row["prediction"] for row in said} <= {"a\rb", "c\rd"}
    os.mkfifo("fifo")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("fifo").read_bytes)
        project.pipe("predict", "run", records, "--output", "fifo")
    assert received.result() == Path("link.csv").read_bytes() and Path("fifo").is_fifo()


def test_two_writers_never_share_a_partial_file(tmp_path):
    with replacing(tmp_path / "a.csv") as first:
        first.write_text("first")
        with replacing(tmp_path / "a.csv") as second:
            second.write_text("second")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["first"]
