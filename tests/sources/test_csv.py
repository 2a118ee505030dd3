import ast
import csv
import gzip
import io
import json
import math
import re
import threading
import time

import numpy as np
import pytest
from harness import CSV, ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from pipeline_cli.cli import app
from pipeline_cli.core import limits
from pipeline_cli.io.tables.arrow import strings_to_arrow
from pipeline_cli.io.tables.numerals import parse_numbers
from pipeline_cli.sources.csv import blocks
from pipeline_cli.sources.reading.parallel import in_threads

CLEAN = {"name": ["Élan", "Bo"], "n": [1, 3], "v": [2.5, 4.5]}
SAVED = {
    "clean": "name,n,v\nÉlan,1,2.5\nBo,3,4.5\n",
    "bom_crlf": "\ufeffname,n,v\r\nÉlan,1,2.5\r\nBo,3,4.5\r\n",
    "cr": "name,n,v\rÉlan,1,2.5\rBo,3,4.5",
    "semicolons": "name;n;v\nÉlan;1;2,5\nBo;3;4,5\n",
    "semicolons_with_points": "name;n;v\nÉlan;1;2.5\nBo;3;4.5\n",
    "excel_hint": "sep=;\nname;n;v\nÉlan;1;2,5\nBo;3;4,5\n",
    "tabs": "name\tn\tv\nÉlan\t1\t2.5\nBo\t3\t4.5",
    "bars": "name|n|v\nÉlan|1|2.5\nBo|3|4.5",
    "title": "Survey export\nMarch 3, 2024\n\nname,n,v\nÉlan,1,2.5\nBo,3,4.5\n",
    "padded_title": "Survey export,,\n,,\nname,n,v\nÉlan,1,2.5\nBo,3,4.5\n",
    "title_as_wide_as_the_table": "Apples, pears, plums\n\nname,n,v\nÉlan,1,2.5\nBo,3,4.5\n",
    "empty_rows": "\nname,n,v\nÉlan,1,2.5\n\n   \nBo,3,4.5\n,,\n , ,\n\n",
    "spaces": "name, n, v\nÉlan, 1, 2.5\nBo , 3, 4.5\n",
    "spaces_and_quotes": '"name", "n", "v"\n "Élan", "1" , 2.5\nBo , 3, "4.5"\n',
    "trailing_delimiters": "name,n,v,\nÉlan,1,2.5,\nBo,3,4.5,\n",
    "trailing_delimiters_in_rows": "name,n,v\nÉlan,1,2.5,\nBo,3,4.5,\n",
    "signs_and_exponents": "name,n,v\nÉlan,+1,25e-1\nBo,3,+4.5\n",
}


def table_of(project, source=CSV, **rest):
    return project.load(source, **rest)._planner.table


def values_of(table, name):
    return [table.value(name, row) for row in range(table.length)]


def warnings_of(project, source=CSV):
    return [found for found in table_of(project, source).remarks if found.severity == "warning"]


@pytest.fixture(params=[16, 2**20])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", request.param)


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(project, form):
    project.write("a.csv", SAVED[form])
    assert project.columns(CSV) == CLEAN


