"""Exports a run's model as one file that runs without its learner, with what its caller needs beside it."""

from __future__ import annotations

import importlib.util
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.wording import install_hint
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.atomic_writes import temporary_folder, write_text
from pipeline_cli.learning.exporting.delivery import deliver, refuse_if_taken
from pipeline_cli.learning.exporting.description import Tensor, files_beside
from pipeline_cli.learning.exporting.samples import Arrays, first_records, held_out_split, made_up_records
from pipeline_cli.learning.exports import ExportedFile, ExportRequest, Quantization
from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.learning.runs.models import checksum
from pipeline_cli.learning.tasks.base import Task

_CHECKED_RECORDS = 8  # on which the file must agree with the model; a wrong conversion shows on any
# Of a probability, or of a number's deviation in train. Another order of sums accounts for a hundredth of it.
_TOLERANCE = 1e-3
# Of a number itself, which float32 holds to seven digits.
_RELATIVE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Written:
    """A file that has passed its check in `runtime`. Its inputs go by feature, and its outputs by target."""

    runtime: str
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    quantization: Quantization | None = None


# Writes a file, and checks it on batches of one record. It gets an engine for the run's data, if that is still there.
Writer = Callable[[Path, Sequence[Arrays], Engine | None], Written]


def require_libraries(format: str, libraries: Iterable[str]) -> None:
    """Raises PipeError, which names the format's extra."""
    if not all(map(importlib.util.find_spec, libraries)):
        raise refusal("missing-library", f"{format} needs other libraries", hint=install_hint(format))


def export_file(
    predictor: Predictor, request: ExportRequest, features: Mapping[str, Field], write: Writer
) -> ExportedFile:
    """Nothing is written at the address or beside it unless the file has passed its check."""
    address = request.address
    if not request.replaces:
        refuse_if_taken(address)
    # Taken first, so that an export is never taken for that of a model which was saved meanwhile.
    of_model = checksum(predictor.folder.model)
    engine, records = _own_records(predictor, needed=request.quantized)
    records = records or made_up_records(features, _CHECKED_RECORDS)
    with temporary_folder(address) as scratch:
        path, name = Path(scratch, f"model.{request.format}"), posixpath.basename(address)
        notices.info("Converting to %s", request.format)
        written = write(path, records, engine)
        checksums = {"model": of_model, "file": checksum(path)}
        texts = files_beside(predictor, written.inputs, written.outputs, written.quantization, name, checksums)
        files = {address.removesuffix(name) + other: Path(scratch, str(number)) for number, other in enumerate(texts)}
        for file, text in zip(files.values(), texts.values(), strict=True):
            write_text(file, text)
        # The model comes last, so that whoever finds it finds the rest.
        deliver(files | {address: path}, replaces=request.replaces)
        size = path.stat().st_size
    takes_batches = all(tensor.shape[0] is None for tensor in written.inputs.values())
    return ExportedFile(size, list(texts), written.runtime, len(records), takes_batches, written.quantization)


def _own_records(predictor: Predictor, *, needed: bool) -> tuple[Engine | None, list[Arrays]]:
    try:
        engine = predictor.folder.engine_as_trained(predictor.spec)
        return engine, first_records(predictor, engine, held_out_split(engine), _CHECKED_RECORDS)
    except PipeError as error:
        if needed:
            notices.info("--quantize needs the run's data. If that has moved, add --set source.path=PATH.")
            raise
        notices.info("The check uses made-up records, since the run's own cannot be read: %s", error.diagnostics[0])
        return None, []


def mismatch(task: Task, runtime: str, expected: np.ndarray, found: np.ndarray) -> str | None:
    """A sentence on how an exported file's outputs differ from the run's own, if they do."""
    if found.shape != expected.shape:
        difference = f"an array of {list(found.shape)} where the run gives one of {list(expected.shape)}"
    else:
        tolerance = _TOLERANCE * np.max(task.target.deviation)
        differs = ~np.isclose(found, expected, _RELATIVE_TOLERANCE, tolerance, equal_nan=True)
        if not differs.any():
            return None
        difference = f"{found[differs][0]:.6g} where the run gives {expected[differs][0]:.6g}"
    return f"for '{task.field}', {runtime} gives {difference}, so nothing was written"
