"""TFLite and ONNX files, called as a program without pipe would call them."""

import runpy
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from export_kit import EXAMPLES, FORMATS, answers, check_export_of_fixture, description, validation
from harness import HOLD_OUT, PENGUINS, SHAPES, noise, read_csv

from pipeline_cli.learning.learners.keras.exporting.onnx import Onnx

LAYERS = """
import keras
import tensorflow as tf

@keras.saving.register_keras_serializable()
class Odd(keras.layers.Layer):
    def call(self, x):
        return tf.math.digamma(tf.abs(x) + 1)

def on_text(inputs):
    return keras.layers.StringLookup(vocabulary=["Dream"], output_mode="one_hot", name="words")(inputs["island"])

def odd(inputs):
    inner = keras.Sequential([keras.layers.Dense(2), Odd(name="strange")], name="inner")
    return inner(keras.ops.expand_dims(inputs["bill_length_mm"], -1))
"""


def printed_by(project, example, capsys):
    runpy.run_path(project.write("example.py", example))
    name, probability = capsys.readouterr().out.split()
    return name, pytest.approx(float(probability), abs=1e-4)


def predicted(project, path):
    [row] = read_csv(project.json("predict", "run", path, "--output", "said.csv")["output"])
    return row["prediction"], float(row["probability"])


@FORMATS
@pytest.mark.parametrize("fixture", ["v2", "jobs/forecast", "jobs/pretrained", "jobs/segmentation", "jobs/text"])
def test_each_kind_of_model_gives_its_own_answers(project, fixture, format):
    check_export_of_fixture(project, fixture, format)


def test_the_manual_s_lines_for_an_image(project, capsys):
    project.spec(SHAPES, "shuffle", {"take": 32}, "decode", {"resize": 32}, "rescale", train={"target": "label"})
    project.pipe("run", "--output", "run", "--set", "train.epochs=2")
    project.pipe("export", "run", "--format", "tflite")
    project.image("new.png", noise(90, 70))
    assert predicted(project, "new.png") == printed_by(project, EXAMPLES["image_litert"], capsys)


def test_the_manual_s_lines_for_a_row_with_text(project, capsys):
    project.write(
        "t.csv", "text,price,shop,n,y\n" + "Arrived broken and late,3,a,1,no\nnobody minds it,40,b,1,yes\n" * 8
    )
    steps = [{"tokenize": {"into": "text"}}]
    project.spec(
        {"type": "csv", "path": "t.csv"},
        *steps,
        train={"target": "y", "features": ["text", "price", "shop", "n"], "threshold": 0.001},
    )
    project.pipe("run", "--output", "run", "--set", "train.epochs=3")
    project.pipe("export", "run", "--format", "onnx")
    project.write("new.csv", 'text,price,shop,n\n"Arrived broken, and nobody answered.",,b,50\n')
    example = EXAMPLES["table_onnx"].replace('"price": 25.0', '"price": np.nan, "shop": "b", "n": 50')
    assert predicted(project, "new.csv") == printed_by(project, example, capsys)


@FORMATS
def test_quantising_shrinks_the_file_and_reports_its_true_score(project, format):
    project.spec(
        PENGUINS,
        split=HOLD_OUT,
        train={"target": "species", "epochs": 2, "model": {"type": "mlp", "units": [128, 128]}},
    )
    trained = project.json("run", "--output", "run")["validation"]
    project.pipe("export", "run", "--format", format)
    before = Path(f"run/model.{format}").stat().st_size
    said = project.pipe("export", "run", "--format", format, "--quantize").stdout
    report, after = description(format)["quantization"], Path(f"run/model.{format}").stat().st_size
    assert (report["bytes_before"], report["bytes_after"]) == (pytest.approx(before, rel=0.01), after)
    assert after < before / 2 and f"{after / report['bytes_before'] - 1:+.0%}" in said and "validation accuracy" in said
    chances = [answers(format, features)["species"][range(len(y)), y] for features, y in validation("pipe.yaml")]
    assert report["scores_before"]["loss"] == pytest.approx(trained["loss"], rel=1e-4)
    assert report["scores_after"]["loss"] == pytest.approx(-np.log(np.concatenate(chances)).mean(), rel=2e-3)
    assert report["scores_after"]["loss"] != report["scores_before"]["loss"]


