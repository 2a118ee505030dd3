import json

import numpy as np
import pytest
from harness import check, column, encoded, noise, read_csv, tarred
from source_kit import read, values

import pipeline_cli

SHARDS = {"type": "webdataset", "path": "shards"}


def members(numbers):
    found = {}
    for n in numbers:
        metadata = json.dumps({"w": n / 2, "at": {"x": n}, "cls": "other"}).encode()
        own = {"png": encoded(noise(6, 6, seed=n)), "cls": b"%d\n" % (n % 2), "txt": b"00%d" % n, "json": metadata}
        found |= {f"./v1.0/{n:03}.{suffix}": content for suffix, content in own.items()}
    return found


@pytest.fixture
def shards(project):
    project.write("shards/0.tar", tarred(members(range(10)) | {"v1.0/._000.png": b"", "README": b""}))
    project.write("shards/1.tar.gz", tarred(members(range(10, 24)), "gz"))
    return SHARDS


def test_each_suffix_is_a_field_and_a_shuffle_crosses_shards(project, shards):
    pipeline = project.load(shards, {"decode": {"field": "png"}}, {"drop": ["png"]}, "shuffle")
    found = check(pipeline)
    order = [int(record["at.x"]) for record in found]
    assert pipeline.count().exact and sorted(order) == list(range(24)) and min(order[:8]) < 10 <= max(order[:8])
    for n, record in zip(order, found, strict=True):
        expected = {"cls": n % 2, "txt": b"00%d" % n, "w": n / 2, "at.x": n, "json.cls": b"other"}
        np.testing.assert_equal(record, expected | {"image": noise(6, 6, seed=n)})


def test_images_stay_in_their_shard(project):
    project.write("shards/0.tar", tarred({f"{n}.bin": bytes([n]) * 10**5 for n in range(20)}))
    assert values(SHARDS)["bin"] == [chr(n) * 10**5 for n in range(20)]
    assert sum(file.stat().st_size for file in project.store.rglob("*")) < 10**5


def test_records_may_lack_a_suffix_or_have_its_members_apart(project):
    project.write("shards/0.tar", tarred({"a.jpg": b"A", "b.jpg": b"B", "a.cls": b"1", "b.cls": b"2"}))
    project.write("shards/1.tar", tarred({"c.PNG": b"C", "c.cls": b"3", "c.seg.png": b"S"}))
    project.write("shards/2.tar", tarred({"d.cls": b"4"}))
    expected = {"jpg": ["A", "B", "", ""], "cls": [1, 2, 3, 4], "png": ["", "", "C", ""], "seg.png": ["", "", "S", ""]}
    assert values(SHARDS) == expected
    assert values(SHARDS | {"merge": {"photo": ["jpg", "png"]}})["photo"] == ["A", "B", "C", ""]


def test_a_fault_names_its_shard_and_its_record(project, shards):
    project.write("shards/2.tar", tarred(members([30]) | {"31.cls": b"cat", "32.json": b"{"}))
    faults = read(shards, tolerant=True).faults
    assert [(it.line, it.message[:9]) for it in faults] == [
        (2, "'31.cls' "),
        (3, "'32.json'"),
    ]
    project.write("shards/2.tar", tarred(members([30]) | {"v1.0/031.png": b"damaged"}))
    message = project.refusal("run", project.spec(shards, {"decode": {"field": "png"}}))
    assert "2.tar:2" in message and "'v1.0/031'" in message
    whole = tarred(members(range(30, 34)))
    project.write("shards/2.tar", whole[: whole.index(b"0033")])
    assert "cut short" in project.fault(shards).message
    assert values(shards, tolerant=True)["at.x"][24:] == [30, 31, 32]


def test_init_trains_on_shards_and_the_run_predicts_shards_or_images(project, shards):
    project.pipe("init", "shards")
    assert set(column(pipeline_cli.load("pipe.yaml").dataset(), "cls")) == {0, 1}
    project.pipe("run", "--output", "run", "--set", "train.epochs=1", "--set", "train.model=linear")
    project.pipe("predict", "run", "shards/0.tar", "--output", "a.csv")
    project.pipe("predict", "run", project.image("new/3.png", noise(6, 6, seed=3)).parent, "--output", "b.csv")
    [alone], among = read_csv("b.csv"), read_csv("a.csv")
    assert float(alone["probability"]) == pytest.approx(float(among[3]["probability"]), abs=1e-4)
