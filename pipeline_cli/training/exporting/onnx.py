"""ONNX, as ONNX Runtime runs it."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np

from pipeline_cli.training.exporting.formats import Arrays, Format, Runtime, Signature, traced

# The newest that tf2onnx writes. ONNX Runtime has read it since 1.14.
_OPSET = 18
# These hold the weights and do most of the work. Quantising the rest would lose accuracy for nothing.
_QUANTIZED_OPERATIONS = ["Conv", "Gather", "Gemm", "MatMul"]


class Onnx(Format):
    name = "onnx"
    runtime_name = "ONNX Runtime"
    libraries = ("onnx", "onnxruntime", "tf2onnx")

    def write(self, model: keras.Model, signature: Signature, path: Path) -> None:
        _teach_erfc()
        model.export(str(path), "onnx", False, [signature], opset_version=_OPSET)
        _bind_constants(model, signature, path)

    def quantize(
        self, model: keras.Model, signature: Signature, written: Path, path: Path, records: Sequence[Arrays] | None
    ) -> None:
        import onnx
        from onnxruntime import quantization

        operations = set(_QUANTIZED_OPERATIONS)
        if any(node.op_type == "Loop" for node in onnx.load(written).graph.node):
            # ONNX Runtime aborts when it loads a quantised embedding that feeds a recurrent layer.
            operations.remove("Gather")
        options = {"op_types_to_quantize": sorted(operations), "per_channel": True}
        if records:
            remaining = iter(records)
            reader = SimpleNamespace(get_next=lambda: next(remaining, None))
            quantization.quantize_static(written, path, reader, **options)
        else:
            quantization.quantize_dynamic(written, path, **options)

    def load(self, path: Path) -> Runtime:
        import onnxruntime

        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return lambda batch: dict(zip(names, session.run(names, batch), strict=True))

    def lacking_operations(self, message: str) -> list[str]:
        return re.findall(r"No Op registered for (\w+)", message)


def _bind_constants(model: keras.Model, signature: Signature, path: Path) -> None:
    """tf2onnx makes an input of each tensor that a layer holds, such as a Normalization's mean."""
    import onnx

    written = onnx.load(path)
    wanted = {spec.name for spec in signature.values()}
    if not (extra := [given for given in written.graph.input if given.name not in wanted]):
        return
    held = {inner.name: outer for outer, inner in traced(model, signature).captures}
    for given in extra:
        written.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(held[given.name]), given.name))
        written.graph.input.remove(given)
    onnx.save(written, path)


@functools.cache
def _teach_erfc() -> None:
    """TensorFlow's GELU, which every transformer has, uses an operation that tf2onnx does not know."""
    from tf2onnx import handler, utils

    @handler.tf_op("Erfc")
    class Erfc:
        @classmethod
        def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
            dtype = utils.map_onnx_to_numpy_type(graph.get_dtype(node.input[0]))
            one = graph.make_const(utils.make_name("one"), np.ones((), dtype))
            erf = graph.make_node("Erf", node.input[:1])
            node.type = "Sub"
            graph.replace_inputs(node, [one.output[0], erf.output[0]])
