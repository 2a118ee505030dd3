"""Escaped quotes, headers of several rows, and files that are no data at all."""

import csv
import gzip
import io

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from source_kit import read, refusal, values

from pipeline_cli import PipeError
from pipeline_cli.core.fields import Field
from pipeline_cli.sources.csv import blocks

CSV = {"type": "csv", "path": "t.csv"}
TEXTS = st.lists(st.text('a"\\,;\n', max_size=6).map("t{}".format).filter(lambda it: it == it.strip()), min_size=1)


def written(texts, **dialect):
    writer = csv.writer(file := io.StringIO(), lineterminator="\n", **dialect)
    writer.writerows([["n", "text"], *enumerate(texts)])
    return file.getvalue()


@settings(max_examples=15)
@given(
    texts=TEXTS, quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL, csv.QUOTE_NONE]), block=st.integers(5, 99)
)
@example(texts=['t "good, at last" now', 't5"', "t\\", 't",'], quoting=csv.QUOTE_ALL, block=99)
def test_what_python_writes_with_backslashes(project, monkeypatch, texts, quoting, block):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", block)
    project.write("t.csv", written(texts, quoting=quoting, escapechar="\\", doublequote=False))
    source = CSV | {"delimiter": ","}
    assert values(source | {"escape": "backslash"}) == {"n": list(range(len(texts))), "text": texts}
    if any('"' in text for text in texts):
        assert "escape: backslash" in refusal(source).hint
    project.write("t.csv", written(texts))
    assert values(source)["text"] == texts


def test_an_escaped_quote_is_placed_and_can_be_declared_plain(project, monkeypatch):
    project.write("t.csv", 'n;text\n1;"two\nlines"\n2;C:\\new\n3;say \\"hi\\"\n')
    assert (refusal(CSV).code, refusal(CSV).line) == ("escaped-quote", 5)
    assert values(CSV | {"escape": "backslash"})["text"] == ["two\nlines", "C:\\new", 'say "hi"']
    assert values(CSV | {"escape": "none"})["text"][2] == 'say \\"hi\\"'
    monkeypatch.setattr("pipeline_cli.sources.csv.layout._SAMPLE_CHARACTERS", 20)
    assert refusal(CSV | {"delimiter": ";"}).line == 5


def test_a_dump_that_quotes_nothing(project):
    project.write("t.csv", 'n\ttext\n\\N\t"a\\\tb\n2\tc\\\nd\n3\te\n')
    table = read(CSV | {"escape": "backslash", "quote": "none"})
    assert table.all_values("text").tolist() == [b'"a\tb', b"c\nd", b"e"]
    assert table.origins.rows().tolist() == [2, 3, 5] and table.fields["n"].is_float


@pytest.mark.parametrize(
    "columns",
    [
        [("a", "x"), ("a", "y"), ("b", "x")],
        [("Close", "AAPL"), ("High", "AAPL"), ("Low", "MSFT")],
        [("sales", 2020), ("sales", 2021), ("cost", 2020), ("cost", 2021)],
        [("a", "x", "p"), ("a", "x", "q"), ("a", "y", "p")],
    ],
    ids=lambda columns: str(columns[0][0]) + str(len(columns[0])),
)
@pytest.mark.parametrize("index", [None, [None], ["day"], ["shop", "day"]], ids=str)
@pytest.mark.parametrize("has_level_names", [False, True])
def test_what_pandas_writes_of_a_multi_index(project, columns, index, has_level_names):
    levels, cells = len(columns[0]), {column: [number, 0.5, 7] for number, column in enumerate(columns)}
    frame = pd.DataFrame(cells).rename_axis(columns=list("uvw")[:levels] if has_level_names else [None] * levels)
    labels = {"shop": ["p", "q", "q"], "day": ["2024-01-01", "2024-01-02", "2024-01-03"]}
    labels = {name: labels[name] for name in index or () if name}
    if labels:
        frame.index = pd.DataFrame(labels).set_index(list(labels)).index
    project.write("t.csv", frame.to_csv(index=index is not None))
    assert f"`header_rows: {levels}`" in refusal(CSV).hint
    found = values(CSV | {"header_rows": levels})
    if index == [None]:
        assert found.pop(next(iter(found))) == [0, 1, 2]
    assert found == labels | {".".join(map(str, column)): numbers for column, numbers in cells.items()}


