import contextlib
import json
import os
import queue
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import HOLD_OUT, PENGUINS, PIPE, inline, weights
from servers import free_port

import pipeline_cli
from pipeline_cli import PipeError
from pipeline_cli.adapters.tensorflow.cluster.connections import connect
from pipeline_cli.adapters.tensorflow.cluster.layout import Layout, find_layout
from pipeline_cli.adapters.tensorflow.cluster.team import Team, joined
from pipeline_cli.adapters.tensorflow.devices import place
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.engine.loader.ranks import SHARE, Rank
from pipeline_cli.learning.learners.keras.feed import Feed
from pipeline_cli.learning.learners.keras.fitting.trainer import Trainer
from pipeline_cli.learning.runs.provenance import fingerprint_data
from pipeline_cli.learning.training.agreement import check_agreement
from pipeline_cli.learning.training_data import TrainingData

TRAIN = {"target": "species", "model": {"type": "mlp", "units": 8, "dropout": 0}}
MANY = {"strategy": "multi_worker"}


@pytest.fixture(autouse=True)
def trusted_network(monkeypatch):
    monkeypatch.setenv("PIPE_TRUSTED_NETWORK", "1")


def addresses(count):
    return tuple(f"127.0.0.1:{free_port()}" for _ in range(count))


def config(index, kind="worker", **cluster):
    return json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})


def together(*calls):
    """What each returns, or the message that it raises."""

    def outcome(call):
        try:
            return call()
        except PipeError as error:
            return error.diagnostics[0].message

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(outcome, calls))


