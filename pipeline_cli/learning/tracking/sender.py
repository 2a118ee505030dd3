"""The program that talks to MLflow. It reads calls of `Sender`'s methods as lines of JSON, and replies in the same way.

It is a process of its own, and imports nothing of pipe. So MLflow's waits, prints and settings never touch the training
process, and when that is killed, this one is left to mark the run.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import queue
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# The tag by which a resumed run finds its MLflow run again.
_KEY_TAG = "pipe.key"
# Between attempts to reach a tracker that is down.
_RETRY_SECONDS = 5
# How long it may go on after training has ended. That is enough for a model of a gigabyte on a slow line.
MOST_MINUTES_AFTER = 10
_STANDARD_OUTPUT = 1


class Sender:
    """A run goes by pipe's key for it. Each method may be called again after a failure."""

    def __init__(self) -> None:
        import mlflow

        self._mlflow, self._client = mlflow, mlflow.MlflowClient()
        self._runs: dict[str, Any] = {}
        # By key, the epochs that MLflow has.
        self._epochs: dict[str, set[int]] = {}
        # The keys of the runs that this process has yet to end.
        self._running = set[str]()

    def open(self, key: str, name: str, params: Mapping[str, str], within: str | None, is_lent: bool = False) -> None:
        """`within` is the key of its parent, or else the id of the user's own run, which they end if it is lent."""
        from mlflow.entities import Param, RunTag

        client, run = self._client, self._found_or_new(key, name, within)
        run_id, known = run.info.run_id, run.data.params
        if not (is_lent and run_id == within):
            self._running.add(key)
            if run.info.status != "RUNNING":
                client.update_run(run_id, status="RUNNING")
        # MLflow lets no parameter change, as `train.epochs` may when a run is resumed.
        changed = {name: value for name, value in params.items() if known.get(name, value) != value}
        client.log_batch(
            run_id,
            params=[Param(name, value) for name, value in params.items() if name not in known],
            tags=[RunTag(name, value) for name, value in {**changed, _KEY_TAG: key}.items()],
        )
        self._epochs[key] = {metric.step for metric in client.get_metric_history(run_id, "loss")}
        self._runs[key] = run
        _reply(run=f"experiments/{run.info.experiment_id}/runs/{run_id}")

    def _found_or_new(self, key: str, name: str, within: str | None) -> Any:
        tags, query = {_KEY_TAG: key}, f"tags.`{_KEY_TAG}` = '{key}'"
        if within is None:
            # These take the experiment, and the tags of the user and the commit, as any program of MLflow's does.
            found = self._mlflow.search_runs(filter_string=query, output_format="list")
            return found[-1] if found else self._mlflow.start_run(run_name=name, tags=tags)
        parent = self._runs.get(within) or self._client.get_run(within)
        # The user's run takes the first model that is trained in it, and any others become its children.
        if within not in self._runs and parent.data.tags.get(_KEY_TAG, key) == key:
            return parent
        experiment, tags["mlflow.parentRunId"] = parent.info.experiment_id, parent.info.run_id
        found = self._client.search_runs([experiment], query)
        return found[-1] if found else self._client.create_run(experiment, tags=tags, run_name=name)

    def epochs(self, key: str, entries: Sequence[tuple[int, int, Mapping[str, float]]]) -> None:
        """Each is an epoch's number, its moment and its figures. An epoch is logged only once."""
        new = {entry[0]: entry for entry in reversed(entries) if entry[0] not in self._epochs[key]}
        self._log_metrics(key, [new[epoch] for epoch in sorted(new)])
        self._epochs[key].update(new)

    def scores(self, key: str, scores: Mapping[str, float], moment: int) -> None:
        """At the last epoch's step, so that those of a run which has trained further replace them."""
        self._log_metrics(key, [(max(self._epochs[key], default=0), moment, scores)])

    def _log_metrics(self, key: str, entries: Sequence[tuple[int, int, Mapping[str, float]]]) -> None:
        from mlflow.entities import Metric

        metrics = [Metric(name, value, moment, step) for step, moment, it in entries for name, value in it.items()]
        self._client.log_batch(self._runs[key].info.run_id, metrics)

    def tags(self, key: str, tags: Mapping[str, str]) -> None:
        for name, value in tags.items():
            self._client.set_tag(self._runs[key].info.run_id, name, value)

    def files(self, key: str, folder: str) -> None:
        self._client.log_artifacts(self._runs[key].info.run_id, folder, "run")

    def end(self, keys: Sequence[str] | None, status: str) -> None:
        """With no keys, all that still run."""
        for key in self._running & {*(keys or self._running)}:
            self._client.set_terminated(self._runs[key].info.run_id, status)
            self._running.remove(key)


