import math

import numpy as np
import pytest
import tensorflow as tf
from harness import CSV, HOLD_OUT, check, column, inline, numbers

from pipeline_cli.steps.base import registered_steps
from pipeline_cli.steps.fields import fill, fitting
from pipeline_cli.steps.formats.base import all_formats

TABLE = inline(x=[1.0, None, 3.0, 8.0], n=[10, 2, 2, 7], word=["b", "a", "", "a"], digits=["1", "2", "3", "4"])
ONE_HOT_BATCHES = ["decode", {"resize": 6}, {"categorize": {"fields": "label", "one_hot": True}}, {"batch": 4}]
EVERY_STEP = {
    "decode": ["decode"],
    "resize": ["decode", {"resize": [6, 8]}],
    "tile": ["decode", {"tile": {"size": 8, "stride": 5}}],
    "center_crop": ["decode", {"center_crop": 6}],
    "random_crop": ["decode", {"random_crop": 6}],
    "random_resized_crop": ["decode", {"random_resized_crop": 6}],
    "random_flip": ["decode", {"random_flip": "both"}],
    "random_rotate": ["decode", "random_rotate"],
    "random_color": ["decode", {"random_color": {"hue": 0.1}}],
    "random_affine": ["decode", {"random_affine": {"size": [6, 8], "degrees": 10}}],
    "random_blur": ["decode", {"random_blur": {"chance": 0.5}}],
    "random_grayscale": ["decode", {"random_grayscale": 0.5}],
    "views": ["decode", {"views": {"transforms": [{"random_crop": 6}, "rescale"]}}],
    "rand_augment": ["decode", {"rand_augment": {"count": 4}}],
    "random_erase": ["decode", "random_erase"],
    "mosaic": ["decode", "mosaic"],
    "mixup": [*ONE_HOT_BATCHES, {"mixup": {"targets": "label"}}],
    "cutmix": [*ONE_HOT_BATCHES, {"cutmix": {"targets": "label"}}],
    "balance": [{"balance": {"field": "label", "shares": {"a": 0.8}}}, "decode", "random_flip"],
    "multi_hot": [{"multi_hot": "label"}],
    "rescale": ["decode", {"rescale": {"scale": 2 / 255, "offset": -1}}],
    "channels_first": ["decode", "channels_first"],
    "channels_last": ["decode", "channels_first", "channels_last"],
    "map": ["decode", {"map": {"fields": {"light": "mean(image) / height(image)", "half": "image // 2"}}}],
    "filter": ["decode", {"filter": "height(image) > 11"}],
    "dedupe": ["decode", {"dedupe": "label"}],
    "explode": ["decode", {"center_crop": 4}, {"explode": "image"}],
    "flat_map": ["decode", {"flat_map": "parts:halves"}],
    "select": [{"select": "label"}],
    "drop": [{"drop": "label"}],
    "rename": [{"rename": {"fields": {"label": "path", "path": "label"}}}],
    "cast": ["decode", {"cast": {"fields": {"image": "float16"}}}],
    "fill": [{"fill": "label"}],
    "normalize": ["decode", {"normalize": "image"}],
    "categorize": [{"categorize": {"fields": "label", "one_hot": True}}],
    "shuffle": ["decode", {"batch": {"size": 2, "pad_shapes": True}}, "shuffle"],
    "batch": [{"batch": {"size": 4, "drop_remainder": True}}],
    "unbatch": ["decode", {"resize": 4}, "unbatch"],
    "repeat": [{"repeat": 2}],
    "take": [{"take": 2}],
    "skip": [{"skip": 2}],
    "shard": [{"shard": {"count": 4, "index": 1}}],
    "cache": ["decode", "random_flip", {"cache": "disk"}],
    "prefetch": [{"prefetch": 2}],
    "tokenize": [{"tokenize": "label"}],
    "pack": [{"tokenize": "label"}, {"pack": 3}],
    "causal_lm": [{"tokenize": "label"}, {"batch": 4}, "causal_lm"],
    "window": [{"window": {"size": 2, "fields": "label", "target": "path", "order_by": "label"}}, "decode"],
    **{
        name: [{"map": {"fields": {"y": "len(label)"}}}, {"window": {"size": 2, "target": "y"}}, {name: "y"}]
        for name in ("scale_window", "naive_error")
    },
}


def names_without_own_tests(items):
    """Those of sound and video, and `chat`, go through the same checks in their own folders."""
    return [item.name for item in items if not {"audio", "video", "chat"} & {*item.__module__.split(".")}]


