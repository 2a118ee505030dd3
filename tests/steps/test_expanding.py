"""`explode` and `flat_map`, and all that holds for any step that makes several records of one."""

import json

import numpy as np
import pytest
from harness import HOLD_OUT, check, column, inline, noise, numbers
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import pipeline_cli

EXPLODE = {"explode": "v"}
FUNCTIONS = """
import numpy as np

def noted(record):
    with open("calls.txt", "a") as file:
        file.write(".")

def copies(record, times=1):
    noted(record)
    yield from [record] * int(record["x"]) * times

def words(record):
    return [{"word": word, "place": place} for place, word in enumerate(record["text"].split())]

def widening(record):
    x = int(record["x"])
    yield {"n": x if x < 3 else x + 0.5, "run": list(range(x)), "gap": x or None, "name": None if x else "a"}

def one_buffer(record):
    buffer = np.zeros(2, np.int16)
    for number in range(3):
        buffer[:] = number
        yield {"v": buffer}

def fails_late(record):
    yield {"x": record["x"]}
    yield {"x": 1 // (int(record["x"]) - 2)}

def endless(record):
    while True:
        yield {"v": np.zeros(10_000)}

def given(record, values):
    return values[int(record["x"])]

def run_of(x):
    return np.arange(x)
"""


def lists(project, values, **more):
    rows = [{"id": n, "v": v, **{name: it[n] for name, it in more.items()}} for n, v in enumerate(values)]
    project.write("t.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return {"type": "jsonl", "path": "t.jsonl"}


def flat_map(project, name, **options):
    project.write("mine.py", FUNCTIONS)
    return {"flat_map": {"function": f"mine:{name}", **options}}


def calls(project):
    return len((project.root / "calls.txt").read_text())


def values(elements, name):
    return [value for element in elements for value in np.ravel(element[name]).tolist()]


def failure(project, *args, **rest):
    with pytest.raises(pipeline_cli.PipeError) as raised:
        pipeline = project.load(*args, **rest)
        for split in pipeline.splits:
            list(pipeline.loader(split))
    return raised.value.diagnostics[0]


_ON_LISTS = {
    "take": ({"take": 3}, lambda rows: rows[:3]),
    "skip": ({"skip": 1}, lambda rows: rows[1:]),
    "shard": ({"shard": {"count": 2, "index": 1}}, lambda rows: rows[1::2]),
    "repeat": ({"repeat": 2}, lambda rows: rows * 2),
    "filter": ({"filter": "id != 1"}, lambda rows: [row for row in rows if row[0] != 1]),
    "cache": ("cache", lambda rows: rows),
}
_SOME_STEPS = st.lists(st.sampled_from(sorted(_ON_LISTS)), max_size=2)


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(st.integers(0, 9), max_size=4), max_size=6), _SOME_STEPS, _SOME_STEPS)
def test_steps_on_either_side_give_what_they_would_on_lists(project, items, before, after):
    items = [[1], [2, 3], *items]
    expected = list(enumerate(items))
    for name in before:
        expected = _ON_LISTS[name][1](expected)
    expected = [(number, item) for number, each in expected for item in each]
    for name in after:
        expected = _ON_LISTS[name][1](expected)
    steps = [*(_ON_LISTS[name][0] for name in before), EXPLODE, *(_ON_LISTS[name][0] for name in after)]
    pipeline = project.load(lists(project, items), *steps)
    assert [(row["id"], row["v"]) for row in pipeline.loader()] == expected
    count = pipeline.count()
    assert count.elements == len(expected) if count.exact else count.elements >= len(expected)
    assert count.exact or "repeat" in before + after


def test_items_are_in_the_index_so_a_filter_stays_exact_and_classes_are_fitted(project):
    source = lists(project, [["b", "a"], [], ["c", "a", "zz"]])
    pipeline = project.load(source, EXPLODE, {"filter": "v != 'zz'"}, {"categorize": "v"})
    assert pipeline._planner.plan("train").pending is None and pipeline.count().exact
    assert values(check(pipeline), "v") == [1, 0, 2, 0]


def test_a_list_may_be_longer_than_any_part_of_a_key(project):
    pipeline = project.load(lists(project, [list(range(40_000)), [-1]]), EXPLODE, "shuffle", {"batch": 4096})
    found = values(pipeline.loader(), "v")
    assert sorted(found) == list(range(-1, 40_000)) and abs(np.corrcoef(found, range(40_001))[0, 1]) < 0.05