def test_gzip_and_other_encodings(project):
    project.write("a.csv.gz", gzip.compress(SAVED["clean"].encode("utf-16")))
    assert project.fault({"type": "csv", "path": "a.csv.gz"}).code == "bad-encoding"
    assert project.columns({"type": "csv", "path": "a.csv.gz", "encoding": "utf-16"}) == CLEAN


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        (["02116", "10001"], "string", ["02116", "10001"]),
        (["0", "-1"], "int64", [0, -1]),
        (["0.5", "1"], "float32", [0.5, 1]),
        (["0x1F", "0x20"], "string", ["0x1F", "0x20"]),
        (["1", "NA"], "float32", [1, math.nan]),
        (["20240001", "null"], "float64", [20240001, math.nan]),
        (["9007199254740993", "1"], "int64", [9007199254740993, 1]),
        (["9007199254740993", "NA"], "string", ["9007199254740993", "NA"]),
        (["123456789012345678901234", "1"], "string", ["123456789012345678901234", "1"]),
        (["12e3456", "1"], "string", ["12e3456", "1"]),
        (["TRUE", "false"], "bool", [True, False]),
        (["true", "NA"], "string", ["true", ""]),
        (["NULL", "True", "FALSE", "true", "", "\\N"], "string", ["", "True", "False", "True", "", ""]),
        (["TRUE", "", "false", "maybe"], "string", ["TRUE", "", "false", "maybe"]),
        (["1", "\\N", "#DIV/0!", ".", ".a", "<NA>", "None", "(null)"], "float32", [1, *[math.nan] * 7]),
        (["None", ".", "some"], "string", ["None", ".", "some"]),
        (["NA", "null", "one"], "string", ["NA", "null", "one"]),
        (['" a "', " b "], "string", [" a ", "b"]),
        (['"a,""b""\nc"', '5" pipe'], "string", ['a,"b"\nc', '5" pipe']),
    ],
)
def test_a_column_is_typed_without_changing_a_value(project, cells, dtype, values):
    project.write("a.csv", "k,x\n" + "".join(f"k,{cell}\n" for cell in cells))
    assert project.load(CSV).dataset().element_spec["x"].dtype.name == dtype
    np.testing.assert_equal(project.columns(CSV)["x"], values)


@pytest.mark.parametrize(("late", "values"), [("1.5", [10, 1.5]), ("007", ["10", "007"]), ("", [10, math.nan])])
def test_a_late_row_retypes_its_column(project, monkeypatch, late, values):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", 64)
    project.write("a.csv", "k,x\n" + "k,10\n" * 200 + f"k,{late}\n")
    np.testing.assert_equal(project.columns(CSV)["x"][-2:], values)


def test_names_defaults_and_markers(project):
    project.write("10.csv", "?,3,?\n")
    project.write("2.csv", "a,,1.5\n")
    columns = {"n": {"dtype": "int32", "default": 7}}
    found = project.columns({**CSV, "names": ["word", "n", "v"], "missing": ["?"], "columns": columns})
    np.testing.assert_equal(found, {"word": ["a", ""], "n": [7, 3], "v": [1.5, math.nan]})


def test_shards_match_by_name_and_awkward_names_are_mended(project):
    project.write("1.csv", ",a,a\n1,2,3\n")
    project.write("2.csv", "a_2,a,column_1\n6,5,4\n")
    assert project.columns(CSV) == {"column_1": [1, 4], "a": [2, 5], "a_2": [3, 6]}


@pytest.mark.parametrize(
    ("content", "options", "code", "line", "place"),
    [
        ('a,b\n"x\ny",1\n\n1,2,3\n4,5\n', {}, "bad-row", 5, 3),
        ("a,b,c\n1,2,3\n1,2\n1,2,3\n", {}, "bad-row", 3, 3),
        ("a,b\n1,2,3\n4,5,6\n", {}, "bad-row", 2, 3),
        ("Title\n\na,b\n1,2\n3,x\n", {"columns": {"b": "int64"}}, "bad-value", 5, 2),
        ("a,b\n1,2\n3,\n", {"columns": {"b": "int64"}}, "bad-value", 3, 2),
        ("a,b\n1,2\n3,300\n", {"columns": {"b": "uint8"}}, "bad-value", 3, 2),
        ("a,b\n1,2\n3,2.5\n", {"columns": {"b": "int32"}}, "bad-value", 3, 2),
        (b"a,b\n1,x\n2,caf\xe9\n", {}, "bad-encoding", 3, 2),
        ('a,b\n1,x\n2,"open\n3,y\n', {}, "bad-row", 3, None),
        ('a,b\n1,"open\n2,y\n3,"z"\n', {}, "bad-row", 2, None),
        ("a;b\n2,5;1\n1,5;1.234\n", {}, "bad-value", 3, None),
    ],
)
def test_a_fault_has_its_line_and_column(project, content, options, code, line, place):
    project.write("a.csv", content)
    fault = project.fault(CSV | options)
    assert (fault.code, fault.file, fault.line, fault.column) == (code, str(project.root / "a.csv"), line, place)


