"""`pipe init --forecast`: whatever the table's shape, its spec must read the series that were saved."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import pipeline_cli

DAYS = pd.date_range("2022-01-03", periods=60)
MONTHS = pd.date_range("2019-01-01", periods=36, freq="MS")
HOURS = pd.date_range("2023-03-24", periods=96, freq="h")
QUARTERS = pd.date_range("2015-01-01", periods=24, freq="QS")
YEARS = pd.Index(range(1990, 2020))
STATES = ["ok", "ok", "ok", "bad"] * 15


def long(times):
    """Each value tells its series and its step."""
    rows = [(time, shop, 1000.5 * n + step) for n, shop in enumerate("abc", 1) for step, time in enumerate(times)]
    return pd.DataFrame(rows, columns=["when", "shop", "y"])


def parts(frame, **formats):
    return frame.assign(**{name: frame.when.dt.strftime(it) for name, it in formats.items()}).drop(columns="when")


def by_shop(frame):
    return frame.pivot(index="when", columns="shop", values="y").reset_index()


def by_period(frame):
    return frame.pivot(index="shop", columns="when", values="y").reset_index()


def by_quarter(frame, spelling):
    return frame.assign(when=[spelling.format(q=it.quarter, year=it.year, yy=it.year % 100) for it in frame.when])


def with_two_names(frame):
    """And with columns that repeat, that stay the same, and that give the target away."""
    store, item = frame.shop.map({"a": 1, "b": 1, "c": 2}), frame.shop.map({"a": 7, "b": 8, "c": 7})
    weather = np.random.default_rng(0).choice(["sun", "rain"], len(frame))
    return frame.drop(columns="shop").assign(
        weather=weather, store=store, item=item, opened="2001-05-17", vat=frame.y / 5
    )


SHAPES = {
    "unsorted": (DAYS, 7, lambda it: it.sample(frac=1, random_state=0)),
    "two names": (DAYS, 7, with_two_names),
    "business days": (pd.bdate_range("2022-01-03", periods=60), 5, lambda it: it),
    "day first": (MONTHS, 12, lambda it: parts(it, start="%d/%m/%Y")),
    "month first": (MONTHS, 12, lambda it: parts(it, start="%m/%d/%Y")),
    "one number": (MONTHS, 12, lambda it: parts(it, month="%Y%m")),
    "year and month": (MONTHS, 12, lambda it: parts(it, Year="%Y", Month="%B")),
    "year and week": (
        pd.date_range("2020-01-06", periods=110, freq="7D"),
        52,
        lambda it: parts(it, year="%G", week="%V"),
    ),
    "date and hour": (HOURS, 24, lambda it: parts(it, date="%Y-%m-%d", hr="%H")),
    "date and clock": (HOURS, 24, lambda it: parts(it, Date="%d.%m.%Y", Time="%H:%M")),
    "offsets": (pd.date_range("2023-03-24", periods=96, freq="h", tz="Europe/Paris"), 24, lambda it: it),
    "years": (YEARS, 1, lambda it: it.rename(columns={"when": "year"})),
    "no time": (pd.RangeIndex(1, 41), 1, lambda it: it.drop(columns="when")),
    "wide": (DAYS, 7, by_shop),
    "wide, with grouped digits": (
        DAYS,
        7,
        lambda it: by_shop(it).assign(c=lambda f: f.c.map("{:_}".format).str.replace("_", " ")),
    ),
    "wide, by numbers": (DAYS, 7, lambda it: by_shop(it).set_axis(["day", 2001, 2002, 2003], axis=1)),
    "wide, by dates": (MONTHS, 12, by_period),
    "quarters": (QUARTERS, 4, lambda it: by_quarter(it, "Q{q} {year}")),
    "quarters, short": (QUARTERS, 4, lambda it: by_quarter(it, "{q}Q{yy}")),
    "wide, by quarters": (QUARTERS, 4, lambda it: by_period(by_quarter(it, "Q{q} {year}"))),
    "wide, by named quarters": (QUARTERS, 4, lambda it: by_period(by_quarter(it, "sales_Qtr{q}-{year}"))),
    "wide, by numbered months": (
        MONTHS,
        12,
        lambda it: by_period(parts(it, it="M%m %Y").rename(columns={"it": "when"})),
    ),
    "wide, by years": (YEARS, 1, by_period),
    "wide, by months": (
        MONTHS,
        12,
        lambda it: parts(it, year="%Y", m="%b").pivot(index=["shop", "year"], columns="m", values="y").reset_index(),
    ),
}


def initialised(project, frame, *options):
    frame.to_csv("t.csv", index=False)
    project.pipe("init", "t.csv", "--forecast", 3, *options)
    spec = yaml.safe_load(Path("pipe.yaml").read_text())
    return spec, next(step["window"] for step in spec["transforms"] if "window" in step)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_spec_reads_the_series(project, shape):
    times, season, reshape = SHAPES[shape]
    spec, window = initialised(project, reshape(long(times)), *(() if "wide" in shape else ("--target", "y")))
    [batch] = pipeline_cli.load({"source": spec["source"], "transforms": [{"batch": 1000}]}).loader()
    found = pd.DataFrame({name: batch[name] for name in (window["group"], spec["split"]["order_by"], window["target"])})
    found = found.set_axis(["shop", "when", "y"], axis=1).sort_values("y")
    expected = long([it.timestamp() for it in times] if isinstance(times, pd.DatetimeIndex) else times)
    assert found[["when", "y"]].to_numpy().tolist() == expected[["when", "y"]].to_numpy().tolist()
    assert found.shop.factorize()[0].tolist() == expected.shop.factorize()[0].tolist()
    assert (window["season"], window["horizon"]) == (season, 3)
    assert not {"vat", "weather"} & {*spec["train"]["features"]}


def test_series_that_never_overlap_and_one_alone(project):
    frame = long(DAYS)
    apart = frame[(frame.shop == "a") == (frame.when < "2022-02-01")].query("shop != 'c'")
    assert initialised(project, apart)[1]["group"] == "shop"
    Path("pipe.yaml").unlink()
    assert "group" not in initialised(project, frame[frame.shop == "a"])[1]


def test_a_few_days_of_local_hours_may_hold_the_one_that_comes_twice(project):
    hours = pd.date_range("2023-10-27", periods=96, freq="h", tz="Europe/Paris").tz_localize(None)
    assert initialised(project, long(hours))[1]["season"] == 24
    long(HOURS.insert(12, HOURS[12])).to_csv("noon.csv", index=False)
    assert "repeated-time" in project.refusal(
        "init", "noon.csv", "--target", "y", "--forecast", 3, "--output", "b.yaml"
    )


def doubtful():
    frame, random = long(DAYS), np.random.default_rng(0)
    # The weather tells the two rows apart, but it names no series.
    copied = pd.concat([frame, frame[5:6]]).assign(weather=["sun", "rain"] * 90 + ["sun"])
    yield copied, "t.csv:182", "2022-01-08 of 'a' is also on line 7"
    yield frame[:60].assign(sent=random.permutation(DAYS)), "--time", "'when' and 'sent' could each be the time"
    yield parts(frame[:9], day="%d/%m/%Y"), "--time-format", "may be 2022-01-03 or 2022-03-01"
    events = pd.to_datetime(np.sort(random.choice(10**7, 60, replace=False)), unit="s")
    yield frame[:60].assign(when=events), "sum the rows", "not evenly spaced"
    yield frame.assign(y=frame.y.astype(object).mask(frame.index == 7, "lots")), "t.csv:9", "'lots' in 'y'"


@pytest.mark.parametrize(("frame", "pointer", "cause"), list(doubtful()))
def test_doubt_is_an_error_that_says_what_to_do(project, frame, pointer, cause):
    frame.to_csv("t.csv", index=False)
    said = " ".join(project.refusal("init", "t.csv", "--target", "y", "--forecast", 3).split())
    assert pointer in said and cause in said and not Path("pipe.yaml").exists()


@pytest.mark.parametrize("spelling", ["W{q} 2018", "H{q} {year}", "Week 2018-0{q}", "Z{q}/{year}"])
def test_other_periods_are_not_taken_for_months(project, spelling):
    by_period(by_quarter(long(QUARTERS), spelling).drop_duplicates(["shop", "when"])).to_csv("t.csv", index=False)
    assert "no months" in " ".join(project.refusal("init", "t.csv", "--forecast", 1).split())


def test_numbers_that_jump_are_not_taken_for_periods(project):
    by_period(by_quarter(long(QUARTERS), "Q{q}{yy}")).to_csv("t.csv", index=False)
    assert "periods are not clear" in " ".join(project.refusal("init", "t.csv", "--forecast", 1).split())
    assert "no column has dates" in project.refusal("init", "t.csv", "--forecast", 1, "--time-format", "%G-%V")


@pytest.mark.parametrize(
    ("first", "prefix", "options"),
    [(DAYS, "P20010", ()), (STATES, "sensor_", ()), (STATES, "V", ("--time", "none"))],
)
def test_numbered_series_are_not_taken_for_periods(project, first, prefix, options):
    frame = pd.DataFrame({"first": first} | {f"{prefix}{n}": np.arange(60) / n for n in range(1, 7)})
    spec, window = initialised(project, frame, *options)
    assert window["group"] == spec["source"]["unpivot"]["names"]


def test_columns_that_are_taken_for_periods_are_named(project):
    by_period(long([f"V{n}" for n in range(1, 9)])).to_csv("t.csv", index=False)
    assert "from 'V1' to 'V8' is taken for one period" in project.pipe("init", "t.csv", "--forecast", 1).stderr


def test_columns_of_weeks_are_read_with_a_format(project):
    weeks = pd.date_range("2020-01-06", periods=30, freq="7D")
    frame = by_period(long(weeks.strftime("W%V %G")))
    source = initialised(project, frame, "--time-format", "%V %G")[0]["source"]
    assert {it["date"] for it in project.load(source).loader()} == {it.timestamp() for it in weeks}


def test_options_settle_the_doubt(project):
    frame = parts(long(DAYS[:9]), day="%d/%m/%Y", sent="%Y-%m-%d").assign(price=1.5)
    frame.to_csv("t.csv", index=False)
    assert "Give --target" in project.refusal("init", "t.csv", "--forecast", 3)
    options = "--target", "y", "--time", "day", "--time-format", "%d/%m/%Y", "--series", "shop"
    spec, window = initialised(project, frame, *options)
    assert (spec["split"]["order_by"], window["group"], window["season"]) == ("day", "shop", 7)
