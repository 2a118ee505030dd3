"""`validate` names a value that a `cast` would refuse, and only one that reaches it."""

import pytest
from harness import CSV

TO_BYTE = {"cast": {"fields": {"x": "uint8"}}}


@pytest.mark.parametrize(
    ("cell", "dtype", "shown"),
    [
        ("300", "uint8", "300"),
        ("-1", "uint32", "-1"),
        ("16777217", "float32", "16777217"),
        ("70000", "float16", "70000"),
        ("NaN", "int32", "nan"),
        ("many", "float32", "'many'"),
    ],
)
def test_the_row_and_the_value_are_named(project, cell, dtype, shown):
    project.write("t.csv", f"x,y\n1,1\n{cell},2\n3,3\n{cell},4\n")
    project.spec(CSV, {"cast": {"fields": {"x": dtype}}}, split={"train": 0.5, "test": 0.5})
    [found] = (it for it in project.json("validate", status=1)["diagnostics"] if it["severity"] == "error")
    assert (found["line"], found["message"]) == (3, f"'x' is {shown}, which {dtype} cannot hold")


@pytest.mark.parametrize(
    ("before", "codes"),
    [
        ([{"filter": "x < 256"}], []),
        ([{"take": 2}, {"batch": 2}], []),
        ([{"map": {"fields": {"x": "x // 2"}}}], []),
        (["shuffle", {"batch": 2}], ["bad-value"]),
        ([{"filter": "x < 256"}, {"map": {"fields": {"x": "x * 200"}}}], ["bad-value"]),
        ([{"window": {"size": 2, "fields": "x"}}], ["bad-value"]),
    ],
)
def test_only_values_that_reach_the_cast_count(project, before, codes):
    project.write("t.csv", "x\n1\n2\n300\n")
    project.spec(CSV, *before, TO_BYTE)
    assert project.codes() == codes
