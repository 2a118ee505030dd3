"""Calls TFLite and ONNX files as a program without pipe would."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from harness import ROOT, rows

import pipeline_cli
from pipeline_cli.learning.onnx_model import open_session

FORMATS = pytest.mark.parametrize("format", ["tflite", "onnx"])
EXAMPLES = {path.stem: path.read_text(encoding="utf-8") for path in (ROOT / "examples/exported").glob("*.py")}


def description(format, folder="run"):
    return json.loads(Path(f"{folder}/model.{format}.json").read_bytes())


def answers(format, features):
    """By target."""
    field = description(format)
    inputs = {name: features[it["field"]] for name, it in field["inputs"].items()}
    if format == "onnx":
        names = list(field["outputs"])
        found = dict(zip(names, open_session(Path("run/model.onnx")).run(names, inputs), strict=True))
    else:
        found = Interpreter("run/model.tflite").get_signature_runner()(**inputs)
    return {it["field"]: found[name] for name, it in field["outputs"].items()}


def validation(spec):
    return rows(pipeline_cli.load(spec).dataset("validation", supervised=True))


def check_export_of_fixture(project, fixture, format):
    project.fixture(fixture)
    said = project.pipe("export", "run", "--format", format)
    assert "made-up" not in said.output
    features = validation("spec.yaml")[0][0]
    found, expected = answers(format, features), keras.models.load_model("run/model.keras")(features)
    for target, values in found.items():
        np.testing.assert_allclose(values, expected[target] if len(found) > 1 else expected, rtol=1e-4, atol=1e-5)
    facts = json.loads(Path("run/run.json").read_text())
    assert list(found) == [it["field"] for it in facts["targets"]]
    classes = Path("run/classes.txt")
    assert (classes.read_text().splitlines() if classes.exists() else []) == facts["classes"]
