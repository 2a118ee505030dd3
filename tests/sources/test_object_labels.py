"""What a program's data says of its own fields must survive `supervised=True`."""

import sys
import types

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pipeline_cli

NAMES = ["neg", "mid", "pos"]
CLASS_LABEL = {"_type": "ClassLabel", "names": NAMES}


class Dataset:
    """As much of a Hugging Face data set as pipe uses."""

    def __init__(self, columns, label=CLASS_LABEL, form=None):
        self.data, self.format = pa.table(columns), {"type": form}
        self.column_names, self.features = self.data.column_names, types.SimpleNamespace(to_dict=lambda: {"y": label})

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return self.data[index] if self.format["type"] == "arrow" else self.data.slice(index, 1).to_pylist()[0]

    def select_columns(self, names):
        return Dataset(self.data.select(names))

    def with_format(self, form):
        return Dataset(self.data, form=form)


class Photos:
    def __init__(self, labels, names=NAMES):
        self.labels, self.class_to_idx = labels, {name: number for number, name in enumerate(names)}

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return np.full(2, index / 2), self.labels[index]


@pytest.fixture(autouse=True)
def hugging_face(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", types.SimpleNamespace(Dataset=Dataset))


def load(data, *steps, source=None, **train):
    spec = {"transforms": steps, "train": {"target": "y", **train}}
    return pipeline_cli.load(spec | ({"source": source} if source else {}), data=data)


def batch(pipeline, split="train"):
    return next(iter(pipeline.loader(split, supervised=True)))


def labelled(labels, label=CLASS_LABEL):
    return Dataset({"x": np.arange(len(labels)) / 2, "y": labels}, label)


@pytest.mark.parametrize("form", [dict, Dataset])
def test_token_ids_and_masks_pass_unchanged(form):
    tokenised = {
        "input_ids": [[101, 2000 + n, 102, 0] for n in range(4)],
        "attention_mask": [[1.0, 1.0, 1.0, 0.0]] * 4,
        "segments": [[0, 0, 1, 1]] * 4,
    }
    features, _ = batch(load(form({**tokenised, "bids": [[1, 1], [3, 3]] * 2, "y": [0, 1] * 2}), task="classification"))
    assert {name: features[name].tolist() for name in tokenised} == tokenised and features["input_ids"].dtype == "int64"
    assert features["bids"].tolist() == [[-1, -1], [1, 1]] * 2


def test_a_class_label_keeps_its_indices_and_names(caplog):
    data = {"train": labelled([2, 0, -1, 2]), "val": labelled([1, None]), "test": labelled([-1, -1])}
    pipeline = load(data)
    assert [batch(pipeline, split)[1].tolist() for split in pipeline.splits] == [[2, 0, -1, 2], [1, -1], [-1, -1]]
    assert pipeline.classes() == NAMES
    assert """data["train"]: 'y' is -1""" in caplog.text and 'data["test"]' not in caplog.text
    assert batch(load(data, {"filter": "y >= 0"}))[1].tolist() == [2, 0, 2]
    assert batch(load(data, classes=NAMES[::-1]))[1].tolist() == [0, 2, -1, 0]
    one_hot = load(data, {"categorize": {"fields": ["y"], "one_hot": True}})
    assert next(iter(one_hot.loader()))["y"].tolist() == [0, 0, 1]


def test_lists_of_class_labels_are_tags_or_a_class_for_each_token():
    data = labelled([[2, 0], [0, 0]], {"_type": "List", "feature": CLASS_LABEL})
    for task, expected in [("multilabel", [[1, 0, 1], [1, 0, 0]]), (None, [[2, 0], [0, 0]])]:
        pipeline = load(data, task=task)
        assert batch(pipeline)[1].tolist() == expected and pipeline.classes() == NAMES
    assert batch(load(data, task="multilabel", classes=["pos", "neg"]))[1].tolist() == [[1, 1], [0, 1]]


def test_torchvisions_labels_keep_their_numbers():
    source = {"names": ["x", "y"]}
    pipeline = load({"train": Photos([2, 0, 2]), "test": Photos([1])}, source=source)
    assert [batch(pipeline, split)[1].tolist() for split in pipeline.splits] == [[2, 0, 2], [1]]
    assert pipeline.classes() == NAMES
    with pytest.raises(pipeline_cli.PipeError, match="numbers the classes neg, pos here, but neg, mid, pos"):
        load({"train": Photos([2, 0]), "test": Photos([1], ["neg", "pos"])}, source=source)


@pytest.mark.parametrize("form", [pd.DataFrame, dict, lambda columns: pa.table(pd.DataFrame(columns))])
def test_a_category_of_numbers_is_no_amount(form):
    pipeline = load(form({"sky": pd.Categorical([30, 10, None, 30]), "y": pd.Categorical([5, 7, 7, 5])}))
    features, target = batch(pipeline)
    assert (features["sky"].tolist(), target.tolist(), pipeline.classes()) == ([1, 0, 2, 1], [0, 1, 1, 0], [5, 7])


def test_bins_are_categories():
    features, _ = batch(load(pd.DataFrame({"age": pd.cut([5, 50, 7], [0, 9, 99]), "y": 1.0})))
    assert features["age"].tolist() == [0, 1, 0]


@pytest.mark.parametrize("gap_in", [None, "train", "test"])
def test_a_date_is_left_out_aloud_with_or_without_gaps(caplog, gap_in):
    def frame(split):
        days = pd.to_datetime(["1970-01-02", None if split == gap_in else "1970-01-02"])
        return pd.DataFrame({"day": days, "x": [0.5, 1.5], "y": [1.0, 2.0]})

    data = {split: frame(split) for split in ("train", "test")}
    assert list(batch(load(data))[0]) == ["x"] and "'day' is left out" in caplog.text
    if gap_in:
        np.testing.assert_equal([row["day"] for row in load(data).loader(gap_in)], [86400, np.nan])
        weekday = {"map": {"fields": {"w": "weekday(day)"}}}
        with pytest.raises(pipeline_cli.PipeError, match="needs a date"):
            load(data, weekday)
        filled = load(data, weekday, source={"columns": {"day": {"dtype": "date", "default": "1970-01-05"}}})
        assert [row["w"] for row in filled.loader(gap_in)] == [4, 0]


@pytest.mark.parametrize("labels", [[3, 1, 2], ["c", "a", "b"]])
@pytest.mark.parametrize("form", [dict, lambda columns: Dataset(columns, {"_type": "Value"})])
def test_a_column_of_single_classes_is_indexed(form, labels):
    pipeline = load(form({"x": [0.5, 1.5, 2.5], "y": [[it] for it in labels]}), task="classification")
    assert batch(pipeline)[1].tolist() == [2, 0, 1] and pipeline.classes() == sorted(labels)


def test_a_wider_target_has_no_known_classes():
    with pytest.raises(pipeline_cli.PipeError, match="not one class per record"):
        load({"x": [0.5, 1.5], "y": np.eye(2)}, task="classification").classes()