def test_onnx_weights_in_8_bits_keep_rows_of_any_size(project):
    keras.utils.set_random_seed(0)
    ids = keras.Input([3], dtype="int32")
    model = keras.Model({"ids": ids}, {"y": keras.layers.Embedding(64, 32)(ids)})
    weights = (model.get_weights()[0] * np.logspace(-3, 3, 64)[:, None]).astype(np.float32)
    model.set_weights([weights])
    signature, whole, small = {"ids": tf.TensorSpec([None, 3], tf.int32, "ids")}, Path("a.onnx"), Path("b.onnx")
    model({"ids": np.zeros((1, 3), np.int32)})
    Onnx().write(model, signature, whole)
    Onnx().quantize(model, signature, whole, small, None)
    [found] = Onnx().load(small)({"ids": np.array([[0, 30, 63]], np.int32)})["y"]
    assert (abs(found - weights[[0, 30, 63]]).max(1) < abs(weights[[0, 30, 63]]).max(1) / 250).all()
    assert small.stat().st_size < whole.stat().st_size / 2


@FORMATS
def test_convolutions_are_calibrated(project, format):
    project.fixture("jobs/segmentation")
    assert "calibrated on train" in project.pipe("export", "run", "--format", format, "--quantize").stdout
    if format == "tflite":
        types = {it["dtype"] for it in Interpreter("run/model.tflite").get_tensor_details() if len(it["shape"]) == 4}
        assert np.int8 in types
    else:
        assert b"QuantizeLinear" in Path("run/model.onnx").read_bytes()


@FORMATS
@pytest.mark.slow
def test_a_recurrent_model_in_mixed_precision(project, format):
    project.fixture("jobs/text")
    shutil.rmtree("run")
    changes = "train.model={type: layers, layers: [LSTM: 2]}", "runtime.precision=mixed_float16", "train.epochs=1"
    project.pipe("run", "spec.yaml", "--output", "run", *(f"--set={it}" for it in changes))
    said = project.pipe("export", "run", "--format", format, "--quantize").stdout
    assert ("one record at a time" in said) == (format == "tflite") and "calibrated on train" not in said
    features = {"text": validation("spec.yaml")[0][0]["text"][:1]}
    expected = keras.models.load_model("run/model.keras")(features)
    np.testing.assert_allclose(answers(format, features)["verdict"], expected, atol=0.02)


@FORMATS
def test_a_layer_s_statistics_are_in_the_file(project, format):
    project.fixture("jobs/folds")
    shutil.rmtree("run")
    project.pipe(
        "run", "spec.yaml", "--output", "run", "--set", "train.model={type: layers, layers: [Normalization: {}]}"
    )
    project.pipe("export", "run", "--format", format)
    features = validation("spec.yaml")[0][0]
    expected = keras.models.load_model("run/model.keras")(features)
    np.testing.assert_allclose(answers(format, features)["y"], expected, atol=1e-5)


def test_a_layer_that_a_format_lacks_is_named(project):
    project.write("odd_layers.py", LAYERS)
    project.spec(
        PENGUINS, train={"target": "species", "epochs": 1, "model": {"type": "python", "function": "odd_layers:odd"}}
    )
    project.pipe("run", "--output", "run")
    for format in ("tflite", "onnx"):
        said = project.refusal("export", "run", "--format", format)
        assert f"{format} cannot hold the layer 'inner/strange' (Odd): it has no operation Digamma" in said
    assert [it.name for it in Path("run").glob("model.*")] == ["model.keras"]


def test_a_layer_on_text_is_named(project):
    project.write("text_layers.py", LAYERS.replace("@keras", "# "))
    model = {"type": "python", "function": "text_layers:on_text"}
    train = {"target": "species", "epochs": 1, "model": model, "features": ["island"], "unprepared": ["island"]}
    project.spec(PENGUINS, train=train)
    project.pipe("run", "--output", "run")
    assert "the layer 'words' (StringLookup)" in project.refusal("export", "run", "--format", "onnx")


def test_a_file_that_disagrees_is_not_written(project, monkeypatch):
    project.fixture("jobs/folds")
    load = Onnx.load

    def slightly_off(self, path):
        runtime = load(self, path)
        return lambda batch: {name: values + 0.002 for name, values in runtime(batch).items()}

    monkeypatch.setattr(Onnx, "load", slightly_off)
    assert "export-mismatch" in project.refusal("export", "run", "--format", "onnx")
    assert not Path("run/model.onnx").exists() and not Path("run/classes.txt").exists()


