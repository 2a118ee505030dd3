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

from pipeline_cli.learning.learners.keras.exporting.formats import Arrays, ModelFormat, Runtime, Signature, traced
from pipeline_cli.learning.onnx_model import open_session

# The newest that tf2onnx writes. ONNX Runtime has read it since 1.14.
_OPSET = 18
# These hold the weights and do most of the work. Quantising the rest would lose accuracy for nothing.
_QUANTIZED_OPERATIONS = ["Conv", "Gather", "Gemm", "MatMul"]
_FEWEST_WEIGHTS = 1024  # in an array that is worth quantising
_WEIGHTS_PER_SCALE = 16  # at least, or the scales would take much of the space that is saved


class Onnx(ModelFormat):
    """Converts with tf2onnx, and quantises and runs with ONNX Runtime."""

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
        if not records:
            _quantize_weights(written, path)
            return
        from onnxruntime import quantization

        remaining = iter(records)
        reader = SimpleNamespace(get_next=lambda: next(remaining, None))
        quantization.quantize_static(
            written, path, reader, op_types_to_quantize=_QUANTIZED_OPERATIONS, per_channel=True
        )

    def load(self, path: Path) -> Runtime:
        session = open_session(path)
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


def _quantize_weights(written: Path, path: Path) -> None:
    """ONNX Runtime's own way also rounds the activations, which ruins a transformer and crashes on a loop."""
    import onnx
    from onnx import helper, numpy_helper

    model = onnx.load(written)
    kept = []
    for initializer in model.graph.initializer:
        name, weights = initializer.name, numpy_helper.to_array(initializer)
        if weights.dtype != np.float32 or weights.size < _FEWEST_WEIGHTS or weights.squeeze().ndim < 2:
            kept.append(initializer)
            continue
        steps, scale = _in_8_bits(weights)
        kept += [numpy_helper.from_array(steps, f"{name}/steps"), numpy_helper.from_array(scale, f"{name}/scale")]
        model.graph.node.insert(0, helper.make_node("Mul", [f"{name}/widened", f"{name}/scale"], [name]))
        cast = helper.make_node("Cast", [f"{name}/steps"], [f"{name}/widened"], to=onnx.TensorProto.FLOAT)
        model.graph.node.insert(0, cast)
    model.graph.ClearField("initializer")
    model.graph.initializer.extend(kept)
    onnx.save(model, path)


def _in_8_bits(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a scale for each slice of the first or the last axis, whichever makes the steps finer."""
    axes = range(weights.ndim)
    scales = [abs(weights).max(tuple(others), keepdims=True) / 127 for others in (axes, axes[1:], axes[:-1])]
    scale = min((it for it in scales if it.size * _WEIGHTS_PER_SCALE <= weights.size), key=np.mean)
    return np.rint(weights / np.where(scale > 0, scale, 1)).astype(np.int8), scale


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