def test_groups_that_are_named_once_under_a_title(project):
    project.write("t.csv", "Report,,,,,,\n\nshop,2023,,,2024,,\n,a,b,c,a,b,c\np,1,2,3,4,5,6\n")
    assert refusal(CSV).code == "header-rows"
    names = ["shop", *(f"{year}.{part}" for year in (2023, 2024) for part in "abc")]
    assert list(values(CSV | {"header_rows": 2})) == names


@pytest.mark.parametrize(
    "text",
    [
        "x,y\nunknown,unknown\n1,2\n3,4\n",
        "id,x,y\na,1,2\nb,,\nc,3,4\n",
        "x,x,y\n1,2,3\n4,5,6\n7,8,9\n",
        "0,0,1,1\n2,3,2,3\n0,1,2,3\n1,1,1,1\n",
        "p,x,p,n\ne,x,s,y\np,b,s,n\ne,x,p,y\n",
        ",x,y\n,1,2\n1,3,4\n2,5,6\n",
    ],
)
def test_records_are_not_taken_for_more_of_the_header(project, text):
    project.write("t.csv", text)
    assert read(CSV).length == 3


def test_new_data_for_a_run_may_have_either_header(project):
    expected = dict.fromkeys(["a.x", "a.y"], Field("int64"))
    for text, source in (("a.x,a.y\n1,2\n3,4\n", CSV | {"header_rows": 2}), ("a,a\nx,y\n1,2\n3,4\n", CSV)):
        project.write("t.csv", text)
        assert values(source, expected=expected) == {"a.x": [1, 3], "a.y": [2, 4]}


PAGE = '\n<!DOCTYPE html>\n<html lang="en">\n<title>Sign in</title>\n' + "<p>Sign in, please</p>\n" * 50
NO_DATA = {
    "web page": PAGE,
    "error message": '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    "Git LFS": "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
}
KINDS = {
    "t.csv": "csv", "t.tsv": "csv", "t.csv.gz": "csv", "t.json": "json", "t.jsonl": "jsonl", "t.parquet": "parquet",
    "t.xlsx": "excel", "t.npy": "numpy", "t.tfrecord": "tfrecord", "t.tar": "webdataset", "t.zip": "csv",
    "boxes.json": "coco",
}  # fmt: skip


@pytest.mark.parametrize("name", KINDS)
def test_what_was_saved_in_place_of_the_data_is_named(project, name):
    for what, text in NO_DATA.items():
        project.write(name, text)
        found = refusal({"type": KINDS[name], "path": name})
        assert what in found.message and found.file.endswith(name)


def test_a_web_page_among_shards_or_with_names_given(project):
    project.write("d/1.csv", "<TITLE>,<DATE>\na,2\n")
    project.write("d/2.csv.gz", gzip.compress(PAGE.encode()))
    table = read(CSV | {"path": "d"}, tolerant=True)
    assert table.length == 1 and [fault.code for fault in table.faults] == ["not-data"]
    project.write("t.csv", PAGE)
    with pytest.raises(PipeError, match="web page"):
        project.load(CSV | {"names": ["a", "b"]})
    project.write("t.csv", "<p>Good</p>,1\n<p>Bad</p>,0\n")
    assert values(CSV | {"names": ["text", "label"]})["label"] == [1, 0]


@pytest.mark.parametrize("text", ['{\n  "error": "Unauthorized"\n}\n', '{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n'])
def test_json_is_no_csv(project, text):
    project.write("t.csv", text)
    assert "is JSON" in refusal(CSV).message
