"""A small file that unpacks to a huge one is refused before a reader has taken much of it."""

import gzip
import io
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from harness import zipped
from source_kit import refusal, values
from test_archives import COMPRESSORS

from pipeline_cli import PipeError
from pipeline_cli.core import limits
from pipeline_cli.io.locations import decompression
from pipeline_cli.io.locations.access import read_bytes
from pipeline_cli.io.locations.compression import open_bytes, open_unpacked

LIMIT = 10**6
BOMB = b"x\n" + b"0\n" * LIMIT


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", LIMIT)
    monkeypatch.setattr(decompression, "_WINDOW_BYTES", 2**15)


def random_bytes(count):
    return np.random.default_rng(0).bytes(count)


def npy(shape, dtype="<f8"):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue()


@pytest.mark.parametrize("suffix", [*COMPRESSORS, "zlib"])
@pytest.mark.parametrize("padding", [0, 10**4])
def test_a_reader_is_given_little_of_a_stream_that_expands_too_far(project, suffix, padding):
    path = project.write("a", COMPRESSORS.get(suffix, zlib.compress)(random_bytes(padding) + bytes(4 * LIMIT)))
    given = 0
    compression = suffix if suffix == "zlib" else f".{suffix}"
    with pytest.raises(PipeError, match="expands from"), open_unpacked(str(path), compression) as stream:
        while piece := stream.read(1000):
            given += len(piece)
    assert given < LIMIT / 10


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_files_within_either_limit_are_read_whole(project, suffix):
    for content in (bytes(LIMIT), bytes(2 * LIMIT) + random_bytes(LIMIT // 50)):
        with open_bytes(str(project.write(f"a.{suffix}", COMPRESSORS[suffix](content)))) as stream:
            assert stream.read() == content


@pytest.mark.parametrize("kind", ["csv", "jsonl", "json", "parquet", "numpy", "excel", "fixed_length"])
def test_every_source_is_held_to_the_limit(project, kind):
    content = b'{"x":0}\n' * LIMIT if kind == "jsonl" else BOMB
    source = {"type": kind, "path": str(project.write("a.gz", gzip.compress(content)))}
    found = refusal(source | ({"record_bytes": 2} if kind == "fixed_length" else {}))
    assert (found.code, found.file) == ("limit-exceeded", source["path"])


def test_packing_twice_does_not_raise_the_limit(project):
    # Each layer alone is within the ratio.
    inner = gzip.compress(BOMB[:2000]) * 1000
    assert refusal({"type": "csv", "path": str(project.write("a.zip", zipped({"a.csv.gz": inner})))}).code == (
        "limit-exceeded"
    )


def test_an_npz_is_held_to_the_limit(project):
    np.savez_compressed("large.npz", x=np.zeros(LIMIT))
    assert refusal({"type": "numpy", "path": "large.npz"}).code == "limit-exceeded"
    np.savez_compressed("fine.npz", **{"z/x": np.zeros(1000), "a": np.arange(1000)})
    assert list(values({"type": "numpy", "path": "fine.npz"}).items()) == [("z/x", [0] * 1000), ("a", [*range(1000)])]
    project.write("cut.npz", (project.root / "fine.npz").read_bytes()[:-30])
    assert values({"type": "numpy", "path": ["cut.npz", "fine.npz"]}, tolerant=True)["a"] == [*range(1000)]


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_that_understates_its_size_is_not_unpacked(project, method):
    project.write("honest.zip", zipped({"a": random_bytes(10**5)}, method))
    assert read_bytes(f"{project.root}/honest.zip/a") == random_bytes(10**5)
    size = 2**25
    project.write("a.zip", zipped({"a": bytes(size)}, method).replace(struct.pack("<I", size), struct.pack("<I", 9)))
    tracemalloc.start()
    try:
        with pytest.raises(OSError, match="damaged"):
            read_bytes(f"{project.root}/a.zip/a")
        assert tracemalloc.get_traced_memory()[1] < size / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (npy((10**13, 3)), "too short"),
        (npy((10**30,)), "too short"),
        (npy((10**13, 0)), "holds no data"),
        (npy((2, 10**13), "|S0"), "holds no data"),
        (npy((-1,)), "damaged"),
    ],
    ids=range(5),
)
def test_an_array_that_claims_a_huge_shape_is_refused(project, header, cause):
    project.write("a.npy", header)
    project.write("a.npz", zipped({"x.npy": header}))
    for name in ("a.npy", "a.npz"):
        assert cause in refusal({"type": "numpy", "path": name}).message
    np.save("0.npy", np.zeros(3))
    with pytest.raises(PipeError, match=cause):
        list(project.load({"type": "files", "path": "*.npy"}, {"decode": "npy"}).loader())
