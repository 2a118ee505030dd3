"""`pipe write`: the spec beside the shards gives the same records, and other tools read them."""

import io
import json
import subprocess
import sys
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from harness import BOARDS, FIXTURES, HOLD_OUT, MASK, PENGUINS, ROOT, SALES, SHAPES, inline, numbers
from PIL import Image

import pipeline_cli
from pipeline_cli.compiler.plan.folds import divide_into_folds

FORMATS = ("parquet", "tfrecord", "webdataset")
RAGGED = """
import numpy as np

def grid(x):
    return np.ones((x % 3, x), np.float32), np.full((x % 2, 4), x, np.int16), np.array([b"a", b""] * x, object)
"""


def write(project, to="parquet", *options, output="out"):
    return project.json("write", "--to", to, "--output", output, *options)


def records(spec, split="train"):
    """In order, with each value's type and shape."""
    loader = pipeline_cli.load(spec).loader(split)
    return [{name: _exact(value) for name, value in record.items()} for record in loader]


def _exact(value):
    value = np.asarray(value, object if isinstance(value, str | bytes) else None)
    return value.dtype.name, value.shape, repr(value.tolist())


def written_spec(project):
    return yaml.safe_load((project.root / "out/pipe.yaml").read_text())


def every_type(project):
    columns = {
        "flag": [True, False, True],
        "small": pa.array([-128, 0, 127], pa.int8()),
        "huge": pa.array([2**64 - 1, 0, 2**63], pa.uint64()),
        "exact": [0.1 + 2**-50, None, float("-inf")],
        "single": pa.array([0.1, float("inf"), None], pa.float32()),
        "text": ["naïve ☃", None, 'a "b"\n'],
        "blob": [b"\xff\x00", b"", b"\x00" * 2000],
        "day": ["2024-03-31 03:00", "1931-01-01 00:00", "2024-10-27 12:00"],
        "pixels": pa.array([[1, 2], [3, 4], [5, 255]], pa.list_(pa.uint8())),
        "tags": [["a", "é"], [], ["c"]],
    }
    pq.write_table(pa.table(columns), project.root / "all.parquet")
    return {"type": "parquet", "path": "all.parquet", "columns": {"day": {"dtype": "date", "timezone": "Europe/Oslo"}}}


@pytest.mark.parametrize("to", FORMATS)
def test_every_type_comes_back_as_it_was(project, to):
    project.write("ragged.py", RAGGED)
    outputs = {
        "grid": {"dtype": "float32", "shape": [None, None]},
        "rows": {"dtype": "int16", "shape": [None, 4]},
        "words": {"dtype": "string", "shape": [None]},
    }
    spec = project.spec(
        every_type(project),
        {"map": {"fields": {"x": "int(flag) * 3 + int(small == 0) * 2 + int(small > 0)", "half": "single"}}},
        {"cast": {"fields": {"half": "float16"}}},
        {"map": {"function": "ragged:grid", "numpy": True, "pure": True, "inputs": ["x"], "outputs": outputs}},
        {"categorize": "text"},
    )
    assert write(project, to, "--shard-size", "2kB")["steps_done"] == ["map", "cast", "map", "categorize"]
    assert records("out/pipe.yaml") == records(spec)
    before, after = (pipeline_cli.load(it)._planner.plan("train").result.schema for it in (spec, "out/pipe.yaml"))
    assert after == before and after.fields["day"].zone == "Europe/Oslo" and after.fields["text"].classes


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize(
    ("source", "steps"),
    [
        ({"type": "coco", "path": str(BOARDS / "coco.json"), "root": str(BOARDS / "images")}, ["decode"]),
        (
            {"type": "files", "path": str(BOARDS / "images"), "beside": {"mask": "../masks/{stem}.png"}},
            ["decode", MASK],
        ),
        (
            {"type": "jsonl", "path": str(BOARDS / "boards.jsonl")},
            [{"decode": {"field": "photo", "root": str(BOARDS)}}],
        ),
    ],
)
def test_boxes_and_masks_still_follow_their_image(project, to, source, steps):
    spec = project.spec(source, {"take": 6}, *steps, {"center_crop": 20}, split=HOLD_OUT)
    write(project, to, "--shard-size", "10kB")
    for split in HOLD_OUT:
        assert records("out/pipe.yaml", split) == records(spec, split)


