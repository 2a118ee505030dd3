"""The data service, with servers that these tests start and reach over loopback."""

import contextlib
import itertools
import os
import select
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from harness import (
    BOARDS,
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

import pipeline_cli
from pipeline_cli.adapters.tensorflow.service import client, recipes, servers
from pipeline_cli.steps.formats import base as formats

PATIENCE = 90
# A step that marks its field with a new kind, and gives the process that it ran in.
PLUGIN = """
import os
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import Kind
from pipeline_cli.steps.array_step import ArrayStep

class Process(Kind):
    name = __name__

class Where(ArrayStep):
    name = __name__

    def field_after(self, field):
        return Field("int64", kind=Process())

    def apply(self, value):
        return os.getpid()

STEPS, KINDS = [Where], [Process]
"""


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


def assert_same_as_local(address, *specs):
    """For two epochs. They run side by side, since each epoch first waits for a worker's heartbeat."""

    def two_epochs(dataset):
        return [rows(dataset), rows(dataset)]

    overrides = [f"runtime.service={address}", "runtime.service_timeout=60"]
    expected = [two_epochs(pipeline_cli.load(spec).dataset()) for spec in specs]
    remote = [pipeline_cli.load(spec, overrides=overrides).dataset() for spec in specs]
    with ThreadPoolExecutor(4) as threads:
        for spec, found, wanted in zip(specs, threads.map(two_epochs, remote), expected, strict=True):
            np.testing.assert_equal(found, wanted, err_msg=spec.read_text())


@pytest.mark.slow
def test_two_workers(project, monkeypatch):
    """The checks share their workers, each of which takes seconds to start."""
    with running() as (cluster, address):
        workers = cluster.workers(address, 2)
        check_workers_give_what_a_local_run_gives(project, monkeypatch, address)
        check_a_killed_worker_gives_a_whole_epoch_or_an_error_in_time(project, address, *workers)


def test_servers_that_the_command_starts(project, monkeypatch, caplog):
    monkeypatch.setenv("PYTHONPATH", install_plugin(project, "everywhere"), os.pathsep)
    with running(by_command=True) as (cluster, address):
        project.spec(inline(x=[1]), file="waits.yaml", runtime={"service": address, "service_timeout": 1})
        assert "no worker" in project.refusal("run", "waits.yaml")
        [worker], dispatcher = cluster.workers(address, 1), cluster.processes[0]
        check_workers_read_every_format_keep_a_store_and_leave_what_they_cannot_do(
            project, monkeypatch, caplog, address, worker
        )
        check_workers_run_the_plugins_that_they_have(project, monkeypatch, address, worker)
        worker.send_signal(signal.SIGINT)
        dispatcher.terminate()
        assert (worker.wait(PATIENCE), dispatcher.wait(PATIENCE)) == (130, 0)
        assert worker.stderr.readline().startswith("Storing 'pipe' after decode + resize")
        assert worker.stderr.read() == dispatcher.stderr.read() == ""
        assert "no dispatcher" in project.refusal("run", "waits.yaml")


def check_workers_give_what_a_local_run_gives(project, monkeypatch, address):
    files = (f"{number}.yaml" for number in itertools.count())

    def spec(*plan, **rest):
        return project.spec(*plan, file=next(files), **rest)

    code = "import tensorflow as tf\ndef noisy(record, seed):\n    return {'z': tf.random.stateless_normal([], seed)}\n"
    project.write("steps.py", code)
    table = {"filter": "year > 2007"}, {"categorize": "sex"}, {"map": {"function": "steps:noisy", "random": True}}
    boxes, masks = ({"type": "coco", "path": f"{BOARDS}/coco.json"}, {**MASKED, "path": f"{BOARDS}/images"})
    padded = "decode", MASK, {"resize": {"size": 16, "fit": "pad"}}, {"batch": 40}, "cutmix"
    mixed = {"balance": "label"}, "decode", {"resize": 8}, {"batch": 90}, "mixup"
    window = {"size": 5, "fields": ["sold", "shop"], "target": "sold", "group": "shop", "order_by": "day"}
    project.photos(40)
    project.write("photos/a/bad.png", "junk")
    assert_same_as_local(
        address,
        spec(SHAPES, "decode", {"random_resized_crop": 8}, "random_color", "rescale", "shuffle", {"batch": 50}),
        spec(PENGUINS, *table, {"shuffle": 20}, {"repeat": 2}, {"batch": 7}),
        spec(boxes, "decode", {"random_crop": 30}, "rand_augment", {"batch": 40}),
        spec(masks, *padded, train={"target": "mask", "ignore_class": 9}),
        spec(SHAPES, *mixed, train={"target": "label"}),
        spec(SALES, {"normalize": "sold"}, {"window": window}, "shuffle", {"batch": 99}),
        spec(REVIEWS, {"tokenize": {"pad": False}}, {"batch": {"size": 50, "by_length": "tokens"}}),
        spec(PHOTOS, "decode", {"filter": "height(image) > 12"}, on_error="skip"),
        *ROOT.glob("tests/modalities/*/on_service.yaml"),
    )
    assert "bad.png" in project.refusal("run", spec(PHOTOS, "decode", runtime={"service": address}))

    with monkeypatch.context() as patch:
        patch.setattr(recipes, "LARGEST_EMBEDDED", 40)
        records = {"type": "tfrecord", "path": str(ROOT / "sample_data/records/shapes.tfrecord")}
        uneven = inline(ids=[[1], [2, 3]] * 9, word=["", "ab"] * 9, box=[[1.5, 2]] * 18)
        assert_same_as_local(address, spec(records, {"decode": {"field": "png"}}, {"batch": 9}), spec(uneven))
        patch.setattr(client, "_MOST_KEYS_AT_ONCE", 64)
        assert_same_as_local(address, spec(SHAPES, {"decode": {"fast": True}}, {"resize": 4}, "repeat", {"take": 70}))
    project.spec(PENGUINS, train={"target": "species", "epochs": 2})
    local = project.json("run", "--output", "local")
    remote = project.json("run", "--output", "remote", "--set", f"runtime.service={address}")
    assert remote["history"][-1]["loss"] == local["history"][-1]["loss"]


def check_a_killed_worker_gives_a_whole_epoch_or_an_error_in_time(project, address, first, last):
    light = {"map": {"fields": {"light": "mean(image)"}}}
    steps = "shuffle", "decode", {"resize": 400}, light, {"drop": "image"}, {"batch": 8}
    expected = rows(project.load(SHAPES, *steps).dataset())

    def killing(worker, timeout):
        pipeline = project.load(SHAPES, *steps, runtime={"service": address, "service_timeout": timeout})
        batches = pipeline.dataset(epoch=0).as_numpy_iterator()
        head = next(batches)
        worker.kill()
        return [head, *batches]

    np.testing.assert_equal(killing(first, PATIENCE), expected)
    start = time.monotonic()
    with pytest.raises(tf.errors.OpError, match="worker"):
        killing(last, 8)
    assert time.monotonic() - start < PATIENCE


def check_workers_read_every_format_keep_a_store_and_leave_what_they_cannot_do(
    project, monkeypatch, caplog, address, worker
):
    for number, suffix in enumerate(["webp", "tiff", "gif", "jpg"]):
        project.image(f"photos/a/{number}.{suffix}")
    code = "import os\ndef where(path):\n    return os.getpid()\n"
    project.write("steps.py", code)
    where = {"function": "steps:where", "numpy": True, "inputs": "path", "outputs": {"process": "int64"}}
    expected = list(project.load(PHOTOS, "decode", {"resize": 5}, runtime={"store": False}).loader())
    runtime = {"service": address}
    with monkeypatch.context() as patch:
        patch.setattr(formats, "bytes_of", None)
        np.testing.assert_equal(list(project.load(PHOTOS, "decode", {"resize": 5}, runtime=runtime).loader()), expected)
    assert [entry["holds"] for entry in project.json("cache")["entries"]] == ["'pipe' after decode + resize"]
    assert project.columns(PHOTOS, {"map": where}, runtime=runtime)["process"] == [worker.pid] * 4

    (project.root / "steps.py").unlink()
    monkeypatch.syspath_prepend(project.write("only here/steps.py", code).parent)
    monkeypatch.delitem(sys.modules, "steps", raising=False)
    assert project.columns(PHOTOS, {"map": where}, runtime=runtime)["process"] == [os.getpid()] * 4
    assert "a worker lacks its code" in caplog.text

    monkeypatch.setattr(client, "TOKEN", "another_release")
    assert_same_as_local(address, project.spec(PHOTOS, "decode"))
    assert "Running the steps here" in caplog.text


def install_plugin(project, name):
    """Returns the folder to put on Python's path."""
    project.write(f"{name}/{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    project.write(f"{name}/{name}-1.0.dist-info/entry_points.txt", f"[pipeline_cli.plugins]\n{name} = {name}\n")
    return str(project.write(f"{name}/{name}.py", PLUGIN).parent)


def check_workers_run_the_plugins_that_they_have(project, monkeypatch, address, worker):
    monkeypatch.setenv("PYTHONPATH", install_plugin(project, "trainer_only"), os.pathsep)
    project.spec(inline(a=[0], b=[0]), {"everywhere": "a"}, {"trainer_only": "b"}, runtime={"service": address})
    code = "import os, pipeline_cli; [it] = pipeline_cli.load().loader(); print(it['a'], it['b'] == os.getpid())"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout.split() == [str(worker.pid), "True"], done.stderr
    assert done.stderr == "Running 'trainer_only [b]' here: a worker lacks its code, or has another version.\n"
