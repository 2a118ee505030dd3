"""The `train` section."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import BeforeValidator, PlainSerializer, PlainValidator, TypeAdapter, model_validator

from pipeline_cli.diagnostics import KeyPath
from pipeline_cli.keras_names import class_name, in_keras
from pipeline_cli.options import (
    DUMPED_WHOLE,
    DistinctNames,
    FunctionName,
    Name,
    Names,
    Natural,
    Options,
    Positive,
    Weight,
    as_list,
    by_type,
    invalid,
    one_of,
    option,
)
from pipeline_cli.tasks.options import TargetOptions

Widths = Annotated[list[Positive], BeforeValidator(as_list, json_schema_input_type=Positive | list[Positive])]
BelowOne = Annotated[float, pydantic.Field(ge=0, lt=1)]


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
    weights: Annotated[str, BeforeValidator(lambda value: value or "none", json_schema_input_type=str | None)] = option(
        "`imagenet`, a weights file saved without the top, or `null` for random weights.", "imagenet"
    )
    trainable: bool | None = option("Whether its own weights train. By default, only if they are random.", None)
    dropout: BelowOne = option("The share of units dropped before the output.", 0.2)


class Pretrained(Model):
    """A network from a hub or a folder, which applies its own scaling or tokenizer. It needs the `pretrained` extra.

    An output layer takes its features, or for a mask the decoder of a `unet`.
    """

    needs = ("image", "tokens")
    per_pixel = True

    type: Literal["pretrained"]
    name: str = option("Such as hf://timm/resnet18.a1_in1k, one of KerasHub's presets, or a folder.", min_length=1)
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
    encoder: str | None = option("A pretrained network for the way down, named as for `pretrained`.", None)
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
    folder: str | None = option("Where to look for the module first. By default, beside the spec.", None)


MODELS = (Linear, Mlp, Cnn, Application, Pretrained, Unet, Layers, Python)
AnyModel = Annotated[Model, PlainValidator(by_type(MODELS, "model", bare=True)), DUMPED_WHOLE, one_of("model")]


class Optimizer(Options):
    """A Keras optimiser."""

    main = "name"
    name: Annotated[str, in_keras("optimizers")] = option("Its name in `keras.optimizers`.", "adam")
    learning_rate: Weight | None = option(
        "By default the optimiser's own, or 0.01 for `linear` and 0.003 for `unet`.", None
    )
    schedule: Literal["constant", "cosine"] = option("`cosine` takes the rate to zero over all epochs.", "constant")
    warmup_steps: Natural = option("With `cosine`, steps over which the rate first rises from zero.", 0)
    weight_decay: Weight | None = option("Decoupled weight decay.", None)
    momentum: BelowOne | None = option("For optimisers that have it, such as sgd.", None)
    clipnorm: Weight | None = option("The largest norm of each gradient.", None)
    args: dict[str, Any] = option("Any other arguments of the optimiser.", {})


class EarlyStopping(Options):
    """Stops when validation no longer improves, and keeps the best weights."""

    main = "patience"
    patience: Natural = option("Epochs without improvement before stopping.", 3)
    monitor: str = option("`loss`, or one of the metrics.", "loss")
    min_delta: Weight = option("The least change that counts as better.", 0.0)

    @property
    def metric(self) -> str:
        return self.monitor.removeprefix("val_")


_OptionsByTarget = dict[str, TargetOptions | None]


def _targets(value: Any) -> Any:
    if isinstance(value, dict | list) and not value:
        raise invalid("'target' should name at least one field")
    if isinstance(value, dict):
        by_target = {name: options or {} for name, options in value.items()}
        return TypeAdapter(dict[str, TargetOptions]).validate_python(by_target)
    return TypeAdapter(DistinctNames if isinstance(value, list) else Name).validate_python(value, strict=True)


def _dumped_targets(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: options.model_dump(exclude_defaults=True) for name, options in value.items()}


class Train(TargetOptions):
    """What to learn, and how."""

    main = None
    target: Annotated[
        str | list[str] | dict[str, TargetOptions],
        PlainValidator(_targets, json_schema_input_type=Names | _OptionsByTarget),
        PlainSerializer(_dumped_targets),
    ] = option("The field to predict, a list of them, or a mapping from each to its own options.")
    features: Names | None = option(
        "The fields to predict it from. By default the image or the sound, or else the table.", None, min_length=1
    )
    unprepared: Names = option(
        "Features that get no automatic `fill`, `normalize`, `categorize`, `tokenize` or `spectrogram`.", []
    )
    weight: Name | None = option("A field with each record's weight in training. It is no feature.", None)
    model: AnyModel | None = option("A model type, or a mapping with its options. By default mlp, cnn or unet.", None)
    optimizer: Optimizer = pydantic.Field(default_factory=Optimizer, description="A name, or a mapping with options.")
    epochs: Positive = option("How many epochs to train.", 10)
    steps_per_epoch: Positive | None = option("Batches per epoch. By default, one pass over the split.", None)
    early_stopping: EarlyStopping | None = option("Stop when validation no longer improves.", None)
    checkpoint_every: Positive | None = option("Also save a checkpoint after every so many steps.", None)
    tensorboard: bool = option("Write TensorBoard logs into the run folder. Needs the `tensorboard` extra.", False)

    @property
    def targets(self) -> dict[str, TargetOptions]:
        shared = {key: getattr(self, key) for key in TargetOptions.model_fields}
        own = _dumped_targets(self.target) if isinstance(self.target, dict) else {}
        return {name: TargetOptions.model_construct(**shared | own.get(name, {})) for name in as_list(self.target)}

    def place(self, target: str, *at: str | int) -> KeyPath:
        """Where the spec has one of a target's options, or with none the target itself."""
        if isinstance(self.target, dict):
            is_shared = at and getattr(self, str(at[0])) and not getattr(self.target[target], str(at[0]))
            return at if is_shared else ("target", target, *at)
        if at:
            return at
        return ("target", self.target.index(target)) if isinstance(self.target, list) else ("target",)
