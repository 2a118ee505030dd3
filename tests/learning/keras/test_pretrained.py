"""Pretrained networks: a tiny one from a folder, and one from the hub against its published form."""

import json
import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from harness import BOARDS, HOLD_OUT, MASK, MASKED, ROOT, SHAPES, noise, read_csv
from PIL import Image

import pipeline_cli
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.modalities.image import kinds
from pipeline_cli.modalities.image.networks.backbone import ImageBackbone, load_backbone
from pipeline_cli.modalities.text.kinds import Tokens
from pipeline_cli.modalities.text.networks.backbone import load_text_backbone

RESNET = "timm/resnet18.a1_in1k"
FEW_SHAPES = SHAPES, {"shard": {"count": 8, "index": 0}}, "decode", {"resize": 16}


@pytest.fixture(scope="module")
def tiny_preset(tmp_path_factory):
    import keras_hub

    keras.utils.set_random_seed(0)
    stacks = {"stackwise_num_filters": [64, 8], "stackwise_num_blocks": [1, 1], "stackwise_num_strides": [1, 2]}
    network = keras_hub.models.ResNetBackbone([64], [3], **stacks, block_type="basic_block")
    network.save_to_preset(folder := tmp_path_factory.mktemp("preset"))
    return folder


@pytest.fixture
def tiny(project, tiny_preset):
    shutil.copytree(tiny_preset, project.root / "tiny")
    return {"type": "pretrained", "name": "tiny"}


def backbone_weights(run):
    return keras.models.load_model(f"{run}/model.keras").get_layer("backbone").get_weights()


def test_frozen_features_are_stored_and_the_run_needs_no_backbone(project, tiny):
    project.spec(*FEW_SHAPES, split=HOLD_OUT, train={"target": "label", "model": tiny, "epochs": 3})
    stored = project.json("run", "--output", "run")
    assert "pretrained" in project.pipe("cache").stdout
    # A random step that changes nothing makes the network run in each step.
    project.spec(
        *FEW_SHAPES, {"random_erase": 0.0}, split=HOLD_OUT, train={"target": "label", "model": tiny, "epochs": 3}
    )
    whole = project.json("run", "--output", "whole")
    assert [it["loss"] for it in stored["history"]] == pytest.approx([it["loss"] for it in whole["history"]], rel=1e-4)
    np.testing.assert_equal(backbone_weights("whole"), load_backbone("tiny", trainable=False).network.get_weights())

    shutil.rmtree("tiny")
    project.pipe("predict", "run", ROOT / "sample_data/shapes/circle", "--output", "said.csv")
    assert len(read_csv("said.csv")) == 120
    assert "serve_records" in project.pipe("export", "run").stdout


def test_a_table_can_stand_beside_a_frozen_network(project, tiny):
    train = {"target": "label", "features": ["image", "light"], "model": tiny, "epochs": 1}
    project.spec(*FEW_SHAPES, {"map": {"fields": {"light": "mean(image)"}}}, split=HOLD_OUT, train=train)
    scores = project.json("run", "--output", "run")
    assert project.json("evaluate", "run")["validation"]["loss"] == pytest.approx(
        scores["history"][0]["val_loss"], rel=1e-4
    )


def test_fine_tuning_begins_on_time_and_resumes_exactly(project, tiny):
    train = {"target": "label", "model": tiny | {"fine_tune": {"after": 1, "learning_rate": 0.01}}, "epochs": 3}
    project.spec(*FEW_SHAPES, {"batch": 16}, train=train)
    project.pipe("run", "--output", "whole")
    project.pipe("run", "--output", "cut", "--set", "train.epochs=2")
    project.pipe("run", "--output", "cut", "--resume")
    whole, cut = (keras.models.load_model(f"{run}/model.keras").get_weights() for run in ("whole", "cut"))
    np.testing.assert_equal(cut, whole)
    before = load_backbone("tiny", trainable=False).network.weights
    pairs = zip(before, backbone_weights("whole"), strict=True)
    assert {it.name for it, after in pairs if not np.array_equal(it.numpy(), after)} == {"kernel"}


@pytest.mark.slow
def test_a_unet_takes_a_pretrained_encoder(project, tiny):
    model = {"type": "unet", "encoder": "tiny", "filters": [4]}
    source = {**MASKED, "path": str(BOARDS / "images")}
    project.spec(source, "decode", MASK, {"resize": [21, 30]}, train={"target": "mask", "model": model, "epochs": 2})
    first, last = project.json("run", "--output", "run")["history"]
    assert last["loss"] < first["loss"]
    np.testing.assert_equal(backbone_weights("run"), load_backbone("tiny", trainable=False).network.get_weights())


def test_a_transformer_gets_its_published_scaling_and_loads_again(project):
    import keras_hub

    network = keras_hub.models.ViTBackbone((8, 8, 3), 4, num_layers=1, num_heads=1, hidden_dim=8, mlp_dim=8)
    network.save_to_preset("vit")
    project.write("vit/preprocessor_config.json", '{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}')
    given, pixels = keras.Input((8, 8, 3), dtype="uint8"), noise(8, 8)[None]
    features = load_backbone("vit", trainable=False).features(given, Field("uint8", (8, 8, 3), kinds.Image()))
    keras.Model(given, features).save("model.keras")
    found = keras.models.load_model("model.keras")(pixels)
    np.testing.assert_allclose(found, network(pixels / 127.5 - 1)[:, 0], atol=1e-4)


