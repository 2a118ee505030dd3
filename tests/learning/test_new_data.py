"""A run reads new tables with gaps, other spellings and other formats as it read its own."""

import json

import pyarrow as pa
import pyarrow.parquet
import pytest
from harness import CSV, read_csv

from pipeline_cli.learning.predicting.inputs import InputReader
from pipeline_cli.learning.runs.run_folder import RunFolder

HEADER = "paid,new,n,price,town,y\n"


@pytest.fixture
def run(project):
    """`paid` has gaps and gives the target away. `new` has none, and is mostly true."""
    paid = ["True", "False"] * 19 + ["", "NA"]
    rows = [f'{word},{n % 5 > 0},{n % 3},"${n % 4 + 1},000",a,{word == "True"}\n' for n, word in enumerate(paid)]
    project.write("train.csv", HEADER + "".join(rows) + "Total,,39,$9,,\n")
    source = {**CSV, "thousands": ",", "skip_footer": 1, "columns": {"n": "int32", "price": "float32"}}
    project.spec(source, train={"target": "y", "epochs": 8, "model": "linear", "optimizer": {"learning_rate": 0.3}})
    project.pipe("run", "--output", "run")
    return project.root / "run"


def seen(run, file, *names):
    table, _ = InputReader(RunFolder(run).load(), frozenset(names)).read_files([str(file)], ())
    return [[table.value(name, row) for name in names] for row in range(table.length)]


def test_booleans_gaps_amounts_and_footers_in_new_data(project, run):
    new = project.write("new.csv", HEADER + 'TRUE,,,"($1,200.50)",,TRUE\nfalse,no,1,12%,a,false\n\\N,1,2,3,a,\n')
    expected = [["True", True, -1200.5], ["False", False, pytest.approx(0.12)], ["", True, 3]]
    columns = {
        "paid": [True, False, None],
        "new": [None, False, True],
        "n": [None, 1, 2],
        "price": ["($1,200.50)", "12%", "3"],
        "town": [None] * 3,
    }
    pa.parquet.write_table(pa.table(columns), "new.parquet")
    project.write("new.jsonl", "".join(json.dumps(row) + "\n" for row in pa.table(columns).to_pylist()))
    for file in (new, "new.parquet", "new.jsonl"):
        assert seen(run, file, "paid", "new", "price") == expected
        said = project.pipe("predict", run, file, "--output", "said.csv").stderr
        assert "'new' is missing in 1 record, and is taken as true" in said and "'n' is missing" in said
        assert [row["prediction"] for row in read_csv("said.csv")] == ["True", "False", "False"]

    scored = project.pipe("evaluate", run, new, "--output", "scored.csv")
    assert "Left out 1 record" in scored.stderr
    assert [row["target"] for row in read_csv("scored.csv")] == ["True", "False"]
    unfit = project.write("unfit.csv", HEADER + "True,maybe,1,1,a,\nTrue,True,1,1,a,\n")
    assert "unfit.csv:2" in project.refusal("predict", run, unfit)

    records = HEADER + "".join(f"True,True,{n},{n},a,\n" for n in (1, 2, 4))
    for footer in ("", "Total,,7,7,,\n", ",,7,7,,\n", "3 rows\n", "Made by me,,,,,\n"):
        assert seen(run, project.write("footer.csv", records + footer), "n") == [[1], [2], [4]]

    # As release 1.0 wrote a run: with no spelling, and with the classes as the file had them.
    facts, fitted = (json.loads((run / name).read_text()) for name in ("run.json", "fitted.json"))
    facts["source_fields"]["paid"]["spelling"] = None
    fitted["train:categorize"]["paid"] = ["FALSE", "NA", "TRUE"]
    (run / "run.json").write_text(json.dumps(facts))
    (run / "fitted.json").write_text(json.dumps(fitted))
    for file in (new, "new.parquet", "new.jsonl"):
        assert seen(run, file, "paid") == [["TRUE"], ["FALSE"], ["NA"]]