def test_a_shard_with_other_columns_is_named(project):
    project.write("1.csv", "a,b\n1,2\n")
    project.write("2.csv", "a,c\n1,2\n")
    assert "2.csv:1: the columns differ from those of 1.csv: it lacks b and adds c" in str(project.fault(CSV))


def test_thousands_are_read_only_when_asked_for(project):
    project.write("a.csv", 'k,x\nk,"1,234"\nk,12\nk,"2,000,000"\n')
    project.spec(CSV)
    assert project.codes() == ["mixed-column"]
    assert project.columns({**CSV, "thousands": ","})["x"] == [1234, 12, 2_000_000]


def test_bad_rows_are_skipped_up_to_the_limit(project):
    project.write("a.csv", "a,b\n" + "1,2\n" * 38 + "1,2,3\n1,x\n")
    source = {**CSV, "columns": {"b": "int64"}}
    project.spec(source, on_error="skip")
    assert project.pipe("count").stderr.count("Skipped a.csv:4") == 2
    assert len(project.records(source, on_error="skip")) == 38
    project.spec(source, on_error="skip", max_errors=1)
    assert "too-many-errors" in project.refusal("count")


def test_a_huge_field_is_refused(project, monkeypatch):
    monkeypatch.setattr(limits, "CSV_FIELD_BYTES", 1000)
    project.write("a.csv", "a,b\n1,2\n3," + "x" * 2000 + "\n")
    fault = project.fault(CSV)
    assert (fault.code, fault.line) == ("limit-exceeded", 3)


@settings(max_examples=40)
@given(
    table=st.lists(st.lists(st.text('ab ,;"\n\té', max_size=6), min_size=2, max_size=2), min_size=1, max_size=8),
    block=st.integers(4, 80),
)
def test_quoted_text_survives_any_block_boundary(project, monkeypatch, table, block):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", block)
    monkeypatch.setenv("PIPE_CACHE_SIZE", "0")
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([["k", "a", "b"], *(["k", *row] for row in table)])
    project.write("a.csv", text.getvalue())
    source = table_of(project, {**CSV, "delimiter": ",", "skip_rows": 0, "columns": {"a": "string", "b": "string"}})
    assert [[source.value(name, row) for name in "ab"] for row in range(source.length)] == table


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("name,age\r\r\nbob,NA\r\r\nann,3\r\r\n", {"name": ["bob", "ann"], "age": [math.nan, 3]}),
        ("name,age\n\nbob,NA\nann,3\n", {"name": ["bob", "ann"], "age": [math.nan, 3]}),
        ("sex,,\nm,1,2\nf,3,4\n", {"sex": ["m", "f"], "column_2": [1, 3], "column_3": [2, 4]}),
        ("Sales,,\nshop,2019,2020\na,1,2\n", {"shop": ["a"], "2019": [1], "2020": [2]}),
        ('who\t n\n"Weird Al" Y\t1\n', {"who": ['"Weird Al" Y'], "n": [1]}),
        ("\n" * 300 + "t,u\n1700000001.5,1\n", {"t": [1700000001.5], "u": [1]}),
    ],
)
def test_what_could_be_misread_is_not(project, content, expected):
    project.write("a.csv", content)
    np.testing.assert_equal(project.columns(CSV), expected)


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("name\nSmith, John\nDoe, Jane\n", "title-rows"),
        ("a,b\nx,y,z\np,q,r\n", "bad-row"),
        ("5.1,a\n4.9,b\n", "numeric-header"),
    ],
)
def test_a_doubtful_header_is_reported(project, content, code):
    project.write("a.csv", content)
    project.spec(CSV)
    assert set(project.codes()) == {code}


