"""A source that a plugin writes on `RecordSource`."""

import gzip
from typing import Literal

import numpy as np
import pytest

from pipeline_cli import PipeError
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.io.store.store import Store
from pipeline_cli.sources.base import ReadContext, registered_sources
from pipeline_cli.sources.records import RecordSource
from pipeline_cli.steps.kernels import RecordError


class Pairs(RecordSource):
    suffixes = (".pairs",)

    type: Literal["pairs"] = "pairs"

    def read_records(self, file):
        for line, text in self.lines(file):
            if text == "stop":
                raise RecordError("this is no file of pairs")
            for pair in text.split(";"):
                name, equals, size = pair.partition("=")
                if equals:
                    yield line, {"name": name, "size": np.int32(size), "twice": (int(size),) * 2}
                else:
                    yield line, RecordError("a pair needs an equals sign")


@pytest.fixture
def read(project):
    def read(content, name="a.pairs"):
        project.write(f"data/{name}", content)
        return Pairs(path=str(project.root / "data")).read(ReadContext(Store(project.store, 2**30), tolerant=True))

    return read


def test_records_are_typed_and_keep_their_lines(read):
    table = read(gzip.compress(b"007=1;8=2\r\n9=3"), "a.pairs.gz")
    assert {name: str(field) for name, field in table.fields.items()} == {
        "name": "string",
        "size": "int64",
        "twice": "int64[2]",
    }
    assert table.columns["name"].take(np.arange(3)).tolist() == [b"007", b"8", b"9"]
    assert [table.origins.find(position)[1] for position in range(3)] == [1, 1, 2]
    assert not table.remarks


@pytest.mark.parametrize(
    ("bad", "length", "line", "cause"),
    [
        (b"b", 2, 2, "a pair needs an equals sign"),
        (b"\xff=2", 1, 2, "not text in the encoding utf-8"),
        (b"stop", 1, None, "this is no file of pairs"),
        (b"b=x", 1, None, "the source 'pairs' failed after line 1: ValueError"),
        (b"b=x", 1, None, "test_record_source.py, line"),
    ],
)
def test_a_bad_record_is_a_fault_with_its_place(read, bad, length, line, cause):
    table = read(b"a=1\n" + bad + b"\nc=3\n")
    [fault] = table.faults
    assert (table.length, fault.line) == (length, line)
    assert fault.file.endswith("a.pairs") and cause in fault.message


def test_the_files_are_read_again_only_when_the_plugin_changes(read, project, monkeypatch):
    key = read("a=1").key
    source, context = Pairs(path=str(project.root / "data")), ReadContext(Store(project.store, 2**30))
    monkeypatch.setattr(Pairs, "read_records", lambda self, file: [(1, RecordError("changed"))] * 30)
    assert source.read(context).key == key
    monkeypatch.setattr("pipeline_cli.sources.base.plugin_state", lambda _: ("2.0", "code"))
    with pytest.raises(PipeError, match="changed"):
        source.read(context)


def test_a_record_without_its_line_is_explained(read, monkeypatch):
    monkeypatch.setattr(Pairs, "read_records", lambda self, file: [{"label": "a", "size": 1}])
    with pytest.raises(SpecError, match=r"should yield \(line, record\)"):
        read("a=1")


def test_a_lone_file_that_ends_early_passes_no_share(project, monkeypatch):
    monkeypatch.setitem(registered_sources.by_name, "pairs", Pairs)
    project.write("a.pairs", "a=1\n" * 50 + "stop\n" + "a=1\n" * 50)
    source = {"type": "pairs", "path": "a.pairs"}
    with pytest.raises(PipeError, match="max_errors"):
        project.load(source, on_error="skip")
    assert len(project.records(source, on_error="skip", max_errors=1)) == 50
