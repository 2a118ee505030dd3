"""Data in buckets and on the web gives the records that it gives on a disk, with few requests."""

import gzip
import io
import json
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from harness import HOLD_OUT, column, encoded, noise, read_csv, rows, tarred, zipped
from source_kit import values

import pipeline_cli
from pipeline_cli.io.locations.remote import fetching
from pipeline_cli.learning.learners.keras.fitting.epochs import Fitting

IMAGES = {f"{'ab'[n % 2]}/caf\u00e9 #{n}+%.png": encoded(noise(10 + n, 14, seed=n)) for n in range(8)}
STEPS = ("decode", {"resize": 4}, {"drop": ["path"]}, "shuffle", {"batch": 3})
PLACES = ["bucket", "web", "google", "hub"]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(fetching, "PIECE_BYTES", 2**12)


def put_photos(server, project):
    for name, content in IMAGES.items():
        server.put(f"photos/{name}", content)
        project.write(f"photos/{name}", content)
    return {"type": "image_folder", "path": f"{server.root}/photos"}


def one_pass(project, *args, **rest):
    return list(project.load(*args, **rest).loader())


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("place", PLACES)
def test_photos_are_fetched_once_and_again_when_they_change(project, request, place):
    server = request.getfixturevalue(place)
    source = put_photos(server, project)
    expected = one_pass(project, source | {"path": "photos"}, *STEPS)
    np.testing.assert_equal(one_pass(project, source, *STEPS), expected)
    assert len(server.fetched(".png")) == len(IMAGES)
    np.testing.assert_equal(one_pass(project, source, *STEPS), expected)
    # Other steps need the files again, which the store still has.
    one_pass(project, source, "decode", {"resize": 5})
    assert not server.fetched(".png")
    name, content = next(iter(IMAGES)), encoded(noise(10, 14, seed=99))
    assert len(content) == len(IMAGES[name])
    server.put(f"photos/{name}", content)
    project.write(f"photos/{name}", content)
    np.testing.assert_equal(one_pass(project, source, *STEPS), one_pass(project, source | {"path": "photos"}, *STEPS))
    assert len(server.fetched(".png")) == 1


def test_a_later_pass_over_a_bucket_asks_only_for_listings(project, bucket):
    source = put_photos(bucket, project)
    one_pass(project, source, *STEPS)
    bucket.requests.clear()
    pipeline = project.load(source, *STEPS)
    assert [it for it in bucket.requests if it.path.endswith(".png")] == []
    bucket.requests.clear()
    assert len(rows(pipeline.dataset())) == 3 and bucket.requests == []


@pytest.mark.parametrize("place", ["bucket", "web"])
def test_every_source_reads_remote_files(project, request, place, small_pieces):
    server, numbers = request.getfixturevalue(place), np.arange(3000)
    with tf.io.TFRecordWriter("a.tfrecord") as writer:
        for number in range(4):
            feature = tf.train.Feature(bytes_list={"value": [b"%d" % number * 2000]})
            writer.write(tf.train.Example(features={"feature": {"x": feature}}).SerializeToString())
    table = "x\n" + "\n".join(map(str, numbers))
    cases = {
        "a.csv": (table, {"type": "csv"}),
        "a.csv.gz": (gzip.compress(table.encode()), {"type": "csv"}),
        "a.csv.zip": (zipped({"a.csv": table}), {"type": "csv"}),
        "a.jsonl": ('{"x": 1}\n{"x": 2}\n', {"type": "jsonl"}),
        "a.json": ('[{"x": 1}, {"x": 2}]', {"type": "json"}),
        "a.parquet": (written(lambda file: pq.write_table(pa.table({"x": numbers}), file)), {"type": "parquet"}),
        "a.npy": (written(lambda file: np.save(file, numbers)), {"type": "numpy"}),
        "a.npz": (written(lambda file: np.savez(file, x=numbers)), {"type": "numpy"}),
        "b.npz": (written(lambda file: np.savez_compressed(file, x=numbers)), {"type": "numpy"}),
        "a.bin": (numbers.tobytes(), {"type": "fixed_length", "fields": {"x": {"dtype": "int64"}}}),
        "a.tfrecord": ((project.root / "a.tfrecord").read_bytes(), {"type": "tfrecord"}),
        "a.tar": (tarred({f"{n}.bin": b"%d" % n * 3000 for n in range(5)}), {"type": "webdataset"}),
    }
    for name, (content, source) in cases.items():
        local = values(source | {"path": str(project.write(name, content))})
        assert values(source | {"path": server.put(name, content)}) == local and len(next(iter(local.values()))) > 1


def test_a_listing_follows_every_page(project, bucket, google):
    # S3 gives as many keys as a request asks for.
    bucket.fault = lambda it: bucket.answer(it._replace(query=f"{it.query}&max-keys=3")) if "list" in it.query else None
    for server in (bucket, google):
        for number in range(11):
            server.put(f"parts/{number}.csv", f"x\n{number}\n")
        for path in ("parts", "parts/*.csv", "**/*.csv", "parts/{0..10}.csv"):
            assert values({"type": "csv", "path": f"{server.root}/{path}"}) == {"x": list(range(11))}


def test_a_manifest_names_files_anywhere(project, bucket, web):
    contents = list(IMAGES.values())
    bucket.put("set/images/0.png", contents[0])
    paths = ["images/0.png", web.put("1.png", contents[1]), project.write("2.png", contents[2])]
    paths.append(web.put("all.zip", zipped({"3.png": contents[3]})) + "/3.png")
    source = {"type": "manifest", "path": bucket.put("set/list.csv", "\n".join(["path", *map(str, paths)]))}
    for number, record in enumerate(project.records(source, "decode")):
        np.testing.assert_equal(record["image"], noise(10 + number, 14, seed=number))
    assert number == 3
    project.pipe("audit")