def test_names_and_markers_keep_their_spelling(project):
    project.write("01/a.csv", "x,zip\n-999.0,\n5,1\n")
    project.write(
        "pipe.yaml", "source: {type: csv, path: 01, missing: -999, columns: {zip: {dtype: string, default: 000}}}"
    )
    assert project.json("inspect")["elements"][0] == {"x": None, "zip": "000"}


def test_a_lone_file_counts_for_the_lines_after_its_fault(project):
    project.write("a.csv", "a,b\n" + "1,x\n" * 50 + '2,"open\n' + "1,x\n" * 50)
    project.spec(CSV, on_error="skip")
    assert "49 bad records among 99" in project.refusal("count")


def test_a_skipped_file_counts_for_all_of_its_rows(project):
    project.write("1.csv", "a,b\n" + "1,2\n" * 100)
    project.write("2.csv", "a,B\n" + "1,2\n" * 100)
    project.spec(CSV, on_error="skip")
    assert "too-many-errors" in project.refusal("count")
    assert "Skipped the rest from 2.csv" in project.pipe("count", "--set", "max_errors=60%").stderr


@settings(max_examples=60)
@given(
    cells=st.lists(
        st.sampled_from(["1", "2.5", "NA", "", "x", "007", "true", "FALSE", "20240001", "1" * 20]),
        min_size=1,
        max_size=8,
    ),
    block=st.integers(3, 20),
)
def test_a_column_reads_the_same_wherever_its_blocks_end(project, monkeypatch, cells, block):
    monkeypatch.setenv("PIPE_CACHE_SIZE", "0")
    project.write("a.csv", "k,x\n" + "\n".join(f"k,{cell}" for cell in cells))
    readings = []
    for size in (block, 2**20):
        monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", size)
        table = table_of(project)
        readings.append((table.fields["x"].dtype, values_of(table, "x")))
    np.testing.assert_equal(*readings)


def test_booleans_with_gaps_get_one_spelling_across_shards(project, any_blocks):
    project.write("1.csv", "k,x\n" + "k,NA\n" * 9 + "k,True\n" * 9)
    project.write("2.csv", "k,x\n" + "k,FALSE\n" * 9 + "k,\n" + "k,true\n" * 9)
    table = table_of(project)
    assert values_of(table, "x") == [""] * 9 + ["True"] * 9 + ["False"] * 9 + [""] + ["True"] * 9
    assert table.fields["x"].spelling == "True"


def test_booleans_with_gaps_in_json_have_a_spelling(project):
    project.write("1.jsonl", '{"x": true}\n{"x": null}\n')
    project.write("2.jsonl", '{"x": false}\n')
    table = table_of(project, {"type": "jsonl", "path": "*.jsonl"})
    assert (values_of(table, "x"), table.fields["x"].spelling) == (["true", "", "false"], "true")


@pytest.mark.parametrize(
    ("cells", "line"),
    [
        (["?"] * 30 + ["1.5", "2"], 2),
        (["1", "2", *["-", "n.d."] * 20, "3"], 4),
        ([*map(str, range(60)), "a", "b", "c"], 62),
        (["1", "2", "red", "green", "blue"], None),
        (["yes", "no"] * 9, None),
        (["01", "02", "XX", "XX"], None),
    ],
)
def test_markers_that_make_numbers_text_are_named_whatever_their_share(project, any_blocks, cells, line):
    project.write("a.csv", "k,x\n" + "".join(f"k,{cell}\n" for cell in cells))
    assert [(it.code, it.line) for it in warnings_of(project)] == ([("mixed-column", line)] if line else [])


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('y\ttext\nham\tok\nham\t"so\nspam\twin\nham\tbye"\nham\tend\n', 3),
        ('text\ty\nok\tham\n"so\tham\n5"\tspam\nend\tham\n', 3),
        ('y\ttext\nham\tok\nham\t"so\nspam\t"win" now\n', 3),
        ('y\ttext\nham\tok\nham\t"so\nspam\twin\n', 3),
        ('y\ttext\nham\tok\nham\t"so\n5"\twin\nham\tok\n', 3),
        ('y\t"text\nham\tok\nspam\twin\n', 1),
        ('y\t"text\nham\tok"\nspam\twin\n', 1),
        ('n,text\n1,ok\n2,"so\n3,pipe 5"\n4,end\n', 3),
        ('y,text\nham,ok\nham,"so\nspam,pipe 5"\n', 3),
    ],
)
def test_a_stray_quote_is_named_and_quoting_can_be_turned_off(project, any_blocks, content, line):
    project.write("a.csv", content)
    project.spec(CSV)
    output = CliRunner().invoke(app, ["validate", "--format", "json"]).stdout
    [found] = json.loads(output)["diagnostics"]
    assert found["line"] == line and "quote: none" in found["hint"]
    header, *rows = (re.split("[\t,]", row) for row in content.splitlines())
    table = table_of(project, {**CSV, "quote": "none"})
    assert [[str(table.value(name, row)) for name in header] for row in range(table.length)] == rows