def test_a_shuffle_before_keeps_each_list_together(project):
    pipeline = project.load(lists(project, [[n, n + 100] + [7] * (n == 0) for n in range(20)]), "shuffle", EXPLODE)
    found = [value for value in values(check(pipeline), "id") if value]
    assert found[::2] == found[1::2] != sorted(found[::2]) and pipeline.count().exact


def test_lists_go_together_and_unequal_ones_are_named(project):
    source = lists(project, [[1, 2], [3], [4, 5]], tags=[["a", "b"], ["c", "d"], ["e", "f"]])
    found = failure(project, source, {"explode": ["v", "tags"]})
    assert (found.line, found.code) == (2, "shape-mismatch") and "'v' has 1 item, 'tags' has 2 items" in found.message
    kept = project.columns(source, {"explode": ["v", "tags"]}, on_error="skip", max_errors=1)
    assert kept == {"id": [0, 0, 2, 2], "v": [1, 2, 4, 5], "tags": ["a", "b", "e", "f"]}


def test_an_array_is_exploded_twice_where_it_lies(project):
    array = np.arange(24).reshape(4, 3, 2)
    pipeline = pipeline_cli.load({"transforms": [{"skip": 1}, EXPLODE, EXPLODE]}, data={"v": array, "id": range(4)})
    found = check(pipeline)
    assert values(found, "v") == list(range(6, 24)) and values(found, "id") == [1] * 6 + [2] * 6 + [3] * 6


def test_exploded_paths_are_decoded_once_and_a_bad_one_is_named(project):
    images = [noise(4, 4, seed=number) for number in range(3)]
    for number, image in enumerate(images):
        project.image(f"{number}.png", image)
    steps = [EXPLODE, {"decode": {"field": "v", "format": "image"}}, {"resize": 4}]
    source = lists(project, [["0.png", "1.png"], ["2.png"]])
    pipeline = project.load(source, *steps)
    assert [node.step.name for node in pipeline._engine.program(pipeline._engine.plan("train")).plan.stored]
    np.testing.assert_equal([row["image"] for row in check(pipeline)], images)
    project.image("1.png", images[0])
    np.testing.assert_equal([row["image"] for row in project.load(source, *steps).loader()][1], images[0])
    project.write("2.png", b"no image")
    assert failure(project, source, *steps).file.endswith("2.png")


def test_a_parent_is_decoded_once_for_all_its_shuffled_children(project, monkeypatch):
    from pipeline_cli.engine import readers

    monkeypatch.setattr(readers, "_RECORDS_HELD", 0)
    project.write("mine.py", FUNCTIONS + "def rows(x):\n    noted(x)\n    return np.arange(8) + 8 * x\n")
    outputs = {"v": {"dtype": "int64", "shape": [8]}}
    step = {"map": {"function": "mine:rows", "numpy": True, "inputs": "x", "outputs": outputs, "pure": True}}
    loader = project.load(numbers(5), step, EXPLODE, "shuffle").loader()
    assert sorted(values(loader, "v")) == sorted(values(loader, "v")) == list(range(40)) and calls(project) == 5


def test_children_share_their_parents_draws(project):
    image = np.asarray(Image.open(project.image("photos/a/0.png", noise(6, 5))))
    steps = ["decode", {"resize": [6, 5]}, "random_flip", {"explode": "image"}]
    loader = project.load({"type": "image_folder", "path": "photos"}, *steps).loader()
    epochs = [np.stack([row["image"] for row in loader]) for _ in range(12)]
    is_flipped = [np.array_equal(it, image[:, ::-1]) for it in epochs]
    assert 0 < sum(is_flipped) < 12 and all(
        f or np.array_equal(it, image) for f, it in zip(is_flipped, epochs, strict=True)
    )


def test_a_bad_parent_is_named_once_and_its_children_are_left_out(project):
    source, steps = project.photos(4, (3, 3)), ["decode", {"resize": 3}, {"explode": "image"}]
    project.write("photos/a/2.png", b"no image")
    assert failure(project, source, *steps).file.endswith("2.png")
    pipeline = project.load(source, *steps, on_error="skip", max_errors=1)
    assert len(check(pipeline)) == 9 and (pipeline.count().elements, pipeline.count().exact) == (12, False)


