import bz2
import gzip
import lzma
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import check, encoded, noise, tarred, zipped
from source_kit import refusal, values

from pipeline_cli import PipeError, limits
from pipeline_cli.locations.archives import tars

IMAGES = {f"set/{'ab'[n % 2]}/cafe\u0301 {n}.png": encoded(noise(10 + n, 14, seed=n)) for n in range(12)}
CLUTTER = {"__MACOSX/set/a/._1.png": b"\0", "set/.DS_Store": b"\0"}
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
PACKERS = {
    "zip": zipped,
    "ZIP": lambda members: zipped(members, zipfile.ZIP_STORED),
    "tar": lambda members: tarred({f"./{name}": content for name, content in members.items()}),
    "tgz": lambda members: tarred(members, "gz"),
    **{f"tar.{suffix}": lambda members, pack=pack: pack(tarred(members)) for suffix, pack in COMPRESSORS.items()},
}
STEPS = ("decode", {"resize": 4}, {"drop": ["path"]}, "shuffle", {"batch": 5})
TABLE = ("x\n" + "\n".join(map(str, range(20_000)))).encode()


def csv(path):
    return {"type": "csv", "path": str(path)}


def link(target, kind=tarfile.SYMTYPE):
    info = tarfile.TarInfo()
    info.type, info.linkname = kind, target
    return info


@pytest.mark.parametrize("suffix", PACKERS)
def test_an_archive_is_the_folder_that_it_holds(project, suffix):
    project.write(f"a.{suffix}", PACKERS[suffix](dict(reversed(IMAGES.items())) | CLUTTER))
    found = project.records({"type": "image_folder", "path": f"a.{suffix}/set"}, *STEPS)
    assert {file.name for file in project.root.iterdir()} == {f"a.{suffix}", "pipe.yaml"}
    for name, content in IMAGES.items():
        project.write(name, content)
    np.testing.assert_equal(found, project.records({"type": "image_folder", "path": "set"}, *STEPS))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_each_compression_works_where_gzip_does(project, suffix):
    pack, numbers = COMPRESSORS[suffix], {"x": list(range(20_000))}
    # Parallel compressors write several streams, end to end.
    path = project.write(f"tables/a.csv.{suffix}", pack(TABLE[:999]) + pack(TABLE[999:]))
    assert values(csv(path.parent)) == numbers
    lines = project.write(f"a.jsonl.{suffix}", pack(b'{"x": 1}\n{"x": 2}\n'))
    assert values({"type": "jsonl", "path": str(lines)}) == {"x": [1, 2]}
    binary = project.write(f"a.bin.{suffix}", pack(np.arange(20_000).tobytes()))
    assert values({"type": "fixed_length", "path": str(binary), "fields": {"x": {"dtype": "int64"}}}) == numbers
    for content in (pack(TABLE)[:-200], TABLE):
        found = refusal(csv(project.write(path, content)))
        assert (found.code, found.file) == ("unreadable-file", str(path))


def test_tables_are_found_in_archives_and_in_archives_within_them(project):
    inner = zipped({"data.txt": "x\n3\n"})
    path = project.write("a.zip", zipped({"t/10.csv": "x\n2\n", "t/9.csv": "x\n1\n", "b.zip": inner, "read.me": ""}))
    for rest, expected in {"": [1, 2], "/t": [1, 2], "/*/1?.csv": [2], "/b.zip": [3], "/b.zip/data.txt": [3]}.items():
        assert values(csv(f"{path}{rest}")) == {"x": expected}
    assert "Did you mean '9.csv'" in project.fault(csv("a.zip/t/9.cs")).hint
    nested = project.write("nested.zip", zipped({"a.tgz": tarred({"a.csv": b"x\n5\n"}, "gz")}))
    assert values(csv(nested / "a.tgz")) == {"x": [5]}
    project.write("folder.zip/a.csv", "x\n4\n")
    assert values(csv(project.root / "folder.zip")) == {"x": [4]}


def test_a_manifest_in_an_archive_names_files_beside_it(project):
    listing = "\n".join(["path", *(f"../{name}" for name in IMAGES)])
    project.write("a.zip", zipped(IMAGES | {"lists/a.csv": listing}))
    found = check(project.load({"type": "manifest", "path": "a.zip/lists/a.csv"}, "decode"))
    np.testing.assert_equal([it["image"] for it in found], [noise(10 + n, 14, seed=n) for n in range(12)])