@pytest.mark.parametrize("delimiter", ",\t;")
def test_true_values_of_several_lines_are_read_without_a_word(project, delimiter):
    texts = ["12 Main St\nSpringfield, IL", "def f():\n\treturn 1", "a\n\nb", "Dear Jo,\nthanks; bye, Al"]
    for labels in ([1, 2, 3, 4], ["p", "q", "r", "s"]):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows([("k", "text"), *zip(labels, texts, strict=True)])
        project.write("a.csv", text.getvalue())
        assert values_of(table_of(project), "text") == texts and not warnings_of(project)


@pytest.mark.parametrize("rest", ["", '3,"shut" here\n'])
def test_skipping_from_an_open_quote_keeps_the_rows_above_it(project, rest):
    project.write("a.csv", "a,b\n" + "1,x\n" * 50 + '2,"open\n' + rest)
    assert table_of(project, on_error="skip").length == 50


SALES = "item,n,price\n" + "".join(f"i{n},{n},2.5\n" for n in range(1, 9))


@pytest.mark.parametrize(
    ("ending", "rows"),
    [
        ("TOTAL,36,20\n\n,,\n", 1),
        ("Grand total:,,99\n", 1),
        (",36,20\n", 1),
        ("All shops,36,2.5\n", 1),
        ("Total,36,20\nSource: the till,,\n", 2),
        ("Total Recall,9,2.5\n", None),
        (",9,2.5\n", None),
        ("i9,36,2.5\n", None),
        ("total,1,2.5\ni9,9,2.5\ntotal,1,2.5\n", None),
    ],
)
def test_a_row_of_totals_is_a_warning(project, ending, rows):
    project.write("a.csv", SALES + ending)
    found = [(it.code, it.line, it.hint) for it in warnings_of(project)]
    assert found == ([("totals-row", 10, f"Leave it out with `skip_footer: {rows}`.")] if rows else [])


@pytest.mark.parametrize(
    ("footer", "rows"),
    [("Total,36,20", 1), ("Total,n=8,lots\n\n\n", 1), ('\n(8 rows)\n"Two\nlines"\na,b,c,d,e\n,,\n', 3)],
)
def test_a_footer_is_left_out_of_each_file(project, any_blocks, footer, rows):
    project.write("1.csv", SALES + footer)
    project.write("2.csv", "item,n,price\ni9,9,2.5\n" + footer)
    table = table_of(project, {**CSV, "skip_footer": rows})
    assert values_of(table, "n") == list(range(1, 10)) and not table.remarks
    assert [field.dtype for field in table.fields.values()] == ["string", "int64", "float32"]


def test_a_ragged_last_row_suggests_skip_footer(project):
    project.write("a.csv", SALES + "(8 rows)\n")
    assert "skip_footer" in project.fault(CSV).hint


