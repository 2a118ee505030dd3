"""Pretrained encoders of text, such as BERT."""

from __future__ import annotations

from dataclasses import dataclass

import keras
import numpy as np
from keras import layers

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.models.pretrained import Backbone, Encoder, loading
from pipeline_cli.learning.learners.keras.models.published_weights import load_network

_EXAMPLE = "Name an encoder that KerasHub can load, such as hf://distilbert/distilbert-base-uncased."
_LENGTH_STEP = 4  # tokens; lengths are rounded up to a multiple, so that texts can share a call
_TOKENS_AT_ONCE = 2**11  # in one call of a frozen network, which bounds its memory


@dataclass(frozen=True)
class TextBackbone(Backbone):
    """An encoder that takes ids and whether each is no padding. A text's vector is the mean of its tokens'."""

    trainable: bool

    def features(self, tokens: Tensor, field: Field) -> Tensor:
        is_real = keras.ops.cast(keras.ops.not_equal(tokens, field.kind.blank), "int32")
        # The padding's id may lie past the network's vocabulary.
        found = self.network([tokens * is_real, is_real], **({} if self.trainable else {"training": False}))
        weights = keras.ops.cast(is_real, "float32")
        counts = keras.ops.maximum(keras.ops.sum(weights, 1, keepdims=True), 1)
        return layers.Dot(1, dtype="float32")([weights / counts, found])

    def frozen(self, model: keras.Model, field: Field) -> Encoder:
        """A text's own length decides how much padding it keeps, so its neighbours do not change its vector."""
        width, run = super().frozen(model, field)

        def encode(tokens: np.ndarray) -> np.ndarray:
            used = ((tokens != field.kind.blank) * np.arange(1, tokens.shape[1] + 1)).max(1, initial=1)
            lengths, vectors = -(-used // _LENGTH_STEP) * _LENGTH_STEP, np.empty((len(tokens), width), np.float32)
            for length in np.unique(lengths).tolist():
                rows = np.flatnonzero(lengths == length)
                for part in np.array_split(rows, -(-len(rows) * length // _TOKENS_AT_ONCE)):
                    vectors[part] = run(tokens[part, :length])
            return vectors

        return Encoder(width, encode)


def load_text_backbone(name: str, *, trainable: bool) -> Backbone:
    """Raises SpecError."""
    with loading(name, _EXAMPLE):
        loaded = load_network(name)
        tokens, is_real = keras.Input([None], dtype="int32"), keras.Input([None], dtype="int32")
        given = {"token_ids": tokens, "padding_mask": is_real, "segment_ids": keras.ops.zeros_like(tokens)}
        if not (isinstance(loaded.input, dict) and loaded.input.keys() <= given.keys()):
            raise SpecError("model-mismatch", f"'{name}' is no encoder of text", _EXAMPLE)
        found = loaded({key: given[key] for key in loaded.input})
    loaded.trainable = trainable
    vectors = found["sequence_output"] if isinstance(found, dict) else found
    return TextBackbone(keras.Model([tokens, is_real], vectors, name="backbone"), trainable)
