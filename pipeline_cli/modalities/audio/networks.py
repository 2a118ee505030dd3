"""How sounds and their spectrograms enter a Keras model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.models.networks import FeatureNetwork, Inputs
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.audio.kinds import MelBands, Sound

_DEFAULT_FILTERS = (32, 64, 128)  # in each block


def _is_spectrogram(field: Field) -> bool:
    return isinstance(field.kind, MelBands)


class SoundNetwork(FeatureNetwork):
    """A `cnn` takes spectrograms. The spec's own `layers` take those, or else the samples as one channel."""

    noun = "a sound"
    model_types = ("cnn",)

    def takes(self, field: Field) -> bool:
        return isinstance(field.kind, Sound)

    def default_model(self, features: Collection[Field], tasks: Sequence[Task]) -> str | None:
        return "cnn" if any(map(_is_spectrogram, features)) else None

    def for_layers(self, inputs: Inputs, layers: Sequence[Mapping[str, Any]]) -> list[Tensor]:
        from keras import ops

        spectrograms = [it.tensor for it in inputs.take(_is_spectrogram)]
        return spectrograms or [ops.expand_dims(it.tensor, -1) for it in inputs.take(self.takes)]

    def for_cnn(self, inputs: Inputs, filters: Sequence[int] | None, kernel_size: int) -> list[Tensor]:
        """It keeps where in pitch a pattern is, but not when, so it takes sounds of any length."""
        from keras import layers, ops

        from pipeline_cli.learning.learners.keras.models.parts import flat, padded

        filters, vectors = filters or _DEFAULT_FILTERS, []
        for _, bands, field in inputs.take(_is_spectrogram):
            hidden = bands if field.is_static else padded(bands, field.kind.blank, len(filters), kernel_size)
            for count in filters:
                hidden = layers.Conv2D(count, kernel_size, padding="same", use_bias=False)(hidden)
                # Keras's own momentum would leave the statistics behind for a small data set's whole training.
                hidden = layers.BatchNormalization(momentum=0.9)(hidden)
                hidden = layers.ReLU()(layers.MaxPooling2D(padding="same")(hidden))
            vectors.append(flat(ops.max(hidden if field.is_static else hidden[:, :-kernel_size], 1)))
        return vectors


NETWORKS = [SoundNetwork()]
