import numpy as np
import pytest
import tensorflow as tf
from harness import CSV, HOLD_OUT, check, column, inline, numbers, rows

import pipeline_cli
from pipeline_cli.adapters.tensorflow.datasets import dataset_of
from pipeline_cli.engine.order import Place
from pipeline_cli.learning.supervision.examples import Examples

CODE = """
import numpy as np
import tensorflow as tf

def shift(record, by):
    if record["x"] > 1:
        y = record["x"] + by
    else:
        y = -record["x"]
    return {**record, "y": y}

def jitter(record, seed):
    return {"noise": tf.random.stateless_uniform([], seed)}

def parse(record):
    return {"n": tf.strings.to_number(record["word"])}

def typo(record):
    return {"y": record["z"]}

def logged(x):
    with open("calls", "a") as file:
        file.write(".")
    return x * 2

def both(word, seed):
    return word.upper(), np.random.default_rng(seed).random(2)

def picky(x):
    return 10 // int(x)
"""
LOGGED = {"function": "steps:logged", "numpy": True, "inputs": "x", "outputs": {"y": "int64"}}


@pytest.fixture(autouse=True)
def module(project):
    project.write("steps.py", CODE)


def test_fields_are_learnt_from_a_function_with_no_outputs(project):
    steps = [{"map": {"function": "steps:shift", "args": {"by": 10}}}, {"filter": "y != 0"}, {"normalize": "y"}]
    assert [round(row["y"], 2) for row in project.records(numbers(4), *steps)] == [-1.41, 0.63, 0.78]
    with pytest.raises(pipeline_cli.PipeError, match="no field named 'yy'"):
        project.load(numbers(4), steps[0], {"select": "yy"}).dataset()


def test_a_seed_differs_by_record_and_epoch(project):
    pipeline = project.load(numbers(4), {"map": {"function": "steps:jitter", "random": True}}, {"repeat": 2})
    assert len({row["noise"] for row in check(pipeline)}) == 8


def test_a_numpy_function_takes_text_and_returns_its_outputs_in_order(project):
    outputs = {"loud": "string", "draw": {"dtype": "float32", "shape": [2]}}
    step = {"function": "steps:both", "numpy": True, "random": True, "inputs": "word", "outputs": outputs}
    assert project.records(inline(word=["é"]), {"map": step})[0]["loud"].decode() == "É"


@pytest.mark.parametrize(
    ("steps", "calls"),
    [
        ([{"map": LOGGED}], 12),
        ([{"map": LOGGED}, "cache"], 6),
        ([{"map": LOGGED}, {"cache": "disk"}, "shuffle"], 3),
        ([{"map": LOGGED | {"pure": True}}, "shuffle"], 3),
    ],
)
def test_a_function_runs_again_unless_it_is_cached_or_pure(project, steps, calls):
    for _ in range(2):
        dataset = project.load(numbers(3), *steps).dataset()
        assert sorted(column(dataset, "y")) == sorted(column(dataset, "y")) == [0, 2, 4]
    assert len((project.root / "calls").read_text()) == calls


def test_editing_a_pure_function_renews_the_store(project):
    step = {"map": LOGGED | {"pure": True}}
    assert project.columns(numbers(2), step)["y"] == [0, 2]
    project.write("steps.py", CODE.replace("x * 2", "x * 3"))
    assert project.columns(numbers(2), step)["y"] == [0, 3]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"function": "steps:parse"}, "could not correctly convert string: oops"),
        (LOGGED | {"function": "steps:picky"}, "picky raised ZeroDivisionError"),
    ],
)
def test_a_failure_in_a_function_names_the_row_or_skips_it(project, step, cause):
    project.write("a.csv", "x,word\n1,1\n0,oops\n2,3\n")
    source = {**CSV, "columns": {"word": "string"}}
    with pytest.raises(tf.errors.OpError, match=r"a\.csv:3"):
        rows(project.load(source, {"map": step}).dataset())
    message = project.refusal("run")
    assert "a.csv:3" in message and cause in message
    assert [row["x"] for row in project.records(source, {"map": step}, on_error="skip", max_errors=1)] == [1, 2]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"function": "steps:typo"}, "KeyError"),
        ({"function": "steps:shif"}, "Did you mean 'shift'?"),
        ({"function": "nowhere:f"}, "No module named 'nowhere'"),
        ({"function": "steps:jitter", "random": True, "outputs": {"y": "int64"}}, "does not set 'y'"),
        (LOGGED | {"outputs": {"y": {"dtype": "int64", "shape": [3]}}}, "has the shape [], not [3]"),
    ],
)
def test_a_mistaken_function_is_explained(project, step, cause):
    project.spec(numbers(2), {"map": step})
    assert cause in project.refusal("run")


def test_a_failure_is_placed_in_the_users_code_and_not_in_ours(project):
    project.write("steps.py", "from pipeline_cli.core.wording import counted\ndef logged(x):\n    counted(None, 'a')\n")
    project.spec(numbers(2), {"map": LOGGED})
    assert "(steps.py, line 3)" in project.refusal("run")


def test_a_function_after_batch_gets_the_batch(project):
    project.write("steps.py", "def centre(batch):\n    return {'x': batch['x'] - batch['x'][0]}\n")
    pipeline = project.load(numbers(8), {"batch": 3}, {"map": {"function": "steps:centre"}}, split=HOLD_OUT)
    np.testing.assert_equal([batch["x"][0] for batch in check(pipeline)], [0, 0])


@pytest.mark.parametrize("after", [[], ["unbatch", {"batch": 5}]])
def test_training_shuffles_only_after_a_function_of_batches(project, after):
    project.write("steps.py", "def rise(batch):\n    return {'rise': batch['x'] - batch['x'][0]}\n")
    steps = [{"batch": 8}, {"map": {"function": "steps:rise"}}, *after]
    source, train = numbers(40), {"target": "rise", "task": "regression"}
    engine = project.load(source, *steps, train=train)._engine
    dataset = dataset_of(engine.program(Examples.of(engine).plan("train", training=True)), Place)
    order = np.argsort(column(dataset, "x"))
    assert np.array(column(dataset, "rise"))[order].tolist() == list(range(8)) * 5
    assert column(dataset, "rise") != list(range(8)) * 5


def test_values_are_fitted_after_a_filter_that_only_running_can_answer(project):
    steps = [
        {"map": {"function": "steps:shift", "args": {"by": 0}}},
        {"filter": "y < 100"},
        "repeat",
        {"normalize": "x"},
        {"take": 2},
    ]
    assert project.columns(inline(x=[1, 9999, 3]), *steps)["x"] == [-1, 1]


def test_the_store_follows_helpers_and_computed_paths(project):
    project.write("steps.py", "import gain\ndef read(name):\n    return int(open(name).read()) * gain.K\n")
    read = {"function": "steps:read", "numpy": True, "pure": True, "inputs": "name", "outputs": {"y": "uint8"}}
    plan = (inline(stem=["a"]), {"map": {"fields": {"name": "stem + '.txt'"}}}, {"map": read})
    for factor, value in [(2, 1), (3, 1), (3, 5)]:
        project.write("gain.py", f"K = {factor}")
        project.write("a.txt", str(value))
        assert project.columns(*plan)["y"] == [factor * value]
    project.write("a.txt", "100")
    assert "uint8 cannot hold" in project.refusal("run")
