"""`unpivot`, `combine` and `row_number`, against pandas."""

import sqlite3

import numpy as np
import pandas as pd
import pytest

WIDE = pd.DataFrame({"day": ["2024-01-01", "2024-01-02", "2024-01-03"], "north": [1, 2, 3], "south": [4.5, None, 6.5]})
UNPIVOT = {"keep": "day", "names": "shop", "values": "sold"}


def saved(frame, kind):
    if kind == "sql":
        with sqlite3.connect("t.db") as database:
            frame.to_sql("t", database, index=False)
        database.close()
        return {"type": "sql", "url": "sqlite:///t.db", "query": "SELECT * FROM t"}
    path = {"excel": "t.xlsx"}.get(kind, f"t.{kind}")
    getattr(frame, f"to_{kind}")(path, **{"orient": "records"} if kind == "json" else {"index": False})
    return {"type": kind, "path": path}


@pytest.mark.parametrize("kind", ["csv", "excel", "parquet", "json", "sql"])
def test_unpivot_gives_a_record_for_each_cell(project, kind):
    long = WIDE.melt("day", var_name="shop", value_name="sold").dropna().sort_values(["day", "shop"])
    assert project.columns({**saved(WIDE, kind), "unpivot": UNPIVOT}) == long.to_dict("list")


def test_empty_cells_can_be_kept_and_splits_follow_their_rows(project):
    WIDE[:2].to_csv("a.csv", index=False)
    WIDE[2:].to_csv("b.csv", index=False)
    source = {"type": "csv", "path": {"train": "a.csv", "test": "b.csv"}, "unpivot": UNPIVOT | {"keep_empty": True}}
    pipeline = project.load(source, {"batch": 8})
    train, test = (next(iter(pipeline.loader(split)))["sold"] for split in ("train", "test"))
    assert np.array_equal(train, [1, 4.5, 2, np.nan], equal_nan=True) and test.tolist() == [3, 6.5]


def test_names_become_numbers_or_dates(project):
    project.write("t.csv", "id,y2020,y2021\na,1,2\n")
    unpivot = {"keep": "id", "names": "at", "values": "v", "prefix": "y"}
    source = {"type": "csv", "path": "t.csv", "unpivot": unpivot}
    assert project.columns(source)["at"] == [2020, 2021]
    starts = [pd.Timestamp(year).timestamp() for year in ("2020", "2021")]
    assert project.columns(source | {"columns": {"at": "date"}})["at"] == starts


def test_a_bad_cell_is_named_by_its_own_line(project):
    project.write("t.csv", "Sales\n\nday,north,south\n2024-01-01,1,2\n2024-01-02,3,4\n2024-01-03,5,closed\n")
    source = {"type": "csv", "path": "t.csv", "unpivot": UNPIVOT}
    fault = project.fault(source)
    assert (fault.line, fault.message) == (6, "'closed' in 'south' is not a number")
    assert project.columns(source, on_error="skip", max_errors=1)["sold"] == [1, 2, 3, 4, 5]


def test_combine_and_row_number(project):
    project.write("t.csv", "store,item,day,h,m\n1,a,2024-03-01,9,5\n2,a,2024-03-01,9,5\n1,a,2024-03-01,10,30\n")
    combine = {"series": "{store}/{item}", "at": "{day} {h}:{m:02}"}
    source = {"type": "csv", "path": "t.csv", "combine": combine, "columns": {"at": "date"}}
    found = project.columns(source | {"row_number": {"name": "n", "by": "series"}})
    assert (found["series"], found["n"]) == (["1/a", "2/a", "1/a"], [1, 1, 2])
    assert found["at"] == [pd.Timestamp(f"2024-03-01 {clock}").timestamp() for clock in ("9:05", "9:05", "10:30")]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"unpivot": UNPIVOT | {"keep": "date"}}, "the data has no column 'date'"),
        ({"unpivot": UNPIVOT | {"values": "north"}}, "already has a column 'north'"),
        ({"unpivot": UNPIVOT | {"names": "sold"}}, "two fields would be named 'sold'"),
        ({"combine": {"both": "{day}/{east}"}}, "the data has no column 'east'"),
        ({"combine": {"both": "day"}}, "names no column"),
    ],
)
def test_wrong_options(project, options, said):
    assert said in project.fault(saved(WIDE, "csv") | options).message


@pytest.mark.parametrize("cell", ["16777217", "$16777217"])
def test_a_column_with_gaps_does_not_round_the_large_numbers_of_another(project, cell):
    project.write("t.csv", f"day,north,south\na,{cell},\nb,3,4\n")
    assert project.columns({"type": "csv", "path": "t.csv", "unpivot": UNPIVOT})["sold"] == [16777217, 3, 4]
