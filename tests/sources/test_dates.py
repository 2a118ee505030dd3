"""The `date` type, against Python's own datetime."""

import datetime
import json
from zoneinfo import ZoneInfo

import openpyxl
import pandas as pd
import pytest
from harness import CSV, read_csv

import pipeline_cli

DAYS = [datetime.datetime(2021, 4, 3), datetime.datetime(2021, 4, 25), datetime.datetime(1999, 9, 30)]
TIMES = [
    datetime.datetime(2021, 4, 3, 0, 5),
    datetime.datetime(2021, 4, 25, 12, 30),
    datetime.datetime(1999, 9, 30, 23),
]
DATED = {**CSV, "columns": {"d": "date"}}


def seconds(times, zone=datetime.UTC):
    return [int(time.replace(tzinfo=time.tzinfo or zone).timestamp()) for time in times]


def loaded(project, source, *steps, field="d", **rest):
    return [record[field] for record in project.load(source, *steps, **rest).loader()]


def write(project, *cells):
    project.write("t.csv", "d,n\n" + "".join(f'"{cell}",{number}\n' for number, cell in enumerate(cells)))


def read(project, *cells, **options):
    write(project, *cells)
    return loaded(project, {**CSV, "columns": {"d": {"dtype": "date", **options}}})


@pytest.mark.parametrize(
    "format",
    [
        "%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%-m/%-d/%y", "%d.%m.%Y", "%d. %m. %Y", " %d/%m/%y ",
        "%d-%b-%y", "%Y%m%d.0", "%d %B %Y", "%B %d, %Y", "%A, %b %d %Y", "%d%b%Y",
    ],
)  # fmt: skip
def test_days_as_people_write_them(project, format):
    assert read(project, *(day.strftime(format) for day in DAYS)) == seconds(DAYS)


@pytest.mark.parametrize(
    "format",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d.%m.%Y, %H:%M:%S UTC",
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%SZ",
    ],
)
def test_times_as_people_write_them(project, format):
    assert read(project, *(time.strftime(format) for time in TIMES)) == seconds(TIMES)


@pytest.mark.parametrize("factor", [1, 10**3, 10**6, 10**9])
def test_counts_since_1970(project, factor):
    assert read(project, *(it * factor for it in seconds(TIMES))) == seconds(TIMES)


@pytest.mark.parametrize("format", ["%d/%m/%Y", "%Y-%d-%m", "%y/%m/%d", "%d/%m/%Y %Hh%M", "day %j of %Y", "%d%b%Y"])
def test_a_format_decides(project, format):
    assert read(project, DAYS[0].strftime(format), format=format) == seconds(DAYS[:1])


def test_a_spreadsheets_numbers_of_days(project):
    write(project, "2021-04-03", "44311.5")
    assert "format: excel" in project.fault(DATED).hint
    assert read(project, "2021-04-03", "44311.5", format="excel") == seconds([DAYS[0], DAYS[1].replace(hour=12)])


def test_weeks_and_quarters_are_their_first_days(project):
    assert read(project, "2021-W16", format="%G-W%V") == seconds([datetime.datetime.fromisocalendar(2021, 16, 1)])
    assert read(project, "2021-16", format="%Y-%W") == seconds([datetime.datetime(2021, 4, 19)])
    assert read(project, "2021Q2") == seconds([datetime.datetime(2021, 4, 1)])


@pytest.mark.parametrize(
    ("cells", "format"),
    [
        (["1052021"], "%d%m%Y"),
        (["1619355900123", "1619355900", "1619355900124"], None),
        (["110203"], None),
        (["25/04/2021"], "%d/%M/%Y"),
    ],
)
def test_digits_that_would_give_another_date_are_refused(project, cells, format):
    with pytest.raises(pipeline_cli.PipeError, match=r"is not a (date|format)"):
        read(project, *cells, format=format)


def test_an_ambiguous_column_is_refused_with_both_readings(project):
    write(project, "01/01/2021", "03/04/2021")
    fault = project.fault(DATED)
    assert (fault.code, fault.line) == ("ambiguous-date", 3)
    assert "2021-04-03 or 2021-03-04" in fault.message and '"%d/%m/%Y" or "%m/%d/%Y"' in fault.hint
    assert read(project, "01/01/2021", "02/02/2021") == seconds(datetime.datetime(2021, n, n) for n in (1, 2))


@pytest.mark.parametrize(
    "cells",
    [
        ["2021040300", "2021042512"],
        ["21-04-03", "22-05-25"],
        ["21/01/30", "21/01/31"],
        ["2021-03-04", "2021-05-04", "25/04/2021", "26/04/2021"],
    ],
    ids=["hours or seconds", "which end is the year", "days or years in a row", "half converted by a spreadsheet"],
)
def test_other_doubts_are_refused(project, cells):
    write(project, *cells)
    assert project.fault(DATED).code == "ambiguous-date"


def test_the_last_of_many_rows_can_decide(project):
    found = read(project, *["03/04/2021"] * 70_000, "04/25/2021")
    assert found[0] == seconds([datetime.datetime(2021, 3, 4)])[0]


@pytest.mark.parametrize("cell", ["30/02/2021", "soon", "", "NA", "25/04/2021 25:00", "25/04/2021 13:00 PM"])
def test_a_date_that_cannot_be_read_is_named_or_skipped(project, cell):
    write(project, "25/04/2021", cell, "26/04/2021")
    fault = project.fault(DATED)
    assert (fault.code, fault.line) == ("bad-value", 3) and "'d'" in fault.message
    assert loaded(project, DATED, field="n", on_error="skip", max_errors=1) == [0, 2]


