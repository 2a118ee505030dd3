"""A folder whose files or subfolders name splits is never read as one."""

import io
import re

import numpy as np
import pandas as pd
import pytest
import yaml
from harness import zipped
from source_kit import read, values

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field

TYPES = {"csv": "csv", "parquet": "parquet", "jsonl": "jsonl", "npy": "numpy", "jpg": "files"}


def write(project, names):
    """Each file has one record, whose `x` is the file's number."""
    for number, name in enumerate(names):
        frame, suffix = pd.DataFrame({"x": [number]}), name.rpartition(".")[2]
        np.save(array := io.BytesIO(), [number])
        content = {"parquet": frame.to_parquet(), "jsonl": f'{{"x": {number}}}', "npy": array.getvalue()}
        project.write(f"d/{name}", content.get(suffix, frame.to_csv(index=False)))
    return {"type": TYPES[suffix], "path": "d"} | ({"field": "x"} if suffix == "npy" else {})


def shards(split, count):
    return [f"data/{split}-{number:05}-of-{count:05}.parquet" for number in range(count)]


@pytest.mark.parametrize(
    "splits",
    [
        {"train": shards("train", 5), "test": shards("test", 1)},
        {"train": ["train/a.csv"], "validation": ["val/a.csv"], "test": ["Test/deep/a.csv"]},
        {"train": ["split=train/0.parquet"], "test": ["split=test/0.parquet"]},
        {split: [f"year={year}/split={split}/0.parquet" for year in range(5)] for split in ("train", "test")},
        {"train": ["X_train.npy"], "test": ["X_test.npy"]},
        {"train": ["ab-test-train.jsonl"], "validation": ["ab-test-dev.jsonl"]},
        {"train": ["ab_test/trainV2.csv"], "test": ["ab_test/test_final.csv"]},
        {"train": ["adult.csv"], "test": ["adult_test.csv"]},
        {"train": ["2023.csv", "2024.csv"], "test": ["holdout.csv"]},
        {"validation": ["validation.csv"], "test": ["test.csv"]},
        {"train": ["seg_train/cat/1.jpg"], "test": ["seg_test/cat/1.jpg"]},
        {"train": ["cat/train/1.jpg", "dog/train/1.jpg"], "validation": ["cat/val/1.jpg"]},
        {"train": [f"train_{number}.jpg" for number in range(12)], "test": ["test_1.jpg"]},
    ],
    ids=lambda splits: next(iter(splits.values()))[0],
)
def test_the_error_gives_a_mapping_that_keeps_the_splits_apart(project, splits):
    names = [name for group in splits.values() for name in group]
    source = write(project, names)
    fault = project.fault(source)
    assert fault.code == "pooled-splits" and len(fault.hint) < 200
    table = read(source | yaml.safe_load(re.search("`(path: .*?)`", fault.hint)[1]))
    found = [str(table.value("path", row))[2:] if "path" in table.fields else names[table.value("x", row)]
             for row in range(table.length)]  # fmt: skip
    assert {split: [found[row].split("/d/")[-1] for row in rows] for split, rows in table.splits.items()} == splits


@pytest.mark.parametrize(
    "names",
    [
        ["contest.csv", "latest.csv", "restraint.csv", "interval.csv"],
        shards("train", 3),
        shards("test", 2),
        ["blood_test_2023.csv", "urine_test_2023.csv", "vitals.csv"],
        ["valid.csv", "invalid.csv"],
        ["env=dev/0.parquet", "env=test/0.parquet", "env=prod/0.parquet"],
        ["bus/1.jpg", "train/1.jpg", "car/1.jpg"],
        ["bullet_train/bullet_train_1.jpg", "test_tube/test_tube_1.jpg"],
        ["train_1.jpg", "test.jpg", "bus_1.jpg", "bus_2.jpg", "car_1.jpg"],
    ],
    ids=lambda names: names[0],
)
def test_other_names_raise_no_alarm(project, names):
    assert read(write(project, names)).length == len(names)


def test_pooling_that_is_meant(project):
    source = write(project, ["test.csv", "train.csv"])
    for meant in ({"path": "d/*.csv"}, {"path": ["d/test.csv", "d/train.csv"]}, {"pool_splits": True}):
        assert values(source | meant) == {"x": [0, 1]}
    assert values(source, expected={"x": Field("int64")}) == {"x": [0, 1]}


def test_a_folder_is_checked_wherever_it_is_named(project):
    source = write(project, ["test.csv", "train.csv"])
    project.write("d.zip", zipped({"set/train.csv": "x\n1\n", "set/test.csv": "x\n2\n"}))
    joined = {"type": "concat", "sources": [source, source]}
    for pooling in (source | {"path": "d.zip"}, source | {"path": {"train": "d"}}, joined):
        with pytest.raises(SpecError) as raised:
            read(pooling)
        assert raised.value.code == "pooled-splits"


@pytest.mark.parametrize("pattern", ["split={}/0.parquet", "{}_2024/0.parquet"])
def test_init_writes_the_mapping(project, pattern):
    for split, size in (("train", 6), ("test", 3)):
        project.write(f"d/{pattern.format(split)}", pd.DataFrame({"x": range(size)}).to_parquet())
    project.pipe("init", "d")
    assert list(project.json("inspect")["schema"]) == ["x"]
    counts = project.json("count")["splits"]
    assert {split: count["records"] for split, count in counts.items()} == {"train": 6, "test": 3}
