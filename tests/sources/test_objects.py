import datetime
import json
import logging
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from harness import check, encoded, noise
from PIL import Image

import pipeline_cli


class Records:
    def __init__(self, length, make):
        self.length, self.make, self.reads = length, make, []

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.reads.append(index)
        return self.make(index)


def lazily(records):
    return Records(len(records), records.__getitem__)


def load(data, *steps, **rest):
    return pipeline_cli.load({"transforms": steps, **rest}, data=data)


def given(pipeline, split="train"):
    """Each element's fields in order, with their types."""
    return [
        [(name, it) if isinstance(it, bytes) else (name, it.dtype.name, repr(it.tolist())) for name, it in row.items()]
        for row in pipeline.loader(split)
    ]


def values(pipeline, name, split="train"):
    return [np.asarray(row[name], object).tolist() for row in pipeline.loader(split)]


def error(data, *steps, **rest):
    with pytest.raises(pipeline_cli.PipeError) as raised:
        list(load(data, *steps, **rest).loader())
    return str(raised.value)


ROWS = [
    {
        "n": n,
        "share": n / 4,
        "gaps": n if n % 2 else None,
        "city": "abc"[n % 3],
        "flag": [True, False, None][n % 3],
        "ids": list(range(n % 4)),
        "meta": {"size": n * 2},
        "messages": [{"role": "user", "content": f"é{n}"}] * (1 + n % 2),
    }
    for n in range(30)
]
STEPS = [{"filter": "n != 4"}, {"normalize": "share"}, {"categorize": "city"}, "shuffle"]
SPLIT = {"train": 0.7, "test": 0.3, "stratify": "city"}


@pytest.mark.parametrize("form", [list, lazily, lambda rows: {key: [it[key] for it in rows] for key in rows[0]}])
def test_records_give_what_their_json_lines_give(project, form):
    project.write("t.jsonl", "\n".join(map(json.dumps, ROWS)))
    expected = project.load({"type": "jsonl", "path": "t.jsonl"}, *STEPS, split=SPLIT)
    pipeline = load(form(ROWS), *STEPS, split=SPLIT)
    for split in ("train", "test"):
        assert given(pipeline, split) == given(expected, split) and pipeline.count(split) == expected.count(split)


@pytest.mark.parametrize("form", [lambda frame: frame, pa.table, lambda frame: pa.table(frame).to_reader()])
def test_a_table_gives_what_its_parquet_file_gives(project, form):
    frame = pd.DataFrame(ROWS).astype({"gaps": "Int32", "city": "category", "flag": "boolean", "n": "int16[pyarrow]"})
    frame = frame.set_axis([f"r{n % 7}" for n in range(30)]).assign(wait=pd.to_timedelta(np.arange(30), "min"))
    frame = frame.set_index(pd.Index(range(90, 0, -3), name="id").astype("uint8"), append=True)
    frame.to_parquet("t.parquet")
    expected = project.load({"type": "parquet", "path": "t.parquet"}, *STEPS, split=SPLIT)
    assert given(load(form(frame), *STEPS, split=SPLIT)) == given(expected)


def test_categories_as_polars_gives_them(project):
    column = pa.DictionaryArray.from_arrays([1, None, 0], pa.array(["a", "b"], pa.string_view()))
    assert values(load(pa.table({"c": column})), "c") == [b"b", b"", b"a"]


def test_dates_keep_their_zones_and_text_can_be_declared_a_date(project):
    late = pd.Timestamp("2024-03-01 23:30", tz="America/New_York")
    frame = pd.DataFrame({"at": [late], "day": [datetime.date(2024, 3, 2)], "text": "2024-03-03", "gap": pd.NaT})
    step = {"map": {"fields": {"h": "hour(at)", "days": "day(day) * 10 + day(text)"}}}
    for data in (frame, frame.to_dict("records")):
        [row] = load(data, step, source={"columns": {"text": "date"}}).loader()
        assert (row["at"], row["h"], row["days"]) == (late.timestamp(), 23, 23)


def test_odd_columns_of_a_frame(project, caplog):
    cells = [np.ones((n, 2), np.float16) for n in (1, 2)]
    frame = pd.DataFrame({0: [1, "x"], ("a", "b"): cells, "path": [Path("p"), None], "__key__": [5, 5], "o": 1j})
    first, second = load(frame).loader()
    assert list(first) == ["0", "a.b", "path"] and (first["0"], second["path"]) == (b"1", b"")
    assert first["path"] == bytes(project.root / "p") and "mixed-column" in caplog.text
    np.testing.assert_array_equal(second["a.b"], cells[1], strict=True)
    assert "two columns are named 'a'" in error(pd.DataFrame([[1, 2]], columns=["a", "a"]))


