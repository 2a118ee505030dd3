import gzip
import json
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from harness import read_csv
from hypothesis import example, given, settings
from hypothesis import strategies as st
from source_kit import everything, read, refusal, values

from pipeline_cli.core import limits
from pipeline_cli.core.fields import Field
from pipeline_cli.sources.base import source_for_file
from pipeline_cli.sources.json import base as json_base
from pipeline_cli.sources.json.by_arrow import ArrowParser
from pipeline_cli.sources.json.document import records_keys

JSON, JSONL = {"type": "json", "path": "a.json"}, {"type": "jsonl", "path": "a.json"}
COLUMNS = {"n": [3, 1, 2], "x": [0.5, math.nan, 2.0], "word": ["é", "007", "c"], "flag": [True, False, True]}
ORIENTS = ["records", "columns", "index", "split", "table", "values"]


def write_lines(project, records, name="a.json"):
    return project.write(name, "".join(json.dumps(record) + "\n" for record in records))


@pytest.mark.parametrize("labels", [None, [7, 2, 40], ["p", "q", "r"], pd.date_range("2024-01-01", periods=3)])
@pytest.mark.parametrize("orient", ORIENTS)
def test_every_layout_of_pandas_gives_the_frame(project, orient, labels):
    for indent in (None, 2):
        pd.DataFrame(COLUMNS, index=labels).to_json("a.json", orient=orient, indent=indent, date_format="iso")
        np.testing.assert_equal(values({**JSON, "names": list(COLUMNS)}), COLUMNS)
        table = read(JSONL)
        assert "type: json`" in [*table.faults, *table.remarks][0].hint


@pytest.mark.parametrize("orient", ["split", "table"])
def test_layouts_without_an_index_and_with_a_named_one(project, orient):
    frame = pd.DataFrame({"id": ["1", "2"], "x": [5, 6]})
    frame.to_json("a.json", orient=orient, index=False)
    assert values(JSON) == {"id": ["1", "2"], "x": [5, 6]}
    frame.set_index("id").to_json("a.json", orient=orient)
    assert values({**JSON, "index": "id"}) == {"id": ["1", "2"], "x": [5, 6]}


@pytest.mark.parametrize("orient", ["columns", "index"])
def test_a_grid_of_one_type_is_told_by_its_row_numbers_or_refused(project, orient):
    columns = {"a": [1, 2], "b": [3, 4]}
    pd.DataFrame(columns).to_json("a.json", orient=orient)
    assert values(JSON) == columns
    for labels in (["p", "q"], [2020, 2021]):
        pd.DataFrame(columns, index=labels).to_json("a.json", orient=orient)
        assert "`orient: columns`" in refusal(JSON).hint
        assert values({**JSON, "orient": orient}) == values(JSON, expected={"a": Field("int64")}) == columns


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ('{"a": [1, 2], "b": [3, 4]}', {"a": [1, 2], "b": [3, 4]}),
        ('{"a": 1, "b": [3, 4]}', {"a": [1], "b": [[3, 4]]}),
        ('{"a": 1}\n{"a": 2}\n', {"a": [1, 2]}),
        ('[\n{"a": {"b": "\\ud83d\\ude00"}}\n]', {"a.b": ["😀"]}),
        ("[[1, 2], [3, 4]]", {"column_1": [1, 3], "column_2": [2, 4]}),
        ('{"0": 5, "1": 6}', {"column_1": [5, 6]}),
        ('{"name": "s", "index": [0, 1], "data": [5, 6]}', {"s": [5, 6]}),
        ('{"columns": [["a", "x"], ["b", ""]], "data": [[1, 2]]}', {"a.x": [1], "b": [2]}),
    ],
)
def test_other_shapes_of_json(project, text, columns):
    project.write("a.json", text)
    assert values({"type": source_for_file("a.json"), "path": "a.json"}) == columns


def test_records_are_found_inside_a_wrapper(project):
    project.write("a.json", json.dumps({"meta": {"n": 2}, "v1.0": {"items": [{"x": 1}, {"x": 2}]}}))
    assert "`records: v1.0.items`" in refusal(JSON).hint
    assert records_keys("a.json") == ["v1.0.items"]
    assert project.columns({**JSON, "records": "v1.0.items"}) == {"x": [1, 2]}
    assert "Did you mean 'items'?" in refusal({**JSON, "records": "v1.0.item"}).hint
    assert [remark.code for remark in read(JSONL).remarks] == ["one-record"]