def test_an_audit_does_not_take_a_masks_bytes_for_its_class(project):
    source = {"type": "files", "path": str(BOARDS / "images"), "beside": {"mask": "../masks/{stem}.png"}}
    project.spec(source, {"take": 8}, "decode", MASK, {"resize": 16}, split=HOLD_OUT, train={"target": "mask"})
    write(project)
    assert "class-absent" not in project.pipe("audit", "out/pipe.yaml").output


def test_the_folder_needs_nothing_else(project):
    project.write(
        "own.py", "from helper import twice\n\ndef add(image, key):\n    return twice(image[0, 0, 0]) + len(key)"
    )
    project.write("helper.py", "def twice(x):\n    return 2 * int(x)")
    call = {"function": "own:add", "numpy": True, "inputs": ["image"], "outputs": {"y": "int64"}}
    spec = project.spec(project.photos(), "decode", {"map": call | {"args": {"key": "KEY"}}})
    spec.write_text(spec.read_text().replace("KEY", '"${API_KEY}"'))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("API_KEY", "hunter2-hunter2")
        expected = records(spec)
        write(project, "webdataset")
        for name in ("photos", "own.py", "helper.py", "out"):
            (project.root / name).rename(project.root / f"moved-{name}")
        assert records("moved-out/pipe.yaml") == expected
    assert not any(b"hunter2" in file.read_bytes() for file in project.root.glob("moved-out/**/*.*") if file.is_file())
    assert project.codes("moved-out/pipe.yaml", "--set", "transforms.map.args.key=a") == []
    assert project.json("lock", "moved-out/pipe.yaml", "--set", "transforms.map.args.key=a")["locked"][0]["files"] == 1


@pytest.mark.parametrize(
    ("steps", "rest", "done"),
    [
        ([{"filter": "year > 2007"}, {"normalize": "year"}, {"batch": 4}], {}, ["filter", "normalize"]),
        # A run must keep what prepares its features, or it would misread new data.
        ([{"filter": "year > 2007"}, {"normalize": "year"}], {"train": {"target": "species"}}, ["filter"]),
        ([{"map": {"fields": {"year": "year - 2000"}}}], {"train": {"target": "species"}}, []),
        ([{"take": {"count": 5, "splits": ["eval"]}}, {"drop": {"fields": "sex", "splits": ["eval"]}}], {}, ["take"]),
        ([{"skip": 3}, {"shard": {"count": 2}}], {}, ["skip"]),
    ],
)
def test_which_steps_are_done(project, steps, rest, done):
    spec = project.spec(PENGUINS, *steps, split=HOLD_OUT, **rest)
    assert write(project)["steps_done"] == done
    assert records("out/pipe.yaml", "validation") == records(spec, "validation")
    assert sorted(map(str, records("out/pipe.yaml"))) == sorted(map(str, records(spec)))


@pytest.mark.parametrize("rest", [{}, {"train": {"target": "label"}}])
def test_records_that_steps_make_are_written(project, rest):
    project.photos(4)
    rows = [{"files": [f"photos/{label}/{n}.png" for n in own], "label": label} for label, *own in ("a02", "b13")]
    project.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    project.write("own.py", "def twice(record):\n    yield from (record | {'copy': n} for n in range(2))")
    steps = [{"explode": "files"}, {"flat_map": "own:twice"}, {"decode": {"field": "files"}}, {"resize": 8}]
    spec = project.spec({"type": "jsonl", "path": "rows.jsonl"}, *steps, **rest)
    expected = sorted(map(str, map(sorted, map(dict.items, records(spec)))))
    assert write(project, "webdataset")["steps_done"] == ["explode", "flat_map"]
    (project.root / "photos").rename(project.root / "gone")
    assert len(expected) == 8 and sorted(map(str, map(sorted, map(dict.items, records("out/pipe.yaml"))))) == expected