def test_a_large_array_is_read_where_it_lies_and_never_stored(project):
    images = np.lib.format.open_memmap("images.npy", "w+", np.uint8, (8, 256, 256, 3))
    pipeline = load({"image": images, "train": range(8)}, {"resize": 4}, {"cache": "disk"}, runtime={"store": True})
    for level in (7, 9):
        images[:] = level
        assert np.unique(values(pipeline, "image")).tolist() == [level]
    assert not project.store.exists()


def test_tensors_and_tuples(project):
    torch = pytest.importorskip("torch")
    x, y = torch.rand(5, 2, 3, requires_grad=True), torch.arange(5, dtype=torch.int32)
    dataset = torch.utils.data.TensorDataset(x, y)
    for pipeline in (load({"x": x, "y": y}, {"batch": 5}), load(dataset, {"batch": 5}, source={"names": ["x", "y"]})):
        [batch] = pipeline.loader(framework="torch")
        torch.testing.assert_close(batch, {"x": x, "y": y})
    assert "data[0]: a record should be a dict" in error(dataset) and '"names"' in error(dataset)


@pytest.mark.parametrize("form", [list, lazily])
def test_images_bytes_and_paths_give_what_their_files_give(project, form):
    pixels = [noise(9, 7), noise(8, 8, 4), noise(5, 6)[..., 0]]
    paths = [project.image(f"{number}.png", it) for number, it in enumerate(pixels)]
    steps = [{"resize": 4}, {"select": "image"}, {"batch": 3}]
    expected = given(project.load({"type": "files", "path": "*.png"}, "decode", *steps))
    assert given(load(form([{"image": Image.open(it)} for it in paths]), *steps)) == expected
    assert given(load(form([{"path": it} for it in paths]), "decode", *steps)) == expected
    assert given(load(form([{"path": encoded(it)} for it in pixels]), "decode", *steps)) == expected


def test_the_store_takes_only_what_comes_from_files_and_never_mixes_data_up(project):
    images = np.stack([noise(8, 8), noise(8, 8, seed=1)])
    list(load({"image": images}, {"resize": 4}).loader())
    assert not project.store.exists()
    for number, image in enumerate(images):
        np.testing.assert_equal(
            values(load({"path": [encoded(image)]}, "decode", runtime={"store": True}), "image"), image[None]
        )
        assert len(list(project.store.iterdir())) == number + 1
    list(load({"path": [project.image("a.png")]}, "decode").loader())
    assert len(list(project.store.iterdir())) == 3


def test_a_data_set_is_read_lazily_and_once_for_all_fields(project):
    project.image("a.png")
    data = Records(1000, lambda n: {"x": n, "y": np.full(2, n), "path": "a.png"})
    pipeline = load(data, "decode", {"skip": 500}, {"take": 3}, {"batch": 3})
    loader = pipeline.loader()
    assert len(loader) == 1 and len(data.reads) <= 8
    data.reads.clear()
    assert [batch["x"].tolist() for batch in loader] == [sorted(data.reads)] == [[500, 501, 502]]
    data.reads.clear()
    load(data, {"normalize": "x"}, {"categorize": "path"}, split={"train": 0.5, "test": 0.5, "key": "x"})
    assert len(data.reads) <= 1008


def test_random_records_are_not_frozen(project, caplog):
    random = np.random.default_rng(0)
    data = Records(4, lambda n: {"image": random.integers(0, 255, (8, 8, 3), np.uint8), "x": random.random()})
    pipeline = load(data, {"resize": 4}, {"normalize": "x"}, runtime={"store": True})
    assert values(pipeline, "image") != values(pipeline, "image") and not project.store.exists()
    assert caplog.text.count("go by the first reading") == 1


def test_threads_take_turns_unless_the_spec_allows_more(project, monkeypatch):
    monkeypatch.setenv("PIPE_THREADS", "4")
    buffer, both_here = np.zeros(3), threading.Barrier(2)

    def in_one_buffer(index):
        buffer[:] = index
        time.sleep(1e-3)
        return {"x": buffer}

    assert values(load(Records(40, in_one_buffer)), "x") == [[n] * 3 for n in range(40)]

    def in_pairs(index):
        if index in (3, 5):
            both_here.wait(20)
        return {"x": index}

    assert values(load(Records(100, in_pairs), source={"thread_safe": True}), "x") == list(range(100))


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero ("),
        (lambda: {"x": 0.5, "v": [1, 2]}, "'x' has 0.5 here, which int64 cannot hold"),
        (lambda: {"x": "3", "v": [1, 2]}, "'x' is '3' here, not int64"),
        (lambda: {"v": [1, 2]}, "'x' is missing here"),
        (lambda: {"x": 1, "v": [1]}, "'v' has the shape [1] here, not [2]"),
        (lambda: None, "a record should be a dict"),
    ],
)
def test_a_bad_record_is_named_or_skipped(project, bad, words):
    data = Records(100, lambda n: bad() if n == 7 else {"x": n, "v": [1, 2]})
    for steps in ([], [{"normalize": "x"}]):
        message = error(data, *steps)
        assert message.startswith("data[7]: ") and words in message
        assert "Zero" not in words or "test_objects.py, line" in message
    sound = np.delete(np.arange(100), 7)
    found = values(load(data, {"normalize": "x"}, on_error="skip"), "x")
    np.testing.assert_allclose(found, (sound - sound.mean()) / sound.std(), atol=1e-5)


