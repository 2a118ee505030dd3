"""A failure of the network is told once with its address, is never a bad record, and gives no secret away."""

import sys

import numpy as np
import pytest
from harness import column, encoded, noise, tarred, zipped
from servers import CUT, Reply
from source_kit import refusal, values

import pipeline_cli
from pipeline_cli import PipeError
from pipeline_cli.io.locations import signatures
from pipeline_cli.io.locations.remote import fetching
from pipeline_cli.io.locations.remote.web import ATTEMPTS
from pipeline_cli.io.locations.signatures import without_secrets

TABLE = "x\n" + "\n".join(map(str, range(3000)))


def s3_error(status, code, message="No."):
    return Reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())


def csv(path):
    return {"type": "csv", "path": path}


def fault_id(fault):
    return str(fault[0])


@pytest.mark.parametrize("place", ["bucket", "web"])
@pytest.mark.parametrize("fault", [s3_error(503, "SlowDown"), s3_error(500, "InternalError"), CUT], ids=fault_id)
def test_a_passing_fault_is_retried(project, request, monkeypatch, place, fault):
    server = request.getfixturevalue(place)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    # The first try at a small file is a request of pipe's own.
    server.fail(".csv", fault, times=2)
    assert values(csv(server.put("a.csv", TABLE))) == {"x": list(range(3000))}
    assert len(server.fetched(".csv")) == 3


@pytest.mark.parametrize("fault", [Reply(429), Reply(503), CUT], ids=fault_id)
def test_retries_are_bounded(project, web, fault):
    web.fail(".csv", fault)
    found = refusal(csv(address := web.put("a.csv", TABLE)))
    assert (found.code, found.file, len(web.fetched())) == ("network-error", address, ATTEMPTS + 1)


@pytest.mark.parametrize("place", ["bucket", "web"])
@pytest.mark.parametrize("fault", [s3_error(500, "InternalError"), s3_error(403, "AccessDenied"), CUT], ids=fault_id)
def test_a_failure_is_neither_skipped_nor_remembered(project, request, place, fault):
    server = request.getfixturevalue(place)
    for number in range(4):
        server.put(f"photos/a/{number}.png", encoded(noise(4, 4, seed=number)))
        server.put(f"tables/{number}.csv", TABLE)
    server.put("photos/a/4.png", b"damaged")
    cases = [
        ("2.png", 4, {"type": "image_folder", "path": f"{server.root}/photos"}, "decode", {"resize": 2}),
        ("2.csv", 12_000, csv(f"{server.root}/tables")),
    ]
    for name, count, *spec in cases:
        server.fail(name, fault)
        project.spec(*spec, on_error="skip", max_errors=3)
        for command in (["count", "--exact"], ["audit"]):
            [found] = project.json(*command, status=1)["diagnostics"]
            assert found["file"].endswith(name) and found["code"] in ("network-error", "access-denied")
        server.fault = lambda request: None
        assert project.json("count", "--exact")["splits"]["train"]["records"] == count


def test_a_file_that_has_gone_is_a_bad_record(project, web):
    project.write("a.csv", f"path\n{web.put('a.png', encoded(noise(4, 4)))}\n{web.url}/gone.png\n")
    source = {"type": "manifest", "path": "a.csv"}
    assert len(list(project.load(source, "decode", on_error="skip", max_errors=1).loader())) == 1
    with pytest.raises(PipeError, match=r"gone\.png"):
        list(project.load(source, "decode").loader())


def test_a_short_answer_never_enters_the_store(project, bucket):
    source = csv(bucket.put("a.csv", TABLE))
    bucket.fail(".csv", Reply(206, TABLE[:100].encode()))
    assert "only 100 of" in refusal(source).message
    bucket.fault = lambda request: None
    assert values(source) == {"x": list(range(3000))}


@pytest.mark.parametrize("place", ["bucket", "web"])
def test_two_versions_of_a_file_are_never_mixed(project, request, monkeypatch, place):
    monkeypatch.setattr(fetching, "PIECE_BYTES", 2**12)
    server = request.getfixturevalue(place)
    source = csv(server.put("a.csv", TABLE))
    server.fault = lambda it: (it.headers["Range"] or "").startswith("bytes=4096") and server.put("a.csv", TABLE[::-1])
    assert refusal(source).code == "changed-file"


def test_each_refusal_is_one_error_with_the_address(project, bucket, web, hub, monkeypatch):
    def error_for(path):
        with pytest.raises(PipeError) as raised:
            project.load(csv(path), on_error="skip")
        [found] = raised.value.diagnostics
        assert path.partition("/*")[0] in f"{found.file} {found.message}"
        return f"{found.code}: {found.message} {found.hint}"

    assert "no bucket 'nothing'" in error_for("s3://nothing/a.csv") and "no bucket" in error_for("s3://nothing/*.csv")
    assert "no such repository" in error_for("hf://datasets/me/other/a.csv")
    address = bucket.put("a.csv", TABLE)
    assert "no-files" in error_for(f"{bucket.root}/b.csv") and "no-files" in error_for(f"{web.url}/b.csv")
    bucket.fault = lambda request: s3_error(403, "AccessDenied", "Access Denied")
    assert "access was refused" in error_for(address) and "AWS_PROFILE" in error_for(f"{bucket.root}/*.csv")
    bucket.fault = lambda request: s3_error(400, "ExpiredToken", "The provided token has expired.")
    assert "expired" in error_for(address) and "expired" in error_for(f"{bucket.root}/*.csv")
    web.fault = lambda request: Reply(403, b"Request has expired")
    assert "expired" in error_for(f"{web.url}/a.csv")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "FSSPEC_S3_ANON" in error_for(address)
    assert "missing-library" in error_for("nonsense://a/b.csv")