def unordered(spec, split="train"):
    return sorted(str(sorted(record.items())) for record in records(spec, split))


def test_a_mix_gives_the_same_records_without_its_files(project):
    photos = project.photos(8)
    project.write("more.csv", "path,label\n" + "".join(f"more/{n}.png,b\n" for n in range(5)))
    for n in range(5):
        project.write(f"more/{n}.png", (project.root / f"photos/{'ab'[n % 2]}/{n}.png").read_bytes())
    sample = [{"shuffle": {"splits": ["train"]}}, {"take": 3}]
    parts = {
        "Own photos": {"source": photos, "weight": 2},
        "own/photos": {"source": {"type": "manifest", "path": "more.csv"}, "transforms": sample, "weight": 2},
        "unseen": {"source": {"type": "manifest", "path": {"test": "unseen.csv"}}, "weight": 0},
    }
    project.write("unseen.csv", "path,label\nunseen.png,a\n")
    project.write("unseen.png", (project.root / "more/0.png").read_bytes())
    mix = {"type": "mix", "parts": parts, "records": 12, "constants": {"site": "x"}}
    spec = project.spec(mix, {"select": ["path", "part", "site"]}, "decode", {"resize": 4}, split=HOLD_OUT)
    expected = {split: unordered(spec, split) for split in ("train", "validation", "test")}
    assert write(project, "webdataset")["steps_done"] == ["own/photos/shuffle", "own/photos/take"]
    for name in ("photos", "more", "unseen.png"):
        (project.root / name).rename(project.root / f"gone-{name}")
    assert {split: unordered("out/pipe.yaml", split) for split in expected} == expected
    assert [len(it) for it in expected.values()] == [12, 3, 1]
    project.spec({"type": "shards", "path": "out"})
    assert "another part of a mix" in project.refusal("count")


def test_parts_of_a_mix_keep_their_own_fields_and_remaining_steps(project):
    project.write("own.py", "def twice(record):\n    yield from ({'x': record['n'] + it} for it in (10, 20))")
    steps = [{"filter": "n > 0"}, {"flat_map": "own:twice"}, {"select": "x"}]
    parts = {
        "a": {"source": numbers(4)},
        "b": {"source": numbers(4)},
        "c": {"source": inline(n=[1, 2]), "transforms": steps},
        "d": {"source": inline(x=[1, 2, 3, 4]), "transforms": [{"map": {"fields": {"x": "x * 100"}}}]},
    }
    spec = project.spec({"type": "mix", "parts": parts}, {"map": {"fields": {"y": "x + 0.5"}}}, train={"target": "y"})
    assert write(project)["steps_done"] == ["c/filter"]
    assert unordered("out/pipe.yaml") == unordered(spec)
    assert pd.read_parquet("out/d-train-00000-of-00001.parquet")["x"].sum() == 10


@pytest.mark.parametrize(("steps", "is_outside"), [(["dedupe", "decode"], False), (["decode", "dedupe"], True)])
def test_a_dedupe_that_remains_still_compares_the_files(project, steps, is_outside):
    source = project.photos(4)
    for n in range(5, 9):
        project.write(f"photos/b/{n}.png", (project.root / "photos/a/0.png").read_bytes())
    spec = project.spec(source, "shuffle", *steps)
    assert ("stay outside" in project.pipe("write", "--to", "parquet", "--output", "out").output) == is_outside
    assert unordered("out/pipe.yaml") == unordered(spec) and len(records(spec)) == 4