@contextlib.contextmanager
def machines(project, count, *flags):
    """Each has a folder of its own, as on a disk of its own."""
    cluster, processes = addresses(count), []
    try:
        for rank in range(count):
            (folder := project.root / f"machine{rank}").mkdir(exist_ok=True)
            command = [*PIPE, "run", "../pipe.yaml", "--set", "runtime.strategy=multi_worker", "--format", "json"]
            environment = os.environ | {"TF_CONFIG": config(rank, worker=cluster)}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            processes.append(subprocess.Popen([*command, *flags], cwd=folder, env=environment, **pipes))
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@pytest.mark.slow
def test_three_machines_lose_one_and_two_finish_with_the_weights_of_one(project, bucket):
    # The last batch of train has 2 records, so the third machine has none of it.
    options = {"epochs": 12, "metrics": ["f1"], "class_weight": "balanced", "checkpoint_every": 3}
    options["optimizer"] = {"name": "sgd", "learning_rate": 0.1, "momentum": 0.9, "clipnorm": 0.2}
    project.spec(PENGUINS, "shuffle", {"batch": 64}, split=HOLD_OUT, train=TRAIN | options)
    one, run = project.json("run", "--output", "one"), f"{bucket.root}/run"
    with machines(project, 3, "--output", run) as (chief, second, third):
        assert any(line.lstrip().startswith("2/12") for line in third.stderr), chief.stderr.read()
        third.kill()
        for process in (chief, second):
            assert process.wait(60) == 1 and "worker 2 (127.0.0.1:" in process.stderr.read()
    with machines(project, 2, "--output", run, "--resume") as processes:
        (many, told), (same, _) = (process.communicate(timeout=120) for process in processes)
    assert [process.returncode for process in processes] == [0, 0] and "Resuming" in told, told
    assert json.loads(many) == json.loads(same) and not list(project.root.glob("machine*/*"))
    for expected, found in zip(one["history"], json.loads(many)["history"], strict=True):
        timing = {key: found[key] for key in ("seconds", "input_wait_seconds")}
        assert found == pytest.approx(expected | timing, abs=1e-5)
    project.write("many/model.keras", bucket.get("run/model.keras"))
    for expected, found in zip(weights("one"), weights("many"), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_machines_that_skip_other_records_stop(project):
    code = "import os\ndef read(x):\n    assert x != 3 or os.getcwd().endswith('0')\n    return x\n"
    project.write("steps.py", code)
    step = {"map": {"function": "steps:read", "numpy": True, "inputs": ["x"], "outputs": {"z": "float32"}}}
    source = inline(x=list(range(30)), y=["a", "b"] * 15)
    project.spec(source, step, {"batch": 4}, on_error="skip", train={"target": "y", "features": ["z"]})
    with machines(project, 2) as processes:
        assert all("has left out other records" in it.communicate(timeout=120)[1] for it in processes)


def test_each_machine_reads_only_its_part(project, opened):
    spec = project.spec(
        project.photos(7, (4, 4)), "decode", {"batch": 6}, train={"target": "label"}, runtime={"store": False}
    )
    engine = pipeline_cli.load(spec)._engine
    trainer, parts = Trainer(TrainingData.of(engine), place(engine.planner.spec.document.runtime)), []
    for number in range(2):
        opened.clear()
        feed = Feed(engine, trainer.plans["train"], trainer.examples.for_model, trainer.placement, rank=Rank(number, 2))
        parts.append([targets[SHARE].numpy().tolist() for _, targets, _ in feed.one_pass()])
        assert len(opened) == 4
    sixths = pytest.approx([1 / 6] * 3)
    assert parts == [[sixths, [1]], [sixths, [0]]]


def test_a_machine_that_never_comes_is_named_on_all_the_others():
    cluster = addresses(3)
    found = together(*(lambda rank=rank: connect(Layout(cluster, rank), 1) for rank in (0, 1)))
    assert found == [f"worker 2 ({cluster[2]}) did not come within 1 s"] * 2
    [alone] = together(lambda: connect(Layout(cluster, 1), 0.3))
    assert alone.startswith(f"worker 0 ({cluster[0]}) did not come")


def test_other_lists_of_machines_and_a_taken_port_are_refused():
    cluster = addresses(3)
    found = together(lambda: connect(Layout(cluster, 0), 5), lambda: connect(Layout(cluster[:2], 1), 5))
    assert all("another list of machines" in it for it in found)
    with socket.create_server(Layout(cluster, 1).endpoint(1)):
        assert "cannot listen" in together(lambda: connect(Layout(cluster, 1), 5))[0]


def test_a_silent_machine_is_named_and_a_slow_one_is_not():
    cluster, stops = addresses(3), queue.Queue()
    lines = together(*(lambda rank=rank: connect(Layout(cluster, rank), 2) for rank in range(3)))
    teams = [Team(Layout(cluster, rank), lines[rank], 2, stops.put) for rank in (0, 1)]
    for _ in range(5):
        lines[2][0].send()
        time.sleep(0.5)
    assert stops.empty()
    assert [stops.get(timeout=30).diagnostics[0].message for _ in teams] == [
        f"worker 2 ({cluster[2]}) has been silent for 2 s"
    ] * 2


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [(["seed=3"], "seed is 3, not 0"), (["source.path=b/t.csv"], "t.csv"), (["source.path=copy/t.csv"], None)],
)
def test_machines_need_one_spec_and_one_data_set_wherever_it_lies(project, monkeypatch, overrides, cause):
    for folder, last in (("a", 4), ("copy", 4), ("b", 5)):
        project.write(f"{folder}/t.csv", f"x,y\n1,a\n{last},b\n")
    spec, cluster = project.spec({"type": "csv", "path": "a/t.csv"}, train={"target": "y"}), addresses(2)
    planners = [pipeline_cli.load(spec, overrides=it)._planner for it in ([], overrides)]
    data, stops = [fingerprint_data(it, FileHashes(it.store)) for it in planners], queue.Queue()

    def agree(rank):
        def stop(error):
            stops.put(error)
            team._inboxes[0].put(None)
            monkeypatch.setattr(team, "finish", lambda: None)

        with joined(Layout(cluster, rank), 10, stop) as team:
            check_agreement(team, planners[rank], data[rank], 1)

    chiefs = together(lambda: agree(0), lambda: agree(1))[0]
    if cause:
        assert chiefs.startswith("worker 1") and cause in chiefs and cause in str(stops.get(timeout=10))
    else:
        assert chiefs is None and stops.empty()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "none is described"),
        ("{", "Invalid JSON"),
        (config(2, worker=["a:1", "b:1"]), "worker 2, which its cluster does not list"),
        (config(0, worker=["a", "b:1"]), "'a' should be HOST:PORT"),
        (config(0, worker=["a:1", "a:1"]), "a:1 twice"),
        (config(0, worker=["a:1"], ps=["b:1"]), "cluster.ps"),
    ],
)
def test_a_cluster_that_is_ill_described_is_refused(project, monkeypatch, text, cause):
    monkeypatch.setenv("TF_CONFIG", text)
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    assert cause in project.refusal("run", project.spec(PENGUINS, train=TRAIN, runtime=MANY))