@pytest.mark.parametrize(("path", "extra"), [("s3://a/b.csv", "s3"), ("gs://a/b.csv", "gcs"), ("hf://a/b/c", "hf")])
def test_a_missing_extra_names_its_command(project, monkeypatch, path, extra):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert f"pip install 'pipeline-cli[{extra}]'" in project.fault(csv(path)).hint


def test_a_signature_reaches_the_server_and_nothing_else(project, web, monkeypatch):
    query = "X-Amz-Signature=hush%2F1&X-Amz-Credential=hush2&key=hush3"
    images = {f"{n}.png": encoded(noise(4, 4, seed=n)) for n in range(4)}
    listed = [f"{web.put(name, content)}?{query},c{n % 2}" for n, (name, content) in enumerate(images.items())]
    project.write("../a.tar", tarred({"a.csv": "\n".join(["path,y", *listed]).encode()}))
    monkeypatch.setenv("URL", web.put("a.csv", "x,y\n1,a\n2,b") + f"?{query}")
    web.fault = lambda it: Reply(403) if it.query != query or it.method == "HEAD" else None
    project.write("pipe.yaml", "source: {type: csv, path: '${URL}'}\ntrain: {target: y, epochs: 1}")
    results = [project.pipe("run", "--output", "run"), project.pipe("explain"), project.pipe("cache")]
    results.append(project.pipe("predict", "run", f"{web.url}/a.csv?{query}"))
    source = {"type": "manifest", "path": "../a.tar/a.csv", "root": "."}
    steps, halves = ["decode", {"resize": 2}], {"train": 0.5, "test": 0.5, "stratify": "y"}
    project.spec(source, *steps, split=halves, train={"target": "y", "epochs": 1, "model": "mlp"})
    results += [project.pipe("run", "--output", "images"), project.pipe("inspect"), project.pipe("audit")]
    results.append(project.pipe("predict", "images", "../a.tar/a.csv"))
    web.fault = lambda it: Reply(500)
    results.append(project.pipe("count", project.spec(csv(f"{web.url}/b.csv?{query}")), status=1))
    results.append(project.pipe("count", project.spec(csv(f"{web.url}/b.csv?{query}") | {"quote": 1}), status=1))
    results.append(project.pipe("count", project.spec(csv(web.url.replace("//", "//me:hush@"))), status=1))
    assert [result.output for result in results if "hush" in result.output] == []
    kept = [file for run in ("run", "images") for file in (project.root / run).iterdir()]
    assert [file for file in [*kept, *project.store.rglob("*.json")] if b"hush" in file.read_bytes()] == []


def test_a_file_keeps_its_address_when_it_is_signed_again():
    def address(query):
        return without_secrets(f"https://example.org/a?{query}")

    assert address("X-Goog-Signature=1&Expires=2") == address("sig=3&se=4") == "https://example.org/a"
    assert len(np.unique([address(it) for it in ("id=1", "id=2", "photo=1", "photo=2")])) == 4


def test_a_query_is_part_of_what_an_address_names(project, web):
    def table(query):
        return "x\n" + query.rpartition("=")[2][-1]

    web.fault = lambda it: Reply(
        200, zipped({"a.csv": table(it.query)}) if ".zip" in it.path else table(it.query).encode()
    )
    for name in ("a.csv?skip=", "a.csv?pageToken=", "a.csv?st=", "a.zip?version=", "a.zip/a.csv?key="):
        assert project.columns(csv([f"{web.url}/{name}{n}" for n in (1, 2)])) == {"x": [1, 2]}
    for name in ("export?format=csv&year=8", "a.zip?year=8"):
        project.pipe("init", f"{web.url}/{name}", "--output", spec := f"{len(name)}.yaml")
        signatures._as_written.clear()
        assert column(pipeline_cli.load(spec).dataset(), "x") == [8]
    project.pipe("init", f"{web.url}/a.csv?token=7", "--output", "b.yaml")
    signatures._as_written.clear()
    assert "whole address again" in project.refusal("count", "b.yaml")


def test_a_signature_is_sent_for_each_file_of_a_range(project, web):
    web.fault = lambda it: Reply(403) if it.query != "sv=1&sig=hush" else None
    for number in range(2):
        web.put(f"signed/{number}.csv", f"x\n{number}\n")
    assert project.columns(csv(f"{web.url}/signed/{{0..1}}.csv?sv=1&sig=hush")) == {"x": [0, 1]}
    assert "hush" not in project.refusal("validate", f"{web.url}/a.yaml?token=hush")


def test_the_name_of_a_file_is_not_taken_for_the_cause(project, bucket):
    bucket.fault = lambda it: s3_error(500, "InternalError", f"Could not reach {bucket.url}{it.path}")
    bucket.put("aggregated/expired-401.csv", TABLE)
    assert refusal(csv(f"{bucket.root}/aggregated/*.csv")).code == "network-error"
    assert refusal(csv(f"{bucket.root}/aggregated/expired-401.csv")).code == "network-error"