def test_images_for_a_pretrained_network_are_antialiased_unless_the_spec_says_otherwise(project):
    photo = noise(96, 128)
    project.image("photos/a/1.png", photo)
    source, train = {"type": "image_folder", "path": "photos"}, {"target": "label"}
    smooth = np.asarray(Image.fromarray(photo).resize((16, 16), Image.Resampling.BILINEAR))

    def is_smooth(resize, model):
        [record] = project.load(source, "decode", {"resize": resize}, train=train | {"model": model}).loader()
        return np.array_equal(record["image"], smooth)

    model = {"type": "pretrained", "name": "hf://any/network"}
    assert is_smooth(16, model)
    assert not is_smooth({"size": 16, "antialias": False}, model) and not is_smooth(16, "cnn")


@pytest.mark.parametrize("shape", [(40, 56, 3), (None, None, 3)], ids=str)
def test_a_network_of_one_size_shrinks_images_with_antialiasing(shape):
    small = keras.Input((8, 8, 3))
    backbone = ImageBackbone(keras.Model(small, keras.layers.Identity()(small)), None, np.ones(3), np.zeros(3))
    given, photo = keras.Input(shape, dtype="uint8"), noise(40, 56)
    found = keras.Model(given, backbone.scaled(given, Field("uint8", shape, kinds.Image())))(photo[None])[0]
    np.testing.assert_allclose(found, Image.fromarray(photo).resize((8, 8), Image.Resampling.BILINEAR), atol=1)


def test_a_fine_tuned_dinov2_is_saved_exactly(project):
    import keras_hub

    sizes = {"image_shape": (8, 8, 3), "position_embedding_shape": (16, 16)}
    keras_hub.models.DINOV2Backbone(4, 1, 8, 1, 8, **sizes).save_to_preset("dino")
    given, pixels = keras.Input((8, 8, 3), dtype="uint8"), noise(8, 8)[None]
    model = keras.Model(given, load_backbone("dino", trainable=True).features(given, Field("uint8", (8, 8, 3))))
    before = model(pixels)
    for variable in model.trainable_variables:
        variable.assign_add(np.random.default_rng(0).normal(0, 0.1, variable.shape))
    tuned = model(pixels)
    model.save("model.keras")
    np.testing.assert_array_equal(keras.models.load_model("model.keras")(pixels), tuned)
    assert not np.allclose(before, tuned)


def test_what_kerashub_prints_stays_out_of_stdout(project, tiny, monkeypatch, capsys):
    import keras_hub

    load = keras_hub.models.Backbone.from_preset
    monkeypatch.setattr(keras_hub.models.Backbone, "from_preset", lambda name: print("porting weights") or load(name))
    assert load_backbone("tiny", trainable=False).network.weights
    assert capsys.readouterr().out == ""


def tiny_bert():
    """Made-up weights of one layer, under the names that a BertModel with no head has."""
    draw = np.random.default_rng(0)
    shapes = {f"embeddings.{name}_embeddings.weight": (12, 8) for name in ("word", "position", "token_type")}
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        shapes |= {f"{name}.LayerNorm.weight": (8,), f"{name}.LayerNorm.bias": (8,)}
    dense = [f"attention.self.{it}" for it in ("query", "key", "value")]
    for name in (*dense, "attention.output.dense", "intermediate.dense", "output.dense"):
        shapes |= {f"encoder.layer.0.{name}.weight": (8, 8), f"encoder.layer.0.{name}.bias": (8,)}
    return {name: draw.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def bert_in_torch(weights, ids):
    """The mean of the last vectors of one text."""
    import torch
    from torch.nn import functional

    def pair(name):
        return torch.tensor(weights[f"{name}.weight"]), torch.tensor(weights[f"{name}.bias"])

    def dense(values, name):
        return functional.linear(values, *pair(f"encoder.layer.0.{name}"))

    def normalized(values, name):
        return functional.layer_norm(values, [8], *pair(f"{name}.LayerNorm"), 1e-12)

    word, position, kind = (weights[f"embeddings.{it}_embeddings.weight"] for it in ("word", "position", "token_type"))
    hidden = normalized(torch.tensor(word[ids] + position[: len(ids)] + kind[0]), "embeddings")
    attended = functional.scaled_dot_product_attention(
        *(dense(hidden, f"attention.self.{it}") for it in ("query", "key", "value"))
    )
    hidden = normalized(hidden + dense(attended, "attention.output.dense"), "encoder.layer.0.attention.output")
    inner = functional.gelu(dense(hidden, "intermediate.dense"))
    return normalized(hidden + dense(inner, "output.dense"), "encoder.layer.0.output").mean(0).numpy()


@pytest.mark.parametrize(
    "renamed",
    [
        lambda name: name,
        lambda name: f"bert.{name}",
        lambda name: "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"),
    ],
    ids=["no head", "a head", "older names"],
)
def test_bert_loads_however_its_weights_are_named(project, renamed):
    from safetensors.numpy import save_file

    sizes = dict.fromkeys(("vocab_size", "max_position_embeddings", "type_vocab_size"), 12)
    config = {"num_hidden_layers": 1, "num_attention_heads": 1, "hidden_size": 8, "intermediate_size": 8, **sizes}
    project.write("bert/config.json", json.dumps({"model_type": "bert", **config}))
    weights, given = tiny_bert(), keras.Input([None], dtype="int32")
    stored = {renamed(name): values for name, values in weights.items()}
    save_file(stored, "bert/model.safetensors")
    # The padding's id lies past the vocabulary, and 0 is a real token.
    encoder = keras.Model(
        given, load_text_backbone("bert", trainable=False).features(given, Field(kind=Tokens(blank=12)))
    )
    np.testing.assert_allclose(encoder(np.array([[3, 0, 7, 12]]))[0], bert_in_torch(weights, [3, 0, 7]), atol=1e-3)

    stored.popitem()
    save_file(stored, "bert/model.safetensors")
    with pytest.raises(SpecError, match=r"no weight named encoder\.layer\.0\.output\.dense\.bias"):
        load_text_backbone("bert", trainable=False)


