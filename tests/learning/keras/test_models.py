import keras
import numpy as np
import pytest
from harness import inline

from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import Kind
from pipeline_cli.learning.learners.keras.models.building import build_network, computing_in
from pipeline_cli.learning.learners.keras.models.options import Cnn, Layers, Linear, Python
from pipeline_cli.learning.learners.keras.models.tables import along_quantiles
from pipeline_cli.learning.tasks.base import Target
from pipeline_cli.learning.tasks.classification import Classification
from pipeline_cli.learning.tasks.regression import Regression
from pipeline_cli.modalities.image.kinds import Image
from pipeline_cli.modalities.image.models import Application

PAIR, AMOUNT = Classification("y", TargetOptions(), Target(("a", "b"))), Regression("y", TargetOptions())


def build_model(options, features, task):
    return build_network(options, features, [task], sample=None).model


@pytest.mark.parametrize(("count", "one_hot"), [(1, False), (1, True), (3, True), (300, False)])
def test_a_category_that_train_never_had_has_no_effect(count, one_hot):
    field = Field(
        *(("float32", (count + 1,)) if one_hot else ("int64", ())), classes=tuple(range(count)), one_hot=one_hot
    )
    model = build_model(Linear(type="linear"), {"k": field}, AMOUNT)
    values = np.array([0, count])
    known, unseen = model({"k": np.eye(count + 1)[values] if one_hot else values}).numpy()[:, 0]
    assert known != 0 and unseen == (known if count == 1 else 0)


@pytest.mark.parametrize(
    ("field", "first"),
    [
        (Field("uint16", (2, 2, 1), Image()), []),
        (Field("float32", (2, 2), scaled="normalize"), [{"Rescaling": 1e-5}]),
        (Field("float32", (2, 2), scaled="normalize"), [{"Normalization": {"mean": 0.0, "variance": 1e10}}]),
    ],
)
def test_large_values_are_scaled_before_they_become_float16(field, first):
    def output(precision):
        keras.utils.set_random_seed(0)
        with computing_in(precision):
            model = build_model(Layers(type="layers", layers=[*first, {"Dense": 3}]), {"x": field}, PAIR)
        return model({"x": np.full((1, *field.shape), 65535, field.dtype)}).numpy()

    np.testing.assert_allclose(output("mixed_float16"), output("float32"), atol=5e-3)


def test_a_sequential_of_ones_own_scales_uint16_under_float16(project):
    project.write(
        "net.py", "import keras\ndef build(_):\n    return keras.Sequential([keras.layers.Rescaling(1e-5)])\n"
    )
    options = Python(type="python", function="net:build", folder=str(project.root))
    with computing_in("mixed_float16"):
        model = build_model(options, {"x": Field("uint16", (1,))}, AMOUNT)
    assert model({"x": np.array([[65535]], np.uint16)}).numpy().item() == pytest.approx(0.65535)


def test_an_efficientnet_file_of_imagenet_weights_gets_imagenets_scaling(tmp_path):
    mean, deviation = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    network = keras.applications.EfficientNetB0(include_top=False, weights=None, input_shape=(32, 32, 3))
    network.layers[2].set_weights([mean, deviation, np.array(0)])
    network.save_weights(file := str(tmp_path / "net.weights.h5"))
    options = Application(type="application", name="EfficientNetB0", weights=file)
    model = build_model(options, {"image": Field("uint8", (32, 32, 3), Image())}, PAIR)
    inner = next(layer for layer in model.layers if isinstance(layer, keras.Model))
    stem = keras.Model(inner.input, inner.get_layer("stem_conv_pad").input)
    np.testing.assert_allclose(stem(np.full((1, 32, 32, 3), 51.0))[0, 0, 0], (0.2 - mean) / deviation, rtol=1e-5)


@pytest.mark.parametrize(
    "model",
    [{"type": "layers", "layers": ["Normalization", "Normalization"]}, {"type": "python", "function": "net:build"}],
    ids=lambda model: model["type"],
)
def test_normalization_layers_are_adapted_on_train(project, model):
    body = "keras.Sequential([keras.layers.Normalization(), keras.layers.Normalization()])"
    project.write("net.py", f"import keras\ndef build(inputs):\n    return {body}\n")
    images = np.random.default_rng(0).normal([5, 50, 900], [1, 9, 300], (10, 2, 2, 3)).astype(np.float32)
    source = inline(x=images.tolist(), y=["a", "b"] * 5)
    project.spec(source, {"batch": 4}, train={"target": "y", "epochs": 2, "model": model})
    whole = project.json("run", "--output", "whole")
    project.pipe("run", "--output", "cut", "--set", "train.epochs=1")
    assert project.json("run", "--output", "cut", "--resume")["history"][1]["loss"] == whole["history"][1]["loss"]
    found = keras.models.load_model("cut/model.keras").get_weights()
    np.testing.assert_allclose(found[:2], [images.mean((0, 1, 2)), images.var((0, 1, 2))], rtol=1e-4)
    np.testing.assert_allclose(found[3:5], [[0] * 3, [1] * 3], atol=1e-4)


def test_bins_give_each_numbers_place_along_its_quantiles():
    given, sample = {"x": keras.Input((), name="x")}, np.array([0, 10, 20, 100.0])
    shares, nearness = keras.Model(given, along_quantiles(given, {"x": sample}, 8))(
        {"x": np.array([-5, 15, 40, 500.0])}
    )
    np.testing.assert_allclose(shares + 0.5, [[0, 0, 0], [1, 0.5, 0], [1, 1, 0.25], [1, 1, 1]], atol=1e-6)
    np.testing.assert_allclose(nearness, [[0, 0], [0.5, 0.5], [0, 0.75], [0, 0]], atol=1e-6)


def test_a_kind_with_no_network_is_plain_numbers_and_no_input_for_convolutions():
    class Bases(Kind):
        name = "bases"

    field = Field("uint8", (5,), Bases())
    model = build_model(Linear(type="linear"), {"x": field}, AMOUNT)
    assert model.count_params() == 6
    assert {"an image", "text", "a window"} <= set(Cnn(type="cnn").lacking_inputs([field]))
    assert not Cnn(type="cnn").lacking_inputs([field, Field("uint8", (4, 4, 3))])
