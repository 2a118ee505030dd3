import datetime
import gzip
import io
import math
import struct
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from harness import CSV, PHOTOS, column, inline, noise, numbers
from source_kit import read, refusal, values

from pipeline_cli.core.fields import Field
from pipeline_cli.sources.base import parse_source, source_for_file

JSONL = {"type": "jsonl", "path": "*.jsonl"}
PARQUET = {"type": "parquet", "path": "set"}


def test_inline_values_keep_their_kinds(project):
    source = inline(n=[1, None], word=["NO", 2], flag=[True, False], box=[[1, 2], [3, 4]], tags=[["a"], ["b", "c"]])
    np.testing.assert_equal(
        project.records({**source, "constants": {"site": "x"}})[1],
        {"n": math.nan, "word": b"2", "flag": False, "box": [3, 4], "tags": [b"b", b"c"], "site": b"x"},
    )
    assert "has 1 values" in project.fault(inline(a=[1, 2], b=[1])).message


def test_files_come_in_natural_order_without_clutter(project):
    for name in ("d/10/a.txt", "d/2/a.txt", "d/1.txt", "d/.hidden/a.txt", "d/._a.txt", "d/__MACOSX/a.txt"):
        project.write(name, name)
    assert project.columns({"type": "files", "path": "d/**/*.txt"}, {"decode": "text"})["data"] == [
        "d/1.txt",
        "d/2/a.txt",
        "d/10/a.txt",
    ]


def test_names_give_fields_and_a_name_that_does_not_match_is_a_fault(project):
    project.write("d/cam1/7_cat.x", "")
    source = {"type": "files", "path": "d", "label_from_filename": r"(?P<n>\d+)_(.+)", "pattern": r"^d/(?P<cam>\w+)/"}
    [record] = project.records(source, {"drop": "path"})
    assert record == {"label": b"cat", "n": b"7", "cam": b"cam1"}
    project.write("d/cam1/odd.x", "")
    assert project.fault(source).file.endswith("odd.x")


def test_an_image_folder_counts_what_it_leaves_out(project):
    for name in ("1/a.JPG", "10/deep/c.jpeg", "2/b.png", ".ipynb_checkpoints/d.png"):
        project.image(f"photos/{name}")
    project.image("photos/2/no_suffix", format="PNG")
    for name in ("1/._a.JPG", "2/Thumbs.db", "2/notes.txt", "LICENSE"):
        project.write(f"photos/{name}", "x")
    (project.root / "photos/1/loop").symlink_to(project.root / "photos")
    assert project.columns(PHOTOS)["label"] == ["1", "2", "2", "10"]
    assert "left out 2 files" in project.pipe("count").stderr
    assert project.columns({**PHOTOS, "classes": [10]})["label"] == ["10"]
    assert project.fault({**PHOTOS, "classes": [3]}).code == "unknown-class"


def test_a_manifest_resolves_paths_from_its_own_folder(project):
    project.image("set/img/007", noise(4, 4), format="PNG")
    project.write("set/list.csv", "file,kind\nimg\\007,a\n")
    [record] = project.records({"type": "manifest", "path": "set/list.csv", "path_column": "file"}, "decode")
    assert record["path"].decode() == str(project.root / "set/img/007")
    np.testing.assert_equal(record["image"], noise(4, 4))


def test_fixed_length_records(project):
    body = b"HD" + struct.pack(">B2hx", 1, -2, 3) + struct.pack(">B2hx", 4, 5, 6) + b"F"
    project.write("1.bin", body)
    project.write("2.bin.gz", gzip.compress(body))
    fields = {"label": "uint8", "xy": {"dtype": "int16", "shape": [2]}}
    source = {"type": "fixed_length", "path": "*.bin*", "header_bytes": 2, "footer_bytes": 1, "record_bytes": 6}
    found = project.records({**source, "fields": fields, "byte_order": "big"})
    np.testing.assert_equal(found, [{"label": 1, "xy": [-2, 3]}, {"label": 4, "xy": [5, 6]}] * 2)
    assert project.records(source)[0]["record"].tolist() == list(body[2:8])
    assert "2 bytes are left over" in project.fault({**source, "record_bytes": 5}).message
    project.write("2.bin.gz", gzip.compress(body)[:-9])
    assert project.fault(source).code == "unreadable-file"


