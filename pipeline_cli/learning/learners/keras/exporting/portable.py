"""A run's model as one file that runs without TensorFlow, with what its caller needs beside it."""

from __future__ import annotations

import importlib.util
import posixpath
from pathlib import Path

from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.wording import install_hint
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.atomic_writes import temporary_folder, write_text
from pipeline_cli.learning.exports import ExportedFile, ExportRequest
from pipeline_cli.learning.learners.keras.exporting import keras_model
from pipeline_cli.learning.learners.keras.exporting.conversion import Conversion
from pipeline_cli.learning.learners.keras.exporting.delivery import deliver, refuse_if_taken
from pipeline_cli.learning.learners.keras.exporting.description import files_beside
from pipeline_cli.learning.learners.keras.exporting.formats import Arrays, ModelFormat
from pipeline_cli.learning.learners.keras.exporting.onnx import Onnx
from pipeline_cli.learning.learners.keras.exporting.quantizing import quantize
from pipeline_cli.learning.learners.keras.exporting.samples import first_records, held_out_split, made_up_records
from pipeline_cli.learning.learners.keras.exporting.signatures import model_inputs
from pipeline_cli.learning.learners.keras.exporting.tflite import TfLite
from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.learning.runs.models import checksum

_FORMATS: dict[str, ModelFormat] = {format.name: format for format in (TfLite(), Onnx())}
_CHECKED_RECORDS = 8  # on which the file must agree with the model; a wrong conversion shows on any


def export_portable(predictor: Predictor, request: ExportRequest) -> ExportedFile:
    """Nothing is written at the address or beside it unless the file has passed its check."""
    format, address = _FORMATS[request.format], request.address
    if not all(map(importlib.util.find_spec, format.libraries)):
        raise refusal("missing-library", f"{format.name} needs other libraries", hint=install_hint(format.name))
    if not request.replaces:
        refuse_if_taken(address)
    # Taken first, so that an export is never taken for that of a model which was saved meanwhile.
    of_model = checksum(predictor.folder.model)
    engine, records = _own_records(predictor, needed=request.quantized)
    with temporary_folder(address) as scratch:
        written = Path(scratch, f"model.{format.name}")
        notices.info("Converting to %s", format.name)
        conversion, quantization = Conversion.of(predictor, format).write(written, records), None
        if engine and request.quantized:
            notices.info("Quantising, and scoring %s", held_out_split(engine))
            quantization = quantize(conversion, engine, written)
        name = posixpath.basename(address)
        texts = files_beside(conversion, quantization, name, {"model": of_model, "file": checksum(written)})
        files = {address.removesuffix(name) + other: Path(scratch, str(number)) for number, other in enumerate(texts)}
        for file, text in zip(files.values(), texts.values(), strict=True):
            write_text(file, text)
        # The model comes last, so that whoever finds it finds the rest.
        deliver(files | {address: written}, replaces=request.replaces)
        size = written.stat().st_size
    return ExportedFile(size, list(texts), format.runtime_name, len(records), conversion.takes_batches, quantization)


def _own_records(predictor: Predictor, *, needed: bool) -> tuple[Engine | None, list[Arrays]]:
    try:
        engine = predictor.folder.engine_as_trained(predictor.spec)
        records = first_records(predictor, engine, held_out_split(engine), _CHECKED_RECORDS)
    except PipeError as error:
        if needed:
            notices.info("--quantize needs the run's data. If that has moved, add --set source.path=PATH.")
            raise
        notices.info("The check uses made-up records, since the run's own cannot be read: %s", error.diagnostics[0])
        engine, records = None, []
    return engine, records or made_up_records(model_inputs(keras_model(predictor).network), _CHECKED_RECORDS)
