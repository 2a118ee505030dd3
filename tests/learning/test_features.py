"""Which fields a model learns from by default, and which of them give the target away."""

import re

import numpy as np
import pandas as pd
import pytest
from harness import CSV, PENGUINS

from pipeline_cli.learning.checking import build
from pipeline_cli.learning.supervision import supervision

A, B, C, NOISE = np.random.default_rng(0).normal(50, 15, (4, 400))
SIDE = np.where(A > 50, "up", "down")
ROWS = np.arange(400)
SHUFFLED = np.random.default_rng(1).permutation(400)


def save(project, name="t.csv", **columns):
    project.write(name, pd.DataFrame(columns).to_csv(index=False))


def chosen(project, source=CSV, *steps, **train):
    return build(project.spec(source, *steps, train={"target": "y", **train}), ()).supervision


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "index", "Id", "PassengerId", "Serial No.", "instant"])
@pytest.mark.parametrize("values", [ROWS, SHUFFLED + 1, SHUFFLED * 3 + 5000], ids=["saved", "shuffled", "filtered"])
def test_a_row_index_is_no_default_feature(project, name, values):
    project.write("t.csv", pd.DataFrame({name: values, "x": NOISE, "y": SIDE}).to_csv(index=False))
    found = chosen(project)
    assert (found.features, dict(found.left_out)) == (("x",), {name or "column_1": "it numbers the rows"})


def test_files_may_each_count_by_themselves(project):
    for day in range(3):
        save(project, f"{day}.csv", id=ROWS[:20], shop_id=ROWS[:20], x=NOISE[:20], y=SIDE[:20])
    assert chosen(project).features == ("shop_id", "x")
    assert chosen(project, {**CSV, "path": {"train": "0.csv", "test": "1.csv"}}).features == ("x",)
    assert chosen(project, features=["id"]).features == ("id",)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", ROWS + 1620),
        ("anno", ROWS + 1620),
        ("age", ROWS[:100]),
        ("x", ROWS),
        ("dose", ROWS[:12]),
        ("price", SHUFFLED * 37),
        ("index", ROWS * 7 % 11),
        ("user_id", ROWS // 4),
    ],
)
def test_a_measurement_in_whole_numbers_stays(project, name, values):
    save(project, **{name: values}, z=NOISE[: len(values)], y=SIDE[: len(values)])
    assert chosen(project).features == (name, "z")


def test_a_resumed_run_keeps_the_index_that_it_was_fitted_on(project):
    save(project, id=ROWS, x=NOISE, y=SIDE)
    planner = build(project.spec(CSV, train={"target": "y"}), ()).planner
    planner.learned["train:normalize"] = {name: {"mean": [0], "deviation": [1]} for name in ("id", "x")}
    assert supervision.supervise(planner).features == ("id", "x")


def leaks(project, source=CSV, *steps, **train):
    project.spec(source, *steps, train={"target": "y", **train})
    messages = [it["message"] for it in project.json("audit")["problems"] if it["code"] == "target-leak"]
    return [set(re.findall("'(.*?)'", message)) - {"y"} for message in messages]


def with_gaps(values, step):
    return np.where(ROWS % step, values, np.nan)


@pytest.mark.parametrize(
    ("y", "columns"),
    [
        (A, {"a": with_gaps(A, 5)}),
        (A, {"a": np.where(ROWS % 100, A, B)}),
        (A, {"a": (32 - 1.8 * A).round()}),
        (A, {"a": np.exp(A / 5)}),
        (A, {"a": A // 10}),
        (SIDE, {"a": np.where(A > 50, "U", "D")}),
        (SIDE, {"a": np.where(A > 50, "", "refunded")}),
        (SIDE, {"a": np.where(ROWS % 100, A, B)}),
        (np.array(list("qpsr"))[np.digitize(A, [40, 50, 60])], {"a": with_gaps(A, 7)}),
        ((A + B).round(1), {"a": with_gaps(A.round(), 7), "b": with_gaps(B.round(), 9)}),
        (A, {"end": B * 1000 + A, "start": B * 1000}),
        (A + B - C, {"a": A, "b": B, "c": C}),
    ],
)
def test_a_leak_is_named_once(project, y, columns):
    others = {f"other{n}": values for n, values in enumerate(np.random.default_rng(2).normal(50, 15, (30, 400)))}
    save(project, **others, **columns, y=y)
    assert leaks(project) == [set(columns)]


def test_leaks_are_seen_through_preparation_and_only_among_the_features(project):
    save(project, a=A, b=B, copy=A + B, z=NOISE, y=A + B)
    assert leaks(project, CSV, {"normalize": ["a", "b"]}) == [{"copy"}, {"a", "b"}]
    assert leaks(project, features=["a", "z"]) == []


def test_a_rare_class_is_not_lost_in_a_large_table(project):
    is_fraud, noise = np.arange(40_000) % 2000 == 0, np.random.default_rng(0).random(40_000)
    save(project, refund=is_fraud + noise / 2, hint=is_fraud / 2 + noise, y=is_fraud)
    assert leaks(project) == [{"refund"}]


@pytest.mark.parametrize(
    "columns",
    [
        {"a": A, "b": B, "y": A + B + NOISE / 5},
        {"a": A + NOISE / 2, "y": SIDE},
        {"id": ROWS, "ticket": [f"t{n // 2}" for n in ROWS], "y": sorted(SIDE)},
        {"a": A[:8], "b": B[:8], "y": A[:8] + B[:8]},
        {"a": A * (ROWS % 80 == 0), "b": B * (ROWS % 80 == 1), "y": C * (ROWS % 30 == 2)},
        {"a": A, "y": A.argmax() == ROWS},
        dict(zip([*map(str, range(200)), "y"], np.random.default_rng(0).integers(0, 2, (201, 24)) * 1.0, strict=True)),
    ],
    ids=["noisy sum", "good feature", "ids", "tiny", "mostly zero", "one of a class", "wide"],
)
def test_no_false_alarm(project, columns):
    save(project, **columns)
    assert leaks(project) == []


@pytest.mark.parametrize("target", ["species", "island", "sex", "body_mass_g", "flipper_length_mm"])
def test_penguins_have_no_leak(project, target):
    task = "regression" if "_" in target else "classification"
    assert leaks(project, PENGUINS, target=target, task=task) == []
