"""Chooses the file that a run predicts with: its learner's own, or `model.onnx` where that learner is not installed.

So exporting never changes the answers of an installation that could give them before.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import xxhash

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.wording import install_command, install_hint
from pipeline_cli.learning.learner import TrainedModel, learner_for
from pipeline_cli.learning.onnx_model import OnnxModel
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.runs.trained import TrainedRun

# Of the description that an export writes beside its file.
DESCRIPTION_VERSION = 1
_ONNX = "model.onnx"
_DESCRIPTION = "model.onnx.json"
_USE_ONNX = "PIPE_USE_ONNX"
# Copying a folder gives its files times this many seconds apart, in any order. Training further takes longer.
_COPYING_SECONDS = 5


def checksum(path: Path) -> str:
    """Of a file's content, which unlike its time is the same in every copy."""
    digest: Any = xxhash.xxh3_128
    with path.open("rb") as file:
        return hashlib.file_digest(file, digest).hexdigest()


def uses_onnx(document: Document) -> bool:
    """Whether a run of this spec predicts with its ONNX file here."""
    return _is_onnx_asked_for() or not learner_for(document).is_installed()


def model_loader(folder: RunFolder, run: TrainedRun, *, own: bool = False) -> Callable[[], TrainedModel]:
    """What loads the run's model, which can take seconds. With `own`, that is never the ONNX file.

    Raises PipeError at once if nothing here can give the run's answers.
    """
    document, tasks = run.spec.document, run.supervision.tasks
    if own or not uses_onnx(document):
        return functools.partial(learner_for(document)(document).load, folder.model, tasks)
    for name in (_ONNX, _DESCRIPTION):
        if not (folder.path / name).is_file():
            raise _missing(folder, document, name)
    description = folder.read(_DESCRIPTION)
    with folder.reporting_damage():
        _check_export(folder, run, description)
    if importlib.util.find_spec("onnxruntime") is None:
        message = f"{_ONNX} needs ONNX Runtime, which is not installed"
        raise refusal("missing-library", message, folder.shown, hint=install_hint("onnxruntime"))

    def load() -> TrainedModel:
        with folder.reporting_damage():
            return OnnxModel(folder.path / _ONNX, description, tasks)

    return load


def _is_onnx_asked_for() -> bool:
    return os.environ.get(_USE_ONNX) == "1"


def _export_advice(folder: RunFolder, document: Document) -> str:
    learner = learner_for(document)
    where = "" if learner.is_installed() else f" where {learner.library} is installed"
    return f"Run `pipe export {shlex.quote(folder.shown)} --format onnx`{where}"


def _missing(folder: RunFolder, document: Document, name: str) -> PipeError:
    learner, advice = learner_for(document), _export_advice(folder, document)
    if learner.is_installed():
        return refusal("bad-run", f"{_USE_ONNX} is set, but this run has no {name}", folder.shown, hint=f"{advice}.")
    message = f"this run has no {name}, and its own model needs {learner.library}, which is not installed"
    return refusal(
        "missing-library", message, folder.shown, hint=f"{advice}, or {install_command(learner.extra)} here."
    )


def _check_export(folder: RunFolder, run: TrainedRun, description: Mapping[str, Any]) -> None:
    """Raises PipeError unless the ONNX file gives the answers of the model that the run has now."""
    advice, place = _export_advice(folder, run.spec.document), f"{folder.shown}/{_ONNX}"
    if (version := description["format_version"]) != DESCRIPTION_VERSION:
        message = f"this export has format version {version}, and this pipe reads {DESCRIPTION_VERSION}"
        raise refusal("bad-run", message, place, hint="Upgrade pipe.")
    if cause := _difference(folder, run, description):
        raise refusal("changed-run", cause, place, hint=f"{advice}.")
    if description["quantization"]:
        if not _is_onnx_asked_for():
            hint = f"{advice}, with no --quantize. Or set {_USE_ONNX}=1 to use it as it is."
            raise refusal("changed-run", "this is quantised, so its answers are not quite the run's", place, hint=hint)
        notices.warning("warning: %s is quantised, so its answers are not quite the run's.", place)
    if "checksums" not in description:
        doubt = "an earlier release exported %s, so only its time says that it is of the run's latest model"
        notices.warning(f"warning: {doubt}. %s.", place, advice)


def _difference(folder: RunFolder, run: TrainedRun, description: Mapping[str, Any]) -> str | None:
    """What shows that the ONNX file is not of the run's model, if anything does."""
    exported, stale = folder.path / _ONNX, "the run has trained further since this was exported"
    if checksums := description.get("checksums"):
        if checksums["file"] != checksum(exported):
            return f"this is not the file that was exported with {_DESCRIPTION}"
        if checksums["model"] != checksum(folder.model):
            return f"{stale}, or it is another run's"
    # The files of a run in a bucket have the time at which they were fetched.
    elif not folder.mirror and folder.model.stat().st_mtime - exported.stat().st_mtime > _COPYING_SECONDS:
        return stale
    inputs, outputs = ({it["field"] for it in description[side].values()} for side in ("inputs", "outputs"))
    if (inputs, outputs) != ({*run.supervision.inputs}, {*run.supervision.targets}):
        return "this has other features or targets than the run"
    return None
