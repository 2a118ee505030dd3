"""The data service, with servers that these tests start and reach over loopback."""

import contextlib
import select
import signal
import subprocess
import time

import numpy as np
import pytest
import tensorflow as tf
from harness import PENGUINS, PHOTOS, PIPE, ROOT, SHAPES, inline, rows

import pipeline_cli
from pipeline_cli.runtime import worker_reading

PATIENCE = 90


class Cluster:
    def __init__(self):
        self.processes = []

    def start(self, *arguments):
        process = subprocess.Popen(
            [*PIPE, "service", *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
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
def running():
    cluster = Cluster()
    try:
        yield cluster, cluster.address(cluster.start("dispatcher", "--port", "0"))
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
        project.photos(40)
        project.write("photos/a/bad.png", "junk")
        assert same_as_local(project, address, PHOTOS, "decode", {"filter": "height(image) > 12"}, on_error="skip")
        project.spec(PHOTOS, "decode", runtime={"service": address})
        assert "bad.png" in project.refusal("run")

        monkeypatch.setattr(worker_reading, "LARGEST_EMBEDDED", 40)
        assert same_as_local(project, address, records, {"decode": {"field": "png"}}, {"batch": 9})
        assert same_as_local(project, address, inline(ids=[[1], [2, 3]] * 9, word=["", "ab"] * 9, box=[[1.5, 2]] * 18))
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
    with running() as (cluster, address):
        project.spec(PENGUINS, runtime={"service": address, "service_timeout": 1})
        assert "no worker" in project.refusal("run")
        [worker], dispatcher = cluster.workers(address, 1), cluster.processes[0]
        worker.send_signal(signal.SIGINT)
        dispatcher.terminate()
        assert (worker.wait(PATIENCE), dispatcher.wait(PATIENCE)) == (130, 0)
        assert worker.stderr.read() == dispatcher.stderr.read() == ""
        assert "no dispatcher" in project.refusal("run")


def test_an_image_that_only_pillow_reads_is_named_before_the_first_batch(project):
    project.image("photos/a/x.webp")
    with pytest.raises(pipeline_cli.PipeError, match=r"x\.webp.*WEBP"):
        project.load(PHOTOS, "decode", runtime={"service": "localhost:1"}).dataset()