@pytest.mark.parametrize(
    ("text", "line", "column", "cause"),
    [
        (b'[\n {"x": 1},\n {"x": }\n]', 3, 8, "not JSON"),
        (b'[\n {"x": "\xe9"}]', 2, 9, "encoding"),
        (b'[\n {"x": "\\ud800"}]', 2, 9, "half of a character"),
        (b'[{"x": 1}, {"x": 2}, 5]', 3, None, "record 3"),
        (b'[{"x": 1}, {"x": [2]}]', 2, None, "record 2"),
        (b"[[1, 2], [3]]", 2, None, "a list of 2 values"),
        (b"// saved today\n[\n" + b'{"x": 1},\n' * 30 + b'{"x": 1}]', 1, 1, "not JSON"),
        (b"[" * 100_000, 1, None, "too deeply"),
    ],
    ids=range(8),
)
def test_a_fault_in_json_has_its_place(project, text, line, column, cause):
    project.write("a.json", text)
    fault = refusal(JSON)
    assert (fault.line, fault.column, cause in fault.message) == (line, column, True)


@pytest.mark.parametrize("source", [JSON, JSONL])
def test_a_declared_column_takes_quoted_numbers_and_a_default(project, source):
    write_lines(project, [{"x": "12.5", "n": "7", "id": 1}, {"x": 3, "id": 2}, {"x": "", "n": 9, "id": None}])
    columns = {"x": "float32", "n": {"dtype": "int16", "default": -1}, "id": "string"}
    found = project.columns({**source, "columns": columns})
    np.testing.assert_equal(found, {"x": [12.5, 3, math.nan], "n": [7, -1, 9], "id": ["1", "2", ""]})
    assert refusal({**source, "columns": {"x": "int64"}}).line == 1
    assert "Did you mean 'id'?" in project.fault({**source, "columns": {"idd": "string"}}).hint


def test_numbers_in_quotes_stay_text_with_a_warning(project):
    write_lines(project, [{"all": "1.5", "some": 1, "zip": "90210", "word": "1"}], "1.jsonl")
    write_lines(project, [{"all": "2", "some": "2", "zip": "02134", "word": "b"}], "2.jsonl")
    table = read({"type": "jsonl", "path": "*.jsonl"})
    assert all(field.is_text for field in table.fields.values())
    assert [(it.message.split("'")[1], it.severity) for it in table.remarks] == [
        ("all", "warning"),
        ("some", "warning"),
    ]


def test_a_run_predicts_any_json_as_it_does_csv(project):
    project.write("t.csv", "x,n,y\n" + "".join(f"{n / 2},{n % 3},{'ab'[n > 9]}\n" for n in range(20)))
    project.spec({"type": "csv", "path": "t.csv"}, {"batch": 10}, train={"target": "y", "epochs": 1})
    project.pipe("run", "--output", "run")

    def predicted(name, text):
        project.pipe("predict", "run", project.write(name, text), "--output", "out.csv")
        return [list(row.values())[-2:] for row in read_csv("out.csv")]

    right, records = predicted("b.csv", "x,n\n0.5,1\n8,2\n"), [{"x": "0.5", "n": "1"}, {"x": 8, "n": 2}]
    for value in (records, {"page": 1, "data": records}, {"x": {"p": 0.5, "q": 8}, "n": {"p": 1, "q": 2}}):
        assert predicted("b.json", json.dumps(value)) == right
    assert predicted("b.json", "\n".join(map(json.dumps, records))) == right
    assert predicted("b.json", json.dumps(records[0], indent=2))[0][0] == right[0][0]


def test_a_huge_line_or_file_is_refused_without_being_held(project, monkeypatch):
    monkeypatch.setattr(limits, "JSON_LINE_CHARACTERS", 1000)
    monkeypatch.setattr(limits, "JSON_FILE_BYTES", 10_000)
    huge = b'{"x": "' + b"a" * 20_000_000 + b'"}\n'
    project.write("a.json", huge + b'{"x": "b"}\n')
    project.write("b.json.gz", gzip.compress(huge, 1))
    tracemalloc.start()
    try:
        for source in (JSONL, JSON, {**JSON, "path": "b.json.gz"}):
            assert refusal(source).code == "limit-exceeded"
        assert values(JSONL, tolerant=True) == {"x": ["b"]}
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_thousands_of_rare_keys_are_left_out_unless_declared(project):
    for part in (0, 1):
        write_lines(project, ({"x": n, f"user{n}": n} for n in range(part * 2500, part * 2500 + 2500)), f"{part}.jsonl")
    source = {"type": "jsonl", "path": "*.jsonl", "columns": {"user4000": {"default": 0}}}
    for _ in ("read", "stored"):
        assert values(source) == {"x": list(range(5000)), "user4000": [4000 * (n == 4000) for n in range(5000)]}
        project.spec(source)
        [warning] = project.json("validate")["diagnostics"]
        assert (warning["code"], warning["message"][:10]) == ("rare-keys", "4,999 keys")


