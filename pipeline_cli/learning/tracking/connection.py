"""Starts the process that talks to MLflow, passes it calls without ever waiting, and tells the user how it fared."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.database_urls import passwords_in
from pipeline_cli.core.diagnostics import SpecError, notices
from pipeline_cli.core.redaction import redacted
from pipeline_cli.core.wording import install_hint
from pipeline_cli.learning.tracking import sender

# How long the end of a run waits for the tracker.
_PATIENCE_SECONDS = 5
# Characters of an error's text, which may be a whole page from a proxy.
_LONGEST_CAUSE = 300
# The user's own variables override these. The sender retries by itself, where MLflow's seven retries take minutes.
_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
_FORCED = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ENABLE_ASYNC_LOGGING": "false"}


def require_mlflow(spec: Spec) -> None:
    """Raises PipeError if the spec asks for MLflow, and the client or the tracker's address is missing."""
    if not (spec.document.train and spec.document.train.mlflow):
        return
    at = "train", "mlflow"
    if importlib.util.find_spec("mlflow") is None:
        raise spec.refusal(SpecError("missing-library", "MLflow is not installed", install_hint("mlflow"), at))
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        hint = "Set it to the tracker's address, such as http://localhost:5000, or add --set train.mlflow=false."
        raise spec.refusal(SpecError("unset-variable", "the variable MLFLOW_TRACKING_URI is not set", hint, at))


class Connection:
    """One sender, from its start to `close`. Nothing here raises an error for what the tracker does."""

    def __init__(self, source: str) -> None:
        """`source` is the path that MLflow shows as the run's origin."""
        self._uri = os.environ["MLFLOW_TRACKING_URI"]
        # Without its login, or any query.
        self._shown = re.sub(r"(?<=://).*@|\?.*", "", self._uri).rstrip("/")
        # For the files to send. The sender removes it.
        self.scratch = Path(tempfile.mkdtemp(prefix="pipe-mlflow-"))
        # The first `run` that was opened, and the first `delay` and `failure`.
        self._replies: dict[str, str] = {}
        self._has_warned = False
        variables = {**_DEFAULTS, **os.environ, **_FORCED, "MLFLOW_RUN_ID": ""}
        if variables.get("MLFLOW_EXPERIMENT_ID"):
            # `mlflow.set_experiment` sets the id, and leaves any name.
            variables.pop("MLFLOW_EXPERIMENT_NAME", None)
        self._process = subprocess.Popen(
            [sys.executable, "-P", sender.__file__, source, self.scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=variables,
            text=True,
            # Ctrl-C must not reach it, since it has yet to mark the run as stopped.
            start_new_session=True,
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as replies:
            for line in replies:
                # A program that MLflow starts may print here too.
                with contextlib.suppress(ValueError, TypeError):
                    self._replies = json.loads(line) | self._replies
        if status := self._process.wait():
            self._replies.setdefault("failure", f"its client ended with status {status}")

    def call(self, method: str, **arguments: Any) -> None:
        """One of `Sender`'s methods."""
        self._write(json.dumps({"method": method, **arguments}))
        if cause := self._replies.get("failure") or self._replies.get("delay"):
            self.warn(cause)

    def _write(self, line: str) -> None:
        # If the sender has gone, the listener knows why.
        with contextlib.suppress(OSError):
            print(line, file=self._process.stdin, flush=True)

    def close(self, *, waits: bool) -> None:
        """With `waits`, it gives the sender a few seconds, and then says what has come of it all."""
        self._write("")
        with contextlib.suppress(OSError):
            assert self._process.stdin is not None
            self._process.stdin.close()
        if not waits:
            return
        self._listener.join(_PATIENCE_SECONDS)
        if self._listener.is_alive():
            going_on = f"Sending goes on in the background, for up to {sender.MOST_MINUTES_AFTER} minutes"
            self.warn(f"it is not done {_PATIENCE_SECONDS} seconds after the run. {going_on}")
        elif "failure" in self._replies:
            self.warn(self._replies["failure"])
        else:
            link = f"/#/{self._replies['run']}" if self._uri.startswith("http") else f", in {self._replies['run']}"
            notices.info("Logged to MLflow at %s%s", self._shown, link)

    def warn(self, cause: str) -> None:
        """Only the first time."""
        if not self._has_warned:
            self._has_warned = True
            notices.warning(
                "warning: MLflow at %s may lack part of this run: %s. The run itself is not affected, "
                "and resuming it sends what is missing, even once it has finished.",
                self._shown,
                " ".join(self._without_secrets(cause).split())[:_LONGEST_CAUSE].rstrip("."),
            )

    def _without_secrets(self, text: str) -> str:
        given = [os.environ.get(f"MLFLOW_TRACKING_{name}", "") for name in ("PASSWORD", "TOKEN")]
        for secret in filter(None, [*passwords_in(self._uri), *map(unquote, passwords_in(self._uri)), *given]):
            text = text.replace(secret, "***")
        return redacted(text)
