"""Windows that count steps of time, pad short series and look back, and the splits that suit them."""

import re

import numpy as np
import pandas as pd
import pytest
from harness import CSV, inline
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline_cli
from pipeline_cli.compiler.plan.folds import divide_into_folds
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.loading import load_spec
from pipeline_cli.modalities.time.frequency import frequency_of

WINDOW = {"target": "y", "group": "g", "order_by": "t"}
LAST = {"order_by": "t", "stratify": "g", "last": {"validation": 2, "test": 2}}


def write_series(project, **series):
    """Each is its values by time. The file has the newest first."""
    rows = [(name, time, value) for name, values in series.items() for time, value in values.items()]
    pd.DataFrame(rows, columns=["g", "t", "y"]).sort_values("t", ascending=False).to_csv(
        project.root / "t.csv", index=False
    )


def counting(first, stop):
    return {time: time for time in range(first, stop)}


def listed(pipeline, split="train"):
    """Each window with what follows it, where None is a step with no value."""
    records = list(pipeline.loader(split))
    assert pipeline.count(split).records == len(records)
    return [(it["y"].tolist(), [None if np.isnan(y) else y for y in np.ravel(it["y_next"])]) for it in records]


@pytest.mark.parametrize(
    ("pandas_name", "text", "season"),
    [
        ("15min", "15 minutes", 96),
        ("h", "1 hour", 24),
        ("D", "1 day", 7),
        ("B", "1 business day", 5),
        ("W", "7 days", 52),
        ("28D", "28 days", 13),
        ("MS", "1 month", 12),
        ("ME", "1 month", 12),
        ("BME", "1 month", 12),
        ("BMS", "1 month", 12),
        ("QE", "3 months", 4),
        ("BQE", "3 months", 4),
        ("YS", "1 year", 1),
    ],
)
def test_the_step_its_season_and_later_times_are_those_of_pandas(pandas_name, text, season):
    """The clocks change among the later times of the short steps."""
    times = pd.date_range(end="2024-04-02", periods=130, freq=pandas_name, tz="Europe/Paris").as_unit("s").asi8
    known = np.delete(times[:30], [4, 11, 12])
    frequency = frequency_of(known, np.array([0]), "Europe/Paris")
    assert (str(frequency), frequency.season) == (text, season)
    assert frequency.steps_between(known).tolist() == np.diff(np.delete(np.arange(30), [4, 11, 12])).tolist()
    assert frequency.after(known[-1:], 100)[0].tolist() == times[30:].tolist()


@settings(max_examples=30)
@given(st.sets(st.integers(1, 13), max_size=5), st.sets(st.integers(0, 13), max_size=5), *[st.integers(1, 4)] * 3)
def test_filled_windows_are_those_of_a_loop(project, absent, empty, size, horizon, season):
    values = {time: np.nan if time in empty else 10.0 + time for time in range(14) if time not in absent}
    # The first series sets the step, and has values that the second must never take.
    write_series(project, a=counting(0, 14), b=values)
    known = {time: value for time, value in values.items() if time not in empty}

    def filled(time):
        return known.get(time) or known.get(time - season) or known[max(it for it in known if it < time)]

    expected = []
    for end in values:
        following = [known.get(end + step) for step in range(1, horizon + 1)]
        if any(following) and end - size + 1 >= min(known):
            expected.append(([filled(time) for time in range(end - size + 1, end + 1)], following))
    window = WINDOW | {"size": size, "horizon": horizon, "season": season, "gaps": "fill"}
    assert listed(project.load(CSV, {"window": window}))[14 - size :] == expected


def test_an_absent_month_shifts_no_season(project):
    months = pd.period_range("2020-01", periods=26, freq="M")
    write_series(project, a={str(it): it.month for it in months if str(it) != "2021-03"})
    window = {"window": WINDOW | {"size": 12, "gaps": "fill"}}
    for source in (CSV, {**CSV, "columns": {"t": "date"}}):
        assert listed(project.load(source, window))[-1] == ([*range(2, 13), 1], [2])


def test_a_short_window_is_padded_from_its_own_rows(project):
    write_series(project, a=counting(1, 7), b=counting(11, 14))
    window = WINDOW | {"size": 5, "min_size": 4, "season": 3}
    assert listed(project.load(CSV, {"window": window})) == [
        ([3, 1, 2, 3, 4], [5]),
        ([1, 2, 3, 4, 5], [6]),
        ([11, 11, 11, 11, 11], [12]),
        ([11, 12, 11, 11, 12], [13]),
    ]
    assert "at most" in project.fault(CSV, {"window": window | {"min_size": 6}}).message


