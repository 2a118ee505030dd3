"""Pairs of steps whose plans depend on each other, such as an `explode` and a later `cache` or `window`."""

import itertools
import json

import numpy as np
import pytest
from harness import ABSENT, PHOTOS, check, inline, noise, numbers

import pipeline_cli
from pipeline_cli.compiler.plan.parts import spec_of_part
from pipeline_cli.compiler.plan.sequence import numbered, with_shuffle
from pipeline_cli.compiler.spec.loading import load_spec, resolved
from pipeline_cli.steps.parsing import parse_step

EXPLODE = {"explode": "v"}
ON_DISK = {"cache": "disk"}
WINDOW = {"window": {"size": 2, "target": "x"}}
LISTS = inline(v=np.arange(24).reshape(6, 4).tolist())
FUNCTIONS = """
import numpy as np

def plus(v, amount):
    return v + amount

def drawn(v, seed):
    return v + 100 * int(seed[0] % 1000)

def copies(record, times):
    yield from [record] * times
"""


def function(project, name, **options):
    project.write("mine.py", FUNCTIONS)
    outputs = {"v": {"dtype": "int64", "shape": [4]}}
    return {"map": {"function": f"mine:{name}", "numpy": True, "inputs": ["v"], "outputs": outputs, **options}}


def copies(project, times):
    project.write("mine.py", FUNCTIONS)
    return {"flat_map": {"function": "mine:copies", "args": {"times": times}}}


def values(pipeline, name="v", split="train", epoch=0, most=None):
    return [row[name].tolist() for row in itertools.islice(pipeline.loader(split, epoch=epoch), most)]


@pytest.mark.parametrize("cache", ["cache", ON_DISK])
@pytest.mark.parametrize("draws", [False, True])
def test_a_cache_holds_the_order_and_the_draws_of_the_steps_before_an_explode(project, cache, draws):
    first = function(project, "drawn", random=True) if draws else "shuffle"
    expected = values(project.load(LISTS, first, EXPLODE))
    assert values(project.load(LISTS, first, EXPLODE, cache), epoch=1) == expected


def test_a_disk_cache_sees_that_a_step_before_an_explode_has_changed(project):
    for amount, index in [(0, 0), (100, 0), (100, 1)]:
        steps = [{"shard": {"count": 2, "index": index}}, function(project, "plus", args={"amount": amount})]
        after = {"map": {"function": "mine:plus", "numpy": True, "inputs": ["v"], "outputs": {"v": "int64"}}}
        after["map"]["args"] = {"amount": 0}
        expected = (np.arange(24).reshape(6, 4)[index::2] + amount).ravel().tolist()
        assert values(project.load(LISTS, *steps, EXPLODE, after, ON_DISK)) == expected


@pytest.mark.parametrize("repeat", ["repeat", {"repeat": 2}])
def test_a_shuffle_permutes_the_items_of_each_pass_where_a_repeat_comes_first(project, repeat):
    expected = values(project.load(LISTS, EXPLODE, "shuffle", repeat), most=48)
    assert values(project.load(LISTS, repeat, EXPLODE, "shuffle"), most=48) == expected


def test_the_shuffle_that_training_adds_comes_after_an_explode():
    steps = numbered(map(parse_step, ["repeat", EXPLODE, {"batch": 2}]))
    assert [it.step.name for it in with_shuffle(steps)] == ["repeat", "explode", "shuffle", "batch"]


def test_an_endless_stream_ends_if_no_record_has_a_child(project):
    pipeline = project.load(numbers(3), "repeat", copies(project, 0))
    assert pipeline.count().elements == 0 and not values(pipeline, "x")


def test_the_records_of_one_pass_are_counted_where_a_slice_follows_a_repeat(project):
    count = project.load(numbers(5), {"repeat": 2}, {"skip": 2}, copies(project, 3)).count()
    assert (count.records, count.elements, count.exact) == (9, 24, True)


