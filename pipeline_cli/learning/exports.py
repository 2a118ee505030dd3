"""Exporting a run's model, which its learner can do in the formats for which it registers an `Exporter`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.core.wording import alternatives
from pipeline_cli.learning.learner import learner_for
from pipeline_cli.learning.predicting.predictor import Predictor


@dataclass(frozen=True)
class ExportRequest:
    """What to write, and where."""

    format: str
    address: str
    quantized: bool = False
    # Whether it may take the place of an earlier export.
    replaces: bool = False


@dataclass(frozen=True)
class Quantization:
    """How a file was made 8-bit, and what that did to its size and to its scores on `split`."""

    # Whether the values between the layers are held in 8 bits, as the weights are.
    calibrated: bool
    # If not, why.
    reason: str | None
    bytes_before: int
    bytes_after: int
    split: str
    scores_before: dict[str, float]
    scores_after: dict[str, float]


@dataclass(frozen=True)
class ExportedFile:
    """A model that was written as one file, and checked on some records in the runtime that reads it."""

    size: int
    files_beside: list[str]
    runtime: str
    checked_records: int
    takes_batches: bool
    quantization: Quantization | None


@dataclass(frozen=True)
class ExportedFolder:
    """A model that was written as a folder for a server."""

    endpoints: list[str]


@dataclass(frozen=True)
class Exporter:
    """Writes one learner's models in one format. `write` raises PipeError, and then leaves nothing behind."""

    learner: str
    format: str
    write: Callable[[Predictor, ExportRequest], ExportedFile | ExportedFolder]


registered_exporters = ExtensionPoint[Exporter]("exporters", lambda it: f"{it.learner} to {it.format}")


def export_run(predictor: Predictor, request: ExportRequest) -> ExportedFile | ExportedFolder:
    learner = learner_for(predictor.spec.document).name
    exporters = {it.format: it for it in registered_exporters if it.learner == learner}
    if request.format not in exporters:
        message = f"a model of the learner '{learner}' cannot be exported as {request.format}"
        hint = alternatives(request.format, exporters, "give it one of these as --format") if exporters else None
        raise refusal("invalid-value", message, predictor.folder.model, hint=hint)
    return exporters[request.format].write(predictor, request)
