"""`join`, against pandas."""

import numpy as np
import pandas as pd
import pytest
from harness import read_csv
from predictor_kit import assert_forms_agree

import pipeline_cli

MAIN, SIDE = {"type": "csv", "path": "main.csv"}, {"type": "csv", "path": "side.csv"}


def join(key, *sources):
    return {"type": "join", "key": key, "sources": list(sources or (MAIN, SIDE))}


def test_it_gives_what_a_left_merge_gives(project):
    random = np.random.default_rng(0)
    main = pd.DataFrame({"shop": random.choice(list("abc"), 50), "day": random.integers(0, 9, 50), "y": range(50)})
    side = pd.DataFrame(
        [(shop, day, f"{shop}{day}") for day in range(12) for shop in "cba"], columns=["shop", "day", "x"]
    )
    shops = pd.DataFrame({"shop": list("bcad"), "size": [1.5, 2.5, 3.5, 4.5]})
    for name, frame in {"main": main, "side": side, "shops": shops}.items():
        frame.to_csv(f"{name}.csv", index=False)
    source = join(["shop", "day"], MAIN, SIDE, {"type": "csv", "path": "shops.csv"})
    assert project.columns(source) == main.merge(side, "left").merge(shops, "left").to_dict("list")


def test_a_part_can_bring_the_key_of_the_next(project):
    for name, text in {
        "main": ",shop\n0,b\n1,a",
        "side": ",shop,area\n0,a,x\n1,b,y",
        "areas": "area,z\nx,1\ny,2",
    }.items():
        project.write(f"{name}.csv", text)
    assert project.columns(join(["shop", "area"], MAIN, SIDE, {"type": "csv", "path": "areas.csv"}))["z"] == [2, 1]


def test_keys_match_across_names_types_and_unicode_forms(project):
    for name in ("007", "12"):
        project.image(f"photos/{name}.png")
    project.write("side.csv", "number,label\n12,b\n7,a\n")
    files = {"type": "files", "path": "photos", "label_from_filename": r"(?P<id>\d+)"}
    assert project.columns(join({"id": "number"}, files, SIDE))["label"] == ["a", "b"]
    project.write("main.csv", "id\ncafe\u0301\n")
    project.write("side.csv", "id,x\ncaf\u00e9,1\ncafe,2\n")
    assert project.columns(join("id"))["x"] == [1]


@pytest.mark.parametrize("stray", ["9", ""])
def test_a_key_with_no_match_is_a_bad_record(project, stray):
    project.write("main.csv", f"id,y\n1,a\n{stray},b\n2,c\n")
    project.write("side.csv", "id,x\n2,20\n1,10\n,0\n")
    fault = project.fault(join("id"))
    assert (fault.code, fault.where) == ("unmatched-key", "main.csv:3") and "side.csv" in fault.message
    assert project.columns(join("id"), on_error="skip", max_errors=1)["x"] == [10, 20]


def test_two_matches_are_an_error_even_when_skipping(project):
    project.write("main.csv", "id,y\n1,a\n")
    project.write("side.csv", "id,x\n1,10\n2,20\n1,11\n")
    fault = project.fault(join("id"), on_error="skip")
    assert (fault.code, fault.where) == ("duplicate-key", "side.csv:4") and "side.csv:2" in fault.message


def test_parts_that_do_not_fit(project):
    project.write("main.csv", "id,x\n1,a\n")
    project.write("side.csv", "id,x\n1,10\n")
    assert "two parts have a field 'x'" in project.fault(join("id")).message
    assert "Did you mean 'id'?" in project.fault(join("idd")).hint


def test_each_split_may_number_its_own_records(project):
    for split, x in (("train", 10), ("test", 20)):
        project.write(f"{split}.csv", "id,y\n1,a\n")
        project.write(f"{split}_side.csv", f"id,x\n1,{x}\n")
    parts = [{"type": "csv", "path": {it: f"{it}{end}.csv" for it in ("train", "test")}} for end in ("", "_side")]
    assert [it["x"] for it in project.load(join("id", *parts)).loader("test")] == [20]


def test_new_data_is_joined_again_unless_it_has_the_fields(project):
    project.write("main.csv", "id,y\n" + "1,small\n2,large\n" * 30)
    project.write("side.csv", "id,x\n1,10\n2,20\n3,21\n")
    project.spec(join("id"), train={"target": "y", "features": ["x"], "model": "linear", "epochs": 60})
    project.pipe("run", "--output", "run")
    project.write("new.csv", "id\n3\n1\n")
    project.pipe("predict", "run", "new.csv", "--output", "out.csv")
    assert [row["prediction"] for row in read_csv("out.csv")] == ["large", "small"]
    run = pipeline_cli.load_run("run")
    assert_forms_agree(run, "new.csv", [{"id": 3}, {"id": 1}])
    joined, own, stray = run._predictor.answer([[{"id": 3}], [{"x": 9}], [{"id": 1}, {"id": 4}]])
    assert (joined[0]["prediction"], own[0]["prediction"], stray.diagnostics[0].record) == ("large", "small", 2)
    project.write("new.csv", "id\n3\n4\n")
    assert "new.csv:3" in project.refusal("predict", "run", "new.csv")
    (project.root / "side.csv").unlink()
    project.write("new.csv", "x\n9\n")
    assert "small" in project.pipe("predict", "run", "new.csv").stdout
