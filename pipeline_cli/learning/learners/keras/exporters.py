"""The formats that a Keras model can be exported in. TensorFlow is imported only once one is written."""

from __future__ import annotations

from pipeline_cli.learning.exports import ExportedFile, ExportedFolder, Exporter, ExportRequest
from pipeline_cli.learning.predicting.predictor import Predictor


def _folder(predictor: Predictor, request: ExportRequest) -> ExportedFolder:
    from pipeline_cli.learning.learners.keras.exporting.saved_model import export_saved_model

    return export_saved_model(predictor, request.address)


def _file(predictor: Predictor, request: ExportRequest) -> ExportedFile:
    from pipeline_cli.learning.learners.keras.exporting.portable import export_portable

    return export_portable(predictor, request)


EXPORTERS = [
    Exporter("keras", "saved_model", _folder),
    Exporter("keras", "tflite", _file),
    Exporter("keras", "onnx", _file),
]