def test_parquet_keeps_its_types(project):
    table = pa.table(
        {
            "small": pa.array([1, 2], pa.int16()),
            "gappy": [20240001, None],
            "exact": [0.1, None],
            "flag": [True, False],
            "kind": pa.array(["a", None]).dictionary_encode(),
            "day": [datetime.date(2024, 1, 31)] * 2,
            "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32())),
            "ids": pa.array([[1], [2, 3]], pa.list_(pa.int32())),
            "place": [{"x": 1}, {"x": 2}],
        }
    )
    pa.parquet.write_table(table, project.root / "a.parquet")
    source = {"type": "parquet", "path": "."}
    record = project.records(source)[1]
    expected = {"small": 2, "gappy": math.nan, "exact": math.nan, "flag": False, "kind": b"", "day": b"2024-01-31"}
    np.testing.assert_equal(record, expected | {"vector": [3, 4], "ids": [2, 3], "place.x": 2})
    dtypes = [record[name].dtype.name for name in ("small", "gappy", "exact", "vector", "ids")]
    assert dtypes == ["int16", "float64", "float64", "float32", "int32"]
    project.write("b.parquet", "junk")
    assert project.fault(source).file.endswith("b.parquet")


def test_json_lines(project):
    project.write("1.jsonl", '\ufeff{"n": 1, "at": {"x": "é"}, "ids": [1]}\r\n\r\n')
    project.write("2.jsonl", '{"ids": [], "n": 2.5, "late": true, "at": {"x": null}}')
    first, second = project.records(JSONL)
    np.testing.assert_equal(first, {"n": 1, "at.x": "é".encode(), "ids": [1], "late": b""})
    np.testing.assert_equal(second, {"n": 2.5, "at.x": b"", "ids": [], "late": b"true"})


@pytest.mark.parametrize("line", [b'{"n": ', b"[1]", b'{"n": "\xe9"}', b'{"n": [1]}', b"[" * 100_000])
def test_a_bad_json_line_is_named(project, line):
    project.write("a.jsonl", b'{"n": 1}\n\n' + line + b"\n")
    assert project.fault(JSONL).line == 3


def test_numpy_arrays(project):
    np.save(project.root / "x.npy", np.asfortranarray(np.arange(6, dtype=">f4").reshape(3, 2)))
    np.savez(project.root / "all.npz", y=np.array(["a", "b", "c"]), other=np.zeros(5))
    parts = [{"type": "numpy", "path": "x.npy"}, {"type": "numpy", "path": "all.npz", "arrays": {"label": "y"}}]
    np.testing.assert_equal(project.records({"type": "zip", "sources": parts})[2], {"x": [4, 5], "label": b"c"})
    assert "first axis" in project.fault({"type": "numpy", "path": "all.npz"}).message


def test_a_pickled_array_is_never_loaded(project):
    content = io.BytesIO()
    np.save(content, np.array([{"a": 1}]), allow_pickle=True)
    project.write("a.npy", content.getvalue())
    assert "pickled" in project.fault({"type": "numpy", "path": "a.npy"}).message


def test_concat_promotes_numbers_and_merges_splits(project):
    project.write("a.csv", "x,w\n1,a\n")
    project.write("b.csv", "w,x\nb,2\n")
    parts = [{"type": "csv", "path": {"train": "a.csv", "test": "b.csv"}}, inline(x=[2.5], w=["c"])]
    pipeline = project.load({"type": "concat", "sources": parts})
    assert (column(pipeline.dataset("train"), "x"), column(pipeline.dataset("test"), "w")) == ([1, 2.5], ["b"])
    assert "differ in the fields w" in project.fault({"type": "concat", "sources": [CSV, numbers(1)]}).message


def test_zip_refuses_unequal_lengths_and_clashing_fields(project):
    assert project.fault({"type": "zip", "sources": [numbers(2), inline(y=[1])]}).code == "length-mismatch"
    assert "two parts" in project.fault({"type": "zip", "sources": [numbers(2), numbers(2)]}).message


def test_no_match_suggests_what_is_there(project):
    project.write("data/a.csv", "x\n1\n")
    fault = project.fault({"type": "csv", "path": "dta/*.csv"})
    assert (fault.code, fault.line) == ("no-files", 1)
    assert "Did you mean 'data'?" in fault.hint


