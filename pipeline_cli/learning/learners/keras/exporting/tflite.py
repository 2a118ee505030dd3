"""LiteRT's format, for phones. Only built-in operations are used, so the plain runtime runs the file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from pipeline_cli.learning.learners.keras.exporting.formats import Arrays, ModelFormat, Runtime, Signature


class TfLite(ModelFormat):
    """Converts and quantises with TensorFlow's converter, and runs with LiteRT."""

    name = "tflite"
    runtime_name = "LiteRT"
    libraries = ("ai_edge_litert",)

    def write(self, model: keras.Model, signature: Signature, path: Path, **converter: Any) -> None:
        built_in = {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS]}
        model.export(str(path), "litert", False, [signature], target_spec=built_in, **converter)

    def quantize(
        self, model: keras.Model, signature: Signature, written: Path, path: Path, records: Sequence[Arrays] | None
    ) -> None:
        calibration = {"representative_dataset": lambda: records} if records else {}
        self.write(model, signature, path, optimizations=[tf.lite.Optimize.DEFAULT], **calibration)

    def load(self, path: Path) -> Runtime:
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(model_content=path.read_bytes()).get_signature_runner("serving_default")
        return lambda batch: runner(**batch)

    def lacking_operations(self, message: str) -> list[str]:
        return re.findall(r"'tf\.(\w+)' op", message)