def test_a_cluster_of_one_trains_alone_and_makes_no_folds(project, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config(0, worker=["127.0.0.1:1"]))
    project.spec(PENGUINS, train=TRAIN | {"epochs": 1}, runtime=MANY)
    assert "one machine" in project.refusal("run", "--folds", 2)
    assert "on CPU:0\n" in project.pipe("run").stderr


def test_a_chief_of_its_own_comes_first(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config(1, worker=["b:1", "[::1]:2"], chief=["a:1"]))
    layout = find_layout()
    assert (layout.rank, layout.endpoint(2), layout.name(2)) == (2, ("::1", 2), "worker 1 ([::1]:2)")
    assert layout.name(0) == "the chief (a:1)"


@pytest.mark.parametrize("setting", ["", "0", "false"])
@pytest.mark.parametrize("command", [["run"], ["service", "dispatcher", "--port", 0], ["service", "worker"]], ids=str)
def test_no_socket_is_made_unless_the_network_is_trusted(project, monkeypatch, command, setting):
    monkeypatch.setenv("PIPE_TRUSTED_NETWORK", setting)
    monkeypatch.setenv("TF_CONFIG", config(0, worker=addresses(2)))
    project.spec(PENGUINS, train=TRAIN, runtime=MANY)
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("a socket was made"))
    said = " ".join(project.refusal(*command).split())
    assert "PIPE_TRUSTED_NETWORK=1" in said and "can run code" in said


def slurm_layout(monkeypatch, nodes, tasks, **others):
    variables = {"STEP_NODELIST": nodes, "STEP_TASKS_PER_NODE": tasks, "PROCID": 0, "JOB_ID": 1} | others
    monkeypatch.setattr(os, "environ", {f"SLURM_{name}": str(value) for name, value in variables.items()})
    try:
        return find_layout()
    finally:
        monkeypatch.undo()


@pytest.mark.parametrize(
    ("nodes", "hosts"),
    [
        ("zeta,alpha", "zeta alpha"),
        ("n[7,2-3],b1", "n7 n2 n3 b1"),
        ("gpu[08-10],cpu[9-10]", "gpu08 gpu09 gpu10 cpu9 cpu10"),
        ("n[001,9-10,0099-0100]", "n001 n9 n10 n0099 n0100"),
        ("r[1-2]n[01-02]-ib.lan", "r1n01-ib.lan r1n02-ib.lan r2n01-ib.lan r2n02-ib.lan"),
    ],
)
def test_slurm_nodes_keep_the_order_of_their_list(monkeypatch, nodes, hosts):
    layout = slurm_layout(monkeypatch, nodes, f"1(x{len(hosts.split())})", JOB_NODELIST=f"other,{nodes}")
    assert layout.addresses == tuple(f"{host}:15016" for host in hosts.split())


def test_slurm_gives_each_task_a_port_on_its_own_node(monkeypatch):
    expected = ("c:15016", "c:15017", "a:15016", "a:15017", "b:15016")
    assert slurm_layout(monkeypatch, "c,a,b", "2(x2),1", PROCID=2) == Layout(expected, 2)
    assert slurm_layout(monkeypatch, "c,a,b", "", TASKS_PER_NODE="2,2,1") == Layout(expected, 0)
    # Dealt round the nodes, task 3 is the second on the first node.
    assert slurm_layout(monkeypatch, "c,a,b", "2(x2),1", PROCID=3, NODEID=0, LOCALID=1) == Layout(expected, 1)


@pytest.mark.parametrize(
    ("nodes", "tasks", "others", "cause"),
    [
        ("n[1-", "1", {}, "not a list of hosts"),
        ("n[3-1]", "1", {}, "not a range"),
        ("n[1-99999999999]", "1", {}, "more than"),
        ("n[1-2],n1", "1(x3)", {}, "n1 twice"),
        ("n[1-2]", "1(x3)", {}, "2 nodes, but counts of tasks for 3"),
        ("n[1-2]", "two", {}, "not a list of tasks"),
        ("n[1-2]", "1,1", {"PROCID": 2}, "only 2"),
        ("n[1-2]", "1,1", {"STEP_NUM_TASKS": 3}, "has 3 tasks"),
    ],
)
def test_slurm_variables_that_do_not_fit_are_refused(monkeypatch, nodes, tasks, others, cause):
    with pytest.raises(PipeError, match=cause):
        slurm_layout(monkeypatch, nodes, tasks, **others)