def test_writes_are_joined_only_if_their_classes_agree(project):
    for name, pets in (("a", ["cat", "dog"]), ("b", ["dog", "cat"]), ("c", ["dog", "fox"])):
        project.spec(inline(pet=pets), {"categorize": "pet"})
        write(project, output=name)
    a, b, c = ({"type": "shards", "path": name} for name in "abc")
    joined = pipeline_cli.load(project.spec({"type": "concat", "sources": [a, b]}))
    assert joined._planner.schema.fields["pet"].classes == ("cat", "dog")
    project.spec({"type": "concat", "sources": [a, c]})
    assert "stand for other classes" in project.refusal("count")


def test_the_shards_of_several_writes_can_be_mixed(project):
    for to in FORMATS:
        project.spec(numbers(8), split=HOLD_OUT)
        write(project, to, output=to)
    spec = project.spec({"type": "mix", "parts": {to: {"source": {"type": "shards", "path": to}} for to in FORMATS}})
    assert [len(records(spec, split)) for split in HOLD_OUT] == [18, 6]


@pytest.mark.parametrize("body", ["return [{'x': n} for n in range(5)]", "yield from ({'x': n} for n in range(5))"])
def test_a_programs_records_are_written(project, body):
    project.write("own.py", f"def data():\n    {body}")
    project.spec({"type": "python", "function": "own:data"}, {"filter": "x > 1"})
    write(project)
    assert pd.read_parquet("out/train-00000-of-00001.parquet")["x"].tolist() == [2, 3, 4]


def test_windows_and_groups_keep_their_fields(project):
    window = {"window": {"size": 3, "fields": ["sold"], "target": "sold", "group": "shop"}}
    train = {"target": "sold_next", "task": "regression"}
    spec = project.spec(SALES, window, {"take": 30}, split=HOLD_OUT | {"order_by": "day"}, train=train)
    write(project, "tfrecord")
    assert all(records("out/pipe.yaml", split) == records(spec, split) for split in HOLD_OUT)
    project.spec(PENGUINS, split=HOLD_OUT | {"group": "year"}, train={"target": "species"})
    write(project, output="grouped")
    assert "year" not in pipeline_cli.load("grouped/pipe.yaml")._examples.supervision.features


@pytest.mark.parametrize("parts", [{"last": {"validation": 4}}, {"validation": 0.5, "test": 0.5}])
def test_windows_keep_the_order_that_the_split_gave_them(project, parts):
    project.write("t.csv", "t,shop,sold\n" + "".join(f"{t},a,{t * t}\n" for t in reversed(range(12))))
    split = parts | {"order_by": "t", "stratify": "shop"}
    window = {"size": 2, "target": "sold", "look_back": True}
    spec = project.spec({"type": "csv", "path": "t.csv"}, {"window": window}, split=split)
    write(project)
    assert records("out/pipe.yaml", "validation") == records(spec, "validation") != []


def test_folds_still_hold_out_the_last_times(project):
    project.spec(numbers(20), split={"last": {"validation": 3, "test": 2}, "order_by": "x"})
    write(project)
    planner = pipeline_cli.load("out/pipe.yaml")._planner
    folds = [planner.table.columns["x"].take(it["validation"]).tolist() for it in divide_into_folds(planner, 2)]
    assert folds == [[12, 13, 14], [15, 16, 17]] and list(map(len, planner.rows.values())) == [15, 3, 2]


@pytest.mark.parametrize(("split", "done"), [({}, []), ({"group": "x"}, ["flat_map"])])
def test_records_that_one_record_gives_stay_in_one_fold(project, split, done):
    project.write("own.py", "def copies(record):\n    yield from (record | {'copy': n} for n in range(5))")
    source = inline(x=list(range(12)), y=[0.5, 1.5] * 6)
    project.spec(source, {"flat_map": "own:copies"}, split={"train": 1, **split}, train={"target": "y"})
    assert write(project)["steps_done"] == done
    planner = pipeline_cli.load("out/pipe.yaml")._planner
    for fold in divide_into_folds(planner, 3):
        train, validation = (set(planner.table.columns["x"].take(rows)) for rows in fold.values())
        assert validation and not train & validation