@pytest.mark.parametrize("name", names_without_own_tests(registered_steps))
def test_every_step_does_what_it_infers(project, name):
    project.write(
        "parts.py", "def halves(record):\n    return [{'image': record['image'][half::2]} for half in (0, 1)]\n"
    )
    assert project.records(project.photos(), *EVERY_STEP[name])


# Each writes a file of its format, and gives the path.
EVERY_FORMAT = {
    "image": lambda project: project.image("a.png"),
    "mask": lambda project: project.image("a.png", np.eye(3, dtype=np.uint8)),
    "npy": lambda project: np.save("a.npy", np.eye(3)) or "a.npy",
    "raw": lambda project: project.write("a.bin", b"\1\2"),
    "text": lambda project: project.write("a.txt", "words"),
}


@pytest.mark.parametrize("name", names_without_own_tests(all_formats()))
def test_every_format_gives_what_it_infers(project, name):
    source = inline(file=[str(EVERY_FORMAT[name](project))])
    assert project.records(source, {"decode": {"format": name, "field": "file"}})


@pytest.mark.parametrize(
    ("steps", "records", "elements"),
    [
        ([{"repeat": 2}, {"batch": {"size": 3, "drop_remainder": True}}], 10, 6),
        ([{"batch": 3}, {"repeat": 2}], 10, 8),
        ([{"skip": 3}, {"take": 20}, {"batch": 2}], 7, 4),
        (["repeat", {"take": 25}], 10, 25),
        (["repeat", {"batch": 4}], 10, None),
        (["shuffle", {"filter": "x % 2 == 0"}, {"batch": 4}], 5, 2),
        ([{"repeat": 3}, {"take": 15}, {"filter": "x < 2"}], 2, 4),
        ([{"batch": 4}, {"skip": 1}, "unbatch"], 10, 6),
    ],
)
def test_counts_are_exact(project, steps, records, elements):
    pipeline = project.load(numbers(10), *steps)
    count = pipeline.count()
    assert (count.records, count.elements, count.exact) == (records, elements, True)
    check(pipeline)


def test_a_count_that_only_running_can_tell_is_a_bound(project):
    pipeline = project.load(project.photos(), "decode", {"filter": "height(image) > 11"})
    assert (pipeline.count().records, pipeline.count().exact) == (6, False)
    assert (pipeline.count(exact=True).records, pipeline.count(exact=True).exact) == (4, True)


@pytest.mark.parametrize("shuffle", ["shuffle", {"shuffle": 8}])
def test_epochs_are_fixed_by_the_spec_alone(project, shuffle):
    pipeline = project.load(numbers(40), shuffle)
    dataset = pipeline.dataset()
    epochs = [column(dataset, "x") for _ in range(4)]
    assert len(set(map(tuple, epochs))) == 4
    tf.random.set_seed(123)
    assert column(pipeline.dataset(epoch=2), "x") == epochs[2]
    tf.random.set_seed(None)
    twice = project.load(numbers(40), shuffle, {"repeat": 2}).dataset()
    assert [column(twice, "x") for _ in range(2)] == [epochs[0] + epochs[1], epochs[2] + epochs[3]]


def test_a_whole_shuffle_after_a_repeat_permutes_each_pass(project):
    values = column(project.load(numbers(9), "repeat", "shuffle", {"take": 18}).dataset(), "x")
    assert sorted(values[:9]) == sorted(values[9:]) == list(range(9))


def test_keras_fit_sees_every_epoch_in_turn(project):
    import keras

    seen = []
    pipeline = project.load(numbers(6), "shuffle", {"batch": 6})

    def noted(batch):
        x = tf.numpy_function(lambda values: seen.append(values.tolist()) or values, [batch["x"]], tf.int64)
        return (tf.reshape(tf.cast(x, tf.float32), [-1, 1]),) * 2

    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(pipeline.dataset().map(noted), epochs=3, shuffle=False, verbose=0)
    assert seen == [column(pipeline.dataset(epoch=epoch), "x") for epoch in range(3)]


def test_shards_are_disjoint_and_cover_every_epoch(project):
    shards = [project.load(numbers(11), "shuffle", {"shard": {"count": 3, "index": index}}) for index in range(3)]
    for epoch in range(2):
        assert sorted(x for shard in shards for x in column(shard.dataset(epoch=epoch), "x")) == list(range(11))