def test_one_odd_json_value_costs_one_line(project):
    project.write("a.jsonl", '{"a": [1]}\n' * 30 + '{"a": 2}\n' + '{"a": [3]}\n')
    assert project.columns(JSONL, on_error="skip")["a"] == [1] * 30 + [3]


def test_parquet_partitions_are_fields(project):
    table = pa.table({"x": [1, 2], "year": [2023, 2024], "wait": pa.array([1500, None], pa.duration("ms"))})
    pa.parquet.write_to_dataset(table, project.root / "set", partition_cols=["year"])
    found = project.columns({"type": "parquet", "path": "set"})
    np.testing.assert_equal(found, {"x": [1, 2], "wait": [1.5, math.nan], "year": [2023, 2024]})


def write_parquet(project, name, **columns):
    pa.parquet.write_table(pa.table(columns), project.write(name, b""))


@pytest.mark.parametrize("kind", ["parquet", "csv", "json"])
def test_working_folders_and_markers_are_no_data(project, kind):
    write_parquet(project, "one", x=[1])
    content = {"parquet": (project.root / "one").read_bytes(), "csv": "x\n1\n", "json": '{"x": 1}\n'}[kind]
    for folder in ("", "_mine/", "_temporary/0/", "_delta_log/", "_spark_metadata/"):
        project.write(f"set/{folder}part-0.{kind}", content)
    for marker in ("_SUCCESS", "_committed_17", "_started_17", "_metadata", "_common_metadata", "part-0.crc"):
        project.write(f"set/{marker}", content)
    for path in ("set", "set/**/*", f"set/**/*.{kind}"):
        table = read({"type": kind, "path": path})
        assert (table.length, list(table.remarks), list(table.faults)) == (2, [], [])


def test_parquet_files_with_no_suffix_are_found_but_not_copies(project):
    for number, name in enumerate(["000000_0", "part-00000", "part-1.c000", "z.parquet", "z.parquet.bak"]):
        write_parquet(project, f"set/{name}", x=[number])
    project.write("set/README", "words")
    assert values(PARQUET) == {"x": [0, 1, 2, 3]}
    assert (source_for_file("set/000000_0"), source_for_file("set/README")) == ("parquet", None)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.TSV.gz", "csv"),
        ("a.ods", "excel"),
        ("a.pq", "parquet"),
        ("a.npz", "numpy"),
        ("a.json", "json"),
        ("a.ndjson", "jsonl"),
        ("a.tfrecord-00000-of-00002", "tfrecord"),
        ("a.tar", None),
        ("a.xml", None),
    ],
)
def test_a_file_is_claimed_only_if_its_name_tells_its_format(name, kind):
    assert source_for_file(name) == kind


def test_partition_columns_keep_the_types_that_pandas_gave_them(project):
    columns = {"x": [1, 2], "code": ["1", "2"], "flag": [False, True], "rate": [1.0, math.nan]}
    columns["word"] = ["c/d=e", "é"]
    pd.DataFrame(columns).to_parquet("set", partition_cols=["code", "flag", "rate", "word"])
    np.testing.assert_equal(values(PARQUET), columns)
    assert [read(PARQUET).fields[name].dtype for name in ("flag", "rate")] == ["bool", "float64"]
    assert values({**PARQUET, "fields": ["x", "code"]}) == {"x": [1, 2], "code": ["1", "2"]}
    assert values({**PARQUET, "fields": ["flag"]}) == {"flag": [False, True]}


def test_partition_columns_with_no_metadata_are_typed_from_all_files(project):
    write_parquet(project, "set/n=1/zip=007/rate=0.5/flag=true/v=1.1/a.parquet", x=[1])
    write_parquet(project, "set/n=__HIVE_DEFAULT_PARTITION__/zip=12/rate=2/flag=false/v=1.10/a.parquet", x=[2])
    typed = {"n": [1, math.nan], "zip": ["007", "12"], "rate": [0.5, 2], "flag": [True, False], "v": ["1.1", "1.10"]}
    np.testing.assert_equal(values(PARQUET), {"x": [1, 2], **typed})
    assert values(PARQUET, expected={"rate": Field("string")})["rate"] == ["0.5", "2"]


