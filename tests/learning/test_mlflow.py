"""`train.mlflow`, through MLflow's own client on a local store, and at ports that refuse or never answer."""

import json
import shutil
import socket
import sys
from pathlib import Path

import pytest
from harness import HOLD_OUT, PENGUINS

import pipeline_cli
from pipeline_cli.learning.tracking import connection, contents, tracker
from pipeline_cli.tools.displays.terminal import Epochs

TRAIN = {"target": "species", "features": "island", "model": "linear", "epochs": 2, "mlflow": True}
SECRET = "open-sesame-1234"


@pytest.fixture(autouse=True)
def senders(project, monkeypatch):
    """Gives a function that waits for every sender that has been started."""
    for name in ("TRACKING_URI", "RUN_ID", "EXPERIMENT_ID", "EXPERIMENT_NAME"):
        # Setting it first has the variable restored, also if MLflow sets it.
        monkeypatch.setenv(f"MLFLOW_{name}", "")
        monkeypatch.delenv(f"MLFLOW_{name}")
    started = []
    monkeypatch.setattr(tracker, "Connection", lambda path: started.append(connection.Connection(path)) or started[-1])
    monkeypatch.setattr(connection, "_PATIENCE_SECONDS", 120)

    def wait():
        for it in started:
            it._listener.join(120)
            assert it._process.returncode == 0 and not it.scratch.exists()

    yield wait
    wait()


@pytest.fixture
def mlflow(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (project.root.parent / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "birds")
    import mlflow

    return mlflow


def runs_of(mlflow):
    found = mlflow.search_runs(output_format="list")
    assert len({run.info.run_name for run in found}) == len(found)
    return {run.info.run_name: run for run in found}


def test_a_stopped_run_goes_on_as_the_same_run_and_sends_no_secret(project, mlflow, monkeypatch, senders):
    monkeypatch.setenv("API_KEY", SECRET)
    monkeypatch.setenv("DATA", "private-folder")
    project.write("private-folder/t.csv", Path(PENGUINS["path"]).read_bytes())
    project.write("own.py", "def length(value, key):\n    return float(len(value))\n")
    step = "{function: 'own:length', numpy: true, inputs: island, outputs: {n: float32}, args: {key: '${API_KEY}'}}"
    rest = f"split: {json.dumps(HOLD_OUT)}\ntrain: {json.dumps(TRAIN)}"
    project.write("pipe.yaml", f"source: {{type: csv, path: '${{DATA}}/t.csv'}}\ntransforms: [map: {step}]\n{rest}")

    def interrupt(self, entry):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Epochs, "finished_epoch", interrupt)
        project.pipe("run", "--output", "first", status=130)
    senders()
    [stopped] = runs_of(mlflow).values()
    assert (stopped.info.status, stopped.data.params["train.epochs"]) == ("KILLED", "2")

    # The second epoch is trained with the option off, and is sent later.
    project.pipe("run", "--output", "first", "--resume", "--set", "train.mlflow=false")
    assert "mlflow" not in (project.root / "first/pipe.lock").read_text()
    metrics = project.json("run", "--output", "first", "--resume", "--set", "train.epochs=3", "--folds", 2)
    runs, client = runs_of(mlflow), mlflow.MlflowClient()
    run = runs.pop("first")
    assert (run.info.run_id, run.info.status) == (stopped.info.run_id, "FINISHED")
    assert (run.data.tags["train.epochs"], run.data.params["transforms.map.args.key"]) == ("3", "${API_KEY}")
    logged = sorted((it.step, it.value) for it in client.get_metric_history(run.info.run_id, "val_loss"))
    assert logged == [(entry["epoch"], entry["val_loss"]) for entry in metrics["history"]]
    assert run.data.metrics["validation/accuracy"] == metrics["validation"]["accuracy"]
    assert sorted(runs) == ["fold 1/2", "fold 2/2"]
    for name, scores in zip(sorted(runs), metrics["folds"], strict=True):
        fold = runs[name]
        assert (fold.data.tags["mlflow.parentRunId"], fold.info.status) == (run.info.run_id, "FINISHED")
        assert fold.data.metrics["validation/loss"] == scores["loss"] and "val_loss" in fold.data.metrics

    sent = Path(client.download_artifacts(run.info.run_id, "run", project.root))
    names = ["fitted.json", "history.csv", "metrics.json", "model.keras", "run.json", "spec.yaml"]
    assert sorted(path.name for path in sent.iterdir()) == names
    everything = b"".join(path.read_bytes() for path in (project.root.parent / "mlruns").rglob("*") if path.is_file())
    assert not any(word.encode() in everything for word in (SECRET, "private-folder", '"variables"'))
    shutil.copytree("first/code", sent / "code")
    record = {"island": "Dream"}
    assert pipeline_cli.load_run(sent).predict(record).equals(pipeline_cli.load_run("first").predict(record))


def test_a_search_logs_its_trials_into_the_programs_open_run(project, mlflow):
    space = {"train.optimizer.learning_rate": [0.1, 1e38]}
    project.spec(PENGUINS, split=HOLD_OUT, train=TRAIN, tune={"trials": 2, "space": space})
    with mlflow.start_run(run_name="mine"):
        result = project.json("tune", "--output", "search")
        runs = runs_of(mlflow)
    search = runs.pop("mine")
    assert (search.info.status, search.data.tags["best.train.optimizer.learning_rate"]) == ("RUNNING", "0.1")
    assert search.data.metrics["validation/loss"] == result["best"]["validation"]["loss"]
    found = {run.data.params["train.optimizer.learning_rate"]: run.info.status for run in runs.values()}
    assert found == {"0.1": "FINISHED", "1e+38": "FAILED"}
    assert {run.data.tags["mlflow.parentRunId"] for run in runs.values()} == {search.info.run_id}


@pytest.mark.parametrize("hangs", [False, True])
def test_a_tracker_that_is_down_costs_one_warning(project, monkeypatch, hangs):
    project.spec(PENGUINS, train=TRAIN | {"epochs": 1})
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if hangs:
            port.listen()
            monkeypatch.setattr(connection, "_PATIENCE_SECONDS", 0.1)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{SECRET}@127.0.0.1:{port.getsockname()[1]}")
        result = project.pipe("run", "--output", "run", "--format", "json")
        if hangs:
            # The run is over while the first request still waits. The sender ends once the port is gone.
            port.settimeout(120)
            port.accept()[0].close()
    [warning] = [line for line in result.stderr.splitlines() if "MLflow" in line]
    assert ("in the background" if hangs else "Connection refused") in warning and SECRET not in result.output
    assert len(json.loads(result.stdout)["history"]) == 1


def test_what_is_missing_is_said_before_training(project, monkeypatch):
    project.spec(PENGUINS, train=TRAIN)
    assert "MLFLOW_TRACKING_URI is not set" in project.refusal("run", "--output", "run")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert "[mlflow]" in project.refusal("run", "--output", "run")
    assert not (project.root / "run").exists()


def test_inline_records_signatures_and_odd_names_are_not_sent_as_they_are():
    parts = [{"type": "inline", "fields": {"x": [1]}}, {"type": "csv", "path": f"https://example.org/t?sig={SECRET}"}]
    inline, signed = contents._shareable(parts, in_source=True)
    assert inline == {"type": "inline"} and signed["path"].startswith("https://example.org/t?***")
    assert contents.as_metrics({"test": {"../mass (g)/mae": 1, "gap": None}}) == {"test/_/mass _g_/mae": 1}
