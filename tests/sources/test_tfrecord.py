import json
import zlib

import numpy as np
import pytest
import tensorflow as tf
from harness import column, encoded, noise
from hypothesis import example, given, settings
from hypothesis import strategies as st
from source_kit import everything

import pipeline_cli
from pipeline_cli.core import limits
from pipeline_cli.sources.tfrecord import tabulating, wire

TFRECORD = {"type": "tfrecord", "path": "*.tfrecord*"}


def feature(items):
    kinds = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
    return tf.train.Feature(**({kinds[type(items[0])]: {"value": items}} if items else {}))


def write_messages(path, messages):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for message in messages:
            writer.write(message.SerializeToString())
    return path.read_bytes()


def features(values):
    return {"feature": {name: feature(items) for name, items in values.items()}}


def write_examples(path, examples):
    return write_messages(path, (tf.train.Example(features=features(values)) for values in examples))


def test_tfrecord_features_are_read_from_the_records(project):
    picture = tf.io.encode_png(noise(32, 32)).numpy()
    examples = [{"n": [n], "xy": [0.5, 1.5], "ids": [1] * (n + 1), "word": [b"w"], "png": [picture]} for n in range(3)]
    content = write_examples(project.root / "a.tfrecord", examples)
    write_examples(project.root / "b.tfrecord", examples[::-1])
    found = project.records(TFRECORD, {"decode": {"field": "png"}})
    assert [record["n"] for record in found] == [0, 1, 2, 2, 1, 0]
    np.testing.assert_equal(
        found[3] | {"png": 0},
        {"n": 2, "xy": [0.5, 1.5], "ids": [1] * 3, "word": b"w", "png": 0, "image": noise(32, 32)},
    )
    project.write("z.packed", zlib.compress(content))
    fields = {"n": "uint8", "gone": {"dtype": "float32", "default": 9}, "word": {"dtype": "uint8", "shape": [1]}}
    found = project.records({"type": "tfrecord", "path": "z.packed", "compression": "zlib", "fields": fields})
    np.testing.assert_equal(found[1], {"n": 1, "gone": 9, "word": [ord("w")]})


def test_a_damaged_tfrecord_is_named_by_record(project, monkeypatch):
    path = project.root / "a.tfrecord"
    content = write_examples(path, [{"n": [n]} for n in range(3)])
    size = len(content) // 3
    for damaged, row, cause in [
        (content[:-5], 3, "cut short"),
        (content[: size + 14] + b"\xff" + content[size + 15 :], 2, "checksum"),
        (b"not a tfrecord at all", 1, "no TFRecord frame"),
        (write_examples(path, [{"n": [1]}, {"m": [1]}]), 2, "no feature 'n'"),
    ]:
        path.write_bytes(damaged)
        fault = project.fault(TFRECORD)
        assert (fault.line, cause in fault.message) == (row, True)
    monkeypatch.setattr(limits, "TFRECORD_BYTES", 4)
    path.write_bytes(content)
    assert project.fault(TFRECORD).code == "limit-exceeded"


VALUES = [st.integers(-(2**63), 2**63 - 1), st.floats(width=32), st.binary(max_size=3), st.just(b"x" * 1100)]


@st.composite
def examples(draw):
    lists = {}
    for name in draw(st.sets(st.sampled_from(["a", "ba", "bb", "\u00e9"]), min_size=1)):
        least = draw(st.integers(0, 2))
        lists[name] = st.lists(draw(st.sampled_from(VALUES)), min_size=least, max_size=least + draw(st.integers(0, 1)))
    found = draw(st.lists(st.fixed_dictionaries(lists), min_size=1, max_size=6))
    return found + draw(
        st.lists(st.dictionaries(st.sampled_from(["a", "z"]), st.lists(VALUES[0], max_size=2)), max_size=1)
    )


