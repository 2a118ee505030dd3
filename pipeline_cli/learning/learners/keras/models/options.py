"""The options of the Keras models that suit any kind of data. `validate` loads this, so it imports no Keras."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from pipeline_cli.compiler.spec.models import BelowOne, FineTune, Model
from pipeline_cli.core.fields import Field
from pipeline_cli.core.markers import PathOption
from pipeline_cli.core.options import FunctionName, Positive, Weight, as_list, invalid, option
from pipeline_cli.learning.learners.keras.models.networks import networks
from pipeline_cli.learning.learners.keras.names import class_name
from pipeline_cli.steps.base import UserFunction

Widths = Annotated[list[Positive], BeforeValidator(as_list, json_schema_input_type=Positive | list[Positive])]
# A bare word is one of KerasHub's presets, unless a folder has that name.
BACKBONE_PATH = PathOption(
    is_published=True, is_name=lambda text, path: text.isidentifier() and not os.path.isdir(path)
)


class KerasOptions(Model):
    """The options of a model that Keras builds and fits."""

    learner = "keras"

    def lacking_inputs(self, features: Collection[Field]) -> list[str]:
        able = [network for network in networks() if self.type in network.model_types]
        if any(network.takes(field) for network in able for field in features):
            return []
        return [network.noun for network in able]


class Linear(KerasOptions):
    """The output layer alone: logistic or linear regression."""

    type: Literal["linear"]
    l2: Weight = option("A penalty on the squared weights.", 0.0)


class Mlp(KerasOptions):
    """Dense layers. The default for tables, texts and windows.

    It reads a text, as `linear` does, as a sum of learnt vectors weighted by TF-IDF: one for each word and pair of
    words, or for each run of up to four characters. Where `train` has texts of over 4,096 tokens, both save memory with
    operations that XLA and LiteRT lack. Give `tokenize` a `length` to use either of those.

    The encoding that `bins` asks for is inside the model, so `dataset(supervised=True)` is the same with or without it.
    """

    type: Literal["mlp"]
    units: Widths = option("The width of each hidden layer.", [64, 64])
    activation: Literal["relu", "gelu", "elu", "silu", "tanh", "sigmoid"] = option("After each layer.", "relu")
    dropout: BelowOne = option("The share of units dropped after each layer.", 0.0)
    bins: int | None = option(
        "Also gives each number as its place among so many quantiles of train, so that steps and spikes can be learnt.",
        None,
        ge=2,
        le=256,
    )


class Cnn(KerasOptions):
    """Blocks of convolution and pooling, then dense layers that table features join.

    The default for images and sounds. It also takes tokens and windows. Images that no step has scaled are divided
    by 255.
    """

    type: Literal["cnn"]
    filters: Widths | None = option(
        "Filters per block. By default for an image, enough blocks to reach about 7 x 7.", None
    )
    kernel_size: Positive = option("The side of each filter.", 3)
    units: Widths = option("The width of each dense layer.", [128])
    dropout: BelowOne = option("The share of units dropped before the output.", 0.2)


class Pretrained(KerasOptions):
    """A network from a hub or a folder, which applies its own scaling or tokenizer. It needs the `pretrained` extra.

    An output layer takes its features, or for a mask the decoder of a `unet`. A model from the Hugging Face hub must be
    one that KerasHub can convert.

    - For images, it undoes any `rescale` and applies its own scaling. `resize` and `random_resized_crop` then
      antialias, unless they have `antialias: false`.
    - For a text, the features are the mean of an encoder's outputs, such as those of BERT, MiniLM or E5, with any head
      left off. For a clip, they are the mean of its frames' features.
    - While it is frozen, and no random step touches its input, its features are computed once and stored. Clips of
      `train` differ in each epoch, so theirs are not.
    - With `fine_tune`, all weights train from epoch `after` + 1, at the new rate and with a new optimiser. Batch
      normalisation and DINOv2's position embeddings stay as they are. Early stopping waits for that epoch, and then
      starts with all of its patience.
    - The weights are in `model.keras`, so the run predicts and exports with no download. A ResNet loads in plain Keras.
      A network with layers of KerasHub's own needs the extra there too.
    """

    per_pixel = True

    type: Literal["pretrained"]
    name: Annotated[str, BACKBONE_PATH] = option(
        "Such as hf://timm/resnet18.a1_in1k, one of KerasHub's presets, or a folder.", min_length=1
    )
    fine_tune: FineTune | None = option("Without this, it stays frozen.", None)
    dropout: BelowOne = option("The share of its features dropped before the output.", 0.2)

    @property
    def backbone(self) -> str:
        return self.name


def _layer(value: Any) -> dict[str, Any]:
    if isinstance(value, dict) and "type" in value:
        value = {value["type"]: {key: item for key, item in value.items() if key != "type"}}
    layer = {value: {}} if isinstance(value, str) else value
    if not isinstance(layer, dict) or len(layer) != 1:
        raise invalid("a layer is a name, or a name with its arguments", "For example, {Dense: {units: 64}}.")
    [(name, arguments)] = layer.items()
    return {class_name("layers", str(name)): {} if arguments is None else arguments}


class Layers(KerasOptions):
    """Keras layers by name, in order. The output layer is added unless the last one already is it.

    They take the image, the sound, the text or the windows, or else the joined table features. Here and in a
    `python` model, a `Normalization` layer with no statistics is adapted on `train` before the first step. Under
    mixed precision, it and `Rescaling` compute in `float32`.
    """

    is_custom = True
    any_length = False
    per_pixel = True

    type: Literal["layers"]
    layers: list[Annotated[dict[str, Any], BeforeValidator(_layer, json_schema_input_type=str | dict[str, Any])]] = (
        option("Each is `Flatten`, `{Dropout: 0.2}` or `{Dense: {units: 64, activation: relu}}`.")
    )

    @property
    def scales_input(self) -> bool:
        return any("Rescaling" in layer for layer in self.layers)


class Python(KerasOptions):
    """Your own Keras code. The output layer is added unless the last one already is it.

    The inputs are as `dataset(supervised=True)` gives them. So categories come as indices or vectors, and unseen
    ones are yours to handle. For several targets, the function may return a dict. Register layers of your own with
    `keras.saving.register_keras_serializable`.
    """

    is_custom = True
    takes_raw_text = True
    any_length = False
    per_pixel = True

    type: Literal["python"]
    function: FunctionName = option("`module:name`. It takes a dict of Keras inputs, and returns a tensor or a model.")
    args: dict[str, Any] = option("Keyword arguments for the function.", {})
    folder: Annotated[str | None, PathOption(on_disk=True, implied_by="function")] = option(
        "Where to look for the module first. By default, beside the spec.", None
    )

    @property
    def user_function(self) -> UserFunction:
        return UserFunction(self.function, self.folder)
