"""The data service, with servers that these tests start and reach over loopback."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf
from harness import (
    BOARDS,
    FEW_WHISTLES,
    MASK,
    MASKED,
    PENGUINS,
    PHOTOS,
    PIPE,
    REVIEWS,
    ROOT,
    SALES,
    SHAPES,
    inline,
    rows,
)

from pipeline_cli.adapters.tensorflow.service import client, recipes, servers
from pipeline_cli.steps import decode

PATIENCE = 90


class Cluster:
    def __init__(self):
        self.processes = []

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(
            [*PIPE, "service", *arguments], env=os.environ | {"PIPE_TRUSTED_NETWORK": "1"}, **pipes
        )
        self.processes.append(process)
        return process

    @staticmethod
    def address(process):
        assert select.select([process.stdout], [], [], PATIENCE)[0]
        assert "no authentication" in process.stderr.readline()
        return process.stdout.readline().split()[-1]

    def workers(self, dispatcher, count):
        workers = [self.start("worker", "--dispatcher", dispatcher) for _ in range(count)]
        assert all(self.address(worker).startswith("grpc://localhost:") for worker in workers)
        return workers


@contextlib.contextmanager
def running(*, by_command=False):
    """A dispatcher in this process spares one import of TensorFlow."""
    cluster = Cluster()
    try:
        if by_command:
            yield cluster, cluster.address(cluster.start("dispatcher", "--port", "0"))
        else:
            _dispatcher, address = servers.start_dispatcher(0)
            yield cluster, address
    finally:
        for process in cluster.processes:
            process.kill()
            process.communicate(timeout=PATIENCE)


def same_as_local(project, address, *plan, **rest):
    local = project.load(*plan, **rest).dataset()
    remote = project.load(*plan, **rest, runtime={"service": address, "service_timeout": 30}).dataset()
    for _ in range(2):
        np.testing.assert_equal(rows(remote), rows(local))
    return True


def test_workers_give_what_a_local_run_gives(project, monkeypatch):
    project.write(
        "steps.py",
        "import tensorflow as tf\ndef noisy(record, seed):\n    return {'z': tf.random.stateless_normal([], seed)}\n",
    )
    table = [
        {"filter": "year > 2007"},
        {"categorize": "sex"},
        {"map": {"function": "steps:noisy", "random": True}},
        {"shuffle": 20},
    ]
    records = {"type": "tfrecord", "path": str(ROOT / "sample_data/records/shapes.tfrecord")}
    with running() as (cluster, address):
        cluster.workers(address, 2)
        assert same_as_local(
            project,
            address,
            SHAPES,
            "decode",
            {"random_resized_crop": 8},
            "random_color",
            "rescale",
            "shuffle",
            {"batch": 50},
        )
        assert same_as_local(project, address, PENGUINS, *table, {"repeat": 2}, {"batch": 7})
        boxes, masks = ({"type": "coco", "path": f"{BOARDS}/coco.json"}, {**MASKED, "path": f"{BOARDS}/images"})
        assert same_as_local(project, address, boxes, "decode", {"random_crop": 30}, "rand_augment", {"batch": 40})
        padded = "decode", MASK, {"resize": {"size": 16, "fit": "pad"}}, {"batch": 40}, "cutmix"
        assert same_as_local(project, address, masks, *padded, train={"target": "mask", "ignore_class": 9})
        mixed = {"balance": "label"}, "decode", {"resize": 8}, {"batch": 90}, "mixup"
        assert same_as_local(project, address, SHAPES, *mixed, train={"target": "label"})
        window = {"size": 5, "fields": ["sold", "shop"], "target": "sold", "group": "shop", "order_by": "day"}
        assert same_as_local(
            project, address, SALES, {"normalize": "sold"}, {"window": window}, "shuffle", {"batch": 99}
        )
        sounds = {"decode": "audio"}, "random_noise", "spectrogram", "random_mask", {"batch": 4}
        assert same_as_local(project, address, FEW_WHISTLES, *sounds)
        assert same_as_local(
            project, address, REVIEWS, {"tokenize": {"pad": False}}, {"batch": {"size": 50, "by_length": "tokens"}}
        )
        project.photos(40)
        project.write("photos/a/bad.png", "junk")
        assert same_as_local(project, address, PHOTOS, "decode", {"filter": "height(image) > 12"}, on_error="skip")
        project.spec(PHOTOS, "decode", runtime={"service": address})
        assert "bad.png" in project.refusal("run")

        monkeypatch.setattr(recipes, "LARGEST_EMBEDDED", 40)
        assert same_as_local(project, address, records, {"decode": {"field": "png"}}, {"batch": 9})
        assert same_as_local(project, address, inline(ids=[[1], [2, 3]] * 9, word=["", "ab"] * 9, box=[[1.5, 2]] * 18))
        monkeypatch.setattr(client, "_MOST_KEYS_AT_ONCE", 64)
        assert same_as_local(
            project, address, SHAPES, {"decode": {"fast": True}}, {"resize": 4}, "repeat", {"take": 70}
        )
        monkeypatch.setattr(client, "_MOST_KEYS_AT_ONCE", 2**20)
        project.spec(PENGUINS, train={"target": "species", "epochs": 2})
        local, remote = (
            project.json("run", "--output", f"run{n}", *flags)
            for n, flags in enumerate([(), ("--set", f"runtime.service={address}")])
        )
        assert remote["history"][-1]["loss"] == local["history"][-1]["loss"]


def test_a_killed_worker_gives_a_whole_epoch_or_an_error_in_time(project):
    steps = [
        "shuffle",
        "decode",
        {"resize": 400},
        {"map": {"fields": {"light": "mean(image)"}}},
        {"drop": "image"},
        {"batch": 8},
    ]
    expected = rows(project.load(SHAPES, *steps).dataset())
    with running() as (cluster, address):
        first, last = cluster.workers(address, 2)

        def killing(worker, timeout):
            runtime = {"service": address, "service_timeout": timeout}
            pipeline = project.load(SHAPES, *steps, runtime=runtime)
            batches = pipeline.dataset(epoch=0).as_numpy_iterator()
            head = next(batches)
            worker.kill()
            return [head, *batches]

        np.testing.assert_equal(killing(first, PATIENCE), expected)
        start = time.monotonic()
        with pytest.raises(tf.errors.OpError, match="worker"):
            killing(last, 8)
        assert time.monotonic() - start < PATIENCE


def test_no_worker_and_no_dispatcher_are_errors_and_servers_stop_cleanly(project):
    with running(by_command=True) as (cluster, address):
        project.spec(PENGUINS, runtime={"service": address, "service_timeout": 1})
        assert "no worker" in project.refusal("run")
        [worker], dispatcher = cluster.workers(address, 1), cluster.processes[0]
        worker.send_signal(signal.SIGINT)
        dispatcher.terminate()
        assert (worker.wait(PATIENCE), dispatcher.wait(PATIENCE)) == (130, 0)
        assert worker.stderr.read() == dispatcher.stderr.read() == ""
        assert "no dispatcher" in project.refusal("run")


def test_workers_read_every_format_keep_a_store_and_leave_what_they_cannot_do(project, monkeypatch, caplog):
    for number, suffix in enumerate(["webp", "tiff", "gif", "jpg"]):
        project.image(f"photos/a/{number}.{suffix}")
    code = "import os\ndef where(path):\n    return os.getpid()\n"
    project.write("steps.py", code)
    where = {"function": "steps:where", "numpy": True, "inputs": "path", "outputs": {"process": "int64"}}
    expected = list(project.load(PHOTOS, "decode", {"resize": 5}, runtime={"store": False}).loader())
    with running() as (cluster, address):
        [worker], runtime = cluster.workers(address, 1), {"service": address}
        with monkeypatch.context() as patch:
            patch.setattr(decode, "bytes_of", None)
            np.testing.assert_equal(
                list(project.load(PHOTOS, "decode", {"resize": 5}, runtime=runtime).loader()), expected
            )
        assert [entry["holds"] for entry in project.json("cache")["entries"]] == ["'pipe' after decode + resize"]
        assert project.columns(PHOTOS, {"map": where}, runtime=runtime)["process"] == [worker.pid] * 4

        (project.root / "steps.py").unlink()
        monkeypatch.syspath_prepend(project.write("only here/steps.py", code).parent)
        monkeypatch.delitem(sys.modules, "steps", raising=False)
        assert project.columns(PHOTOS, {"map": where}, runtime=runtime)["process"] == [os.getpid()] * 4
        assert "a worker lacks its code" in caplog.text

        monkeypatch.setattr(client, "TOKEN", "another_release")
        assert same_as_local(project, address, PHOTOS, "decode")
        assert "Running the steps here" in caplog.text