def test_each_copy_that_balance_makes_has_its_own_draws_also_as_written(project):
    source = inline(v=[[0] * 4] * 6, c=list("aaaaab"))
    rows = check(project.load(source, function(project, "drawn", random=True), {"balance": "c"}))
    assert len({row["v"][0] for row in rows if row["c"] == b"b"}) == 3


def test_a_window_is_exploded_into_its_rows(project):
    pipeline = project.load(numbers(4), {"window": {"size": 2, "fields": "x"}}, {"explode": "x"})
    assert values(pipeline, "x") == [0, 1, 1, 2, 2, 3]


@pytest.mark.parametrize("before", [[], [{"fill": "price"}]])
def test_a_window_that_looks_back_over_exploded_rows_has_no_target_of_train(project, before):
    rows = [{"week": n, "price": n or None, "day": [*range(3 * n, 3 * n + 3)]} for n in range(4)]
    project.write("t.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    window = {"window": {"size": 2, "target": "day", "order_by": "day", "look_back": True}}
    split = {"train": 0.75, "validation": 0.25, "order_by": "week"}
    pipeline = project.load({"type": "jsonl", "path": "t.jsonl"}, *before, {"explode": "day"}, window, split=split)
    assert values(pipeline, "day_next") == list(range(2, 9))
    assert values(pipeline, "day_next", "validation") == [9, 10, 11]


def test_photos_are_balanced_after_a_dedupe(project):
    for name, seed in {"a/0": 0, "a/1": 0, "a/2": 1, "a/3": 2, "b/0": 3}.items():
        project.image(f"photos/{name}.png", noise(4, 4, seed=seed))
    pipeline = project.load(PHOTOS, "dedupe", {"balance": "label"})
    assert sorted(row["label"] for row in pipeline.loader()) == [b"a", b"a", b"b", b"b"]


def test_a_window_follows_a_fill_that_waits_for_a_dedupe(project, monkeypatch):
    monkeypatch.setattr("pipeline_cli.compiler.plan.duplicates._MOST_RECORDS_AT_PLANNING", 0)
    steps = ["dedupe", {"fill": "x"}, {"window": {"size": 2, "fields": "x"}}]
    assert values(project.load(inline(x=[1.0, 1.0, 5.0, None, 3.0]), *steps), "x") == [[1, 5], [5, 5], [5, 3]]


@pytest.mark.skipif("audio" in ABSENT, reason="needs audio")
def test_a_saved_spec_keeps_the_defaults_that_the_steps_of_a_part_had(project):
    parts = {
        "photos": {"source": PHOTOS, "transforms": ["decode", {"resize": 8}]},
        "sounds": {"source": {"type": "audio_folder", "path": "sounds"}, "transforms": ["decode"]},
    }
    train = {"target": "label", "model": {"type": "pretrained", "name": "hf://timm/resnet18.a1_in1k"}}
    document = load_spec({"source": {"type": "mix", "parts": parts}, "train": train}).document
    again = load_spec(resolved(document))
    assert spec_of_part(again, "photos").document.transforms[1].antialias
    assert spec_of_part(again, "sounds").document.transforms[0].format == "audio"


@pytest.mark.parametrize("steps", [[EXPLODE, WINDOW], [WINDOW, EXPLODE]])
def test_a_forecast_is_not_trained_on_exploded_rows(project, steps):
    source = inline(v=[[1.0, 2.0]] * 4, x=[1.0, 2.0, 3.0, 4.0])
    fault = project.fault(source, *steps, train={"target": "x_next"})
    assert fault.code == "invalid-order" and "leave out `train`" in fault.hint


def test_a_text_that_a_function_sets_after_an_explode_is_a_feature(project):
    upper = {"map": {"function": str.upper, "numpy": True, "inputs": ["c"], "outputs": {"c": "string"}}}
    source = inline(v=[[1.0, 2.0]] * 4, c=list("abab"))
    pipeline = pipeline_cli.load({"source": source, "transforms": [EXPLODE, upper], "train": {"target": "v"}})
    [(features, _)] = pipeline.loader(supervised=True)
    assert features["c"].tolist() == [0, 0, 1, 1] * 2
