"""What is fetched of remote shards that are four times as large as the store, as a share of their bytes.

The server runs on this machine, and counts what it sends. Each case runs in a process of its own, with an empty store.
It loads the spec, which indexes the shards, reads two epochs, and then does as a later run does.
"""

import argparse
import io
import json
import multiprocessing
import os
import tarfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from data import write_photos
from remote import SENT, server
from timing import empty_store, scratch_folder, write_spec

import pipeline_cli

RECORDS = 256  # in a shard
BATCH = 64
RANKS = 4
SAMPLING_SECONDS = 0.05  # between looks at the memory and the disk
Records = list[tuple[bytes, int]]


def write_tar(path: Path, records: Records) -> None:
    options: Any = {"mode": "w:gz", "compresslevel": 1} if path.suffix == ".tgz" else {"mode": "w"}
    with tarfile.open(path, **options) as archive:
        for number, (photo, label) in enumerate(records):
            for suffix, content in (("jpg", photo), ("cls", b"%d" % label)):
                member = tarfile.TarInfo(f"{number}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def write_tfrecord(path: Path, records: Records) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), "GZIP" if path.suffix == ".gz" else "") as writer:
        for photo, label in records:
            features = {"jpg": {"bytes_list": {"value": [photo]}}, "cls": {"int64_list": {"value": [label]}}}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())


def write_parquet(path: Path, records: Records) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.Table.from_pylist([{"jpg": photo, "cls": label} for photo, label in records])
    pq.write_table(table, path, row_group_size=100, use_dictionary=False, compression="none")


def write_lines(path: Path, records: Records) -> None:
    lines = (json.dumps({"text": photo[: len(photo) // 2].hex(), "cls": label}) + "\n" for photo, label in records)
    path.write_text("".join(lines))


# By the suffix of its files, the source's type and what writes one.
KINDS: dict[str, tuple[str, Callable[[Path, Records], None]]] = {
    "tar": ("webdataset", write_tar),
    "tgz": ("webdataset", write_tar),
    "tfrecord": ("tfrecord", write_tfrecord),
    "tfrecord.gz": ("tfrecord", write_tfrecord),
    "parquet": ("parquet", write_parquet),
    "jsonl": ("jsonl", write_lines),
}


def write_shards(folder: Path, suffix: str, count: int, photos: list[Path]) -> None:
    random = np.random.default_rng(0)
    for shard in range(count):
        # Bytes after a photo's end make each one distinct, so that no format stores it once for all.
        records = [(photos[n % len(photos)].read_bytes() + random.bytes(8), n % 10) for n in range(RECORDS)]
        KINDS[suffix][1](folder / f"{shard}.{suffix}", records)


def in_a_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


class Peaks(threading.Thread):
    """The most bytes seen in the store, in working copies, and in this process's own memory."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.most = np.zeros(3)

    def run(self) -> None:
        while True:
            try:
                stored = sum(it.stat().st_size for it in Path(os.environ["PIPE_CACHE_DIR"]).rglob("*.bin"))
                opened = [it.stat() for it in Path("/proc/self/fd").iterdir() if it.is_file()]
            except OSError:
                continue
            memory = psutil.Process().memory_info()
            nameless = sum(it.st_size for it in opened if not it.st_nlink)
            self.most = np.maximum(self.most, [stored, nameless, memory.rss - memory.shared])
            time.sleep(SAMPLING_SECONDS)


def phases(spec: Path) -> Iterator[None]:
    """Pauses after each of the phases that the table has a column for."""
    loader = pipeline_cli.load(spec).loader()
    yield
    for _ in range(2):
        for number, _ in enumerate(loader, 1):
            if number == len(loader) // 2:
                state = loader.state_dict()
        yield
    pipeline = pipeline_cli.load(spec)
    yield
    (loader := pipeline.loader()).load_state_dict(state)
    all(True for _ in loader)
    yield
    all(True for _ in pipeline.loader(rank=1, world_size=RANKS))
    yield


def measure(spec: Path, size: int) -> list[str]:
    empty_store()
    os.environ["PIPE_CACHE_SIZE"] = str(size // 4)
    (peaks := Peaks()).start()
    cells, before, began = [], np.array(SENT), time.perf_counter()
    for _ in phases(spec):
        sent, requests = np.array(SENT) - before
        cells.append(f"{sent / size:.2f}x in {requests:,} ({time.perf_counter() - began:.1f} s)")
        before, began = np.array(SENT), time.perf_counter()
    return [*cells, f"{peaks.most[0] / (size // 4):.2f}x", *(f"{it / 1e6:.0f} MB" for it in peaks.most[1:])]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", choices=KINDS, nargs="+", default=KINDS)
    parser.add_argument("--places", choices=("HTTP", "S3"), nargs="+", default=("HTTP", "S3"))
    parser.add_argument("--shards", type=int, default=32, help="How many there are.")
    parser.add_argument("--at-once", type=int, default=4, help="How many are drawn from. 0 is a whole shuffle.")
    arguments = parser.parse_args()
    shuffle = {"shuffle": {"shards": arguments.at_once}} if arguments.at_once else "shuffle"
    print("Bytes fetched as a share of the shards', and in how many requests.\n")
    print("| Shards | Indexing | Epoch 1 | Epoch 2 | Later load | Resumed halfway | One of 4 ranks ", end="")
    print("| Store, of its budget | Working copies | Memory |\n|---" + "|--:" * 9 + "|", flush=True)
    for suffix in arguments.kinds:
        with scratch_folder() as scratch:
            write_photos(scratch / "drawn", 20)
            (data := scratch / "data").mkdir()
            in_a_new_process(write_shards, data, suffix, arguments.shards, sorted(scratch.glob("drawn/*/*.jpg")))
            size = sum(it.stat().st_size for it in data.iterdir())
            decoding = [] if suffix == "jsonl" else [{"decode": {"field": "jpg"}}, {"drop": ["jpg"]}, {"resize": 224}]
            with server(data) as url:
                settings = {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "DEFAULT_REGION": "c"}
                os.environ |= {f"AWS_{name}": value for name, value in settings.items()}
                for place in arguments.places:
                    path = f"{url + '/web' if place == 'HTTP' else 's3://data'}/{{0..{arguments.shards - 1}}}.{suffix}"
                    spec = write_spec(scratch / "a.yaml", KINDS[suffix][0], path, *decoding, shuffle, {"batch": BATCH})
                    cells = in_a_new_process(measure, spec, size)
                    print(f"| {suffix}, {size / 1e6:.0f} MB, {place} | {' | '.join(cells)} |", flush=True)
