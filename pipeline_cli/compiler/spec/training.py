"""The options of a spec's `train` section."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import PlainSerializer, PlainValidator, TypeAdapter, model_validator

from pipeline_cli.compiler.spec.models import AnyModel, BelowOne
from pipeline_cli.compiler.spec.names import known_in
from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.core.edits import KeyPath
from pipeline_cli.core.options import (
    DistinctNames,
    Name,
    Names,
    Natural,
    Options,
    Positive,
    Weight,
    as_list,
    invalid,
    option,
)


class Optimizer(Options):
    """A Keras optimiser.

    With `args: {use_ema: true}`, validation, early stopping, the saved model and its scores use the averaged
    weights.
    """

    main = "name"
    name: Annotated[str, known_in("optimizers")] = option("Its name in `keras.optimizers`.", "adam")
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
    """What to learn, and how.

    The default features are the images, or else the spectrograms or sounds. With none of those, they are all fields
    but the targets, the `weight`, paths, bytes, constants, dates, the split's `group`, `key` and `order_by`, row
    indexes, and text that is distinct in over 80% of records. Free text and windows have rules of their own. A row
    index is a column of distinct whole numbers that is named like one (`Id`, `index`, `Unnamed: 0`, `order_id`), or
    that comes first and has no name or counts the rows.

    Table features that no step has prepared get `fill`, `normalize` or `categorize` after the spec's own steps, as far
    as the model needs them. A function of yours that follows `batch` may read neighbouring rows, so an added `shuffle`
    comes after it. Where gaps are filled, an infinite feature is too, with the warning `infinite-value`. A missing or
    infinite target, or a class that `train` lacks, is named before the first step.

    A network ignores what it could learn nothing about: a category that `train` never had counts as all zeros, and a
    feature that had one value in `train` is held at that value. In `linear` and `mlp`, categories are one-hot, or
    embedded beyond 256 values.
    """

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
    epochs: Positive = option("How many epochs to train. For `trees` each adds a member, and there are 3.", 10)
    steps_per_epoch: Positive | None = option("Batches per epoch. By default, one pass over the split.", None)
    early_stopping: EarlyStopping | None = option("Stop when validation no longer improves.", None)
    checkpoint_every: Positive | None = option("Also save a checkpoint after every so many steps.", None)
    tensorboard: bool = option("Write TensorBoard logs into the run folder. Needs the `tensorboard` extra.", False)
    mlflow: bool = option(
        "Log the settings, the scores and the model to `MLFLOW_TRACKING_URI`. Needs the `mlflow` extra.", False
    )

    @model_validator(mode="after")
    def _take_the_models_epochs(self) -> Self:
        if self.model and self.model.default_epochs and "epochs" not in self.model_fields_set:
            # The section is frozen.
            object.__setattr__(self, "epochs", self.model.default_epochs)
        return self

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
