"""Writes a run's trees as ONNX, with the steps that make their columns and their outputs."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.atomic_writes import writing
from pipeline_cli.learning.exporting.description import Tensor, tensor_names
from pipeline_cli.learning.exporting.files import Written, export_file, mismatch
from pipeline_cli.learning.exporting.samples import Arrays
from pipeline_cli.learning.exports import ExportedFile, ExportRequest
from pipeline_cli.learning.learners.trees.columns import Feature
from pipeline_cli.learning.learners.trees.model_text import entries_of, trees_of
from pipeline_cli.learning.learners.trees.trained_model import Head, TreesModel
from pipeline_cli.learning.onnx_model import open_session
from pipeline_cli.learning.predicting.predictor import Predictor

_RUNTIME = "ONNX Runtime"
# TreeEnsemble, which can split by a set of categories, came with this set of machine learning operations.
_OPSETS = {"": 18, "ai.onnx.ml": 5}
_IR_VERSION = 10  # the first that has them
# ONNX's modes of a split.
_AT_MOST = 0
_MEMBER = 6
# The bits of LightGBM's `decision_type`.
_IS_CATEGORICAL = 1
_GAPS_GO_LEFT = 2
_KNOWS_GAPS = 8


def export_onnx(predictor: Predictor, request: ExportRequest) -> ExportedFile:
    model = predictor.model
    assert isinstance(model, TreesModel)
    names = tensor_names([*predictor.supervision.inputs, *model.heads])
    inputs = {it.name: Tensor(names[it.name], [None, *it.shape], _input_type(it)) for it in model.columns.features}
    for task in model.tasks:
        if task.unit_fields:
            level, scale = task.unit_fields
            inputs |= {level: Tensor(names[level], [None, *task.output_shape]), scale: Tensor(names[scale], [None])}
    outputs = {task.field: Tensor(names[task.field], [None, *task.output_shape]) for task in model.tasks}

    def write(path: Path, records: Sequence[Arrays], engine: Engine | None) -> Written:
        with writing(path):
            onnx.save(_as_onnx(model, inputs, outputs), path)
        session = open_session(path)
        for record in records:
            given = {it.name: np.asarray(record[name], it.dtype) for name, it in inputs.items()}
            expected = model.predict(record)
            for task, found in zip(model.tasks, session.run(None, given), strict=True):
                if message := mismatch(task, _RUNTIME, expected[task.field], found):
                    raise refusal("export-mismatch", message, predictor.folder.model)
        return Written(_RUNTIME, inputs, outputs)

    fields = {name: Field(it.dtype, tuple(it.shape[1:])) for name, it in inputs.items()}
    return export_file(predictor, request, fields, write)


def _input_type(feature: Feature) -> str:
    """Whole numbers are taken as floats too, since they may have gaps."""
    if feature.ids is None:
        return "float32"
    return "int32" if feature.is_text else "int64"


class _Graph:
    """Gathers nodes and constants. A tensor is known by its name."""

    def __init__(self) -> None:
        self.nodes, self.constants = list[onnx.NodeProto](), list[TensorProto]()
        # No input or output has a slash in its name.
        self._names = (f"trees/{number}" for number in itertools.count())

    def add(self, operation: str, *inputs: Any, into: str | None = None, **attributes: Any) -> str:
        """An input that is no name becomes a constant."""
        names, output = [it if isinstance(it, str) else self._constant(it) for it in inputs], into or next(self._names)
        self.nodes.append(helper.make_node(operation, names, [output], **attributes))
        return output

    def _constant(self, values: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values), next(self._names)))
        return str(self.constants[-1].name)


def _as_onnx(model: TreesModel, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> onnx.ModelProto:
    graph, columns = _Graph(), model.columns
    matrix = graph.add("Concat", *(_columns(graph, it, inputs[it.name].name) for it in columns.features), axis=1)
    matrix = graph.add("Where", graph.add("Less", graph.add("Abs", matrix), columns.limits), matrix, columns.fills)
    sums = _sums(graph, graph.add("Cast", matrix, to=TensorProto.DOUBLE), trees_of(model.text), model.sums)
    for task in model.tasks:
        found = graph.add("Cast", _linked(graph, sums, model.heads[task.field]), to=TensorProto.FLOAT)
        if task.unit_fields:
            level, scale = (inputs[name].name for name in task.unit_fields)
            found = graph.add("Add", level, graph.add("Mul", graph.add("Unsqueeze", scale, [1]), found))
        graph.add("Relu" if task.target.never_negative else "Identity", found, into=outputs[task.field].name)
    given, giving = ([_declared(tensor) for tensor in side.values()] for side in (inputs, outputs))
    return helper.make_model(
        helper.make_graph(graph.nodes, "trees", given, giving, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
    )


def _declared(tensor: Tensor) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_value_info(tensor.name, element, ["batch", *tensor.shape[1:]])


def _columns(graph: _Graph, feature: Feature, values: str) -> str:
    """As `Columns.matrix` has them."""
    if feature.effects is None:
        return graph.add("Cast", graph.add("Reshape", values, [-1, feature.width]), to=TensorProto.FLOAT)
    # An id with no effect is looked up in a last row of zeros.
    effects, unknown = np.pad(feature.effects, [(0, 1), (0, 0)]), len(feature.effects)
    ids = graph.add("Cast", values, to=TensorProto.INT64)
    found = graph.add("Gather", effects, graph.add("Clip", ids, -1, unknown))
    if feature.is_text:
        is_word = graph.add("Cast", graph.add("Not", graph.add("Equal", ids, feature.blank)), to=TensorProto.DOUBLE)
        lengths = graph.add("ReduceSum", is_word, [1])
        weights = graph.add("Reciprocal", graph.add("Sqrt", graph.add("Max", lengths, 1.0)))
        weighed = graph.add("Mul", found, graph.add("Unsqueeze", weights, [2]))
        found = graph.add("Concat", graph.add("ReduceSum", weighed, [1], keepdims=0), lengths, axis=1)
    return graph.add("Cast", found, to=TensorProto.FLOAT)


def _linked(graph: _Graph, sums: str, head: Head) -> str:
    """As `LINKS` has it."""
    own = graph.add("Slice", sums, [head.start], [head.stop], [1])
    if head.link == "two classes":
        return graph.add("Softmax", graph.add("Mul", own, [0.0, 1.0]))
    if head.link == "expm1":
        return graph.add("Sub", graph.add("Exp", own), 1.0)
    return graph.add({"identity": "Identity", "exp": "Exp", "sigmoid": "Sigmoid", "softmax": "Softmax"}[head.link], own)


def _sums(graph: _Graph, matrix: str, trees: Sequence[str], count: int) -> str:
    lists, constants = defaultdict[str, list[Any]](list), np.zeros(count)
    for number, tree in enumerate(map(entries_of, trees)):
        if len(tree["leaf_value"]) == 1:
            constants[number % count] += float(tree["leaf_value"][0])
        else:
            _add_tree(lists, tree, number % count)
    if not lists:
        return graph.add("Expand", constants, graph.add("Concat", graph.add("Shape", matrix, end=1), [count], axis=0))
    types = {"nodes_modes": np.uint8, "nodes_splits": float, "leaf_weights": float, "membership_values": float}
    tensors = {key: numpy_helper.from_array(np.array(lists[key], types[key])) for key in types if key in lists}
    attributes: dict[str, Any] = {**lists, **tensors}
    sums = graph.add("TreeEnsemble", matrix, domain="ai.onnx.ml", n_targets=count, **attributes)
    return graph.add("Add", sums, constants)


def _add_tree(lists: dict[str, list[Any]], tree: Mapping[str, list[str]], target: int) -> None:
    """To the attributes of a TreeEnsemble."""
    first_node, first_leaf = len(lists["nodes_modes"]), len(lists["leaf_weights"])
    lists["tree_roots"].append(first_node)
    lists["leaf_weights"] += map(float, tree["leaf_value"])
    lists["leaf_targetids"] += [target] * len(tree["leaf_value"])
    lists["nodes_featureids"] += map(int, tree["split_feature"])
    for side, key in (("true", "left_child"), ("false", "right_child")):
        # LightGBM writes a leaf's number with its bits flipped.
        children = list(map(int, tree[key]))
        lists[f"nodes_{side}leafs"] += [int(child < 0) for child in children]
        lists[f"nodes_{side}nodeids"] += [first_leaf + ~it if it < 0 else first_node + it for it in children]
    for decision, threshold in zip(map(int, tree["decision_type"]), map(float, tree["threshold"]), strict=True):
        if decision & _IS_CATEGORICAL:
            lists["membership_values"] += [*_categories(tree, int(threshold)), math.nan]
            mode, gaps_go_left = _MEMBER, False
        else:
            mode, gaps_go_left = _AT_MOST, bool(decision & _GAPS_GO_LEFT) if decision & _KNOWS_GAPS else threshold >= 0
        lists["nodes_modes"].append(mode)
        lists["nodes_splits"].append(threshold)
        lists["nodes_missing_value_tracks_true"].append(int(gaps_go_left))


def _categories(tree: Mapping[str, list[str]], number: int) -> list[int]:
    """Those that go left at one of a tree's categorical splits. LightGBM keeps them as the bits of 32-bit words."""
    start, stop = map(int, tree["cat_boundaries"][number : number + 2])
    words = np.array(tree["cat_threshold"][start:stop]).astype("<u4")
    return list(np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist())
