"""Remote files with odd keys, versions, encodings, links and redirects are read as what they are."""

import gzip
import io
import zlib
from urllib.parse import quote

import fsspec
import numpy as np
import pandas as pd
import pytest
from harness import encoded, noise, tarred, zipped
from servers import SILENT, STALL, Reply
from source_kit import refusal, values

from pipeline_cli.core import limits
from pipeline_cli.io.locations import access
from pipeline_cli.io.locations.access import read_bytes, read_start
from pipeline_cli.io.locations.addresses import absolute
from pipeline_cli.io.locations.lookup_cache import reset_lookup_cache
from pipeline_cli.io.locations.remote import fetching, stalls
from pipeline_cli.io.store.store import Store

NUMBERS = list(range(3000))
TABLE = "\n".join(map(str, ["x", *NUMBERS])).encode()


@pytest.fixture(autouse=True)
def fresh_lookups(project):
    reset_lookup_cache(Store.from_environment())


def column(path, kind="csv"):
    addresses = list(map(absolute, path)) if isinstance(path, list) else absolute(path)
    return values({"type": kind, "path": addresses})["x"]


@pytest.mark.parametrize("place", ["bucket", "google"])
def test_keys_with_doubled_slashes_are_read(request, place):
    server = request.getfixturevalue(place)
    for number, key in enumerate(["t/a.csv", "t//a.csv", "t///b.csv", "t/in//c.csv", "t//in/d.csv", "/top/e.csv"]):
        server.put(key, f"x\n{number}\n")
    for path, expected in {
        "t": [0, 1, 2, 3, 4],
        "t/*.csv": [0, 1, 2],
        "t/*/*.csv": [3, 4],
        "t/**/*.csv": [0, 1, 2, 3, 4],
        "t//a.csv": [1],
        "t//in": [4],
        "/top": [5],
        "": [0, 1, 2, 3, 4, 5],
    }.items():
        assert sorted(column(f"{server.root}/{path}")) == expected, path


def test_doubled_slashes_change_no_class_and_no_listed_file(project, bucket):
    for shade, key in enumerate(["p//cats/1.png", "p/cats//2.png", "p/dogs/3.png"]):
        bucket.put(key, encoded(np.full((2, 2, 3), shade, np.uint8)))
    rows = project.load({"type": "image_folder", "path": f"{bucket.root}/p"}, "decode").loader()
    assert sorted((row["image"].max(), row["label"].decode()) for row in rows) == [
        (0, "cats"),
        (1, "cats"),
        (2, "dogs"),
    ]
    # The last is only spelled carelessly.
    manifest = bucket.put("list.csv", "path\np//cats/1.png\np/dogs/../cats//2.png\np//dogs/3.png\n")
    rows = project.load({"type": "manifest", "path": manifest}, "decode").loader()
    assert [row["image"].max() for row in rows] == [0, 1, 2]


def test_a_version_is_honoured_wherever_it_stands(bucket):
    bucket.keep_versions()
    old = [bucket.put(f"{n}.csv.gz", gzip.compress(b"x\n%d\n" % n)) for n in range(4)]
    archive = bucket.put("a.zip", zipped({"a.csv": "x\n5\n"}))
    for name in ("0.csv.gz", "1.csv.gz", "2.csv.gz", "3.csv.gz"):
        bucket.put(name, gzip.compress(b"x\n9\n"))
    bucket.put("a.zip", zipped({"a.csv": "x\n9\n"}))
    assert column([f"{bucket.root}/0*", *old]) == [9, 0, 1, 2, 3]
    assert column([old[1].replace("?", "?partNumber=1&"), f"{old[2]}&a=b", f"{bucket.root}/0*"]) == [1, 2, 9]
    for address in (archive, f"{archive}/a.csv", archive.replace("?", "/a.csv?")):
        assert column(address) == [5]
    assert not [it for it in bucket.requests if "versions" in it.query]


def test_a_generation_reaches_google_although_another_address_came_first(google):
    first, second = google.put("a.csv", "x\n1\n"), google.put("b.csv", "x\n2\n")
    assert column([first, f"{second}#17"]) == [1, 2]
    assert [it.query for it in google.fetched("b.csv") if "media" in it.query] == ["alt=media&generation=17"]