def test_a_compressed_tar_is_read_once_until_it_changes(project, monkeypatch):
    unpacked, unpack = [], tars.decompressed
    monkeypatch.setattr(tars, "decompressed", lambda *args: unpacked.append(1) or unpack(*args))
    for number in (1, 2):
        path = project.write("a.tar.gz", tarred({"a.csv": b"x\n%d\n" % number, "b.csv": b"x\n0\n"}, "gz"))
        assert [values(csv(path / name))["x"] for name in ("a.csv", "b.csv")] == [[number], [0]]
        assert len(unpacked) == number


def test_links_inside_a_tar_are_followed(project):
    members = {"t/1.csv": link("../data"), "data": b"x\n7\n", "t/2.csv": link("data", tarfile.LNKTYPE)}
    members |= {"u/3.csv": b"x\n8\n", "t/latest": link("../u"), "gone": link("nothing")}
    assert values(csv(project.write("a.tar", tarred(members)) / "t")) == {"x": [7, 7, 8]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.zip", zipped({"../outside.csv": "x\n1\n"})),
        ("a.zip", zipped({"t\\..\\..\\outside.csv": "x\n1\n"})),
        ("a.tar", tarred({"t/../../outside.csv": b"x\n1\n"})),
        ("a.tar", tarred({"a.csv": link("../outside.csv")})),
        ("a.tar", tarred({"a.csv": link("/outside.csv")})),
    ],
    ids=["zip", "backslashes", "tar", "link", "absolute link"],
)
def test_no_member_leaves_its_archive(project, name, content):
    project.write("outside.csv", "x\n2\n")
    found = refusal(csv(path := project.write(name, content)))
    assert (found.code, found.file) == ("bad-archive", str(path)) and " out" in found.message


@pytest.mark.parametrize("suffix", ["zip", "tar.gz", "tar.zst"])
def test_an_archive_that_expands_too_far_is_refused(project, monkeypatch, suffix):
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 10**5)
    path = project.write(f"a.{suffix}", PACKERS[suffix]({"a.csv": b"0" * 10**7}))
    assert refusal(csv(path)).code == "limit-exceeded"
    assert sum(file.stat().st_size for file in project.store.rglob("*")) < 10**5


@pytest.mark.parametrize("suffix", ["zip", "tar", "tar.gz", "tar.xz", "tar.zst"])
def test_a_damaged_archive_is_one_error_even_where_errors_are_skipped(project, suffix):
    whole = PACKERS[suffix](IMAGES)
    codes = {whole[: len(whole) // 2]: "bad-archive", b"": "bad-archive", b"<html>Sign in</html>": "not-data"}
    for content, code in codes.items():
        project.write(f"a.{suffix}", content)
        found = project.fault({"type": "image_folder", "path": f"a.{suffix}/set"}, "decode", on_error="skip")
        assert (found.code, found.file) == (code, str(project.root / f"a.{suffix}"))


def test_a_damaged_member_is_a_bad_record_with_its_name(project):
    content, name = bytearray(zipped(IMAGES, zipfile.ZIP_STORED)), list(IMAGES)[3]
    content[content.index(IMAGES[name]) + 60] ^= 1
    source = {"type": "image_folder", "path": str(project.write("a.zip", content) / "set")}
    assert len(list(project.load(source, "decode", on_error="skip", max_errors=1).loader())) == 11
    with pytest.raises(PipeError, match=r"(?s)damaged inside its archive") as raised:
        list(project.load(source, "decode").loader())
    assert raised.value.diagnostics[0].file.endswith(" 3.png")


def test_a_member_that_is_read_by_range_is_checked_too(project):
    pq.write_table(pa.table({"x": ["hello"]}), "a.parquet", compression=None)
    content = zipped({"a.parquet": (project.root / "a.parquet").read_bytes()}, zipfile.ZIP_STORED)
    source = {"type": "parquet", "path": str(project.write("a.zip", content))}
    assert values(source) == {"x": ["hello"]}
    # The archive's own list of members is as it was, so only another address reads it again.
    source["path"] = str(project.write("b.zip", content.replace(b"hello", b"jello")))
    assert "damaged inside its archive" in refusal(source).message