def test_a_short_window_is_never_filled_from_after_its_end(project):
    source = inline(g=[0] * 5, t=[0, 1, 2, 3, 4], y=[1, 2, 3, 4, 5], x=[None, None, 7.0, 1.0, 1.0])
    for gaps in ("span", "fill"):
        window = {"window": WINDOW | {"size": 3, "min_size": 1, "fields": "x", "gaps": gaps}}
        for steps in ((window, {"fill": "x"}), ({"fill": "x"}, window)):
            assert 7 not in project.columns(source, *steps)["x"][:6]


@pytest.mark.parametrize("gaps", ["span", "fill"])
def test_a_held_out_window_looks_back_and_its_targets_do_not(project, gaps):
    write_series(project, a=counting(0, 10), b=counting(100, 110))
    window = {"window": WINDOW | {"size": 3, "horizon": 2, "look_back": True, "gaps": gaps}}
    pipeline = project.load(CSV, window, split=LAST)
    assert listed(pipeline, "validation") == [([3, 4, 5], [6, 7]), ([103, 104, 105], [106, 107])]
    assert listed(pipeline, "test") == [([5, 6, 7], [8, 9]), ([105, 106, 107], [108, 109])]
    assert max(y or 0 for _, following in listed(pipeline) for y in following) == 105
    filtered = project.load(CSV, {"filter": "g == 'a' and t > 2"}, window, split=LAST)
    assert listed(filtered, "validation") == [([3, 4, 5], [6, 7])]


def test_looking_back_leaves_each_split_its_own_rows(project):
    write_series(project, a=counting(0, 10))
    pipeline = project.load(CSV, "dedupe", {"window": WINDOW | {"size": 3, "look_back": True}}, split=LAST)
    assert [pipeline.count(split).records for split in ("train", "validation", "test")] == [3, 2, 2]
    project.spec(CSV, {"window": WINDOW | {"size": 3, "look_back": True}}, split=LAST)
    project.pipe("write", "--to", "parquet", "--output", "shards")
    assert listed(pipeline_cli.load("shards/pipe.yaml"), "test") == [([5, 6, 7], [8]), ([6, 7, 8], [9])]


def test_a_window_looks_back_into_the_file_of_another_split(project):
    project.write("a.csv", "y\n1\n2\n3\n4\n")
    project.write("b.csv", "y\n5\n6\n7\n")
    window = {"window": {"size": 3, "target": "y", "stride": 2, "look_back": True}}
    pipeline = project.load({"type": "csv", "path": {"train": "a.csv", "test": "b.csv"}}, window)
    assert listed(pipeline, "test") == [([2, 3, 4], [5]), ([4, 5, 6], [7])]


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"size": 3}, "`look_back: true`"),
        ({"size": 6, "look_back": True}, "`min_size: 1`"),
        ({"size": 3, "horizon": 3, "look_back": True}, "`last: {validation: 3}`"),
        ({"size": 3, "horizon": 6, "look_back": True, "min_size": 1}, "`gaps: fill`"),
    ],
)
def test_a_split_with_no_window_is_told_what_to_write(project, options, hint):
    write_series(project, a=counting(0, 10))
    project.spec(CSV, {"window": WINDOW | options}, split=LAST)
    assert re.search(r"error\[empty-dataset\].*?= ([^\n]*)", project.refusal("validate"), re.DOTALL)[1].count(hint)


def test_each_series_is_split_by_its_own_times(project):
    write_series(project, a=counting(0, 10), b=counting(100, 105), c=counting(200, 201))

    def times(split):
        pipeline = project.load(CSV, split=split)
        return [sorted(int(it["t"]) for it in pipeline.loader(name)) for name in ("validation", "test")]

    # The second series has only three rows left for validation to take from.
    assert times(LAST) == [[6, 7, 102], [8, 9, 103, 104]]
    assert times(LAST | {"stratify": None}) == [[102, 103], [104, 200]]
    shares = {"train": 0.6, "validation": 0.2, "test": 0.2}
    assert times(LAST | shares | {"last": None}) == [[6, 7, 103], [8, 9, 104]]
    assert "in place of" in project.fault(CSV, split=LAST | shares).message
    assert "order_by" in project.fault(CSV, split={"last": {"test": 1}}).message


def test_folds_roll_the_origin_of_each_series(project):
    write_series(project, a=counting(0, 12), b=counting(100, 114))
    planner = Planner.open(load_spec(project.spec(CSV, split=LAST)))
    times = planner.table.columns["t"].take
    found = [[sorted(times(rows)) for rows in fold.values()] for fold in divide_into_folds(planner, 3)]
    assert found == [[[*range(n), *range(100, 102 + n)], [n, n + 1, n + 102, n + 103]] for n in (4, 6, 8)]
