"""The base class of the models that `train.model` can name. Each learner registers its own."""

from __future__ import annotations

from collections.abc import Collection
from typing import Annotated, ClassVar

import pydantic
from pydantic import PlainValidator

from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import DUMPED_WHOLE, Natural, Options, Weight, by_type, one_of, option, type_name
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.steps.base import UserFunction

BelowOne = Annotated[float, pydantic.Field(ge=0, lt=1)]


class FineTune(Options):
    """When a pretrained network's own weights begin to train. Its batch statistics stay as they are."""

    main = "after"
    after: Natural = option("The epochs for which it is frozen first.", 3)
    learning_rate: Weight = option("The rate of all weights from then on.", 1e-4)


class Model(Options):
    """The options of one type of model, and what can be said of that model without building it."""

    type: str

    # The name of the learner that builds and fits it.
    learner: ClassVar[str]
    # Whether the spec's author has designed it, so that nothing may be assumed of what it does with its input.
    is_custom: ClassVar[bool] = False
    # For a spec with no `train.epochs`, in the place of that option's own default.
    default_epochs: ClassVar[int | None] = None
    # Whether `train` must fill the gaps in its numbers, and normalise them.
    needs_scaling: ClassVar[bool] = True
    # Whether it can take a feature that is still a string.
    takes_raw_text: ClassVar[bool] = False
    # Whether it reads sequences of any length, so that a batch can go without the padding that all of it has.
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

    @property
    def scales_input(self) -> bool:
        """Whether it scales its own input, which must then come as it was decoded."""
        return False

    @property
    def user_function(self) -> UserFunction | None:
        """The `module:name` of the user's own code that builds it, and the folder to look in first."""
        return None

    def lacking_inputs(self, features: Collection[Field]) -> list[str]:
        """If it cannot be built on these prepared features, a noun for each kind of feature that would do."""
        return []


registered_models = ExtensionPoint[type[Model]]("models", type_name)
AnyModel = Annotated[
    Model, PlainValidator(by_type(registered_models, "model", bare=True)), DUMPED_WHOLE, one_of("model")
]