def test_a_parquet_column_that_cannot_be_read_is_left_out_unless_named(project):
    write_parquet(project, "set/1.parquet", x=[1], outline=[[[1], [2]]], at=[{"v": 1, "w": 1}])
    write_parquet(project, "set/2.parquet", x=[2], outline=[[[1], [2, 3]]], at=[{"v": [1], "w": 2}])
    for _ in ("read", "stored"):
        assert values(PARQUET) == {"x": [1, 2], "at.w": [1, 2]}
        first, second = read(PARQUET).remarks
        assert "'outline'" in first.message and "lengths differ" in first.message
        assert "'at.v'" in second.message
    assert refusal({**PARQUET, "fields": ["x", "outline"]}).file.endswith("2.parquet")


def test_a_damaged_parquet_column_costs_only_itself(project):
    write_parquet(project, "set/1.parquet", bad=list(range(99)), x=[1] * 99)
    content = (project.root / "set/1.parquet").read_bytes()
    project.write("set/1.parquet", content[:4] + b"\xff" * 20 + content[24:])
    assert values(PARQUET) == {"x": [1] * 99}
    assert "'bad' cannot be read" in refusal({**PARQUET, "fields": ["bad"]}).message


def test_zip_pairs_within_each_split(project):
    def part(name, train, test):
        for split, cells in (("train", train), ("test", test)):
            project.write(f"{name}-{split}.csv", f"{name[0]},{name[0]}_text\n" + "".join(f"{n},w{n}\n" for n in cells))
        return {"type": "csv", "path": {split: f"{name}-{split}.csv" for split in ("train", "test")}}

    joined = {"type": "concat", "sources": [part("x1", [1, 2], [3]), part("x2", [4], [5, 6])]}
    whole = part("y", [1, 2, 4], [3, 5, 6])
    for parts in ([joined, whole], [whole, joined]):
        pipeline = project.load({"type": "zip", "sources": parts})
        for split, right in (("train", [1, 2, 4]), ("test", [3, 5, 6])):
            dataset = pipeline.dataset(split)
            assert column(dataset, "x") == column(dataset, "y") == right
            assert column(dataset, "x_text") == column(dataset, "y_text") == [f"w{n}" for n in right]


@pytest.mark.parametrize(("on_disk", "written"), [("NFD", "NFC"), ("NFC", "NFD"), ("NFD", "NFD")])
def test_accents_match_in_either_form(project, on_disk, written):
    def typed(text):
        return unicodedata.normalize(written, text)

    file = str(project.image(unicodedata.normalize(on_disk, "año/señal/café_1.png")))
    project.image(unicodedata.normalize(on_disk, "año/_other/b.png"))
    assert values({"type": "image_folder", "path": typed("año")})["label"] == ["_other", "señal"]
    found = project.columns({"type": "image_folder", "path": typed("año"), "classes": [typed("señal")]})
    assert found == {"path": [file], "label": ["señal"]}
    files = {"type": "files", "path": typed("añ*/*/café*"), "label_from_filename": typed(r"(café)_")}
    found = project.columns({**files, "root": typed("año"), "pattern": r"^(?P<kind>\w+)/"})
    assert found == {"path": [file], "label": ["café"], "kind": ["señal"]}
    project.write("list.csv", typed("path\nseñal/café_1.png\n"))
    assert project.columns({"type": "manifest", "path": "list.csv", "root": typed("año")}) == {"path": [file]}


def test_the_files_that_folders_leave_out_can_be_listed(project):
    project.image("photos/a/1.png")
    project.write("set/a.csv", "x\n1\n")
    for name in ("photos/a/notes.txt", "photos/loose.png", "set/b.xlsx", "set/_SUCCESS", "set/.DS_Store"):
        project.write(name, "x")
    source = {"type": "zip", "sources": [PHOTOS, {"type": "csv", "path": "set"}]}
    assert parse_source(source).left_out() == ["photos/a/notes.txt", "photos/loose.png", "set/b.xlsx"]
    assert [(it.code, "pipe audit" in it.hint) for it in read(source).remarks] == [("files-left-out", True)] * 2
    assert parse_source({"type": "csv", "path": "set/*.csv"}).left_out() == []


def test_only_a_source_that_reads_tables_imports_pyarrow():
    script = "import sys, pipeline_cli.sources.built_in; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