@pytest.mark.parametrize(
    ("marks", "amounts"),
    [
        ({}, {"$3": 3, "(3.00)": -3, "($1.5)": -1.5, "$(2)": -2, "-£4": -4, "₩-4": -4, "5 ₽": 5, "$1,200.50": 1200.5}),
        ({}, {"12%": 0.12, "(0.7 %)": -0.007, "R$ 7": 7, "1e3": 1000, "$4-": -4, "\u22122€": -2}),
        ({"thousands": ","}, {"$1,200": 1200, "₹1,20,000": 120_000, "(1,000%)": -10}),
        ({"decimal": ","}, {"1.200,50\u00a0€": 1200.5, "12,5%": 0.125, "(3,00) €": -3}),
        ({"decimal": ",", "thousands": " "}, {"1\u202f200,5 €": 1200.5}),
    ],
)
def test_amounts_in_a_declared_column(project, marks, amounts):
    project.write("a.csv", "k\tx\n" + "".join(f"k\t{cell}\n" for cell in amounts))
    assert values_of(table_of(project, {**CSV, **marks, "columns": {"x": "float64"}}), "x") == list(amounts.values())
    assert parse_numbers(strings_to_arrow(list(amounts)), **marks)[0].tolist() == list(amounts.values())


@pytest.mark.parametrize(
    ("delimiter", "cell", "fix"),
    [
        ("\t", "$1,200", "thousands"),
        ("\t", "1,5 €", "decimal"),
        (";", "1.200 €", "thousands"),
        (";", "$1,200", "thousands"),
        *(("\t", cell, "Mend") for cell in ("(-3)", "$3%", "$3€", "(3", "$", "%", "--3", "1 2")),
    ],
)
def test_an_ambiguous_amount_is_refused_with_its_fix(project, delimiter, cell, fix):
    project.write("a.csv", f"k{delimiter}x\nk{delimiter}1\nk{delimiter}{cell}\n")
    fault = project.fault({**CSV, "columns": {"x": "float32"}})
    assert (fault.code, fault.line) == ("bad-value", 3) and fix in fault.hint


def test_no_pattern_has_a_possessive_quantifier():
    """They match wrongly on Python 3.11.0 to 3.11.4."""
    found = []
    for path in (ROOT / "pipeline_cli").rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes) and id(node) not in docstrings:
                text = node.value if isinstance(node.value, str) else node.value.decode("latin-1")
                bare = re.sub(r"\\[pPx]\{\w*\}|\\.|\[\^?\]?(?:\\.|[^\]])*\]", "x", text)
                if re.search(r"[*+?]\+|\{\d*,?\d*\}\+", bare):
                    found.append((path.name, node.lineno))
    assert not found


class EndlessLine(io.RawIOBase):
    def __init__(self, start):
        self.start, self.given = start, 0

    def readable(self):
        return True

    def readinto(self, buffer):
        assert self.given < 100_000, "the line is being read whole"
        buffer[:] = self.start[self.given :][: len(buffer)].ljust(len(buffer), b"x")
        self.given += len(buffer)
        return len(buffer)


@pytest.mark.parametrize(
    ("start", "options", "line"),
    [(b"", {}, 1), (b"a,b\n1,2\n3,", {}, 3), (b'a,b\n1,"', {"skip_footer": 1}, 2), (b"t\n", {"skip_rows": 2}, 2)],
)
def test_an_endless_line_is_refused_unread(project, monkeypatch, start, options, line):
    monkeypatch.setattr(limits, "CSV_FIELD_BYTES", 1000)
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(
        "pipeline_cli.sources.csv.source.open_text", lambda *_, **__: io.TextIOWrapper(EndlessLine(start), "utf-8")
    )
    project.write("a.csv", "")
    fault = project.fault(CSV | options)
    assert (fault.code, fault.line) == ("limit-exceeded", line)


def test_blocks_are_parsed_on_no_more_threads_than_are_allowed(monkeypatch):
    def thread_of(block):
        time.sleep(0.01)
        return threading.get_ident()

    monkeypatch.setenv("PIPE_THREADS", "1")
    assert len(set(in_threads(thread_of, range(8)))) == 1
