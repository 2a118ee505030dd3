"""`window`, against plain loops over the rows."""

import itertools
import re
import tracemalloc

import numpy as np
import pytest
from harness import CSV, SALES, check, inline, read_csv
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline_cli

IN_TIME = {"train": 0.7, "test": 0.3, "order_by": "t"}


def listed(pipeline, *fields, split="train"):
    return [[record[name].tolist() for name in fields] for record in pipeline.loader(split)]


def write_series(project, values, name="t.csv"):
    project.write(name, "t,y\n" + "".join(f"{time},{value}\n" for time, value in enumerate(values)))


@settings(max_examples=40)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=3), *[st.integers(1, 3)] * 3, st.randoms(use_true_random=False))
def test_windows_are_those_of_a_loop(project, lengths, size, horizon, stride, random):
    rows = [(group, time, 100 * group + time) for group, length in enumerate(lengths) for time in range(length)]
    expected = []
    for _, series in itertools.groupby(rows, lambda row: row[0]):
        values = [row[2] for row in series]
        for end in range(size, len(values) - horizon + 1, stride):
            following = values[end : end + horizon]
            expected.append([values[end - size : end], following if horizon > 1 else following[0], end - 1])
    random.shuffle(rows)
    source = inline(**dict(zip("gty", map(list, zip(*rows, strict=True)), strict=True)))
    options = {"size": size, "target": "y", "horizon": horizon, "stride": stride, "group": "g", "order_by": "t"}
    pipeline = project.load(source, {"window": options})
    assert listed(pipeline, "y", "y_next", "t") == expected
    assert (pipeline.count().records, pipeline.count().exact) == (len(expected), True)


def test_windows_among_other_steps(project):
    window = {"window": {"size": 4, "fields": ["sold", "shop"], "target": "sold", "known": "day", "group": "shop"}}
    before = [{"filter": "month(day) == 2"}, {"map": {"fields": {"sold": "log(sold)"}}}, "cache"]
    after = [
        {"normalize": "sold"},
        {"categorize": "shop"},
        {"filter": "weekday(day_next) < 5"},
        "shuffle",
        {"repeat": 2},
    ]
    pipeline = project.load(SALES, *before, window, *after, {"batch": 5})
    assert sum(len(batch["sold"]) for batch in check(pipeline)) == 2 * 2 * 19


def test_a_window_stays_in_its_split_and_takes_its_order(project):
    project.write("t.csv", "t,y\n" + "".join(f"{time},{time}\n" for time in reversed(range(10))))
    pipeline = project.load(CSV, {"window": {"size": 2, "target": "y"}}, split=IN_TIME)
    assert listed(pipeline, "y", "y_next") == [[[n, n + 1], n + 2] for n in range(5)]
    assert listed(pipeline, "y", "y_next", split="test") == [[[7, 8], 9]]


def test_gaps_can_break_a_series(project):
    source, options = inline(t=[1, 2, 3, 7, 8, 9]), {"size": 2, "target": "t", "order_by": "t"}
    assert len(listed(project.load(source, {"window": options}), "t")) == 4
    assert listed(project.load(source, {"window": options | {"gaps": "break"}}), "t") == [[[1, 2]], [[7, 8]]]


def test_a_weekend_is_a_gap_only_where_other_weekends_have_rows(project):
    days = np.busday_offset("2024-01-01", np.arange(30))
    project.spec({**CSV, "columns": {"t": "date"}}, {"window": {"size": 8, "target": "t", "order_by": "t"}})
    for more, codes in (([], []), (["2024-01-06"], ["window-gap"])):
        project.write("t.csv", "\n".join(map(str, ["t", *days, *more])))
        assert project.codes() == codes


def test_the_baseline_passes_over_a_missing_value(project):
    write_series(project, [0, 10, 20, "", 40, 50, 60])
    steps = {"window": {"size": 2, "target": "y"}}, {"filter": "not isnan(y_next)"}
    project.spec(CSV, *steps, train={"target": "y_next", "features": ["y"], "epochs": 1})
    assert project.json("run")["baseline"]["train"]["mae"] == pytest.approx((10 + 20 + 10 + 10) / 4)


def test_a_window_is_normalised_by_the_rows_of_train_alone(project):
    values = [1, 4, 2, 8, 5, 7, 90, 1000, 2000, 3000]
    write_series(project, values)
    pipeline = project.load(CSV, {"window": {"size": 2, "target": "y"}}, {"normalize": "y"}, split=IN_TIME)
    [[found]] = listed(pipeline, "y", split="test")
    assert found == pytest.approx((np.array([1000, 2000]) - np.mean(values[:6])) / np.std(values[:6]))


def test_the_future_is_no_feature(project):
    write_series(project, range(20))
    window = {"window": {"size": 3, "target": "y", "order_by": "t"}}
    derived = {"map": {"fields": {"change": "y_next - y[-1]", "up": "change > 0", "last": "y[-1]"}}}
    features, _ = next(iter(project.load(CSV, window, derived, train={"target": "up"}).loader(supervised=True)))
    assert list(features) == ["y", "last"]
    fault = project.fault(CSV, window, derived, train={"target": "up", "features": ["y", "change"]})
    assert fault.code == "target-leak" and "'change'" in fault.message
    assert "not known" in project.fault(CSV, {"window": {"size": 3, "target": "y", "known": "y"}}).message


