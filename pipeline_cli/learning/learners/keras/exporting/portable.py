"""A run's Keras model as one file that runs without TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.exporting.description import Tensor
from pipeline_cli.learning.exporting.files import Written, export_file, require_libraries
from pipeline_cli.learning.exporting.samples import Arrays, held_out_split
from pipeline_cli.learning.exports import ExportedFile, ExportRequest
from pipeline_cli.learning.learners.keras.exporting import keras_model
from pipeline_cli.learning.learners.keras.exporting.conversion import Conversion
from pipeline_cli.learning.learners.keras.exporting.formats import ModelFormat
from pipeline_cli.learning.learners.keras.exporting.onnx import Onnx
from pipeline_cli.learning.learners.keras.exporting.quantizing import quantize
from pipeline_cli.learning.learners.keras.exporting.signatures import model_inputs
from pipeline_cli.learning.learners.keras.exporting.tflite import TfLite
from pipeline_cli.learning.predicting.predictor import Predictor

_FORMATS: dict[str, ModelFormat] = {format.name: format for format in (TfLite(), Onnx())}


def export_portable(predictor: Predictor, request: ExportRequest) -> ExportedFile:
    format = _FORMATS[request.format]
    require_libraries(format.name, format.libraries)

    def write(path: Path, records: Sequence[Arrays], engine: Engine | None) -> Written:
        conversion, quantization = Conversion.of(predictor, format).write(path, records), None
        if engine and request.quantized:
            notices.info("Quantising, and scoring %s", held_out_split(engine))
            quantization = quantize(conversion, engine, path)
        inputs = {key: Tensor(it.name, it.shape.as_list(), it.dtype.name) for key, it in conversion.signature.items()}
        outputs = {key: Tensor(it, conversion.model.output[it].shape) for key, it in conversion.output_names.items()}
        return Written(format.runtime_name, inputs, outputs, quantization)

    return export_file(predictor, request, model_inputs(keras_model(predictor).network), write)
