"""The `train` section."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, PlainValidator

from pipeline_cli.options import (
    DUMPED_WHOLE,
    FunctionName,
    Name,
    Names,
    Natural,
    Options,
    Positive,
    as_list,
    by_type,
    invalid,
    one_of,
    option,
)
from pipeline_cli.spec.keras_names import class_name

Widths = Annotated[list[Positive], BeforeValidator(as_list, json_schema_input_type=Positive | list[Positive])]
Share = Annotated[float, pydantic.Field(ge=0, lt=1)]
Weight = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]


def _in_keras(module: str) -> AfterValidator:
    return AfterValidator(lambda name: class_name(module, name) and name)


class Model(Options):
    type: str


class Linear(Model):
    """The output layer alone: logistic or linear regression."""

    type: Literal["linear"]
    l2: Weight = option("A penalty on the squared weights.", 0.0)


class Mlp(Model):
    """Dense layers. The default for tables."""

    type: Literal["mlp"]
    units: Widths = option("The width of each hidden layer.", [64, 64])
    activation: Literal["relu", "gelu", "elu", "silu", "tanh", "sigmoid"] = option("After each layer.", "relu")
    dropout: Share = option("The share of units dropped after each layer.", 0.0)


class Cnn(Model):
    """Blocks of convolution and pooling, then dense layers that table features join. The default for images."""

    type: Literal["cnn"]
    filters: Widths | None = option("Filters per block. By default, enough blocks to reach about 7 x 7.", None)
    kernel_size: Positive = option("The side of each filter.", 3)
    units: Widths = option("The width of each dense layer.", [128])
    dropout: Share = option("The share of units dropped before the output.", 0.2)


class Application(Model):
    """A network from `keras.applications`, given the input range that it expects."""

    type: Literal["application"]
    name: Annotated[str, _in_keras("applications")] = option("For example, MobileNetV2.")
    weights: Annotated[str, BeforeValidator(lambda value: value or "none", json_schema_input_type=str | None)] = option(
        "`imagenet`, a weights file saved without the top, or `null` for random weights.", "imagenet"
    )
    trainable: bool | None = option("Whether its own weights train. By default, only if they are random.", None)
    dropout: Share = option("The share of units dropped before the output.", 0.2)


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

    type: Literal["layers"]
    layers: list[Annotated[dict[str, Any], BeforeValidator(_layer, json_schema_input_type=str | dict[str, Any])]] = (
        option("Each is `Flatten`, `{Dropout: 0.2}` or `{Dense: {units: 64, activation: relu}}`.")
    )

    @property
    def rescales(self) -> bool:
        return any("Rescaling" in layer for layer in self.layers)


class Python(Model):
    """Your own Keras code. The output layer is added unless the last one already is it."""

    type: Literal["python"]
    function: FunctionName = option("`module:name`. It takes a dict of Keras inputs, and returns a tensor or a model.")
    args: dict[str, Any] = option("Keyword arguments for the function.", {})
    folder: str | None = option("Where to look for the module first. By default, beside the spec.", None)


MODELS = (Linear, Mlp, Cnn, Application, Layers, Python)
AnyModel = Annotated[Model, PlainValidator(by_type(MODELS, "model", bare=True)), DUMPED_WHOLE, one_of("model")]


class Optimizer(Options):
    """A Keras optimiser."""

    main = "name"
    name: Annotated[str, _in_keras("optimizers")] = option("Its name in `keras.optimizers`.", "adam")
    learning_rate: Weight | None = option("By default the optimiser's own, or 0.01 for a `linear` model.", None)
    schedule: Literal["constant", "cosine"] = option("`cosine` takes the rate to zero over all epochs.", "constant")
    warmup_steps: Natural = option("With `cosine`, steps over which the rate first rises from zero.", 0)
    weight_decay: Weight | None = option("Decoupled weight decay.", None)
    momentum: Share | None = option("For optimisers that have it, such as sgd.", None)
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


def _class_weight(value: Any) -> Any:
    weights = value.values() if isinstance(value, dict) else ()
    if value != "balanced" and not (weights and all(type(it) in (int, float) and 0 <= it < 1e9 for it in weights)):
        raise invalid("'class_weight' should be `balanced`, or a mapping from class to a weight of 0 or more")
    return value


Metrics = Annotated[
    list[Annotated[str, _in_keras("metrics")]], BeforeValidator(as_list, json_schema_input_type=str | list[str])
]


class Train(Options):
    """What to learn, and how."""

    target: Name = option("The field to predict.")
    features: Names | None = option(
        "The fields to predict it from. By default the image, or the table.", None, min_length=1
    )
    task: Literal["classification", "regression"] | None = option(
        "By default text and booleans classify, and floats regress. An integer target must say.", None
    )
    model: AnyModel | None = option("A model type, or a mapping with its options. By default, cnn or mlp.", None)
    optimizer: Optimizer = pydantic.Field(default_factory=Optimizer, description="A name, or a mapping with options.")
    epochs: Positive = option("How many epochs to train.", 10)
    steps_per_epoch: Positive | None = option("Batches per epoch. By default, one pass over the split.", None)
    loss: Annotated[str, _in_keras("losses")] | None = option("A name in `keras.losses`, for the task's own.", None)
    metrics: Metrics = option("Names in `keras.metrics`, besides the task's own.", [])
    class_weight: Annotated[Literal["balanced"] | dict[str, float], BeforeValidator(_class_weight)] | None = option(
        "`balanced`, or a weight for some classes by name.", None
    )
    early_stopping: EarlyStopping | None = option("Stop when validation no longer improves.", None)
    checkpoint_every: Positive | None = option("Also save a checkpoint after every so many steps.", None)
    tensorboard: bool = option("Write TensorBoard logs into the run folder. Needs the `tensorboard` extra.", False)

    def metric_names(self, task: str) -> list[str]:
        return list(dict.fromkeys([*(["accuracy"] if task == "classification" else ["mae", "rmse"]), *self.metrics]))
