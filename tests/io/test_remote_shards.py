"""Remote shards that are four times as large as the store are fetched once an epoch, and let go."""

import collections
import gc
import gzip
import io
import itertools
import mmap
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from harness import HOLD_OUT, encoded, noise, tarred, zipped
from servers import Reply

import pipeline_cli
from pipeline_cli.io.locations import shards as working_copies
from pipeline_cli.io.locations.remote import fetching

SHARDS, RECORDS = 12, 32
TWO = {"shuffle": {"shards": 2}}
# The first pixel tells the record.
PHOTOS = [
    encoded(np.concatenate([np.full((1, 24, 3), [*divmod(n, RECORDS), 0], np.uint8), noise(23, 24, seed=n)]))
    for n in range(SHARDS * RECORDS)
]


def members(photos):
    return {f"{number}.png": photo for number, photo in enumerate(photos)}


def as_tfrecord(photos):
    with tf.io.TFRecordWriter("one.tfrecord") as writer:
        for photo in photos:
            writer.write(
                tf.train.Example(features={"feature": {"png": {"bytes_list": {"value": [photo]}}}}).SerializeToString()
            )
    with open("one.tfrecord", "rb") as file:
        return file.read()


def as_parquet(photos):
    pq.write_table(pa.table({"png": photos}), file := io.BytesIO(), row_group_size=10)
    return file.getvalue()


# By suffix: the source's type, what follows a shard's name in its path, and the shard of some photos.
KINDS = {
    "tar": ("webdataset", "", lambda photos: tarred(members(photos))),
    "tgz": ("webdataset", "", lambda photos: tarred(members(photos), "gz")),
    "tfrecord": ("tfrecord", "", as_tfrecord),
    "tfrecord.gz": ("tfrecord", "", lambda photos: gzip.compress(as_tfrecord(photos))),
    "parquet": ("parquet", "", as_parquet),
    "zip": ("files", "/*.png", lambda photos: zipped(members(photos))),
    "tar.gz": ("files", "/*.png", lambda photos: tarred(members(photos), "gz")),
}