@settings(max_examples=150, phases=["explicit", "generate"])
@example([{"a": [0.5]}] * 3 + [{"a": [0.5, -0.0]}, {"a": [-0.0]}], None)
@given(examples(), st.sampled_from([None, "int32", "float64", "string", {"dtype": "uint8", "shape": [None]}]))
def test_many_at_once_give_what_protobufs_own_parser_gives(project, written, declared):
    def irregular(contents):
        raise wire.Irregular

    write_examples(project.root / "a.tfrecord", written)
    source = TFRECORD | ({"fields": {next(iter(written[0])): declared}} if declared else {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIPE_CACHE_SIZE", "0")
        patch.setattr(tabulating, "_CHUNK_RECORDS", 4)
        found = everything(source)
        patch.setattr(tabulating, "Examples", irregular)
        assert found == everything(source)


def test_usual_records_are_not_parsed_one_by_one(project, monkeypatch):
    parsed, parse = [], tabulating.parse_message
    monkeypatch.setattr(tabulating, "parse_message", lambda content: parsed.append(1) or parse(content))
    write_examples(
        project.root / "a.tfrecord", [{"n": [-n], "x": [n / 2], "w": [b"w"] * (n % 3)} for n in range(1, 999)]
    )
    assert project.columns(TFRECORD)["n"] == list(range(-1, -999, -1)) and len(parsed) < 5


def test_feature_lists_have_a_row_for_each_step(project):
    def message(steps, width=2):
        lists = {"id": [[step] for step in range(steps)], "xy": [[step / 2] * width for step in range(steps)]}
        lists = {name: tf.train.FeatureList(feature=map(feature, items)) for name, items in lists.items()}
        return tf.train.SequenceExample(context=features({"n": [steps]}), feature_lists={"feature_list": lists})

    messages = [message(2), message(3), message(0)]
    write_messages(project.root / "a.tfrecord", messages)
    wanted = {"id": tf.io.FixedLenSequenceFeature((), tf.int64), "xy": tf.io.FixedLenSequenceFeature((2,), tf.float32)}
    for fields in (
        {},
        {"fields": {"id": {"dtype": "int64", "shape": [None]}, "xy": {"dtype": "float32", "shape": [None, 2]}}},
    ):
        for record, written in zip(project.records(TFRECORD | fields), messages, strict=True):
            _, lists = tf.io.parse_single_sequence_example(written.SerializeToString(), None, wanted)
            for name, tensor in lists.items():
                np.testing.assert_array_equal(record[name], tensor.numpy(), strict=True)
    messages[1].feature_lists.feature_list["xy"].feature[1].float_list.value.append(1)
    write_messages(project.root / "a.tfrecord", messages)
    fault = project.fault(TFRECORD)
    assert fault.line == 2 and "differ in size" in fault.message


def write_tfds(project, folder="flowers/1.0.0"):
    def tensor(dtype, *sizes, encoding="none"):
        return {"dtype": dtype, "encoding": encoding, "shape": {"dimensions": list(map(str, sizes))}}

    objects = {"featuresDict": {"features": {"bbox": {"boundingBox": tensor("float32", 4)}}}}
    described = {
        "image": {"image": tensor("uint8", -1, -1, 3)},
        "label": {"classLabel": {"numClasses": "2"}},
        "grid": {"tensor": tensor("float64", 1, 2, encoding="bytes")},
        "objects": {"sequence": {"feature": objects, "length": "-1"}},
    }
    project.write(f"{folder}/features.json", json.dumps({"featuresDict": {"features": described}}))
    project.write(f"{folder}/dataset_info.json", "{}")
    project.write(f"{folder}/label.labels.txt", "rose\ndaisy\n")
    shards = {"train.tfrecord-00000-of-00002": 8, "train.tfrecord-00001-of-00002": 4, "test.tfrecord-00000-of-00001": 3}
    for name, count in shards.items():
        records = [
            {
                "image": [encoded(noise(24, 24, seed=n))],
                "label": [-1 if "test" in name else n % 2],
                "grid": [np.array([n, 0.1]).tobytes()],
                "objects/bbox": [0.5] * 4 * (n % 3),
            }
            for n in range(count)
        ]
        write_examples(project.root / f"{folder}/flowers-{name}", records)


def test_a_folder_of_tensorflow_datasets_gives_its_splits_shapes_and_classes(project):
    write_tfds(project)
    source = {"type": "tfrecord", "path": "flowers", "class_names": True}
    found = project.records(source, {"decode": {"field": "image"}})
    expected = {"image": noise(24, 24, seed=5), "label": b"daisy", "grid": [[5, 0.1]], "objects/bbox": [[0.5] * 4] * 2}
    np.testing.assert_equal(found[5], expected)
    assert {split: it["records"] for split, it in project.json("count")["splits"].items()} == {"train": 12, "test": 3}
    assert "Left out the test split" in project.pipe("init", "flowers", "--output", "a.yaml").output
    assert set(column(pipeline_cli.load("a.yaml").dataset(), "label")) == {"rose", "daisy"}
    (project.root / "flowers/1.0.0/flowers-train.tfrecord-00001-of-00002").unlink()
    assert "1 of the 2 shards of train" in project.fault(source).message
    write_tfds(project, "flowers/2.0.0")
    assert "several data sets or versions" in project.fault(source).message
