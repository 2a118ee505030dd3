"""The same records get the same answers, whatever form they had in training and have now."""

import collections
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile
from predictor_kit import cells, near

import pipeline_cli
from pipeline_cli import PipeError
from pipeline_cli.core import limits
from pipeline_cli.modalities.audio.codecs import audio

ROWS = np.arange(40)
DAYS = pd.Series(pd.date_range("2024-01-01", periods=len(ROWS))).where(ROWS % 5 > 0)
FRAME = pd.DataFrame(
    {
        "word": np.array([" x", "y", "z ", " z"])[ROWS % 4],
        "dose": pd.Categorical(np.array([0.1, 0.2, 1.0])[ROWS % 3]),
        "size": np.sin(ROWS).astype(np.float32),
        "day": DAYS,
        "due": DAYS.shift(1),
        "y": np.cos(ROWS),
    }
)
TRAIN = {"target": "y", "epochs": 1, "model": "linear", "features": [*FRAME][:-1]}
DUE = {"dtype": "date", "default": "2024-03-01"}
RECORD = FRAME.iloc[[1]].to_dict("records")[0] | {"due": "2024-01-02"}


def train(folder, spec, data=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIPE_CACHE_DIR", str(folder / "cache"))
        return pipeline_cli.load(spec, data=data).train(output=folder / "run", progress=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("frame"), {"source": {"columns": {"due": DUE}}, "train": TRAIN}, FRAME)


def answers(run, data):
    return run.predict(data)["prediction"].tolist()


def close(values):
    return pytest.approx(values, abs=1e-5)


def test_dates_with_gaps_and_padded_words_are_read_alike_from_any_file(project, run):
    # With its space gone, either z could be meant.
    frame = FRAME[FRAME["word"].str.strip() != "z"]
    expected = close(answers(run, frame.fillna({"due": pd.Timestamp(DUE["default"])})))
    frame.to_csv("new.csv", index=False)
    frame.to_parquet("new.parquet")
    frame.to_json("new.jsonl", orient="records", lines=True, date_format="iso")
    as_text = pd.read_csv("new.csv", dtype=str, keep_default_na=False)
    day_first = frame.assign(day=frame["day"].dt.strftime("%d.%m.%Y"))
    for data in (frame, "new.csv", "new.parquet", "new.jsonl", as_text, day_first):
        assert answers(run, data) == expected
    frame[:1].to_csv("gap.csv", index=False)
    assert cells(run.predict("gap.csv", keep="due"))[0]["due"] is None
    assert answers(run, "gap.csv") == close(answers(run, frame[:1]))
    with pytest.raises(PipeError, match="'soon' in 'day' is not a date"):
        run.predict(RECORD | {"day": "soon"})
    with pytest.raises(PipeError, match="Write it with the year first"):
        run.predict(RECORD | {"day": "1/5/2024"})


def test_a_new_value_is_the_one_category_that_it_is_like(project, run):
    def answer(**values):
        return answers(run, RECORD | values)[0]

    assert answer(word="x") == answer(word=" x") != answer(word="new")
    assert answer(word="y\t") == answer(word="y") != answer(word="new")
    assert answer(word="z") == answer(word="new") != answer(word=" z") != answer(word="z ")
    assert answer(dose=0.1 + 1e-12) == answer(dose=7) != answer(dose=0.1)
    narrow = FRAME.astype({"dose": np.float32})
    narrow.to_parquet("new.parquet")
    for data in (narrow, narrow.to_dict("records"), "new.parquet"):
        assert answers(run, data) == close(answers(run, FRAME))


def test_the_markers_and_defaults_of_a_csv_file_hold_for_every_form(project):
    rows = [f"{['a', 'b', '?'][n % 3]}, {['c', 'd', '?'][n % 3]}, {n % 7 or -99}, {n % 4 or ''}, {n}.5" for n in ROWS]
    (project.root / "data.csv").write_text("\n".join(["p,q,r,s,y", *rows]).replace(", ,", ",,"))
    columns = {"q": {"default": "c"}, "s": {"default": 9}}
    source = {"type": "csv", "path": "data.csv", "missing": ["?", "-99"], "columns": columns}
    run = train(project.root, {"source": source, "train": TRAIN | {"features": [*"pqrs"]}})
    frame, expected = pd.read_csv("data.csv"), near(run.predict("data.csv"))
    assert " d" in frame["q"].tolist()
    frame.to_parquet("new.parquet")
    frame.to_json("new.jsonl", orient="records", lines=True)
    for data in (frame, "new.parquet", "new.jsonl"):
        assert cells(run.predict(data)) == expected
    alone = run._predictor.answer([[record] for record in frame.to_dict("records")])
    assert cells([rows[0] for rows in alone]) == expected


def test_it_takes_the_data_that_load_takes(run):
    records, Row = FRAME.to_dict("records"), collections.namedtuple("Row", [*FRAME])

    class DataSet:
        def __len__(self):
            return len(records)

        def __getitem__(self, index):
            return Row(**records[index % len(records)])

    arrays = {name: column.to_numpy() for name, column in FRAME.items()}
    indexed = FRAME.set_index(["word", "day"])
    for data in (pa.table(FRAME), FRAME.to_dict("list"), dict(FRAME.items()), arrays, DataSet(), indexed):
        assert answers(run, data) == close(answers(run, FRAME))
    with pytest.raises(PipeError, match="'size' has 2"):
        run.predict(arrays | {"size": [1, 2]})


def test_infinity_is_missing_with_a_warning_and_an_overflow_is_refused(project, run, caplog):
    FRAME[:2].assign(size=[0, 1e39]).to_csv("large.csv", index=False)
    FRAME[:2].assign(size=[0, 1e39]).to_parquet("large.parquet")
    for data in ([RECORD, RECORD | {"size": 1e39}], "large.csv", "large.parquet"):
        with pytest.raises(PipeError, match=r"'size'.*float32"):
            run.predict(data)
    FRAME[1:2].assign(size=np.inf, due=RECORD["due"]).to_csv("infinite.csv", index=False)
    for data in (RECORD | {"size": -np.inf}, "infinite.csv"):
        caplog.clear()
        assert answers(run, data) == close(answers(run, RECORD | {"size": None}))
        assert caplog.text.count("'size' is infinite in 1 record") == 1


def test_a_sound_is_held_to_the_limit_at_the_rate_that_it_will_have():
    soundfile.write(file := io.BytesIO(), np.zeros(100), 10, format="WAV")
    with limits.lowered(1000):
        assert len(audio.read(file.getvalue()).samples) == 100
        with pytest.raises(ValueError, match="limit of 1,000 samples"):
            audio.read(file.getvalue(), rate=8000)
    assert len(audio.read(file.getvalue(), rate=8000).samples) == 100
