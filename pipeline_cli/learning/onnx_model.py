"""An exported ONNX file as a `TrainedModel`, whichever learner wrote it. It needs ONNX Runtime alone."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.threads import thread_count
from pipeline_cli.learning.learner import TrainedModel
from pipeline_cli.learning.tasks.base import Task

# ONNX Runtime's level for fatal errors. It raises the others too, so it need not print them.
_LOG_LEVEL = 4


def open_session(path: Path) -> Any:
    """An `InferenceSession` on the CPU. Raises whatever ONNX Runtime does."""
    # By default it reports its use to its maker, and it reads this as it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_LEVEL
    # By default it takes every core of the machine, whichever of them this process may use.
    options.intra_op_num_threads = thread_count()
    # Idle threads would spin on the cores that prepare the next batch.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # It would keep a plan for each shape that it has seen, so memory would grow with texts of new lengths.
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class OnnxModel(TrainedModel):
    """Runs the file at `path`. `description` is what the export wrote beside it, which names its inputs and outputs."""

    def __init__(self, path: Path, description: Mapping[str, Any], tasks: Sequence[Task]) -> None:
        """Raises PipeError if the file cannot be run."""
        inputs = description["inputs"]
        self.path, self.tasks = path, tasks
        self.shapes = {it["field"]: it["shape"][1:] for it in inputs.values()}
        self._inputs = {name: (it["field"], it["dtype"]) for name, it in inputs.items()}
        self._targets = {name: it["field"] for name, it in description["outputs"].items()}
        self._takes_batches = all(it["shape"][0] is None for it in inputs.values())
        try:
            self._session = open_session(path)
        except Exception as error:
            # Its errors share no base class.
            raise refusal("bad-run", f"ONNX Runtime cannot load this: {_cause(error)}", path) from None

    def predict(self, features: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if message := self.shape_mismatch(features):
            raise refusal("shape-mismatch", message)
        given = {name: np.asarray(features[field], dtype) for name, (field, dtype) in self._inputs.items()}
        if self._takes_batches:
            outputs = self._run(given)
        else:
            rows = range(len(next(iter(given.values()))))
            singles = [self._run({name: values[row : row + 1] for name, values in given.items()}) for row in rows]
            outputs = [np.concatenate(parts) for parts in zip(*singles, strict=True)]
        return dict(zip(self._targets.values(), outputs, strict=True))

    def _run(self, given: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        try:
            return list(self._session.run(list(self._targets), given))
        except Exception as error:
            raise refusal("runtime-error", f"ONNX Runtime failed: {_cause(error)}", self.path) from None

    def save(self, path: Path) -> None:
        shutil.copyfile(self.path, path)


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].removeprefix("[ONNXRuntimeError] : ")
