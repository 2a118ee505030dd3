"""A run knows its codes whether new data holds them as text or as numbers, and keeps no copy of that data."""

import gzip
import tempfile

import numpy as np
import pandas as pd
import pytest
from harness import CSV, HOLD_OUT, Project, encoded, noise, tarred, zipped

import pipeline_cli
from pipeline_cli.io.locations.lookup_cache import lookup_cache
from pipeline_cli.io.store import transient
from pipeline_cli.learning.predicting.frames import FrameRecords
from pipeline_cli.learning.predicting.inputs import InputReader
from pipeline_cli.learning.runs.run_folder import RunFolder

TRAINED = {
    "grade": ["1", "2", "X"],
    "agent": ["007", "012", "120"],
    "version": ["1.10", "1.2", "2.0"],
    "both": ["7", "07", "8"],
    "zip": ["01234", "10115", "09000"],
    "floor": [1, 2, 3],
    "y": ["01", "02", "03"],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """`zip` goes through a `map`, so the run has no list of its values."""
    project = Project(tmp_path_factory.mktemp("codes") / "project")
    project.write("t.csv", pd.concat([pd.DataFrame(TRAINED)] * 10).to_csv(index=False))
    source = {**CSV, "columns": {name: "string" for name in TRAINED if name != "floor"}}
    steps = {"map": {"fields": {"zip": "replace(zip, '0', 'o')"}}}, {"categorize": "floor"}
    train = {"target": "y", "epochs": 8, "model": "linear", "optimizer": {"learning_rate": 0.3}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIPE_CACHE_DIR", str(project.store.parent))
        project.pipe("run", project.spec(source, *steps, train=train), "--output", project.root / "run")
    return project.root / "run"


def as_file(frame, suffix):
    writers = {
        "parquet": frame.to_parquet,
        "xlsx": frame.to_excel,
        "csv": frame.to_csv,
        "jsonl": lambda file, index: frame.to_json(file, orient="records", lines=True),
    }
    writers[suffix](f"new.{suffix}", index=False)
    return f"new.{suffix}"


def seen(run, frame, suffix=None):
    reader = InputReader(RunFolder(run).load(), frozenset(frame))
    table, _ = (
        reader.read_files([as_file(frame, suffix)], ()) if suffix else reader.read_records(FrameRecords(frame), ())
    )
    return {name: [table.value(name, row) for row in range(table.length)] for name in frame}


@pytest.mark.parametrize("suffix", [None, "parquet", "xlsx", "jsonl", "csv"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "Int64", "category", "object"])
def test_numbers_get_the_spelling_of_training(project, run, suffix, dtype):
    frame = pd.DataFrame({"grade": [1, None, 2], "agent": [7, 120, 9], "zip": [1234, 10115, 4321]}).astype(dtype)
    expected = {"grade": ["1", "", "2"], "agent": ["007", "120", "009"], "zip": ["01234", "10115", "04321"]}
    assert seen(run, frame, suffix) == expected


@pytest.mark.parametrize("suffix", [None, "parquet", "xlsx", "jsonl"])
def test_decimals_and_what_cannot_be_told(project, run, suffix):
    assert seen(run, pd.DataFrame({"version": [1.1, 2], "both": 8}), suffix) == {
        "version": ["1.10", "2.0"],
        "both": ["8", "8"],
    }
    with pytest.raises(pipeline_cli.PipeError, match=r"'both' is the number 7, which could be .*'07'.*'7'"):
        seen(run, pd.DataFrame({"both": [8, 7]}), suffix)


def test_text_stays_as_it_is_and_numbers_among_it_do_not(project, run):
    assert seen(run, pd.DataFrame({"agent": ["7"], "version": ["1.1"]})) == {"agent": ["7"], "version": ["1.1"]}
    for suffix in (None, "xlsx", "jsonl"):
        mixed = pd.DataFrame({"agent": [7, "X", None, 12.0], "floor": 1})
        assert seen(run, mixed, suffix)["agent"] == ["007", "X", "", "012"]
    with pytest.raises(pipeline_cli.PipeError, match="lost the code's last digits"):
        seen(run, pd.DataFrame({"agent": [1e18]}))


@pytest.mark.parametrize("suffix", [None, "parquet", "xlsx", "jsonl"])
def test_numbers_may_come_as_text(project, run, suffix):
    assert seen(run, pd.DataFrame({"floor": ["1", "03"]}), suffix) == {"floor": [1, 3]}
    unfit = pd.DataFrame(TRAINED | {"floor": ["1", "2", "top"]})
    with pytest.raises(pipeline_cli.PipeError, match="'top' in 'floor'"):
        pipeline_cli.load_run(run).predict(as_file(unfit, suffix) if suffix else unfit)


def test_predictions_and_scores_are_those_of_the_text(project, run):
    text = pd.DataFrame(TRAINED).assign(grade=["1", "2", "1"], both="8")
    numbers, opened = text.apply(pd.to_numeric), pipeline_cli.load_run(run)
    pd.testing.assert_frame_equal(opened.predict(numbers), opened.predict(text))
    assert opened.predict(numbers, keep="agent")["agent"].tolist() == [7, 12, 120]
    unlabelled = pd.concat([numbers, numbers[:1].assign(y=np.nan)])
    scores = project.json("evaluate", run, as_file(unlabelled, "parquet"))["test"]
    assert scores["loss"] == pytest.approx(project.json("evaluate", run, as_file(text, "csv"))["test"]["loss"])


def test_a_frame_with_periods_other_columns_and_a_gap_in_whole_numbers(project):
    frame = pd.DataFrame({"month": pd.period_range("2020-01", periods=8, freq="M"), "n": range(8), "y": 0.5})
    frame.assign(y=frame.n / 3).to_csv("t.csv", index=False)
    step = {"map": {"fields": {"word": "str(n)", "season": "month(month)"}}}
    train = {"target": "y", "features": ["word", "season"], "epochs": 1, "model": "linear"}
    project.pipe("run", project.spec({**CSV, "columns": {"month": "date"}}, step, train=train), "--output", "run")
    opened = pipeline_cli.load_run("run")
    said = opened.predict(frame.astype({"n": float}).assign(other=object()))
    assert said["prediction"].tolist() == opened.predict("t.csv")["prediction"].tolist()
    with pytest.raises(pipeline_cli.PipeError, match="DataFrame:3: 'n' is missing"):
        opened.predict(frame.assign(n=frame.n.mask(frame.n == 2)))


@pytest.fixture
def left_behind(project, tmp_path, monkeypatch):
    """Lists the files in the store and in the folder for temporary files."""
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(transient, "_LARGEST_IN_MEMORY", 16)
    return lambda: {path for folder in (scratch, project.store) for path in folder.rglob("*") if path.is_file()}


def test_no_table_leaves_a_copy(project, run, web, left_behind):
    frame, opened = pd.DataFrame(TRAINED), pipeline_cli.load_run(run)
    content = frame.to_csv(index=False).encode()
    web.files["new.csv"] = content
    files = [
        *(as_file(frame, suffix) for suffix in ("csv", "parquet", "xlsx", "jsonl")),
        project.write("new.parquet.gz", gzip.compress(frame.to_parquet())),
        f"{project.write('new.tar.gz', tarred({'a.csv': content}, 'gz'))}/a.csv",
        f"{project.write('new.zip', zipped({'a.parquet': frame.to_parquet()}))}/a.parquet",
        f"{web.url}/new.csv",
    ]
    project.load(CSV | {"path": "new.csv"})
    before = left_behind()
    for data in (frame, *files):
        assert opened.predict(data)["prediction"].tolist() == TRAINED["y"]
    with pytest.raises(pipeline_cli.PipeError, match="lacks 'zip'"):
        opened.predict(frame.drop(columns="zip"))
    assert lookup_cache().store.enabled
    for command in ("predict", "evaluate"):
        project.pipe(command, run, files[-1])
    assert left_behind() == before


def test_no_image_leaves_a_copy(project, web, left_behind):
    train = {"target": "label", "epochs": 1, "model": "linear"}
    project.pipe(
        "run", project.spec(project.photos(8), "decode", {"resize": 4}, split=HOLD_OUT, train=train), "--output", "run"
    )
    before, photo = left_behind(), encoded(noise(9, 9))
    web.files["new.png"] = photo
    archive = project.write("new.tgz", tarred({"a/1.png": photo}, "gz"))
    for address in (project.write("new.png", photo), archive, f"{web.url}/new.png"):
        project.pipe("predict", "run", address)
    project.pipe("evaluate", "run", archive)
    assert left_behind() == before
