"""How images enter a Keras model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipeline_cli.compiler.spec.models import Model
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.models.networks import FeatureNetwork, Inputs
from pipeline_cli.learning.learners.keras.models.options import Python
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.image.kinds import has_pixels
from pipeline_cli.modalities.image.models import Application

if TYPE_CHECKING:
    from pipeline_cli.learning.learners.keras.models.pretrained import Backbone


class ImageNetwork(FeatureNetwork):
    """Images and clips are a model's main input. It also builds the models that give an answer for each pixel."""

    noun = "an image"
    model_types = ("cnn", "pretrained", "application", "unet")
    is_main = True

    def takes(self, field: Field) -> bool:
        return has_pixels(field)

    def default_model(self, features: Collection[Field], tasks: Sequence[Task]) -> str | None:
        if any(task.per_pixel for task in tasks):
            return "unet"
        return "cnn" if any(map(self.takes, features)) else None

    def for_layers(self, inputs: Inputs, layers: Sequence[Mapping[str, Any]]) -> list[Tensor]:
        from pipeline_cli.modalities.image.networks.classifiers import as_pixels

        return [
            as_pixels(it, scale=all("Rescaling" not in layer for layer in layers)) for it in inputs.take(self.takes)
        ]

    def for_cnn(self, inputs: Inputs, filters: Sequence[int] | None, kernel_size: int) -> list[Tensor]:
        from pipeline_cli.modalities.image.networks.classifiers import convolved, with_frames_as_channels

        return [convolved(with_frames_as_channels(it), filters, kernel_size) for it in self.for_layers(inputs, [])]

    def load_backbone(self, name: str, *, trainable: bool) -> Backbone:
        from pipeline_cli.modalities.image.networks.backbone import load_backbone

        return load_backbone(name, trainable=trainable)

    def whole_body(self, inputs: Inputs, options: Model) -> Tensor | None:
        from pipeline_cli.modalities.image.networks.classifiers import application
        from pipeline_cli.modalities.image.networks.unet import unet

        if isinstance(options, Application):
            return application(options, inputs.take(self.takes), inputs)
        if not inputs.tasks[0].per_pixel or isinstance(options, Python):
            return None
        if others := [it.name for it in inputs.left.values() if not self.takes(it.field)]:
            raise SpecError("model-mismatch", f"a mask is learnt from images alone, and '{min(others)}' is none")
        if not options.is_custom and inputs.has(lambda field: field.has_frames):
            raise SpecError("model-mismatch", "a `unet` takes single images, and no clips", "Give your own `layers`.")
        return None if options.is_custom else unet(options, inputs.take(self.takes), inputs.backbone)


NETWORKS = [ImageNetwork()]