def test_steps_apply_to_their_splits(project):
    steps = [
        {"map": {"fields": {"x": "-1"}, "splits": ["eval"]}},
        "repeat",
        {"batch": {"size": 4, "drop_remainder": True}},
    ]
    pipeline = project.load(numbers(12), *steps, split=HOLD_OUT)
    assert pipeline.count("train").infinite
    np.testing.assert_equal(check(pipeline, "validation"), [{"x": [-1] * 3}])


def test_a_cache_freezes_what_is_before_it_and_not_what_is_after(project):
    for cache in ("cache", {"cache": "disk"}):
        frozen = project.load(numbers(20), "shuffle", cache).dataset()
        assert column(frozen, "x") == column(frozen, "x") != list(range(20))
        fresh = project.load(numbers(20), {"shuffle": 3}, cache, "shuffle").dataset()
        assert column(fresh, "x") != column(fresh, "x")


def test_repeating_what_turns_out_empty_ends(project):
    steps = ["decode", "shuffle", {"filter": "height(image) > 12"}, {"drop": "image"}, {"batch": 3}]
    assert project.records(project.photos(), *steps, {"skip": 1}, "repeat") == []
    assert len(project.records(project.photos(), *steps, "repeat", {"take": 5})) == 5


def test_fitted_values(project):
    steps = [{"fill": ["x", "word"]}, {"normalize": "x"}, {"categorize": ["n", "word"]}, {"filter": "n < 2"}]
    found = project.records(TABLE, *steps)
    filled = np.array([1, 3, 3, 8])
    assert [row["x"] for row in found] == pytest.approx(((filled - filled.mean()) / filled.std())[1:])
    assert [(row["n"], row["word"]) for row in found] == [(0, 0), (0, 0), (1, 0)]


def test_values_are_fitted_on_train_alone(project):
    project.write("train.csv", "x,c\n1,c10\n3,c2\n")
    project.write("test.csv", "x,c\n,c2\n1000,new\n")
    source = {**CSV, "path": {"train": "train.csv", "test": "test.csv"}}
    pipeline = project.load(source, {"fill": "x"}, {"normalize": "x"}, {"categorize": {"fields": "c", "one_hot": True}})
    np.testing.assert_equal(check(pipeline, "test"), [{"x": 0, "c": [1, 0, 0]}, {"x": 998, "c": [0, 0, 1]}])


def test_normalize_keeps_large_values_accurate(project):
    found = project.columns(inline(t=[1_700_000_000 + n for n in range(3)]), {"normalize": "t"})
    assert found["t"] == pytest.approx([-math.sqrt(1.5), 0, math.sqrt(1.5)])


def test_infinity_is_filled_like_a_gap(project):
    project.write("a.csv", "x\n1\ninf\n-inf\n4\n10\n")
    assert project.columns(CSV, {"fill": "x"})["x"] == [1, 4, 4, 4, 10]
    assert project.load(CSV, {"fill": "x"}, {"filter": "x == 4"}).count().records == 3


@pytest.mark.parametrize("in_memory", [2**20, 80])
def test_the_median_is_of_all_rows(project, monkeypatch, in_memory):
    monkeypatch.setattr(fill, "_MOST_BYTES_IN_MEMORY", in_memory)
    monkeypatch.setattr(fitting, "_CHUNK_BYTES", 40)
    assert project.columns(inline(x=[None, *range(100)]), {"fill": "x"})["x"][0] == 49.5


def test_a_number_that_never_varied_in_train_is_always_zero(project):
    project.write("train.jsonl", '{"c": 7, "v": [1, 5]}\n{"c": 7, "v": [3, 5]}\n')
    project.write("test.jsonl", '{"c": 900, "v": [4, 60]}\n')
    source = {"type": "jsonl", "path": {"train": "train.jsonl", "test": "test.jsonl"}}
    np.testing.assert_equal(check(project.load(source, {"normalize": ["c", "v"]}), "test"), [{"c": 0, "v": [2, 0]}])


def test_a_class_is_one_class_in_either_unicode_form(project):
    project.write("train.csv", "c\nse\u00f1al\nsen\u0303al\ncafe\u0301\n")
    project.write("test.csv", "c\ncaf\u00e9\ncafe\n")
    pipeline = project.load({**CSV, "path": {"train": "train.csv", "test": "test.csv"}}, {"categorize": "c"})
    assert [column(pipeline.dataset(split), "c") for split in pipeline.splits] == [[1, 1, 0], [0, 2]]