def _reply(**facts: str) -> None:
    """Training may be over, and then nobody reads it."""
    with contextlib.suppress(OSError):
        os.write(_STANDARD_OUTPUT, json.dumps(facts).encode() + b"\n")


def _cause(error: BaseException) -> str:
    """The error at the root of it, since those around that are long and quote the address."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _may_pass(error: Exception) -> bool:
    """Whether the tracker is down, as opposed to refusing. MLflow gives a lost connection the status 500."""
    status = getattr(error, "get_http_status_code", None)
    return status() >= 500 or status() == 429 if status else isinstance(error, OSError)


def _with_epochs_joined(calls: queue.SimpleQueue[dict[str, Any] | None]) -> Iterator[dict[str, Any] | None]:
    """Epochs that have piled up go in one request, so a distant tracker keeps up with a quick model."""
    while True:
        waiting = [calls.get(), *(calls.get() for _ in range(calls.qsize()))]
        for key, alike in itertools.groupby(waiting, lambda call: call and call["method"] == "epochs" and call["key"]):
            if key:
                yield {
                    "method": "epochs",
                    "key": key,
                    "entries": [it for call in alike if call for it in call["entries"]],
                }
            else:
                yield from alike


def _send_all(calls: queue.SimpleQueue[dict[str, Any] | None], has_ended: threading.Event) -> None:
    """Keeps trying for as long as training goes on, so a tracker that comes back misses nothing."""
    sender = Sender()
    for call in _with_epochs_joined(calls):
        if call is None:
            return
        method = getattr(sender, call.pop("method"))
        while True:
            is_last_try = has_ended.is_set()
            try:
                method(**call)
                break
            except Exception as error:
                if not _may_pass(error):
                    _reply(failure=_cause(error))
                    break
                if is_last_try:
                    raise
                _reply(delay=_cause(error))
                has_ended.wait(_RETRY_SECONDS)


def _main(scratch: str) -> None:
    """`scratch` holds the files to send, and is this process's to remove."""
    calls, has_ended = queue.SimpleQueue[dict[str, Any] | None](), threading.Event()

    def leave() -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        # This skips MLflow's own handler, which would mark the run as finished.
        os._exit(0)

    def read() -> None:
        # The training process ends its calls with an empty line, unless it is killed.
        while (line := sys.stdin.readline()).endswith("}\n"):
            calls.put(json.loads(line))
        calls.put({"method": "end", "keys": None, "status": "KILLED"})
        calls.put(None)
        has_ended.set()
        time.sleep(60 * MOST_MINUTES_AFTER)
        leave()

    threading.Thread(target=read, daemon=True).start()
    try:
        _send_all(calls, has_ended)
    except Exception as error:
        _reply(failure=_cause(error))
    leave()


if __name__ == "__main__":
    # MLflow prints links, with any password in them. Those go to standard error, which leads nowhere.
    sys.stdout = sys.stderr
    # MLflow takes the first argument for the run's source, and looks for a commit there.
    sys.argv = sys.argv[1:]
    _main(sys.argv[1])
