"""A Delta table gives its present rows, and other formats of table are refused."""

import json
import struct
import sys
import uuid
import zlib
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from harness import zipped
from source_kit import read, refusal, values

ROWS = {"x": list(range(8)), "shop": ["007", "a b/%", "007", None] * 2, "size": [{"w": n} for n in range(8)]}


@pytest.fixture
def folder(project):
    return project.root.parent / "table"


def source(path, **options):
    return {"type": "parquet", "path": str(path), **options}


def rows(path, **options):
    found = values(source(path, **options))
    return sorted(zip(*found.values(), strict=True))


def commit(folder, *actions):
    version = len(list(folder.glob("_delta_log/*.json")))
    (folder / f"_delta_log/{version:020}.json").write_text("".join(json.dumps(action) + "\n" for action in actions))


def first_action(folder, kind):
    lines = (folder / f"_delta_log/{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


def delete_by_vector(folder, deleted):
    """As Delta's protocol lays one out: a file with one roaring bitmap, of one array of 16-bit numbers."""
    bitmap = struct.pack(f"<IQIIIHHI{len(deleted)}H", 1681511377, 1, 0, 12346, 1, 0, len(deleted) - 1, 16, *deleted)
    content = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (folder / f"deletion_vector_{uuid.UUID(int=0)}.bin").write_bytes(content)
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": len(bitmap)}
    added = first_action(folder, "add")
    removed = {"path": added["path"], "dataChange": True}
    commit(folder, {"remove": removed}, {"add": added | {"deletionVector": vector | {"cardinality": len(deleted)}}})


@pytest.mark.parametrize("settings", [{}, {"delta.columnMapping.mode": "name"}], ids=["plain", "mapped"])
def test_deleted_rows_are_gone_and_partitions_keep_their_values(folder, settings):
    write_deltalake(folder, pa.table(ROWS), partition_by=["shop"], configuration=settings)
    DeltaTable(folder).delete("x >= 4")
    expected = [(0, "007", 0), (1, "a b/%", 1), (2, "007", 2), (3, "", 3)]
    assert rows(folder) == rows(folder / "**/*.parquet") == expected
    assert list(read(source(folder)).fields) == ["x", "shop", "size.w"] and not read(source(folder)).remarks
    DeltaTable(folder).create_checkpoint()
    for log in folder.glob("_delta_log/*.json"):
        log.unlink()
    assert rows(folder) == expected


def test_a_path_into_a_table(project, folder):
    write_deltalake(folder, pa.table(ROWS), partition_by=["shop"])
    [old] = folder.glob("shop=007/*")
    DeltaTable(folder).delete("x = 2")
    assert rows(folder / "shop=007", fields=["x"]) == [(0,), (4,), (6,)]
    assert "Delta" in project.fault(source(old)).message
    assert len(rows(folder / "shop=007", plain_files=True)) == 7
    next(file for file in folder.glob("shop=007/*") if file != old).unlink()
    assert refusal(source(folder)).code == "unreadable-file"


def test_a_column_that_was_added_is_missing_in_older_rows(folder):
    write_deltalake(folder, pa.table({"x": [1]}))
    write_deltalake(folder, pa.table({"x": [2], "note": ["new"]}), mode="append", schema_mode="merge")
    assert rows(folder) == [(1, ""), (2, "new")]


@pytest.mark.parametrize("partition", ["a", "a b/%"])
def test_the_store_and_the_lock_follow_a_deletion_vector(project, folder, partition):
    table = pa.table({"x": range(6), "p": [partition] * 6})
    write_deltalake(folder, table, partition_by=["p"], configuration={"delta.enableDeletionVectors": "true"})
    assert values(source(folder))["x"] == list(range(6))
    project.spec(source(folder))
    project.pipe("lock")
    project.pipe("validate", "--locked")
    delete_by_vector(folder, [1, 3])
    assert values(source(folder))["x"] == [0, 2, 4, 5]
    assert read(source(folder)).origins.rows().tolist() == [1, 3, 5, 6]
    assert "lock" in project.refusal("validate", "--locked")


def test_a_table_in_an_archive_or_a_bucket(project, folder, bucket):
    write_deltalake(folder, pa.table(ROWS), partition_by=["shop"])
    DeltaTable(folder).delete("x >= 2")
    files = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    for name, content in files.items():
        bucket.put(f"t/{name}", content)
    expected = [(0, "007", 0), (1, "a b/%", 1)]
    assert rows(project.write("t.zip", zipped(files))) == rows(f"s3://{bucket.name}/t") == expected


def test_a_table_that_cannot_be_read_is_refused_by_name(project, folder, monkeypatch):
    write_deltalake(folder, pa.table({"x": [1]}))
    commit(folder, {"add": first_action(folder, "add") | {"path": "../other/0.parquet"}})
    assert "Delta table uses files outside" in refusal(source(folder)).message
    features = {"readerFeatures": ["timeTravel9"], "writerFeatures": ["timeTravel9"]}
    commit(folder, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    found = refusal(source(folder))
    assert "Delta" in found.message and "timeTravel9" in found.message
    (folder / f"_delta_log/{2:020}.json").write_text("{cut")
    assert "log of this Delta table" in refusal(source(folder)).message
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert "pipeline-cli[delta]" in refusal(source(folder)).hint


@pytest.mark.parametrize(
    ("name", "marker", "file"),
    [
        ("Iceberg", "metadata/00001-ab.metadata.json", "data/day=1/00000-0-ab.parquet"),
        ("Hudi", "2024/01/.hoodie_partition_metadata", "2024/01/ab-0_0-21-24_20240101120000123.parquet"),
    ],
)
def test_other_formats_of_table_are_refused_by_name(project, name, marker, file):
    project.write(f"t/{file}", pd.DataFrame({"x": [1]}).to_parquet())
    assert rows("t", fields=["x"]) == [(1,)]
    project.write(f"t/{marker}", "{}")
    for path in ("t", "t/**/*.parquet", Path("t", file)):
        assert f"{name} table" in refusal(source(path)).message