def test_a_file_that_two_parts_share_stays_in_one_fold(project):
    source = project.photos(12)
    parts = {"a": {"source": source}, "b": {"source": source, "transforms": [{"skip": 5}]}}
    project.spec({"type": "mix", "parts": parts}, "decode")
    write(project)
    planner = pipeline_cli.load("out/pipe.yaml")._planner
    for fold in divide_into_folds(planner, 3):
        train, validation = (set(planner.table.columns["path"].take(rows)) for rows in fold.values())
        assert validation and not train & validation


def test_photos_that_stay_in_their_shards_can_be_tiled(project):
    for height, width in ((8, 16), (16, 8)):
        project.write("photos/a/0.bmp", b"")
        Image.new("RGB", (width, height)).save("photos/a/0.bmp")
        spec = project.spec({"type": "image_folder", "path": "photos"}, "decode", {"tile": [8, 4]})
        write(project, "webdataset")
        assert unordered("out/pipe.yaml") == unordered(spec) and len(records(spec)) == 4


@pytest.mark.parametrize(
    ("steps", "is_mixed"),
    [(["decode", "shuffle"], True), (["decode"], False), (["decode", {"skip": 1}, "shuffle"], False)],
)
def test_classes_are_mixed_where_no_step_sees_the_order(project, steps, is_mixed):
    project.spec(SHAPES, *steps)
    write(project, "parquet", "--shard-size", "30kB")
    first = pd.read_parquet(min(project.root.glob("out/*.parquet")))
    assert (first["label"].nunique() > 1) == is_mixed


def test_other_tools_read_the_files_own_bytes(project):
    import tensorflow as tf
    import webdataset

    project.spec(project.photos(), {"map": {"fields": {"weight": "0.5"}}}, "decode")
    files = sorted(project.root.glob("photos/*/*"))
    expected = [(file.read_bytes(), file.parent.name, 0.5) for file in files]
    for to in FORMATS:
        assert write(project, to, "--shard-size", "2kB", output=to)["splits"]["train"]["shards"] > 1
    shards = {to: sorted(map(str, project.root.glob(f"{to}/train-*"))) for to in FORMATS}
    frame = pd.concat(map(pd.read_parquet, shards["parquet"]))
    assert list(zip(frame["image"], frame["label"], frame["weight"], strict=True)) == expected
    types = {"image": tf.string, "label": tf.string, "weight": tf.float32}
    features = {name: tf.io.FixedLenFeature((), dtype) for name, dtype in types.items()}
    examples = tf.data.TFRecordDataset([f"tfrecord/{name.rpartition('/')[2]}" for name in shards["tfrecord"]])
    parsed = [tf.io.parse_single_example(example, features) for example in examples]
    assert [(it["image"].numpy(), it["label"].numpy().decode(), it["weight"].numpy()) for it in parsed] == expected
    samples = webdataset.WebDataset(
        [f"webdataset/{it.rpartition('/')[2]}" for it in shards["webdataset"]], shardshuffle=0
    )
    plain = [(it["png"], json.loads(it["json"])) for it in samples]
    assert [(content, it["label"], it["weight"]) for content, it in plain] == expected


def test_other_tools_see_dates_gaps_and_arrays(project):
    project.spec(every_type(project))
    write(project)
    frame = pd.read_parquet("out/train-00000-of-00001.parquet")
    assert frame["day"][0] == pd.Timestamp("2024-03-31 03:00", tz="Europe/Oslo")
    assert frame["text"].isna().tolist() == frame["exact"].isna().tolist() == [False, True, False]
    write(project, "webdataset")
    with tarfile.open("out/train-00000-of-00001.tar") as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    assert json.loads(members["000000001.json"], parse_constant=pytest.fail)["exact"] is None
    assert np.load(io.BytesIO(members["000000002.pixels.npy"])).tolist() == [5, 255]