class Data:
    """Shards on a server that counts what it sends."""

    def __init__(self, project, server, monkeypatch, suffix="tar"):
        kind, inside, write = KINDS[suffix]
        contents = [write(PHOTOS[start : start + RECORDS]) for start in range(0, len(PHOTOS), RECORDS)]
        paths = [server.put(f"{number}.{suffix}", content) + inside for number, content in enumerate(contents)]
        self.source, self.size = {"type": kind, "path": paths}, sum(map(len, contents))
        self.decode = "decode" if inside else {"decode": {"field": "png"}}
        self._project, self._sent, answer = project, [], server.answer
        self.sizes = dict(enumerate(map(len, contents)))

        def counted(request):
            reply = answer(request)
            if request.method == "GET" and request.path.endswith(suffix):
                self._sent.append((int(request.path.rpartition("/")[2].partition(".")[0]), len(reply.body)))
            return reply

        monkeypatch.setattr(server, "answer", counted)
        monkeypatch.setenv("PIPE_CACHE_SIZE", str(self.size // 4))
        # So small a data set would else stay in memory.
        monkeypatch.setattr("pipeline_cli.io.locations.access._MOST_BYTES_REMEMBERED", 0)
        monkeypatch.setattr(fetching, "PIECE_BYTES", 2**15)

    def load(self, *steps, **rest):
        pipeline = self._project.load(self.source, self.decode, *steps, **rest)
        self._sent.clear()
        return pipeline

    def fetched(self):
        """Since the last call: the share of the shards' bytes, and the number of requests."""
        sent, self._sent = self._sent, []
        return sum(size for _, size in sent) / self.size, len(sent)

    def fetched_of_each(self):
        """Since the last call: the share of its own bytes, by the number of each shard that was asked for."""
        shares = collections.Counter()
        for number, size in self._sent:
            shares[number] += size / self.sizes[number]
        self._sent = []
        return shares


def numbers_of(elements):
    pixels = np.concatenate([element["image"][..., 0, 0, :2].reshape(-1, 2) for element in elements]).astype(int)
    return (pixels @ [RECORDS, 1]).tolist()


@pytest.fixture
def copies(monkeypatch):
    """Every working copy that is made, with the shard that it is of."""
    made = []

    class Noted(working_copies.WorkingCopy):
        def __init__(self, shard, ranges):
            super().__init__(shard, ranges)
            self.shard = shard
            made.append(self)

    monkeypatch.setattr(working_copies, "WorkingCopy", Noted)
    return made


@pytest.mark.parametrize(("place", "suffix"), [*(("web", suffix) for suffix in KINDS), ("bucket", "tgz")])
def test_an_epoch_fetches_each_shard_once_in_large_requests(project, request, monkeypatch, copies, place, suffix):
    data = Data(project, request.getfixturevalue(place), monkeypatch, suffix)
    loader = data.load(TWO, {"batch": 8}).loader()
    # Planning reads the headers of a sample.
    assert data.fetched()[0] < 0.2
    for _ in range(2):
        assert sorted(numbers_of(loader)) == list(range(len(PHOTOS)))
        share, requests = data.fetched()
        assert 0.2 < share <= 1.02 and requests <= data.size // 2**15 + 2 * SHARDS
        assert sum(it.stat().st_size for it in project.store.rglob("*.bin")) <= data.size // 4
    assert len(copies) == 2 * SHARDS and all(copy.is_released for copy in copies)


def test_shards_are_fetched_ahead_and_let_go_as_the_epoch_goes_on(project, web, monkeypatch, copies, request):
    monkeypatch.setattr("pipeline_cli.engine.program.thread_count", lambda: 1)
    monkeypatch.setattr("pipeline_cli.engine.fetching_ahead._RECORDS_AHEAD", 1)
    monkeypatch.setattr("pipeline_cli.engine.holding_shards._RECORDS_AT_ONCE", 4)
    monkeypatch.setattr(sys.modules["pipeline_cli.compiler.passes.fuse"], "_BLOCK_RECORDS", 4)
    loader = Data(project, web, monkeypatch).load({"shuffle": {"shards": 1}}, {"batch": 4}).loader()
    gc.disable()
    request.addfinalizer(gc.enable)
    held = [sum(not copy.is_released for copy in copies) for _ in loader]
    assert max(held) <= 3 and min(held[4:-16]) >= 2
    next(stopped := iter(loader))
    stopped.close()
    assert all(copy.is_released for copy in copies)


def test_ranks_and_a_resumed_epoch_fetch_only_what_they_read(project, web, monkeypatch):
    data = Data(project, web, monkeypatch)
    pipeline = data.load(TWO, {"batch": 8})
    order = numbers_of(pipeline.loader())
    data.fetched()
    assert numbers_of(pipeline.loader(rank=1, world_size=2)) == np.reshape(order, (-1, 8))[:, 4:].ravel().tolist()
    assert data.fetched()[0] <= 0.5
    resumed = pipeline.loader()
    resumed.load_state_dict(resumed.state_dict() | {"elements": 40})
    assert numbers_of(resumed) == order[320:] and data.fetched()[0] <= 1 / 6


def test_batches_that_straddle_the_passes_of_a_repeat_cost_no_more(project, web, monkeypatch):
    data = Data(project, web, monkeypatch, "tgz")
    found = numbers_of(data.load(TWO, {"repeat": 3}, {"batch": 50}).loader())
    assert sorted(found) == sorted([*range(len(PHOTOS))] * 3) and data.fetched()[0] <= 3.02
    assert len(list(itertools.islice(data.load(TWO, "repeat", {"batch": 50}).loader(), 20))) == 20


def test_a_split_that_is_not_shuffled_goes_by_shards_too(project, web, monkeypatch, copies):
    data = Data(project, web, monkeypatch, "tgz")
    pipeline = data.load(TWO, split=HOLD_OUT)
    held_out = numbers_of(pipeline.loader("validation"))
    assert data.fetched()[0] <= 1.02 and len(copies) == SHARDS
    assert sorted(held_out + numbers_of(pipeline.loader())) == list(range(len(PHOTOS)))


def test_a_large_shard_that_is_read_in_order_is_held_in_parts(project, web, monkeypatch, copies):
    monkeypatch.setattr("pipeline_cli.engine.holding_shards._BYTES_HELD_IN_ORDER", 2**14)
    data = Data(project, web, monkeypatch)
    assert numbers_of(data.load().loader()) == list(range(len(PHOTOS)))
    assert data.fetched()[0] <= 1 and len(copies) >= 4 * SHARDS


@pytest.mark.parametrize("suffix", ["tfrecord.gz", "parquet"])
def test_a_whole_shuffle_still_gives_every_record(project, web, monkeypatch, suffix):
    found = [record["png"] for record in Data(project, web, monkeypatch, suffix).load("shuffle").loader()]
    assert sorted(found) == sorted(PHOTOS)


def test_parquet_gives_the_same_records_with_its_bytes_left_in_the_files(project, web, monkeypatch):
    rows = [
        {"n": n, "image": {"bytes": PHOTOS[n], "path": str(n)}, "mask": PHOTOS[-n] if n % 7 else None, "id": b"%d" % n}
        for n in range(150)
    ]
    pq.write_table(pa.Table.from_pylist(rows), path := project.write("a.parquet", b""), row_group_size=70)
    monkeypatch.setenv("PIPE_CACHE_SIZE", "100kB")
    here = list(project.load({"type": "parquet", "path": "a.parquet"}, TWO).loader())
    there = list(project.load({"type": "parquet", "path": web.put("a.parquet", path.read_bytes())}, TWO).loader())
    np.testing.assert_equal(there, here)
    assert list(there[0]) == list(here[0])


def test_tiles_of_remote_shards_fetch_each_once(project, web, monkeypatch):
    data = Data(project, web, monkeypatch, "tgz")
    assert len(list(data.load({"drop": ["png"]}, {"explode": "image"}, TWO, {"batch": 96}).loader())) == 96
    assert data.fetched()[0] <= 2.05


def test_a_shard_that_cannot_be_fetched_is_no_bad_record(project, web, monkeypatch):
    loader = Data(project, web, monkeypatch).load(TWO, on_error="skip").loader()
    web.fail("9.tar", Reply(503))
    with pytest.raises(pipeline_cli.PipeError, match=r"9\.tar") as raised:
        list(loader)
    assert raised.value.diagnostics[0].code == "network-error"


def test_explain_says_when_a_shuffle_by_shards_is_needed(project, web, monkeypatch):
    data = Data(project, web, monkeypatch)
    project.spec(data.source, data.decode, "shuffle")
    assert "shuffle: {shards: 6}" in " ".join(project.pipe("explain").stdout.split())
    project.spec(data.source, data.decode, TWO)
    assert "An epoch fetches each once" in project.json("explain")["fetching"]
    monkeypatch.setenv("PIPE_CACHE_SIZE", "1GB")
    project.spec(data.source, data.decode, "shuffle")
    assert project.json("explain")["fetching"] is None


@pytest.mark.parametrize("decodes_in_parts", [True, False])
def test_each_part_of_a_mix_is_evenly_spread_and_fetched_once(project, web, monkeypatch, copies, decodes_in_parts):
    data = Data(project, web, monkeypatch, "tgz")
    paths, own = data.source["path"], [data.decode, {"drop": ["png"]}]
    parts = {
        name: {"source": data.source | {"path": some}, "weight": 1, "transforms": own * decodes_in_parts}
        for name, some in {"many": paths[:10], "few": paths[10:]}.items()
    }
    mix, steps = {"type": "mix", "parts": parts}, own * (not decodes_in_parts)
    project.spec(mix, *steps)
    assert "'mix' draws from all" in project.json("explain")["fetching"]
    loader = project.load(mix, *steps, {"shuffle": {"shards": 1}}).loader()
    for _ in range(3):
        data.fetched(), copies.clear()
        is_few = np.array(numbers_of(loader)) >= 10 * RECORDS
        assert np.allclose(is_few.reshape(4, -1).mean(1), 0.5, atol=0.15)
        # The parts race for room in the store, so which of the small one's two shards are needed again varies.
        assert max(data.fetched_of_each().values()) <= 1.02
        assert 10 <= len(copies) == len({copy.shard for copy in copies})


def test_a_table_that_is_too_large_for_the_store_is_read_once_and_not_held_in_memory(project, web, monkeypatch):
    monkeypatch.setattr("pipeline_cli.io.locations.access._MOST_BYTES_REMEMBERED", 0)
    monkeypatch.setenv("PIPE_CACHE_SIZE", "30kB")
    texts = [f"{number:400}" for number in range(200)]
    paths = [web.put(f"{n}.jsonl", "".join(f'{{"text": "{text}"}}\n' for text in texts[n::4])) for n in range(4)]
    pipeline = project.load({"type": "jsonl", "path": paths}, TWO)
    assert sorted(record["text"].decode() for record in pipeline.loader()) == texts and len(web.fetched()) == 4
    (data,) = pipeline._engine.plan("train").table.columns["text"].data.parts
    while isinstance(data, np.ndarray):
        data = data.base
    assert isinstance(data, mmap.mmap) and sum(it.stat().st_size for it in project.store.rglob("*.bin")) <= 30_000


def test_unpacking_stops_before_python_shuts_down(project):
    code = (
        "import atexit, threading, numpy as np\n"
        "begun, stopped = threading.Event(), threading.Event()\n"
        "atexit.register(lambda: print(stopped.is_set()))\n"
        "from pipeline_cli.io.locations.contents import ArrayContent\n"
        "from pipeline_cli.io.locations.shards import Shard\n"
        "from pipeline_cli.io.store.store import Store\n"
        # The thread gets a turn between Python's own finalisers and pipe's handler.
        "import time; atexit.register(time.sleep, 0.05)\n"
        "def endless(stored):\n"
        "    try:\n"
        "        while True:\n"
        "            begun.set()\n"
        "            yield b'x'\n"
        "    finally:\n"
        "        stopped.set()\n"
        "shard = Shard.packed('a', '', ArrayContent(np.zeros(1, np.uint8)), endless, 2**50, Store.from_environment())\n"
        "shard.hold(np.array([2**49]), np.array([2**50]))\n"
        "begun.wait()\n"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60).stdout == "True\n"
