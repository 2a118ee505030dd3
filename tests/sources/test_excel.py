import datetime
import math
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from harness import column, read_csv, zipped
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


def test_totals_and_formulas_with_no_value_are_named(project):
    save(Sales=[["shop", "n"], ["a", 1], ["b", 2], ["c", 4], ["Total", 7]])
    assert [(it.code, it.line) for it in read(BOOK).remarks] == [("totals-row", 5)]
    assert values(BOOK | {"skip_footer": 1})["n"] == [1, 2, 4]
    save(Notes=[], Sales=[["n", "twice"], [1, 2], [2, "=A3*2"]])
    assert (refusal(BOOK).code, refusal(BOOK).line) == ("unworked-formula", 3)
    assert values(BOOK | {"skip_footer": 1}) == {"n": [1], "twice": [2]}
    assert values(BOOK | {"as_csv": True})["n"] == [1, 2]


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


def merge(*areas, name="a.xlsx"):
    book = openpyxl.load_workbook(name)
    for area in areas:
        book.active.merge_cells(area)
    book.save(name)


def test_merged_cells_share_their_value_but_titles_and_empty_rows_do_not(project):
    rows = [["Sites"], ["site", "low", "high"], ["north", 1, 2], [None, 3], [], ["south", 5, 6], [None, None, 8]]
    save(top=2, left=2, Sites=rows)
    merge("B2:D2", "B4:B6", "C5:D5", "B7:B9", "C7:C8")
    assert values(BOOK) == {"site": ["north", "north", "south", "south"], "low": [1, 3, 5, 5], "high": [2, 3, 6, 8]}
    assert values(BOOK | {"as_csv": True})["site"] == ["north", "", "south", ""]


def test_merged_cells_of_an_open_document(project):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'

    merged, covered = cell("north", 'table:number-rows-spanned="2"'), "<table:covered-table-cell/>"
    rows = [cell("x") + cell("site"), cell("1.10") + merged, cell("1.1") + covered]
    names = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    content = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    content = f'<office:spreadsheet><table:table table:name="S">{content}</table:table></office:spreadsheet>'
    content = f"<office:document-content {names}><office:body>{content}</office:body></office:document-content>"
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    project.write("a.ods", zipped({"mimetype": kind, "META-INF/manifest.xml": "<a/>", "content.xml": content}))
    assert values(BOOK | {"path": "a.ods"}) == {"x": ["1.10", "1.1"], "site": ["north", "north"]}


def test_headers_of_several_rows(project):
    save(Marks=[["name", "score", None], [None, "maths", "art"], ["Ada", 1, 2], ["Bo", 3, 4]])
    merge("A1:A2", "B1:C1")
    assert "header_rows: 2" in refusal(BOOK).hint
    expected = {"name": ["Ada", "Bo"], "score.maths": [1, 3], "score.art": [2, 4]}
    assert values(BOOK | {"header_rows": 2}) == expected
    frame = pd.DataFrame({"name": ["Ada", "Bo"], "n": [1, 3]})
    frame.groupby("name").agg({"n": ["min", "max"]}).to_excel("a.xlsx")
    project.pipe("init", "a.xlsx")
    assert values(project.json("explain", "--resolved")["source"]) == {
        "name": ["Ada", "Bo"], "n.min": [1, 3], "n.max": [1, 3]
    }  # fmt: skip


def test_text_cells_are_never_retyped(project):
    texts = {"version": ["1.10", "1.1"], "gene": ["12E4", "3E1"], "code": ["007", "8"], "word": ["TRUE", "false"]}
    numbers = {"gap": [1.5, "NA"], "mixed": [1, "2"], "unknown": [3, "-99"]}
    save(Data=[[*texts, *numbers], *zip(*texts.values(), *numbers.values(), strict=True), [None] * 4 + ["2024"]])
    book = BOOK | {"skip_footer": 1, "missing": ["-99"]}
    np.testing.assert_equal(values(book), texts | {"gap": [1.5, np.nan], "mixed": ["1", "2"], "unknown": [3, np.nan]})
    warned = [(it.line, it.column) for it in read(book).remarks if it.code == "mixed-column"]
    assert warned == [(2, 1), (2, 2), (2, 4), (3, 6)]
    declared = book | {"columns": {"mixed": "int64", "version": "string", "gene": "string", "word": "bool"}}
    assert values(declared)["mixed"] == [1, 2] and not read(declared).remarks
    assert values(book | {"as_csv": True})["gene"] == [120_000, 30]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("CV900000", ("limit-exceeded", None, None)),
        ("XFD3", ("bad-file", 3, 16_384)),
        ("B20000", ("bad-file", 20_000, 2)),
    ],
)
def test_one_far_cell_is_refused(project, cell, expected):
    book = openpyxl.Workbook()
    book.active.append(["x", "y"])
    book.active[cell] = 1
    book.save("a.xlsx")
    found = refusal(BOOK)
    assert (found.code, found.line, found.column) == expected and found.file == "a.xlsx"
