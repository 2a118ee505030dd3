"""The options of the Keras models that only images can go through. `networks` builds them."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from pipeline_cli.compiler.spec.models import BelowOne, FineTune
from pipeline_cli.compiler.spec.names import known_in
from pipeline_cli.core.markers import NullIsValue, PathOption
from pipeline_cli.core.options import invalid, option
from pipeline_cli.learning.learners.keras.models.options import BACKBONE_PATH, KerasOptions, Widths

_WEIGHTS_PATH = PathOption(on_disk=True, is_published=True, is_name=lambda text, path: text in ("imagenet", "none"))


class Application(KerasOptions):
    """A network from `keras.applications`, given the input range that it expects.

    Give it pixels from 0 to 255. `weights: imagenet` downloads the weights through Keras. An EfficientNet file with
    the ImageNet weights gets the same scaling as they do.
    """

    type: Literal["application"]
    name: Annotated[str, known_in("applications")] = option("For example, MobileNetV2.")
    weights: Annotated[
        str,
        BeforeValidator(lambda value: value or "none", json_schema_input_type=str | None),
        _WEIGHTS_PATH,
        NullIsValue(),
    ] = option("`imagenet`, a weights file saved without the top, or `none` for random weights.", "imagenet")
    trainable: bool | None = option("Whether its own weights train. By default, only if they are random.", None)
    dropout: BelowOne = option("The share of units dropped before the output.", 0.2)

    @property
    def scales_input(self) -> bool:
        return True


class Unet(KerasOptions):
    """Convolutions down and up again, with a path across at each size. The default for masks.

    A mask's values number its classes from 0. `iou` is the mean over the classes that occur or are predicted, from the
    pixels of the whole split at the model's size. The features of an `encoder` are not stored.

    `pipe predict` writes a palette PNG of class indices for each image, at that image's own size and under its name.
    Pixels that a crop kept from the model get `ignore_class`, or else 0. It replaces only masks that it wrote. With a
    `.csv` file as the output, each row lists the classes found, the largest first.
    """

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


MODELS = [Application, Unet]
