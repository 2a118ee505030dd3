"""`fill` beside a `window` takes a gap's value from its own series, against pandas."""

import numpy as np
import pandas as pd
import pytest
from harness import CSV, check

import pipeline_cli

SIZE = 3
WINDOW = {"window": {"size": SIZE, "target": "y", "group": "shop", "order_by": "t"}}
FILL = {"fill": "y"}
NAN = np.nan


def write_shops(project, **shops):
    """Newest first, and with the shops mixed, so that the order of the rows is of no help."""
    frame = pd.concat(pd.DataFrame({"shop": name, "t": range(len(y)), "y": y}) for name, y in shops.items())
    frame.sort_values("t", ascending=False).to_csv(project.root / "t.csv", index=False)


def windows_of(values):
    return np.lib.stride_tricks.sliding_window_view(values, SIZE)[:-1].tolist()


def listed(pipeline, name="y", split="train"):
    return [row for record in check(pipeline, split) for row in np.reshape(record[name], (-1, SIZE)).tolist()]


@pytest.mark.parametrize(
    "steps",
    [(FILL, WINDOW), (WINDOW, FILL), (WINDOW, {"batch": 4}, FILL), (FILL, {"cache": "disk"}, WINDOW)],
    ids=["before", "after", "batched", "cached"],
)
def test_a_gap_takes_the_last_value_of_its_own_series(project, steps):
    shops = {"a": [1, 2, NAN, NAN, NAN, NAN, 7, NAN], "b": [NAN, 200, np.inf, 400, NAN, 600, 700]}
    write_shops(project, **shops)
    filled = [pd.Series(y).replace(np.inf, NAN).ffill().bfill() for y in shops.values()]
    assert listed(project.load(CSV, *steps)) == [window for y in filled for window in windows_of(y)]


def test_the_fill_that_train_adds_does_so_too(project):
    write_shops(project, a=[1, 2, NAN, 4, 5], b=[100, NAN, NAN, 400, 500])
    pipeline = project.load(CSV, WINDOW, train={"target": "y_next", "features": ["y"]})
    [(features, _)] = pipeline.loader(supervised=True)
    windows = np.array([[1, 2, 2], [2, 2, 4], [100, 100, 100], [100, 100, 400]])
    centred = features["y"] * features["y_scale"][:, None]
    np.testing.assert_allclose(np.sort(centred, 0), np.sort(windows - windows.mean(1, keepdims=True), 0), rtol=1e-5)


def test_a_series_that_begins_late_is_never_filled_from_beyond_its_window(project):
    write_shops(project, a=[1, 1, 1, 1, 1, 1], b=[NAN, NAN, NAN, NAN, 500, 600, 700])
    known = [[500, 500, 500], [500, 500, 600]]
    # Windows with no value at all get the median, or are no records if the target was filled.
    assert listed(project.load(CSV, WINDOW, FILL))[3:] == [[1, 1, 1], [1, 1, 1], *known]
    assert listed(project.load(CSV, FILL, WINDOW))[3:] == known
    as_feature = {"window": WINDOW["window"] | {"fields": "y", "target": "t"}}
    assert listed(project.load(CSV, FILL, as_feature))[3:5] == [[1, 1, 1], [1, 1, 1]]


def test_the_series_are_those_of_the_window_whatever_lies_between(project):
    write_shops(project, a=[1, NAN, 3, 4], b=[100, 200, NAN, 400])
    one_shop = {"filter": "shop == 'a'"}, {"window": {"size": SIZE, "target": "y", "order_by": "t"}}
    assert listed(project.load(CSV, FILL, *one_shop)) == [[1, 1, 3]]
    renamed = {"rename": {"fields": {"shop": "site"}}}, {"window": WINDOW["window"] | {"group": "site"}}
    assert listed(project.load(CSV, FILL, *renamed)) == [[1, 1, 3], [100, 200, 200]]


def test_a_held_out_split_is_filled_from_its_own_series(project):
    write_shops(project, a=[1, 2, 3, 4, 5, NAN, 7, 8], b=[100, 200, 300, 400, 500, 600, NAN, 800])
    for steps in ((FILL, WINDOW), (WINDOW, FILL)):
        pipeline = project.load(CSV, *steps, split={"train": 0.5, "test": 0.5, "order_by": "t"})
        assert listed(pipeline, split="test") == [[5, 5, 7], [500, 600, 600]]


def test_what_is_computed_from_a_window_and_what_follows_it(project):
    write_shops(project, a=[1, 2, NAN, NAN], b=[100, 400, NAN, 300])
    computed = {"map": {"fields": {"level": "mean(y)", "y": "y / level"}}}
    found = project.columns(CSV, WINDOW, computed, {"fill": ["level", "y", "y_next"]})
    assert found["level"] == pytest.approx([5 / 3, 300]) and found["y_next"] == [2, 300]
    assert found["y"] == pytest.approx([3 / 5, 6 / 5, 6 / 5, 1 / 3, 4 / 3, 4 / 3])


def test_text_is_carried_forward(project):
    write_shops(project, a=["dry"] * 4, b=["", "wet", "", "wet"])
    for steps in ((FILL, WINDOW), (WINDOW, FILL)):
        assert project.columns(CSV, *steps)["y"] == ["dry"] * 3 + ["wet"] * 3


def test_a_strategy_or_a_value_holds_for_all_series(project):
    write_shops(project, a=[1, 2, 3, 4], b=[100, NAN, 300, 400])
    assert listed(project.load(CSV, {"fill": {"fields": "y", "strategy": "median"}}, WINDOW))[1] == [100, 4, 300]
    assert listed(project.load(CSV, WINDOW, {"fill": {"fields": "y", "value": 0}}))[1] == [100, 0, 300]


def test_the_baseline_is_the_last_value_of_the_same_series(project):
    write_shops(project, a=[1, 2, 3, 4], b=[100, 200, NAN, 400])
    project.spec(CSV, WINDOW, train={"target": "y_next", "features": ["y"], "epochs": 1, "model": "linear"})
    assert project.json("run")["baseline"]["train"]["mae"] == pytest.approx((1 + 200) / 2)


def test_rows_that_only_hold_what_is_known_start_no_forecast(project):
    write_shops(project, a=[1, 2, 3, 4, 5, 6])
    window = {"window": WINDOW["window"] | {"known": "t"}}
    project.spec(CSV, FILL, window, train={"target": "y_next", "task": "regression", "epochs": 1, "model": "linear"})
    project.pipe("run", "--output", "run")
    said = pipeline_cli.load_run("run").predict(
        pd.DataFrame({"shop": "a", "t": range(6), "y": [1, NAN, 3, 4, NAN, NAN]})
    )
    assert said["prediction"].notna().tolist() == [False, False, True, True, False, False]