def test_what_cannot_be_windowed_is_named(project):
    write_series(project, range(9))
    window = {"window": {"size": 3, "target": "y", "order_by": "t"}}
    assert project.fault(CSV, window, split={"train": 0.5, "test": 0.5}).code == "window-split"
    assert "gone" in project.fault(CSV, {"drop": "t"}, {"window": {"size": 3, "target": "y"}}, split=IN_TIME).message
    assert "y_next" in project.fault(CSV, window, train={"target": "y", "task": "regression"}).hint
    assert project.fault(CSV, "shuffle", window).code == "invalid-order"
    for cell in ("", "2021-02-30"):
        project.write("t.csv", f"t,y\n2021-01-01,1\n{cell},2\n")
        assert project.fault(CSV, window).where == "t.csv:3"
    project.write("t.csv", "t,y\n1/2/21,1\n")
    assert "t: date" in project.fault(CSV, window).hint
    assert project.codes(str(project.spec(inline(t=[1, 2], y=[1, 2]), window))) == ["empty-dataset", "window-short"]


def test_windows_are_never_all_in_memory(project):
    np.save("y.npy", np.arange(200_000, dtype=np.float32))
    project.spec({"type": "numpy", "path": "y.npy"})
    [name] = project.json("inspect")["schema"]
    window = {"window": {"size": 1000, "target": name}}
    project.spec({"type": "numpy", "path": "y.npy"}, window, {"batch": 8}, train={"target": f"{name}_next"})
    tracemalloc.start()
    try:
        next(iter(pipeline_cli.load().loader(supervised=True)))
        assert tracemalloc.get_traced_memory()[1] < 200_000 * 1000 * 4 / 8
    finally:
        tracemalloc.stop()


def test_a_forecast_from_rows_to_predictions(project):
    random, times = np.random.default_rng(0), np.arange(300)
    offers = random.integers(0, 2, 300)
    values = np.round(times + 20 * np.sin(times * 2 * np.pi / 7) + 15 * offers).astype(int)
    lines = [f"{np.datetime64('2020-01-01') + time},{offers[time]},{values[time]}\n" for time in times.tolist()]
    project.write("t.csv", "t,offer,y\n" + "".join(lines[:298]))
    window = {"window": {"size": 14, "fields": ["y", "offer"], "target": "y", "known": "offer"}}
    train = {"target": "y_next", "task": "regression", "epochs": 30}
    project.spec({**CSV, "columns": {"t": "date"}}, window, split=IN_TIME, train=train)
    metrics = project.json("run", "--output", "run")
    # The last week is a better guess than the last day.
    changes = values[223:298] - values[216:291]
    assert metrics["baseline"]["test"]["mae"] == pytest.approx(np.abs(changes).mean())
    assert metrics["test"]["mae"] < np.abs(changes).mean() / 2 and metrics["test"]["seen_in_training"] == 0
    report = (project.root / "run/report.html").read_text()
    assert "Series and their forecasts" in report and re.search(r">2020-0[78]-\d\d<", report)
    assert f"{np.abs(changes).mean():.4f}" in project.pipe("evaluate", "run").stdout

    # Newest first, with two rows that hold only what is known beforehand.
    future = [line.rpartition(",")[0] + ",\n" for line in lines[298:]]
    project.write("new.csv", "t,offer,y\n" + "".join(reversed([*lines[280:298], *future])))
    project.pipe("predict", "run", "new.csv", "--output", "said.csv")
    said = [row["prediction"] for row in read_csv("said.csv")][::-1]
    assert list(map(bool, said)) == [False] * 13 + [True] * 5 + [False] * 2
    assert np.abs(np.array(said[13:18], float) - values[294:299]).mean() < 10
    project.write("new.csv", "t,offer,y\n" + "".join([*lines[:20], *lines[30:50]]))
    assert "window-gap" in project.pipe("predict", "run", "new.csv").stderr


def test_with_nothing_known_the_last_row_gets_its_forecast(project):
    project.write("t.csv", "g,y\n" + "".join(f"a,{time}\nb,{time * 9}\n" for time in range(30)))
    window = {"window": {"size": 4, "target": "y", "horizon": 2, "stride": 3}}
    train = {
        "target": "y_next",
        "task": "regression",
        "features": ["y"],
        "epochs": 1,
        "optimizer": {"learning_rate": 0},
    }
    project.spec(CSV, {"filter": "g == 'a'"}, window, train=train)
    assert project.json("run", "--output", "run")["baseline"]["train"]["mae"] == pytest.approx(1.5)
    project.pipe("predict", "run", "t.csv", "--output", "said.csv")
    said = read_csv("said.csv")
    assert [bool(row["prediction_0"]) for row in said] == [False] * 6 + [True, False] * 27
    assert [float(said[-2][f"prediction_{n}"]) for n in (0, 1)] == pytest.approx([30, 31], abs=0.5)


@pytest.mark.parametrize("model", ["cnn", {"type": "layers", "layers": [{"GRU": 4}]}], ids=["cnn", "layers"])
def test_models_that_read_a_window_in_order_and_a_baseline_of_classes(project, model):
    project.write("t.csv", "x,state\n" + "".join(f"{time % 3},{'ab'[time // 5 % 2]}\n" for time in range(44)))
    window = {"window": {"size": 4, "fields": ["x", "state"], "target": "state"}}
    project.spec(CSV, window, train={"target": "state_next", "model": model, "epochs": 1})
    assert project.json("run")["baseline"]["train"]["accuracy"] == pytest.approx(32 / 40)
