"""The format that trees can be exported in. Its libraries are imported only once a file is written."""

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.learning.exports import ExportedFile, Exporter, ExportRequest
from pipeline_cli.learning.predicting.predictor import Predictor


def _write(predictor: Predictor, request: ExportRequest) -> ExportedFile:
    from pipeline_cli.learning.exporting.files import require_libraries

    if request.quantized:
        raise refusal("invalid-value", "trees have no weights to quantise", hint="Leave --quantize out.")
    require_libraries("onnx", ("onnx", "onnxruntime"))
    from pipeline_cli.learning.learners.trees.onnx_export import export_onnx

    return export_onnx(predictor, request)


EXPORTERS = [Exporter("trees", "onnx", _write)]