def test_what_a_sample_misses_can_be_declared(project, caplog):
    data = Records(100, lambda n: {"x": 0.5, "v": [1], "rare": "a"} if n == 7 else {"x": n, "v": [1, 2]})
    columns = {"x": "float32", "v": {"shape": [None]}}
    assert given(load(data, source={"columns": columns}))[7] == [("x", "float32", "0.5"), ("v", "int64", "[1]")]
    assert "data[7]: 'rare' is left out" in caplog.text
    assert values(load(data, source={"columns": {**columns, "rare": "string"}}), "rare")[6:8] == [b"", b"a"]


def test_a_bad_record_in_a_list(project):
    rows = [{"v": [1]}, {"v": [2]}, {"v": 3}, "text"]
    assert [line[:8] for line in error(rows).splitlines()] == ["data[2]:", "data[3]:"]
    columns = {"v": [[1], 3, [2]], "n": np.arange(3)}
    assert values(load(columns, on_error="skip", max_errors=1), "n") == [0, 2]


@pytest.mark.parametrize("form", [list, lazily, pd.DataFrame])
def test_a_mapping_gives_the_splits(project, form, caplog):
    train, test = [{"x": 1, "v": [1, 2], "s": "a"}] * 3, [{"x": 0.5, "v": [3], "s": None}]
    pipeline = load({"val": form(test), "train": form(train)})
    assert pipeline.splits == ("train", "validation") and values(pipeline, "v") == [[1, 2]] * 3
    assert [values(pipeline, name, "validation") for name in "xvs"] == [[0.5], [[3]], [b""]]
    message = error({"train": form(train), "test": form([{"x": "a", "v": [1], "s": "b"}])})
    assert """'x' is string in data["test"], but int64 in data["train"]""" in message
    message = error({"train": form(train), "test": form([{"x": 1, "v": [1]}])})
    assert """data["train"] has 's', but data["test"] does not""" in message
    assert load({"train": form(train), "extra": form([{"other": 1}])}).splits == ("train",)
    assert "'extra' is not a split, and is left out" in caplog.text
    assert "'extra' is not a split" in error({"extra": lazily(train)})


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([], "no records"),
        (pd.DataFrame({"x": []}), "no records"),
        (iter([{"x": 1}]), "make a list of a stream"),
        ("t.csv", "named under `source`"),
        (np.zeros((2, 2)), "Give an array a name"),
        ((np.zeros((2, 2)), [0, 1]), "holds arrays with no names"),
        ({"train": (pd.DataFrame({"x": [1]}), pd.Series([0]))}, 'data["train"]: this tuple holds arrays'),
        ({"x": 1}, "data=[record]"),
        ({"x": [1], "y": np.zeros(2)}, "'y' has 2 values, but 'x' has 1"),
        ([{"x": 1}, {"x": object()}], "data[1]: 'x' cannot be read"),
    ],
)
def test_what_is_no_data_is_refused(project, data, words):
    assert words in error(data)


def test_data_replaces_a_files_source(project, caplog):
    caplog.set_level(logging.INFO, "pipeline_cli")
    project.write("pipe.yaml", "source: {type: csv, path: '${NOT_SET}'}\ntransforms: [batch: 2]\n")
    assert values(pipeline_cli.load(data={"x": [1, 2]}), "x") == [[1, 2]] and "in the place of" in caplog.text


@pytest.mark.parametrize("form", [list, lazily])
def test_supervision_datasets_and_states_are_as_for_a_file(project, form):
    rows = [{key: row[key] for key in ("n", "share", "gaps", "city")} for row in ROWS]
    project.write("t.jsonl", "\n".join(map(json.dumps, rows)))
    steps, rest = ["shuffle", {"batch": 4}], {"train": {"target": "city"}, "split": SPLIT}
    expected, pipeline = (
        project.load({"type": "jsonl", "path": "t.jsonl"}, *steps, **rest),
        load(form(rows), *steps, **rest),
    )
    check(pipeline)
    assert pipeline.classes() == ["a", "b", "c"]
    loader, resumed = pipeline.loader(supervised=True), load(form(rows), *steps, **rest).loader(supervised=True)
    first = next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    np.testing.assert_equal([first, *resumed], list(expected.loader(supervised=True)))