def test_files_that_no_step_reads_go_in_and_those_that_a_function_opens_do_not(project):
    spec = project.spec(project.photos())
    write(project)
    assert records("out/pipe.yaml") == records(spec)
    assert pd.read_parquet("out/train-00000-of-00001.parquet")["path_bytes"][0].startswith(b"\x89PNG")
    project.write("own.py", "import os\n\ndef size(path):\n    return os.path.getsize(path)")
    project.spec(
        project.photos(), {"map": {"function": "own:size", "numpy": True, "inputs": "path", "outputs": {"n": "int64"}}}
    )
    assert "'path' stay outside" in project.pipe("write", "--to", "parquet", "--output", "out").output
    assert records("out/pipe.yaml") == records(spec)


def test_what_a_format_cannot_hold_is_refused_by_name(project):
    project.spec(inline(Pair=[[1, 2]], pair=[[3, 4]]))
    assert "'pair' cannot be written" in project.refusal("write", "--to", "webdataset", "--output", "out")
    assert not (project.root / "out").exists()
    project.write("own.py", "def raw(x):\n    return bytes([x + 126])")
    call = {"function": "own:raw", "numpy": True, "pure": True, "inputs": "x", "outputs": {"raw": "string"}}
    spec = project.spec(numbers(3), {"map": call})
    assert "record 3: 'raw' is not UTF-8" in project.refusal("write", "--to", "parquet", "--output", "out")
    write(project, "webdataset")
    assert [it["raw"] for it in records("out/pipe.yaml")] == [it["raw"] for it in records(spec)]
    assert "needs a unit" in project.pipe("write", "--to=parquet", "--output=o", "--shard-size=256", status=2).output
    assert "should be a size" in project.pipe("write", "--to=parquet", "--output=o", "--shard-size=0", status=2).output


def test_an_empty_split_stays_a_split(project):
    project.spec(numbers(8), {"filter": {"where": "x < 0", "splits": ["eval"]}}, split=HOLD_OUT)
    for to in FORMATS:
        write(project, to)
        assert project.json("count", "out/pipe.yaml")["splits"]["validation"]["records"] == 0
        assert len(records("out/pipe.yaml")) == 6


@pytest.mark.parametrize("to", FORMATS)
def test_a_missing_or_damaged_shard_is_an_error_even_with_skip(project, to):
    project.spec(numbers(300), on_error="skip")
    write(project, to, "--shard-size", "1kB" if to == "parquet" else "8kB")
    shard = sorted(project.root.glob("out/train-*"))[1]
    content = shard.read_bytes()
    for damaged, message in ((b"\xff" * 40 + content[40:], "train-00001"), (content[:-9], "was written with")):
        shard.write_bytes(damaged)
        assert message in project.refusal("count", "out/pipe.yaml")
    shard.unlink()
    assert "this shard is missing" in project.refusal("count", "out/pipe.yaml")


def test_an_undecodable_file_is_named_as_it_was(project):
    project.spec(project.photos(), "decode")
    project.write("photos/a/2.png", b"no picture")
    write(project, "tfrecord")
    with pytest.raises(pipeline_cli.PipeError, match=r"train-00000-of-00001\.tfrecord:2: .*a/2\.png"):
        records("out/pipe.yaml")


@pytest.mark.parametrize("to", FORMATS)
def test_shards_of_the_first_version_are_read(project, to):
    first, second = records(FIXTURES / "shards1" / to / "pipe.yaml")
    assert first["data"] == ("uint8", (3,), "[1, 2, 3]") and second["label"][2] == "1"
    assert second["scores"] == ("float32", (2,), "[0.5, 2.0]") and second["weight"][2] == "nan"


def test_it_does_not_import_tensorflow(project):
    script = (
        "import sys; from pipeline_cli.cli import app;"
        f"app(['write', r'{ROOT}/configs/shapes.yaml', '--to=tfrecord', '--output=out'], standalone_mode=False);"
        "sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert written_spec(project)["train"] == {"target": "label", "epochs": 8}