def test_uncommon_keys_are_read(project):
    records = [{"x": n} for n in range(40)]
    records[7] |= {"n": 2.5, "word": "w", "flag": True}
    write_lines(project, records)
    found = values(JSONL)
    np.testing.assert_equal(found["n"], [record.get("n", math.nan) for record in records])
    assert found["word"] == [record.get("word", "") for record in records]


def test_any_number_of_bad_values_can_be_skipped(project):
    odd = {0: 5, 3: [[1], [2, 3]], 6: [[1]]}
    write_lines(project, ({"n": n, "v": odd.get(n % 9, [n])} for n in range(900)), "1.jsonl")
    write_lines(project, [{"n": -1, "v": 1}], "2.jsonl")
    source = {"type": "jsonl", "path": "*.jsonl"}
    assert values(source, tolerant=True)["v"] == [[n] for n in range(900) if n % 3]
    assert [fault.line for fault in read(source, tolerant=True).faults] == [*range(1, 901, 3), 1]


SCALARS = [
    st.integers(-9, 9),
    st.sampled_from([0, 2**24 + 1, 2**53 + 1, 2**63, -(2**63), 10**30]),
    st.floats().map(lambda number: number + 0),
    st.booleans(),
    st.sampled_from(["", "1", "007", "NA", "\u00e9", "2024-01-02", "\ud800", "a\0"]),
    st.none(),
]
CELLS = [
    *SCALARS,
    *(st.lists(kind, min_size=2, max_size=2) for kind in SCALARS[:5]),
    *(st.lists(kind, max_size=2) for kind in (SCALARS[0], st.lists(SCALARS[2], max_size=1), st.just({"k": 1}))),
    st.fixed_dictionaries({}, optional={"k": SCALARS[0] | st.none()}),
]
ODD_LINES = ['{"a": 1, "a": 2}', '{"a": 1} {"a": 2}', '{"a":\n1}', "", "[1]", '{"a": 1e999}', '{"a": -0}', '{"a": Inf}']


@st.composite
def json_lines(draw):
    kinds = st.sampled_from(CELLS)
    usual = st.fixed_dictionaries({"a": draw(kinds), "b": draw(kinds) | st.none()}).map(json.dumps)
    odd = st.dictionaries(st.sampled_from(["a", "b", "c", "a.k"]), st.one_of(CELLS)).map(json.dumps)
    runs = st.lists(usual, min_size=4, max_size=8)
    return [*draw(runs), *draw(st.lists(odd | st.sampled_from(ODD_LINES), max_size=2)), *draw(runs)]


@settings(max_examples=120, phases=["generate"])
@example([*["{}"] * 20, '{"a": 1}'], {})
@example(['{"a": [[]]}', *['{"b": 1}'] * 9], {})
@given(json_lines(), st.sampled_from([{}, {}, {"a": "float64"}, {"b": "string"}, {"b": {"default": 1}}]))
def test_arrow_gives_what_pythons_parser_gives(project, lines, columns):
    project.write("a.json", "\n".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIPE_CACHE_SIZE", "0")
        patch.setattr(json_base, "_CHUNK_CHARACTERS", 40)
        found = everything(JSONL | {"columns": columns})
        patch.setattr(ArrowParser, "learn", lambda *_: None)
        assert found == everything(JSONL | {"columns": columns})


def test_usual_lines_are_not_parsed_one_by_one(project, monkeypatch):
    monkeypatch.setattr(json_base, "_CHUNK_CHARACTERS", 2000)
    write_lines(project, ({"n": n, "at": {"x": n / 2}, "word": f"w{n % 3}", "pair": [n, n]} for n in range(2000)))
    parsed, parse = [], json.loads
    monkeypatch.setattr(json, "loads", lambda text, **rest: parsed.append(1) or parse(text, **rest))
    assert values(JSONL)["at.x"] == [n / 2 for n in range(2000)] and len(parsed) < 100