def test_a_run_whose_data_has_gone_exports_but_cannot_be_quantised(project):
    project.fixture("jobs/folds")
    shutil.move("data", "moved")
    assert "made-up records" in project.pipe("export", "run", "--format", "onnx").output
    assert "--set source.path" in project.refusal("export", "run", "--format", "onnx", "--quantize")
    assert description("onnx")["quantization"] is None
    project.pipe("export", "run", "--format", "onnx", "--quantize", "--set", "source.path=moved")
    assert description("onnx")["quantization"]["split"] == "validation"


def test_another_output_loses_nothing(project):
    project.fixture("jobs/folds")
    project.pipe("export", "run", "--format", "onnx", "--output", "app")
    project.pipe("export", "run", "--output", "app/small.tflite")
    names = {"classes.txt", "model.onnx", "model.onnx.json", "small.tflite", "small.tflite.json"}
    assert {it.name for it in Path("app").iterdir()} == names
    assert "already exists" in project.refusal("export", "run", "--format", "onnx", "--output", "app")
    project.write("other/classes.txt", "mine\n")
    assert "classes.txt" in project.refusal("export", "run", "--format", "onnx", "--output", "other")
    assert [it.read_text() for it in Path("other").iterdir()] == ["mine\n"]
    project.pipe("export", "run", "--format", "onnx", "--output", "wrong.tflite", status=2)
    project.pipe("export", "run", "--quantize", status=2)
    said = project.refusal("export", "run", "--output", "other/classes.txt/m.onnx")
    assert "Not a directory" in said and "partial" not in said


def test_training_further_says_that_an_export_is_old(project):
    project.fixture("jobs/forecast")
    project.pipe("export", "run", "--format", "onnx")
    said = project.pipe("run", "spec.yaml", "--output", "run", "--resume", "--set", "train.epochs=4").output
    assert "since the export of model.onnx" in said
    assert "Replaced" in project.pipe("export", "run", "--format", "onnx").output


def test_the_description_has_the_source_s_own_rules(project):
    project.write("t.csv", "day,kind,y\n" + "2024-01-05,?,1.5\n2024-01-06,b,2.5\n" * 4)
    columns = {"day": {"dtype": "date", "timezone": "Asia/Tokyo"}, "kind": {"default": "a"}}
    source, step = {"type": "csv", "path": "t.csv", "missing": ["?"], "columns": columns}, {"w": "weekday(day)"}
    project.spec(source, {"map": {"fields": step}}, train={"target": "y", "epochs": 1, "model": "linear"})
    project.pipe("run", "--output", "run")
    project.pipe("export", "run", "--format", "onnx")
    found = description("onnx")
    assert found["source_fields"] == {
        "day": {"dtype": "int64", "kind": "date", "timezone": "Asia/Tokyo"},
        "kind": {"dtype": "string", "kind": "value", "missing": ["?"], "default": "a"},
    }
    assert (found["inputs"]["w"]["from"], found["outputs"]["y"]["shape"]) == (["day"], [None, 1])


def test_any_names_of_fields_and_classes(project):
    names = ["a", "A", "größe", "km/h", "2nd"]
    lines = [",".join([*(str(n * k % 5) for k in range(1, 5)), str(n), ['"two\nlines"', "é"][n % 2]]) for n in range(8)]
    project.write("t.csv", "\n".join([",".join([*names, "the class"]), *lines]))
    project.spec(
        {"type": "csv", "path": "t.csv"}, split=HOLD_OUT, train={"target": "the class", "features": names, "epochs": 1}
    )
    project.pipe("run", "--output", "run")
    features, _ = validation("pipe.yaml")[0]
    for format in ("tflite", "onnx"):
        project.pipe("export", "run", "--format", format)
        expected = keras.models.load_model("run/model.keras")(features)
        np.testing.assert_allclose(answers(format, features)["the class"], expected, atol=1e-5)
    assert sorted(Path("run/classes.txt").read_text(encoding="utf-8").splitlines()) == ["two lines", "é"]


def test_a_run_in_a_bucket_gets_its_files_there(project, bucket):
    project.fixture("jobs/folds")
    for file in Path("run").iterdir():
        address = bucket.put(f"run/{file.name}", file.read_bytes()).removesuffix(f"/{file.name}")
    for _ in range(2):
        project.pipe("export", address, "--format", "onnx")
    assert "already exists" in project.refusal("export", "run", "--format", "onnx", "--output", address)
