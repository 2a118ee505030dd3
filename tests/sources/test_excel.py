import datetime
import math
import sys

import numpy as np
import openpyxl
from harness import column, read_csv
from source_kit import read, refusal, values

import pipeline_cli

BOOK = {"type": "excel", "path": "a.xlsx"}


def save(name="a.xlsx", top=1, left=1, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row, cells in enumerate(rows, top):
            for place, value in enumerate(cells, left):
                sheet.cell(row, place, value)
    book.save(name)


def test_cells_keep_their_types_and_rows_their_numbers(project):
    header = ["zip", "n", "x", "ok", "day", "took", "long\nnote"]
    first = ["02116", 1, 1.5, True, datetime.date(2024, 1, 2), datetime.timedelta(hours=25), 'a,\n"b"']
    second = [10001, 2.0, "#DIV/0!", False, datetime.datetime(2024, 1, 3, 4, 5), datetime.timedelta(0), "\u00e9"]
    save(top=3, left=2, Sales=[["Sales by shop"], [], header, first, [], second])
    expected = {
        "zip": ["02116", "10001"],
        "n": [1, 2],
        "x": [1.5, math.nan],
        "ok": [True, False],
        "day": ["2024-01-02", "2024-01-03 04:05:00"],
        "took": [90_000, 0],
        "long note": ['a,\n"b"', "\u00e9"],
    }
    np.testing.assert_equal(project.columns(BOOK), expected)
    assert read(BOOK).origins.rows().tolist() == [6, 8]
    found = refusal(BOOK | {"columns": {"day": "int64"}})
    assert (found.code, found.line) == ("bad-value", 6)


def test_the_sheet_is_named_or_else_the_first_that_shows_anything(project):
    save(hidden=[["x"], [0]], empty=[], first=[["x"], [1]], **{"2024": [["x"], [2]]})
    assert values(BOOK) == {"x": [1]} and "not '2024'" in read(BOOK).remarks[0].message
    assert project.columns(BOOK | {"sheet": 2024}) == {"x": [2]}
    assert "Did you mean 'first'" in project.fault(BOOK | {"sheet": "frist"}).hint


def test_totals_and_formulas_with_no_value_are_warned_of(project):
    save(Sales=[["shop", "n"], ["a", 1], ["b", 2], ["c", 4], ["Total", 7]])
    assert [(it.code, it.line) for it in read(BOOK).remarks] == [("totals-row", 5)]
    assert values(BOOK | {"skip_footer": 1})["n"] == [1, 2, 4]
    save(Notes=[], Sales=[["n", "twice"], [1, 2], [2, "=A3*2"]])
    assert [(it.code, it.line) for it in read(BOOK).remarks] == [("unworked-formula", 3)]


def test_what_is_no_workbook_is_named(project, monkeypatch):
    save(Sales=[["x"], [1]])
    whole = (project.root / "a.xlsx").read_bytes()
    for content in (whole[:-100], b"", b"x,y\n1,2\n"):
        project.write("a.xlsx", content)
        found = project.fault(BOOK)
        assert found.file.endswith("a.xlsx")
    assert "type: csv" in found.hint
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    assert "pipeline-cli[excel]" in project.fault(BOOK).hint


def test_init_trains_on_a_workbook_and_the_run_predicts_one(project):
    save(Sales=[["Sales"], [], ["x", "label"], *([n * 7 % 11 / 2, "ab"[n % 2]] for n in range(30))])
    project.pipe("init", "a.xlsx")
    assert len(column(pipeline_cli.load("pipe.yaml").dataset(), "x")) == 24
    project.pipe("run", "--output", "run", "--set", "train.epochs=1")
    save("new.xlsx", Other=[["x"], [1], [2.5]])
    project.pipe("predict", "run", "new.xlsx", "--output", "p.csv")
    assert [row["row"] for row in read_csv("p.csv")] == ["2", "3"]