def test_a_folder_that_holds_no_model_is_named(project):
    project.spec(*FEW_SHAPES, train={"target": "label", "model": {"type": "pretrained", "name": "./absent"}})
    assert "no folder absent with a config.json" in project.refusal("run")
    project.write("absent/config.json", "{")
    assert "cannot be loaded" in project.refusal("run")


@pytest.mark.slow
def test_no_network_is_told_from_a_wrong_name(web, tmp_path):
    code = (
        "import sys\n"
        "from huggingface_hub import constants\n"
        "from pipeline_cli.modalities.image.networks.backbone import SpecError, load_backbone\n"
        "for constants.HF_HUB_OFFLINE in (False, True):\n"
        "    try: load_backbone('hf://nobody/nothing', trainable=False)\n"
        "    except SpecError as mistake: print(mistake.message)\n"
    )
    settings = os.environ | {"HF_ENDPOINT": web.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    wrong, offline = subprocess.check_output([sys.executable, "-c", code], env=settings, text=True).splitlines()
    assert "the hub has no model" in wrong and "the hub cannot be reached" in offline


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(SpecError) as raised:
        load_backbone(f"hf://{RESNET}", trainable=False)
    assert "[pretrained]" in raised.value.hint


def resnet18_in_torch(pixels):
    """From the hub's own weights, mean and deviation."""
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torch.nn import functional

    weights = load_file(hf_hub_download(RESNET, "model.safetensors"))
    with open(hf_hub_download(RESNET, "config.json")) as file:
        published = json.load(file)["pretrained_cfg"]

    def layer(image, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        statistics = (weights[f"{norm}.{it}"] for it in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(functional.conv2d(image, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

    image = torch.tensor((pixels / 255 - published["mean"]) / published["std"], dtype=torch.float32).permute(0, 3, 1, 2)
    image = functional.max_pool2d(layer(image, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        halves = f"{block}.downsample.0.weight" in weights
        inner = layer(image, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu()
        across = layer(image, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else image
        image = (layer(inner, f"{block}.conv2", f"{block}.bn2") + across).relu()
    return image.mean((2, 3)).numpy()


@pytest.mark.network
def test_features_match_the_published_preparation(tmp_path):
    pixels, backbone = noise(14, 14).repeat(16, 0).repeat(16, 1)[None], load_backbone(f"hf://{RESNET}", trainable=False)
    wanted = resnet18_in_torch(pixels)
    for field, image in (
        (Field("uint8", (224, 224, 3), kinds.Image()), pixels),
        (Field("float32", (224, 224, 3), kinds.Image(), scaled="rescale", bounds=(-1, 1)), pixels / 127.5 - 1),
    ):
        given = keras.Input(field.shape, dtype=field.dtype)
        found = keras.Model(given, backbone.features(given, field))(image)
        np.testing.assert_allclose(found, wanted, atol=1e-3 * wanted.max())


@pytest.mark.network
def test_init_writes_the_resize_that_the_network_was_published_with(project):
    from huggingface_hub import hf_hub_download

    with open(hf_hub_download(RESNET, "config.json")) as file:
        published = json.load(file)["pretrained_cfg"]
    side = published["input_size"][1]
    shorter = int(side / published["crop_pct"])
    for number in range(12):
        project.image(f"photos/{'ab'[number % 2]}/{number}.png", noise(2 * shorter, 2 * shorter + 60, seed=number))
    project.pipe("init", "photos")
    batch = next(iter(pipeline_cli.load().loader()))
    photo = Image.open(batch["path"][0] if isinstance(batch["path"][0], str) else batch["path"][0].decode())
    scaled = photo.resize((shorter + 30, shorter), Image.Resampling[published["interpolation"].upper()])
    top = (shorter - side) // 2
    np.testing.assert_array_equal(batch["image"][0], np.asarray(scaled)[top : top + side, top + 15 : top + 15 + side])