def test_many_requests_are_in_flight(project, web):
    names = [web.put(f"{n}.png", encoded(noise(4, 4, seed=n))) for n in range(32)]
    project.write("a.csv", "\n".join(["path", *names]))
    # It opens only if 16 requests wait at once.
    gate = threading.Barrier(16, timeout=20)
    web.fault = lambda it: gate.wait() if it.method == "GET" else None
    assert len(one_pass(project, {"type": "manifest", "path": "a.csv"}, "decode")) == 32 and not gate.broken


def test_shards_are_fetched_in_large_ranges_and_once(project, bucket, small_pieces):
    members = {f"{n}.png": encoded(noise(4, 4, seed=n)) for n in range(40)}
    source = {"type": "webdataset", "path": bucket.put("a.tar", shard := tarred(members))}
    found = one_pass(project, source, "shuffle")
    assert sorted(np.asarray(record["png"], object).item() for record in found) == sorted(members.values())
    ranges = [it.headers["Range"] for it in bucket.fetched(".tar")]
    assert len(ranges) == len(set(ranges)) <= len(shard) // 2**12 + 1


@pytest.mark.parametrize("lacks", ["has_ranges", "has_versions", "has_index"])
@pytest.mark.parametrize("budget", ["1GB", "0"])
def test_a_plain_web_server_will_do(project, web, monkeypatch, small_pieces, lacks, budget):
    setattr(web, lacks, False)
    monkeypatch.setenv("PIPE_CACHE_SIZE", budget)
    for first in (0, 5):
        numbers = list(range(first, first + 3000))
        web.put("0.parquet", written(lambda file, x=numbers: pq.write_table(pa.table({"x": x}), file)))
        assert values({"type": "parquet", "path": f"{web.url}/{{0..0}}.parquet"}) == {"x": numbers}


def test_a_glob_on_a_server_with_no_index_says_what_to_write(project, web):
    web.has_index = False
    web.put("0.csv", "x\n1\n")
    assert "{000..127}" in project.fault({"type": "csv", "path": f"{web.url}/*.csv"}).hint


def test_a_damaged_copy_is_fetched_again(project, web):
    source = put_photos(web, project)
    expected = one_pass(project, source, "decode", {"drop": ["path"]})
    for file in project.store.rglob("*.bin"):
        file.write_bytes(file.read_bytes()[::-1])
    np.testing.assert_equal(one_pass(project, source, "decode", {"drop": ["path"]}), expected)


def test_a_forked_process_can_fetch(project, web):
    project.spec(put_photos(web, project), *STEPS)
    # In a process of its own, since forking this one can take many seconds.
    code = (
        "import os, pipeline_cli\n"
        "pipeline = pipeline_cli.load()\n"
        "if not (child := os.fork()):\n"
        "    os._exit(len(list(pipeline.loader())))\n"
        "print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))\n"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60).stdout == "3\n"


def test_validate_without_data_asks_nothing(project, bucket, web):
    sources = [{"type": "csv", "path": f"{server.root}/a.zip/*.csv"} for server in (bucket, web)]
    project.spec({"type": "concat", "sources": sources}, {"decode": {"root": f"{web.url}/images"}}, {"resize": 4})
    project.pipe("validate", "--no-data")
    assert bucket.requests == web.requests == []


def test_a_run_in_a_bucket_resumes_predicts_and_exports(project, bucket, monkeypatch):
    options = {"target": "label", "epochs": 3, "model": {"type": "mlp", "units": 4}}
    project.spec(put_photos(bucket, project), "decode", {"resize": 4}, {"batch": 2}, split=HOLD_OUT, train=options)
    whole, run, finish = project.json("run", "--output", "whole"), f"{bucket.root}/runs/1", Fitting._end_epoch

    def finish_then_stop(self, *args):
        finish(self, *args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Fitting, "_end_epoch", finish_then_stop)
        assert f"--output {run} --resume" in project.pipe("run", "--output", run, status=130).stderr
    assert f"{run}\n" in (refusal := project.refusal("run", "--output", run)) and "unfinished run" in refusal
    resumed = project.pipe("run", "--output", run, "--resume")
    assert "with 1 epoch done" in resumed.stderr
    assert json.loads(bucket.get("runs/1/metrics.json"))["validation"] == whole["validation"]
    project.pipe("predict", run, f"{bucket.root}/photos", "--output", f"{bucket.root}/p.csv")
    project.pipe("predict", "whole", "photos", "--output", "p.csv")
    remote = read_csv(project.write("remote.csv", bucket.get("p.csv")))
    assert [row["probability"] for row in remote] == [row["probability"] for row in read_csv("p.csv")]
    assert "something other" in project.refusal("predict", run, "photos", "--output", bucket.put("mine.csv", "a\n"))
    project.pipe("export", run)
    assert bucket.get("runs/1/saved_model/saved_model.pb")
    assert "run-exists" in project.refusal("run", "--output", f"{bucket.root}/photos")
    assert f"{bucket.root}/photos" in project.refusal("evaluate", f"{bucket.root}/photos")
    assert not any(b"the-secret" in it.read_bytes() for it in project.root.parent.rglob("*") if it.is_file())


def test_init_writes_a_spec_for_a_bucket(project, bucket):
    project.pipe("init", put_photos(bucket, project)["path"])
    assert column(pipeline_cli.load("pipe.yaml").dataset(), "label").count("a") == 4
    project.pipe("inspect", "--plot", f"{bucket.root}/grid.png")
    assert bucket.get("grid.png").startswith(b"\x89PNG")
    project.pipe("init", "photos", "--output", f"{bucket.root}/pipe.yaml", status=2)