def test_skipping_keeps_the_splits_and_a_default_fills(project):
    project.write("train.csv", "d,n\n2021-01-01,1\n,2\n2021-01-03,3\n")
    project.write("test.csv", "d,n\n2021-01-04,4\n")
    source = {**DATED, "path": {"train": "train.csv", "test": "test.csv"}}
    pipeline = project.load(source, on_error="skip", max_errors=1)
    assert [[it["n"] for it in pipeline.loader(split)] for split in ("train", "test")] == [[1, 3], [4]]
    assert loaded(project, source | {"columns": {"d": {"dtype": "date", "default": "1970-01-02"}}})[1] == 86400


def test_time_zones(project):
    cells = ["2021-03-14 01:30", "2021-03-14 03:30", "2021-03-14T23:30:00-05:00", "2021-07-01 00:00+0530"]
    times, zone = [datetime.datetime.fromisoformat(cell) for cell in cells], ZoneInfo("America/New_York")
    assert read(project, *cells) == seconds(times)
    assert read(project, *cells, timezone=zone.key) == seconds(times, zone)
    source = {**CSV, "columns": {"d": {"dtype": "date", "timezone": zone.key}}}
    assert loaded(project, source, {"map": {"fields": {"d": "hour(d)"}}}) == [1, 3, 0, 14]
    assert loaded(project, source, {"filter": "d < date('2021-03-14 02:00')"}, field="n") == [0]
    assert "2021-03-14 01:30:00-05:00" in project.pipe("inspect").stdout
    assert (
        "America/New_York"
        in project.fault({**CSV, "columns": {"d": {"dtype": "date", "timezone": "America/NewYork"}}}).hint
    )


def test_every_kind_of_table_gives_the_same(project):
    frame = pd.DataFrame({"d": TIMES, "n": [1, 2, 3]})
    frame.to_parquet("t.parquet")
    frame.assign(d=frame.d.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")).to_parquet("zoned.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True, date_format="iso")
    project.write("t.json", json.dumps([{"d": it * 1000} for it in seconds(TIMES)]))
    book = openpyxl.Workbook()
    for row in (["d", "n"], *zip(TIMES, "abc", strict=True)):
        book.active.append(row)
    book.save("t.xlsx")
    files = {
        "t.parquet": "parquet",
        "zoned.parquet": "parquet",
        "t.jsonl": "jsonl",
        "t.json": "json",
        "t.xlsx": "excel",
    }
    for path, kind in files.items():
        assert loaded(project, {"type": kind, "path": path, "columns": {"d": "date"}}) == seconds(TIMES), path
    assert isinstance(loaded(project, {"type": "parquet", "path": "t.parquet"})[0], bytes)


def test_calendar_functions(project):
    times = [
        datetime.datetime(1931, 1, 1) + number * datetime.timedelta(days=191, minutes=317) for number in range(200)
    ]
    write(project, *times)
    parts = ["year", "month", "day", "weekday", "hour", "minute", "day_of_year"]
    found = project.columns(DATED, {"map": {"fields": {part: f"{part}(d + 60)" for part in parts}}})
    later = [(time + datetime.timedelta(minutes=1)).timetuple() for time in times]
    assert list(zip(*map(found.get, parts), strict=True)) == [
        (*it[:3], it.tm_wday, *it[3:5], it.tm_yday) for it in later
    ]


def test_dates_in_filters_and_splits(project):
    write(project, "1/2/21", "12/31/20", "2/1/21", "1/15/21")
    for where in ("d >= '2021-01-15'", "d > date('2021-01-02')", "d in ['2021-02-01', '2021-01-15']"):
        assert loaded(project, DATED, {"filter": where}, field="n") == [2, 3]
    assert loaded(project, DATED, field="n", split={"train": 0.75, "test": 0.25, "order_by": "d"}) == [0, 1, 3]
    for where in ("year(d) > 2020", "d > date('2021-01-02')"):
        assert "columns" in project.fault(CSV, {"filter": where}).hint
    for where in ("d > 2030-12-31", "d > 2030", "d > 2021-06-01"):
        assert "Quote a date" in project.fault(DATED, {"filter": where}).hint


def test_init_declares_dates_and_a_run_reads_new_ones_as_it_learnt(project):
    days = [datetime.date(2021, 1, 1) + datetime.timedelta(number) for number in range(140)]
    project.write(
        "t.csv", "d,odd,y\n" + "".join(f"{it:%d/%m/%Y},0{it.month}/07/2021,{it.weekday()}.5\n" for it in days)
    )
    project.pipe("init", "t.csv", "--target", "y")
    text = (project.root / "pipe.yaml").read_text()
    assert "columns: {d: date}" in text and "d_weekday: weekday(d)" in text and '"%m/%d/%Y"' in text
    project.pipe("run", "--output", "run")
    project.write("new.csv", "d\n03/04/21\n")
    project.pipe("predict", "run", "new.csv", "--keep", "d", "--output", "out.csv")
    [row] = read_csv("out.csv")
    assert row["d"] == "2021-04-03" and float(row["prediction"]) == pytest.approx(5.5, abs=0.5)
    frame = pipeline_cli.load_run("run").predict(pd.DataFrame({"d": DAYS[:1]}))
    assert frame.prediction[0] == pytest.approx(float(row["prediction"]))