def test_a_filter_on_decoded_values_drops_the_children_too(project):
    steps = ["decode", {"filter": "height(image) > 12"}, {"resize": 2}, {"explode": "image"}]
    assert len(project.records(project.photos(5), *steps)) == 4


def test_lists_that_only_running_gives_are_counted_exactly(project):
    project.write("mine.py", FUNCTIONS)
    outputs = {"v": {"dtype": "int64", "shape": [None]}}
    step = {"map": {"function": "mine:run_of", "numpy": True, "inputs": "x", "outputs": outputs}}
    pipeline = project.load(numbers(5), step, {"filter": "sum(v) != 1"}, EXPLODE, {"batch": 3})
    assert project.json("count")["splits"]["train"] == {"records": 8, "elements": 3, "infinite": False, "exact": True}
    found = check(pipeline)
    assert values(found, "v") == [0, 0, 1, 2, 0, 1, 2, 3] and values(found, "x") == [1, 3, 3, 3, 4, 4, 4, 4]


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([{"explode": "label"}], "not a list"),
        (["decode", {"resize": 2}, {"batch": 2}, {"explode": "image"}], "single records"),
        (["decode", {"resize": 2}, {"batch": 2}, "unbatch", {"explode": "image"}], "after 'batch'"),
        (["decode", {"filter": "height(image) > 11"}, {"take": 2}, {"explode": "image"}], "that 'filter' leaves out"),
        (["decode", "random_flip", {"explode": "image"}], "draws of 'random_flip'"),
    ],
)
def test_what_cannot_be_counted_is_refused(project, steps, said):
    found = failure(project, project.photos(), *steps)
    assert said in found.message and found.file.endswith("pipe.yaml")


def test_flat_map_keeps_children_in_their_parents_split(project):
    source = inline(text=[f"a{n} b{n} c{n}" for n in range(20)])
    pipeline = project.load(source, flat_map(project, "words"), "shuffle", split=HOLD_OUT)
    train, held = ({word[1:] for word in column(pipeline.dataset(split), "word")} for split in HOLD_OUT)
    assert (len(train), len(held), len(train | held)) == (15, 5, 20)
    assert set(check(pipeline)[0]) == {"word", "place"} and pipeline.count("validation").records == 15


def test_flat_map_resumes_on_other_ranks_and_calls_nothing_again(project):
    steps = [flat_map(project, "copies", pure=True), "shuffle", {"batch": 4}]
    loader = project.load(numbers(9), *steps).loader()
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), values(batches, "x")
    halves = [project.load(numbers(9), *steps).loader(rank=rank, world_size=2) for rank in (0, 1)]
    for half in halves:
        half.load_state_dict(state)
    assert [x for pair in zip(*halves, strict=True) for x in values(pair, "x")] == rest
    assert len(rest) == 32 and calls(project) == 9


def test_only_a_pure_function_is_kept_for_later_runs_until_it_changes(project):
    def count(**options):
        return project.load(numbers(3), flat_map(project, "copies", **options)).count().records

    assert [count(), count(), calls(project)] == [3, 3, 6]
    assert [count(pure=True), count(pure=True), calls(project)] == [3, 3, 9]
    assert count(pure=True, args={"times": 2}) == 6


def test_types_follow_from_all_that_is_yielded(project):
    found = project.records(numbers(4), flat_map(project, "widening"))
    assert values(found, "n") == [0, 1, 2, 3.5] and values(found, "name") == [b"a", b"", b"", b""]
    assert [row["run"].tolist() for row in found] == [[], [0], [0, 1], [0, 1, 2]] and found[0]["run"].dtype == np.int64
    np.testing.assert_equal(values(found, "gap"), [np.nan, 1, 2, 3])
    assert values(project.records(numbers(1), flat_map(project, "one_buffer")), "v") == [0, 0, 1, 1, 2, 2]


def test_a_field_that_is_passed_on_keeps_its_kind(project):
    project.write("mine.py", "def twice(record):\n    return [record, record]\n")
    found = project.records(project.photos(2, (4, 4)), {"flat_map": "mine:twice"}, "decode")
    np.testing.assert_equal([row["image"] for row in found], [noise(4, 4, seed=seed) for seed in (0, 0, 1, 1)])


