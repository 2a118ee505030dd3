"""`--future`: its rows, their dates, and the report's charts."""

import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from harness import FIXTURES
from serve_kit import listening
from typer.testing import CliRunner

import pipeline_cli
from pipeline_cli.cli import app
from pipeline_cli.learning.predicting.description import output_columns
from pipeline_cli.learning.predicting.options import PredictOptions
from pipeline_cli.tools.serve.app import serving_app
from pipeline_cli.tools.serve.limits import Limits

DAYS = pd.date_range("2022-01-03", periods=140, name="day")
WEEK = np.resize([1, 1, 1, 1, 2, 4, 3], 140)
NOISE = np.random.default_rng(0).normal(1, 0.01, (2, 140))
WIDE = pd.DataFrame({"north": 10 * WEEK * NOISE[0], "south": 5000 * WEEK * NOISE[1] ** 5}, DAYS).round(2).reset_index()
TINY = {"task": "regression", "model": {"type": "mlp", "units": [4]}, "epochs": 1}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """The folder with t.csv, and a run of the spec that `init` wrote for it."""
    folder = tmp_path_factory.mktemp("wide")
    WIDE.to_csv(folder / "t.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("PIPE_CACHE_DIR", str(folder / "cache"))
        for command in ("init t.csv --forecast 7", "run --output run --set train.epochs=2"):
            assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    return folder


def future(project, *args):
    return pd.read_csv(io.StringIO(project.pipe("predict", *args, "--future").stdout))


def test_a_wide_table_gets_its_next_week(project, wide):
    found = future(project, wide / "run", wide / "t.csv", "--interval", 0.8)
    assert list(found) == ["series", "day", "prediction", "lower", "upper"]
    assert found.series.tolist() == ["north"] * 7 + ["south"] * 7
    assert found.day.tolist() == [f"2022-05-{day}" for day in range(23, 30)] * 2
    assert found.prediction.tolist() == pytest.approx([*10 * WEEK[:7], *5000 * WEEK[:7]], rel=0.15)
    # They are the numbers that each series' last row gets without --future.
    plain = pd.read_csv(io.StringIO(project.pipe("predict", wide / "run", wide / "t.csv", "--interval", 0.8).stdout))
    last = plain[plain.row == 141].set_index("series").loc[["north", "south"]]
    for name in ("prediction", "lower", "upper"):
        assert found[name].tolist() == pytest.approx(last.filter(like=name).to_numpy().ravel(), rel=1e-4)


def test_every_form_of_input_gives_one_answer(project, wide):
    run, long = pipeline_cli.load_run(wide / "run"), WIDE.melt("day", var_name="series")
    expected = run.predict(wide / "t.csv", future=True)
    assert expected.day.tolist() == list(pd.date_range("2022-05-23", periods=7)) * 2
    WIDE.to_parquet("t.parquet")
    long.to_csv("long.csv", index=False)
    for data in (WIDE, WIDE[::-1].to_dict("records"), long, "t.parquet", "long.csv"):
        pd.testing.assert_frame_equal(run.predict(data, future=True), expected, rtol=1e-5)
    each_cell = run.predict(WIDE.set_axis(WIDE.day))
    assert each_cell.index.tolist() == list(DAYS.repeat(2)) and each_cell.series.tolist() == ["north", "south"] * 140

    # From the server, with dates as text.
    records, options = WIDE.astype({"day": str}).to_dict("records"), PredictOptions(future=True)
    with listening(serving_app(run._predictor, Limits(2**20, 4), None, print)) as client:
        whole, earlier = (client.predict(*it, query="?future=true").rows for it in (records, records[:-1]))
    assert [row["prediction"] for row in whole] == pytest.approx(expected.prediction, rel=1e-5)
    assert (whole[0]["day"], earlier[0]["day"]) == ("2022-05-23", "2022-05-22")
    assert [column.name for column in output_columns(run._predictor, options)] == list(whole[0])


def test_new_and_short_series_are_forecast_from_their_own_ends(project, wide):
    project.write("new.csv", "day,north,east,west\n2023-01-01,10,,\n2023-01-02,10,7,\n2023-01-03,,,\n2023-01-04,10,,\n")
    found = future(project, wide / "run", "new.csv").groupby("series")
    assert found.day.first().to_dict() == {"east": "2023-01-03", "north": "2023-01-05"}
    assert found.prediction.count().tolist() == [7, 7]
    project.write("one.csv", "day,east\n2023-01-02,7\n")
    assert future(project, wide / "run", "one.csv").day.tolist() == [f"2023-01-0{day}" for day in range(3, 10)]
    project.write("bad.csv", "day,east,west\n2023-01-02,7,8\n2023-01-03,7,shut\n")
    assert re.search(r"'shut' in 'west'.*bad.csv:3", project.refusal("predict", wide / "run", "bad.csv"), re.DOTALL)


def test_only_an_earlier_forecast_is_replaced(project, wide):
    command = "predict", wide / "run", wide / "t.csv", "--future", "--output", "f.csv"
    project.pipe(*command, "--interval", 0.8)
    assert project.json(*command)["predicted"] == 14
    project.write("f.csv", "series,day,prediction,my_notes\n")
    assert "something other than predictions" in project.refusal(*command)


def test_the_report_draws_each_series_up_to_its_future(wide):
    figures = re.findall(r"<figure>.*?</figure>", (wide / "run/report.html").read_text(), re.DOTALL)
    drawn = [figure for figure in figures if "<polygon" in figure]
    assert sorted(re.search(r'aria-label="(\w+)', figure)[1] for figure in drawn) == ["north", "south"]
    assert "(best)" in drawn[0] and "(worst)" in drawn[1]
    lines = re.findall(r'<g class="(\w+)">\s*<polyline points="(.*?) "', drawn[0])
    true, held_out, ahead = (np.array([it.split(",") for it in points.split()], float) for _, points in lines)
    # The week repeats, so all three lie on one curve, a day apart.
    assert held_out == pytest.approx(true[-len(held_out) :], abs=20) and ahead[:, 1] == pytest.approx(
        true[-7:, 1], abs=20
    )
    assert held_out[:, 0].tolist() == true[-len(held_out) :, 0].tolist()
    assert np.diff([true[-1, 0], *ahead[:, 0]]) == pytest.approx(true[1, 0] - true[0, 0], abs=0.2)


def test_a_hand_written_spec_with_two_names_and_other_calendars(project):
    def series(times):
        return pd.DataFrame([(store, "x", time, 5.0 + store) for store in (1, 2) for time in times], columns=[*"sity"])

    series(pd.date_range("2020-01-31", periods=20, freq="ME")).to_csv("t.csv", index=False)
    source = {"type": "csv", "path": "t.csv", "combine": {"id": "{s}/{i}"}}
    source["columns"] = {"t": {"dtype": "date", "timezone": "Europe/Paris"}}
    window = {"size": 6, "target": "y", "horizon": 3, "group": "id", "order_by": "t"}
    train = TINY | {"target": "y_next", "features": ["y"]}
    run = project.load(source, {"window": window}, {"batch": 8}, train=train).train(output="run")
    # Too short for a window.
    series(pd.to_datetime(["2024-01-31"])).to_csv("new.csv", index=False)
    found = future(project, "run", "new.csv")
    assert list(found) == ["s", "i", "t", "prediction"] and found.prediction.notna().all()
    assert found.t.tolist() == ["2024-02-29", "2024-03-31", "2024-04-30"] * 2 and found.s.tolist() == [1, 1, 1, 2, 2, 2]
    ends = pd.date_range("2024-02-29", periods=3, freq="ME", tz="Europe/Paris")
    assert run.predict(pd.read_csv("new.csv"), future=True).t.tolist() == list(ends) * 2


@pytest.mark.parametrize(
    ("times", "zone", "expected"),
    [
        (pd.bdate_range(end="2024-03-07", periods=30), "UTC", ["2024-03-08", "2024-03-11"]),
        (
            pd.date_range(end="2024-03-07 22:00", periods=30, freq="h"),
            "UTC",
            ["2024-03-07 23:00:00", "2024-03-08 00:00:00"],
        ),
        (
            pd.date_range(end="2024-03-31 00:00", periods=30, freq="h"),
            "Europe/Paris",
            ["2024-03-31 01:00:00+01:00", "2024-03-31 03:00:00+02:00"],
        ),
        (range(1990, 2020), None, [2020, 2021]),
    ],
)
def test_times_are_written_as_people_expect(project, times, zone, expected):
    pd.DataFrame({"t": times, "y": np.arange(30.0)}).to_csv("t.csv", index=False)
    source = {"type": "csv", "path": "t.csv", "columns": {"t": {"dtype": "date", "timezone": zone}} if zone else {}}
    window = {"size": 4, "target": "y", "horizon": 2, "order_by": "t"}
    train = {"target": "y_next", "task": "regression", "features": ["y"], "model": "trees"}
    project.load(source, {"window": window}, {"batch": 8}, train=train).train(output="run")
    assert future(project, "run", "t.csv").t.tolist() == expected


def test_each_series_gets_a_forecast_or_a_warning(project):
    """The window sees its time in other units than the input has."""
    lengths = {"long": 30, "short": 2, "empty": 2, "closed": 2}
    frame = pd.concat(pd.DataFrame({"g": g, "t": np.arange(n) * 10, "y": np.arange(n)}) for g, n in lengths.items())
    frame.assign(y=frame.y.mask(frame.g == "empty")).to_csv("t.csv", index=False)
    steps = {"filter": "g != 'closed'"}, {"map": {"fields": {"t": "t / 10"}}}
    window = {"size": 4, "target": "y", "group": "g", "order_by": "t"}
    train = {"target": "y_next", "task": "regression", "features": ["y"], "model": "trees", "epochs": 1}
    project.load({"type": "csv", "path": "t.csv"}, *steps, {"window": window}, train=train).train(output="run")
    said = project.pipe("predict", "run", "t.csv", "--future")
    assert pd.read_csv(io.StringIO(said.stdout))[["g", "t"]].to_numpy().tolist() == [["long", 300], ["short", 20]]
    assert "no value of 'y', and so no forecast, for the series 'empty'" in said.stderr
    assert "leave no row, and so no forecast, for the series 'closed'" in said.stderr


def test_new_series_that_a_step_would_merge_are_refused(project):
    frame = pd.DataFrame({"shop": ["a"] * 20 + ["b"] * 20, "y": np.arange(40.0)})
    frame.to_csv("t.csv", index=False)
    steps = {"categorize": "shop"}, {"window": {"size": 4, "target": "y", "horizon": 2, "group": "shop"}}, {"batch": 8}
    train = {"target": "y_next", "task": "regression", "model": "trees"}
    run = project.load({"type": "csv", "path": "t.csv"}, *steps, train=train).train(output="run")
    found = run.predict(frame.replace("b", "new"), future=True)
    assert found[["shop", "step"]].to_numpy().tolist() == [["a", 1], ["a", 2], ["new", 1], ["new", 2]]
    with pytest.raises(pipeline_cli.PipeError, match="cannot tell new series apart"):
        run.predict(frame.replace({"a": "new", "b": "newer"}), future=True)


def test_an_old_run_takes_known_fields_from_rows_with_no_target(project):
    shutil.copytree(FIXTURES / "jobs/forecast/run", "run")
    rows = "day,sold\n" + "".join(f"2024-03-{day},{day}\n" for day in range(11, 16))
    project.write("past.csv", rows)
    said = " ".join(project.refusal("predict", "run", "past.csv", "--future").split())
    assert "needs 'weekday'" in said and "no row for 2024-03-16" in said and "past.csv:6" in said
    project.write("more.csv", rows + "2024-03-16,\n2024-03-17,\n")
    found = future(project, "run", "more.csv")
    plain = pd.read_csv(io.StringIO(project.pipe("predict", "run", "more.csv").stdout)).dropna(subset="prediction")
    assert found.to_dict("list") == {"day": ["2024-03-16"], "prediction": [pytest.approx(plain.prediction.iloc[-1])]}


def test_a_run_that_is_no_forecast_is_refused(project):
    project.fixture("jobs/folds")
    project.write("t.csv", "x\n1\n")
    assert "this run is no forecast" in project.refusal("predict", "run", "t.csv", "--future")
