"""A forecast's new data is held to the time step of training, and its gaps are filled from their own series."""

import json

import numpy as np
import pandas as pd
import pytest
from harness import CSV

import pipeline_cli
from pipeline_cli.modalities.time.time_steps import check_time_steps, time_steps_of

DATED = {**CSV, "columns": {"t": "date"}}


def times(step, count=60, start="2021-01-29", **options):
    return pd.date_range(start, periods=count, freq=step, **options)


def plan_of(project, source, *series, **options):
    frame = pd.concat(pd.DataFrame({"g": number, "t": values, "y": 1.5}) for number, values in enumerate(series))
    frame.to_csv(project.root / "t.csv", index=False)
    window = {"size": 2, "target": "y", "group": "g", "order_by": "t"} | options
    return project.load(source, {"window": window})._engine.plan("train")


def refusal(project, trained, *given, source=DATED, **options):
    steps = time_steps_of(plan_of(project, source, trained, **options))
    try:
        check_time_steps(steps, plan_of(project, source, *given, **options))
    except pipeline_cli.PipeError as error:
        return error.diagnostics[0].message
    return None


@pytest.mark.parametrize(
    ("trained", "given", "now", "was"),
    [
        (times("D"), times("7D", 3), "7 days", "1 day"),
        (times("D"), times("h"), "1 hour", "1 day"),
        (times("D"), times("2D"), "2 days", "1 day"),
        (times("D"), times("B"), "1 business day", "1 day"),
        (times("B"), times("D"), "1 day", "1 business day"),
        (times("B"), times("W", 3), "7 days", "1 business day"),
        (times("MS"), times("QS"), "3 months", "1 month"),
        (times("ME"), times("28D"), "28 days", "1 month"),
        (times("QE"), times("YE"), "1 year", "3 months"),
        (times("D", 90).delete(np.s_[::3]), times("7D", 8), "7 days", "1 day"),
    ],
)
@pytest.mark.parametrize("source", [DATED, CSV], ids=["declared", "text"])
def test_another_step_is_refused_with_both_steps(project, source, trained, given, now, was):
    assert refusal(project, trained, given, source=source) == f"'t' moves by {now} here, but moved by {was} in training"


def test_numbers_months_as_text_and_rows_with_no_order(project):
    assert "by 5 here, but moved by 1 " in refusal(project, range(30), range(0, 50, 5), source=CSV)
    assert "by 0.25 here, but moved by 0.5 " in refusal(project, np.arange(30) / 2, np.arange(9) / 4, source=CSV)
    months, quarters = (times(step).strftime("%Y-%m") for step in ("MS", "QS"))
    assert "3 months" in refusal(project, months, quarters, source=CSV)
    assert "7 days" in refusal(project, times("D"), times("7D"), order_by=None)


def test_one_series_of_another_step_is_named(project):
    assert "by 7 days for the g 2," in refusal(project, times("D"), times("D"), times("D"), times("7D", 5))


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (times("D"), times("D", 30).delete([3, 4, 5, 11, 20])),
        (times("B"), times("B", 3)),
        (times("B"), times("B").delete([7, 30])),
        (times("MS"), times("MS", 3)),
        (times("MS"), times("BME")),
        (times("QS"), times("QE", 3)),
        (times("D", 20, tz="Europe/Paris"), times("D", 3, "2021-03-27", tz="Europe/Paris")),
    ],
)
def test_gaps_weekends_and_uneven_months_are_the_same_step(project, trained, given):
    assert refusal(project, trained, given) is None


def test_irregular_times_are_refused_only_on_another_scale(project):
    random = np.random.default_rng(0)
    trained, *given = (random.exponential(10, count).cumsum() for count in [500, *[6] * 300])
    assert refusal(project, trained, *given, source=CSV) is None
    assert "moves by" in refusal(project, trained, *(it * 24 for it in given), source=CSV)


def test_a_trained_forecast_and_its_new_data(project):
    levels = {"small": 10, "middle": 20, "large": 1000}
    days = pd.concat(pd.DataFrame({"shop": it, "t": times("D"), "y": levels[it] + np.arange(60) % 2}) for it in levels)
    days.to_csv("t.csv", index=False)
    window = {"window": {"size": 4, "target": "y", "group": "shop", "order_by": "t"}}
    project.spec(CSV, window, train={"target": "y_next", "task": "regression", "features": ["y"], "epochs": 1})
    project.pipe("run", "--output", "run")
    run = pipeline_cli.load_run("run")

    later = pd.DataFrame({"shop": "large", "t": times("D", 4, "2030-01-01").astype(str), "y": [1000, 1000, 1001, 1001]})
    whole = run.predict(later)["prediction"].iloc[-1]
    for gaps in ([1], [0]):
        assert run.predict(later.assign(y=later.y.mask(later.index.isin(gaps))))["prediction"].iloc[-1] == whole

    weeks = pd.DataFrame({"shop": "large", "t": times("7D", 9), "y": 1000})
    weeks.to_csv("weeks.csv", index=False)
    for command in ("predict", "evaluate"):
        assert "'t' moves by 7 days here, but moved by 1 day" in project.refusal(command, "run", "weeks.csv")
    with pytest.raises(pipeline_cli.PipeError, match="7 days"):
        run.predict(weeks)

    # As an earlier release wrote it.
    training_profile = json.loads((project.root / "run/familiar.json").read_text())
    project.write("run/familiar.json", json.dumps({"fields": training_profile["fields"]}))
    assert pipeline_cli.load_run("run").predict(weeks)["prediction"].notna().sum() == 6