@pytest.mark.parametrize("pure", [False, True])
def test_a_record_on_which_the_function_fails_leaves_no_child(project, pure):
    step = flat_map(project, "fails_late", pure=pure)
    message = failure(project, numbers(4), step).message
    assert "record 3" in message and "ZeroDivisionError" in message and "mine.py, line" in message
    for _ in range(2):
        pipeline = project.load(numbers(4), step, on_error="skip", max_errors=1)
        assert pipeline.count().records == 6
        assert values(pipeline.loader(), "x") == [0, -1, 1, -1, 3, 1] and list(pipeline._engine.log.skipped) == [2]


@pytest.mark.parametrize(
    ("given", "options", "said"),
    [
        ([[{"a": 1}], {"a": 1}], {}, "returned one dict"),
        ([[{"a": 1}], None], {}, "returned None"),
        ([[{"a": 1}], [3]], {}, "should yield dicts"),
        ([[{"a": 1}], [{"b": 1}]], {}, "where a were expected"),
        ([[{"a": 1}], [{"a": "x"}]], {}, "'a' is string here, but was int64 before"),
        ([[{"a": 1}], [{"a": [1]}]], {}, "but was int64 before"),
        ([[{"a": 1}], [{"a": {"b": 1}}]], {}, "neither text nor a number"),
        ([[{"a": 2**53 + 1}], [{"a": None}]], {}, "would round 9007199254740993"),
        ([[{"a": 0.5}], [{"a": 2**53 + 1}]], {}, "would round"),
        ([[{"a": 1}], [{"a": 1.5}]], {"outputs": {"a": "int32"}}, "not int32"),
        ([[{"a": 1}], [{"a": 300}]], {"outputs": {"a": "uint8"}}, "uint8 cannot hold"),
    ],
)
def test_a_record_that_is_unlike_the_others_is_named(project, given, options, said):
    message = failure(project, numbers(2), flat_map(project, "given", args={"values": given}, **options)).message
    assert said in message and "record 2" in message


def test_an_endless_function_is_stopped_at_the_stores_budget(project, monkeypatch):
    monkeypatch.setenv("PIPE_CACHE_SIZE", "5MB")
    assert "budget of 5" in failure(project, numbers(1), flat_map(project, "endless")).message


def test_validate_calls_no_function_and_checks_declared_outputs(project):
    project.spec(numbers(3), flat_map(project, "copies", outputs={"x": "int64"}), {"filter": "y > 0"})
    assert project.codes() == ["unknown-field"] and not (project.root / "calls.txt").exists()


@pytest.mark.parametrize("command", ["count", "inspect", "explain", "audit", "lock", "run", "bench"])
def test_every_command_takes_them(project, command):
    source = lists(project, [[1, 2], [3], [4, 5, 6], [7]], x=[1, 2, 0, 1])
    project.spec(source, EXPLODE, flat_map(project, "copies"), "shuffle", {"batch": 2}, split=HOLD_OUT)
    assert project.pipe(command).output


def test_an_audit_opens_each_exploded_file(project):
    for name, seed in zip("abcd", (0, 1, 2, 1), strict=True):
        project.image(f"{name}.png", noise(4, 4, seed=seed))
    project.write("train.jsonl", '{"v": ["a.png", "b.png"]}\n{"v": ["c.png", "absent.png"]}\n')
    project.write("test.jsonl", '{"v": ["junk.png", "d.png"]}\n{"v": []}\n')
    project.write("junk.png", b"no image")
    source = {"type": "jsonl", "path": {"train": "train.jsonl", "test": "test.jsonl"}}
    project.spec(source, EXPLODE, {"decode": {"field": "v", "format": "image"}})
    problems = {(it["code"], it["file"].rpartition("/")[2]) for it in project.json("audit", status=1)["problems"]}
    assert problems == {("missing-file", "train.jsonl"), ("unreadable-file", "junk.png"), ("split-leak", "test.jsonl")}


def test_explain_calls_no_field_unread_that_the_children_have(project):
    project.spec(inline(order=[1, 2], items=[["tea", "milk"], ["rice"]]), {"explode": "items"})
    shown = project.pipe("explain").output
    assert "read order, items" in shown and "unread" not in shown
