"""The models that `train` can name."""

from __future__ import annotations

import os
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import BeforeValidator, PlainValidator, model_validator

from pipeline_cli.core.markers import NullIsValue, PathOption
from pipeline_cli.core.options import (
    DUMPED_WHOLE,
    FunctionName,
    Natural,
    Options,
    Positive,
    Weight,
    as_list,
    by_type,
    invalid,
    one_of,
    option,
    type_name,
)
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.learning.learners.keras.names import class_name, in_keras

Widths = Annotated[list[Positive], BeforeValidator(as_list, json_schema_input_type=Positive | list[Positive])]
BelowOne = Annotated[float, pydantic.Field(ge=0, lt=1)]


# A bare word is one of KerasHub's presets, unless a folder has that name.
BACKBONE_PATH = PathOption(
    is_published=True, is_name=lambda text, path: text.isidentifier() and not os.path.isdir(path)
)
_WEIGHTS_PATH = PathOption(on_disk=True, is_published=True, is_name=lambda text, path: text in ("imagenet", "none"))


class Model(Options):
    type: str

    # The kinds of feature of which it needs one.
    needs: ClassVar[tuple[str, ...]] = ()
    # Whether it reads tokens of any length, so that a batch can go without the padding that all of it has.
    any_length: ClassVar[bool] = True
    # Whether it can give one answer for each record, and one for each pixel.
    per_record: ClassVar[bool] = True
    per_pixel: ClassVar[bool] = False

    @property
    def backbone(self) -> str | None:
        """The name of the pretrained network in it."""
        return None

    @property
    def fine_tuning(self) -> FineTune | None:
        return getattr(self, "fine_tune", None)


class FineTune(Options):
    """When a pretrained network's own weights begin to train. Its batch statistics stay as they are."""

    main = "after"
    after: Natural = option("The epochs for which it is frozen first.", 3)
    learning_rate: Weight = option("The rate of all weights from then on.", 1e-4)


class Linear(Model):
    """The output layer alone: logistic or linear regression."""

    type: Literal["linear"]
    l2: Weight = option("A penalty on the squared weights.", 0.0)


class Mlp(Model):
    """Dense layers. The default for tables, texts and windows."""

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


class Cnn(Model):
    """Blocks of convolution and pooling, then dense layers that table features join.

    The default for images and sounds. It also takes tokens and windows.
    """

    needs = ("image", "spectrogram", "audio", "tokens", "window")

    type: Literal["cnn"]
    filters: Widths | None = option(
        "Filters per block. By default for an image, enough blocks to reach about 7 x 7.", None
    )
    kernel_size: Positive = option("The side of each filter.", 3)
    units: Widths = option("The width of each dense layer.", [128])
    dropout: BelowOne = option("The share of units dropped before the output.", 0.2)


class Application(Model):
    """A network from `keras.applications`, given the input range that it expects."""

    needs = ("image",)

    type: Literal["application"]
    name: Annotated[str, in_keras("applications")] = option("For example, MobileNetV2.")
    weights: Annotated[
        str,
        BeforeValidator(lambda value: value or "none", json_schema_input_type=str | None),
        _WEIGHTS_PATH,
        NullIsValue(),
    ] = option("`imagenet`, a weights file saved without the top, or `none` for random weights.", "imagenet")
    trainable: bool | None = option("Whether its own weights train. By default, only if they are random.", None)
    dropout: BelowOne = option("The share of units dropped before the output.", 0.2)


class Pretrained(Model):
    """A network from a hub or a folder, which applies its own scaling or tokenizer. It needs the `pretrained` extra.

    An output layer takes its features, or for a mask the decoder of a `unet`.
    """

    needs = ("image", "tokens")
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


class Unet(Model):
    """Convolutions down and up again, with a path across at each size. The default for masks."""

    needs = ("image",)
    per_pixel = True
    per_record = False

    type: Literal["unet"]
    filters: Widths = option("The filters at each size, from the image's own down.", [16, 32, 64, 128], min_length=1)
    encoder: Annotated[str | None, BACKBONE_PATH] = option(
        "A pretrained network for the way down, named as for `pretrained`.", None
    )
    fine_tune: FineTune | None = option("Without this, the encoder stays frozen.", None)

    @model_validator(mode="after")
    def _has_something_to_tune(self) -> Self:
        if self.fine_tune and not self.encoder:
            raise invalid("'fine_tune' needs an `encoder`", at=("fine_tune",))
        return self

    @property
    def backbone(self) -> str | None:
        return self.encoder


def _layer(value: Any) -> dict[str, Any]:
    if isinstance(value, dict) and "type" in value:
        value = {value["type"]: {key: item for key, item in value.items() if key != "type"}}
    layer = {value: {}} if isinstance(value, str) else value
    if not isinstance(layer, dict) or len(layer) != 1:
        raise invalid("a layer is a name, or a name with its arguments", "For example, {Dense: {units: 64}}.")
    [(name, arguments)] = layer.items()
    return {class_name("layers", str(name)): {} if arguments is None else arguments}


class Layers(Model):
    """Keras layers by name, in order. The output layer is added unless the last one already is it."""

    any_length = False
    per_pixel = True

    type: Literal["layers"]
    layers: list[Annotated[dict[str, Any], BeforeValidator(_layer, json_schema_input_type=str | dict[str, Any])]] = (
        option("Each is `Flatten`, `{Dropout: 0.2}` or `{Dense: {units: 64, activation: relu}}`.")
    )

    @property
    def rescales(self) -> bool:
        return any("Rescaling" in layer for layer in self.layers)


class Python(Model):
    """Your own Keras code. The output layer is added unless the last one already is it."""

    any_length = False
    per_pixel = True

    type: Literal["python"]
    function: FunctionName = option("`module:name`. It takes a dict of Keras inputs, and returns a tensor or a model.")
    args: dict[str, Any] = option("Keyword arguments for the function.", {})
    folder: Annotated[str | None, PathOption(on_disk=True, implied_by="function")] = option(
        "Where to look for the module first. By default, beside the spec.", None
    )


MODELS = (Linear, Mlp, Cnn, Application, Pretrained, Unet, Layers, Python)
registered_models = ExtensionPoint[type[Model]]("models", type_name)
AnyModel = Annotated[
    Model, PlainValidator(by_type(registered_models, "model", bare=True)), DUMPED_WHOLE, one_of("model")
]