@pytest.mark.parametrize("place", ["bucket", "google", "web"])
def test_a_content_encoding_is_no_part_of_the_file(request, monkeypatch, place):
    monkeypatch.setattr(fetching, "PIECE_BYTES", 2**12)
    monkeypatch.setattr(access, "_MOST_DECODED_IN_MEMORY", 2**14)
    server, once = request.getfixturevalue(place), gzip.compress(TABLE)
    pd.DataFrame({"x": NUMBERS}).to_parquet(parquet := io.BytesIO())
    sent = {
        "a.csv": once,
        "mislabelled.csv": TABLE,
        "a.csv.gz": once,
        "twice.csv.gz": gzip.compress(once),
        "a.zip": gzip.compress(zipped({"a.csv": TABLE})),
        "a.tgz": tarred({"a.csv": TABLE}, "gz"),
    }
    for name, content in sent.items():
        assert column(server.put(f"d/{name}", content, "gzip")) == NUMBERS, name
    assert column(f"{server.root}/d/*.csv") == NUMBERS * 2
    assert column(server.put("a.parquet", gzip.compress(parquet.getvalue()), "gzip"), "parquet") == NUMBERS
    photo = encoded(noise(8, 8))
    address = server.put("a.png", gzip.compress(photo), "gzip")
    assert read_start(address, 20) == photo[:20] and read_bytes(address) == photo
    assert read_bytes(server.put("unmarked.bin", once)) == once
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 10**5)
    bomb = server.put("bomb.csv", gzip.compress(b"0\n" * 10**6), "gzip")
    assert refusal({"type": "csv", "path": bomb}).code == "limit-exceeded"


def test_a_web_server_may_compress_or_unpack_as_it_sends(web):
    assert column(web.put("a.csv", zlib.compress(TABLE), "deflate")) == NUMBERS
    address = web.put("b.csv", TABLE)
    web.fail("b.csv", Reply(200, gzip.compress(TABLE), {"Content-Encoding": "gzip"}))
    assert column(address) == NUMBERS
    web.fail("b.csv", Reply(200, gzip.compress(TABLE)[:-20], {"Content-Encoding": "gzip"}))
    web.put("b.csv", TABLE + b"\n")
    assert refusal({"type": "csv", "path": address}).code == "network-error"
    web.fault = lambda it: None if it.headers["Accept-Encoding"] == "gzip" else Reply(200, TABLE, stored_as_gzip)
    stored_as_gzip = {"x-goog-stored-content-encoding": "gzip", "ETag": "1"}
    assert column(web.put("c.csv.gz", gzip.compress(TABLE), "gzip")) == NUMBERS


@pytest.mark.parametrize("place", ["bucket", "web"])
def test_the_start_of_a_file_is_fetched_alone_and_once(request, place):
    server = request.getfixturevalue(place)
    address = server.put("a.csv", TABLE)
    for expected in (["bytes=0-99"], []):
        reset_lookup_cache(Store.from_environment())
        assert read_start(address, 100) == TABLE[:100]
        assert [it.headers["Range"] for it in server.fetched()] == expected


@pytest.mark.parametrize("start", ["", "{url}"])
@pytest.mark.parametrize("path", ["/b%7Ec%3D/a.csv", "/my files/a.csv"])
def test_a_redirect_reaches_the_server_letter_for_letter(web, start, path):
    query = "X-Amz-Credential=a%2Fb%2f&Signature=c%2Bd%3D%7E&disposition=e%3B%20f%2A"

    def fault(request):
        if request.path == "/a.csv":
            return Reply(302, headers={"Location": f"{start.format(url=web.url)}{path}?{query}"})
        is_signed = (request.method, request.path, request.query) == ("GET", quote(path, "/%"), query)
        return Reply(200, TABLE) if is_signed else Reply(403)

    web.fault = fault
    assert column(f"{web.url}/a.csv") == NUMBERS


def test_an_index_page_is_read_as_html(web):
    for number, name in enumerate(["0.csv", "1.csv", "2&b.csv", "3 c.csv", "4.csv", "old.csv"]):
        web.put(f"d/{name}", f"x\n{number}\n")
    page = """<A HREF=0.csv>0</A> <a title="a > b" href = '1.csv'> <a\nhref=2&amp;b.csv> <a href=" /d/3%20c.csv ">
        <a data-href="old.csv" href=./4.csv> <!-- <a href="old.csv"> --> <a href="http://[bad"> <a href=../up.csv>"""
    web.fail("/d/", Reply(200, gzip.compress(page.encode()), {"Content-Type": "text/html", "Content-Encoding": "gzip"}))
    assert column(f"{web.url}/d/*.csv") == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("fault", [SILENT, STALL])
@pytest.mark.parametrize("place", ["bucket", "google", "web"])
def test_a_stalled_download_is_announced_and_soon_given_up(request, monkeypatch, caplog, place, fault):
    server = request.getfixturevalue(place)
    address = server.put("a.csv", TABLE)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "5")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": {"read_timeout": 0.3}})
    for name, seconds in {"NOTICE": 0.01, "SILENCE": 0.3, "DIRECT_SILENCE": 0.1}.items():
        monkeypatch.setattr(stalls, f"{name}_SECONDS", seconds)
    server.fault = lambda it: (
        fault if (it.method, it.path[-4:]) == ("GET", ".csv") and (place != "google" or "media" in it.query) else None
    )
    found = refusal({"type": "csv", "path": address})
    assert (found.code, found.file, found.message) == ("network-error", address, stalls.STALLED)
    assert f"Still waiting for {address}" in caplog.text
    assert len([it for it in server.requests if server.fault(it)]) <= 4