def test_cast(project):
    [record] = project.records(
        TABLE, {"take": 1}, {"cast": {"fields": {"x": "int8", "n": "string", "digits": "int32"}}}
    )
    assert (record["x"], record["n"], record["digits"]) == (1, b"10", 1)


@pytest.mark.parametrize(("cell", "dtype"), [("abc", "int64"), ("", "int32"), ("300", "uint8"), ("abc", "float32")])
def test_a_cast_that_would_lose_a_value_names_its_row(project, cell, dtype):
    project.write("a.csv", f"k,x\nk,1\nk,{cell}\n")
    project.spec(CSV, {"cast": {"fields": {"x": dtype}}}, ignore=["mixed-column"])
    assert "a.csv:3" in project.refusal("run")


@pytest.mark.parametrize(
    ("old", "new", "kept", "changed"),
    [
        ("int64", "float32", 2**40, 2**24 + 1),
        ("int32", "float16", -2048, -2049),
        ("int64", "float64", 2**60, 2**53 + 1),
        ("uint64", "float64", 2**63, 2**64 - 1),
        ("uint16", "float16", 65504, 65535),
        ("float64", "float32", 2.0**100, 1700000001.5),
        ("float64", "float32", np.inf, 1e300),
        ("float32", "float16", np.nan, 70000.0),
        ("str", "float32", "16777216", "16777217"),
        ("str", "float64", "-09007199254740994", "9007199254740993"),
    ],
)
def test_a_cast_to_a_float_keeps_whole_numbers_or_names_them(project, old, new, kept, changed):
    source, cast = {"type": "numpy", "path": "id.npy"}, {"cast": {"fields": {"id": new}}}
    np.save(project.root / "id.npy", np.array([0, kept], old))
    np.testing.assert_equal(project.columns(source, cast)["id"], [0, float(kept)])
    np.save(project.root / "id.npy", np.array([0, changed], old))
    [found] = project.json("run", status=1)["diagnostics"]
    assert (found["line"], found["message"]) == (2, f"'id' is {changed!r}, which {new} cannot hold")


def test_a_cast_to_a_float_rounds_fractions_and_arrays_but_never_overflows(project):
    np.savez(project.root / "a.npz", x=[0.1, 1 - 1e-9], v=np.array([[2049, 1], [4097, 2]], np.uint16))
    source, cast = {"type": "numpy", "path": "a.npz"}, {"cast": {"fields": {"x": "float32", "v": "float16"}}}
    assert project.columns(source, cast) == {"x": [np.float32(0.1), 1], "v": [2048, 1, 4096, 2]}
    np.savez(project.root / "a.npz", x=[0.1, 0.2], v=np.array([[1, 1], [2, 65535]], np.uint16))
    assert "'v' is 65535" in project.refusal("run")


def test_lists_are_padded(project):
    source = inline(ids=[[1], [2, 3], [4]])
    np.testing.assert_equal(
        project.records(source, {"batch": {"size": 2, "pad_shapes": True}})[0]["ids"], [[1, 0], [2, 3]]
    )
    padded = project.records(source, {"batch": {"size": 2, "pad_shapes": {"ids": [3]}}})
    np.testing.assert_equal(padded[1]["ids"], [[4, 0, 0]])


def test_a_widened_field_may_be_dropped_later(project):
    both = {"fields": ["image", "other"]}
    steps = [
        "decode",
        {"decode": {"into": "other"}},
        {"resize": {"size": 4, **both}},
        {"rescale": both},
        {"drop": "other"},
    ]
    assert set(project.records(project.photos(), *steps, {"batch": 2})[0]) == {"path", "label", "image"}


def test_the_parts_of_a_record_have_no_known_count_and_keep_its_name(project):
    project.write("a.jsonl", '{"v": [1, 2, 3]}\n{"v": [4, 300]}\n')
    source = {"type": "jsonl", "path": "a.jsonl"}
    assert len(project.records(source, "unbatch", {"skip": 2}, "shuffle")) == 3
    for steps, line in [
        (["unbatch", {"cast": {"fields": {"v": "uint8"}}}], 2),
        ([{"batch": {"size": 2, "pad_shapes": {"v": [2]}}}], 1),
    ]:
        project.spec(source, *steps)
        assert f"a.jsonl:{line}" in project.refusal("run")


def test_a_shard_is_fitted_on_all_shards(project):
    steps = [{"shard": {"count": 2, "index": 1}}, {"take": 2}, {"categorize": "c"}]
    assert project.columns(inline(c=list("abcdef")), *steps)["c"] == [1, 3]
