"""The `text` source, against Python's own splitting of the same text."""

import gzip
import itertools
import random

import pytest

import pipeline_cli
from pipeline_cli.core import limits
from pipeline_cli.modalities.text import corpus_files

SOURCE = {"type": "text", "path": "a.txt"}
LINES = [
    "one",
    "  indented ",
    "",
    "",
    " \t",
    "\u00a0\u3000",
    "été 日本語 😀",
    "007",
    "NA",
    "a\u2028b\x0cc",
    "long " * 30,
]


def texts(project, source, **rest):
    return [record["text"].decode() for record in project.load(source, **rest).loader("train")]


def expected(text, unit):
    runs = [list(run) for has_text, run in itertools.groupby(text.split("\n"), lambda it: bool(it.strip())) if has_text]
    return {"line": [*itertools.chain(*runs)], "paragraph": list(map("\n".join, runs)), "file": [text]}[unit]


@pytest.mark.parametrize("unit", ["line", "paragraph", "file"])
@pytest.mark.parametrize("block", [2, 37, 2**20])
def test_records_do_not_depend_on_where_blocks_end(project, monkeypatch, unit, block):
    monkeypatch.setattr(corpus_files, "_BLOCK_CHARACTERS", block)
    text = "\n".join(random.Random(block).choices(LINES, k=200))
    project.write("a.txt", text)
    assert texts(project, SOURCE | {"unit": unit}) == expected(text, unit)


@pytest.mark.parametrize(
    ("saved_as", "encoding", "ending"),
    [
        ("utf-8-sig", "utf-8", "\r\n"),
        ("utf-16", "utf-16", "\r\n"),
        ("utf-16", "utf-16-le", "\n"),
        ("cp1252", "cp1252", "\r"),
    ],
)
def test_encodings_and_line_endings(project, saved_as, encoding, ending):
    project.write("a.txt.gz", gzip.compress("été\nb\n\nc\n".replace("\n", ending).encode(saved_as)))
    source = {"type": "text", "path": "a.txt.gz", "encoding": encoding, "unit": "paragraph"}
    assert texts(project, source) == ["été\nb", "c"]


def test_a_folder_with_blank_files(project):
    for name, text in {"1.txt": "a\n\nb\n", "2.txt": "", "3.txt": " \n", "4.txt": "12", "README.md": "no"}.items():
        project.write(f"books/{name}", text)
    assert project.columns({"type": "text", "path": "books", "unit": "file"}) == {"text": ["a\n\nb\n", "12"]}


@pytest.mark.parametrize(
    ("unit", "kept"), [("line", ["first line", "b", "last"]), ("paragraph", ["first line", "last"])]
)
def test_a_bad_byte_is_named_and_can_be_skipped(project, monkeypatch, unit, kept):
    monkeypatch.setattr(corpus_files, "_BLOCK_CHARACTERS", 4)
    project.write("a.txt", b"first line\n\nb\ncaf\xe9\n\nlast\n")
    found = project.fault(SOURCE | {"unit": unit})
    assert (found.code, found.file[-5:], found.line, found.column) == ("bad-encoding", "a.txt", 4, 4)
    assert texts(project, SOURCE | {"unit": unit}, on_error="skip", max_errors=1) == kept


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_no_line_of_utf16_passes_for_utf8(project, encoding):
    project.write("a.txt", ("some words\n" * 500).encode(encoding))
    assert project.fault(SOURCE).code == "bad-encoding"
    with pytest.raises(pipeline_cli.PipeError):
        texts(project, SOURCE, on_error="skip")


@pytest.mark.parametrize(("unit", "line"), [("line", 3), ("paragraph", 3), ("file", 1)])
def test_a_record_over_the_limit_is_refused_and_never_cut(project, monkeypatch, unit, line):
    monkeypatch.setattr(corpus_files, "_BLOCK_CHARACTERS", 8)
    monkeypatch.setattr(limits, "TEXT_RECORD_BYTES", 100)
    project.write("a.txt", "x" * 100)
    assert texts(project, SOURCE | {"unit": unit}) == ["x" * 100]
    project.write("a.txt", "a\n\n" + "x" * 1000 + "\n")
    found = project.fault(SOURCE | {"unit": unit})
    assert (found.code, found.line) == ("limit-exceeded", line)
