"""The formats that a Keras model can be exported in. TensorFlow is imported only once one is written."""

from pipeline_cli.learning.exports import ExportedFile, ExportedFolder, Exporter, ExportRequest
from pipeline_cli.learning.predicting.predictor import Predictor


def _write(predictor: Predictor, request: ExportRequest) -> ExportedFile | ExportedFolder:
    from pipeline_cli.learning.learners.keras.exporting import portable, saved_model

    if request.format == "saved_model":
        return saved_model.export_saved_model(predictor, request.address)
    return portable.export_portable(predictor, request)


EXPORTERS = [Exporter("keras", format, _write) for format in ("saved_model", "tflite", "onnx")]
