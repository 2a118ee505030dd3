"""The layers that make vectors of a table's features: numbers, arrays of numbers, and categories."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import keras
import numpy as np
from keras import layers

from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.models.networks import Feature
from pipeline_cli.learning.learners.keras.models.parts import as_float32, flat

_MOST_ONE_HOT = 256  # categories; past this, an embedding has fewer weights than a layer on one-hot vectors
_EMBEDDING_WIDTH = 32  # numbers for each category


def table_parts(features: Iterable[Feature]) -> list[Tensor]:
    """A vector for each array and each category, and then one of all the single numbers."""
    parts, numbers = [], []
    for _, values, field in features:
        if field.classes is None and not field.shape:
            numbers.append(as_float32(values))
        elif field.classes is None or field.multi_hot:
            parts.append(flat(as_float32(values)))
        else:
            parts.append(flat(category(values, field)))
    return parts + ([keras.ops.stack(numbers, axis=-1)] if numbers else [])


def category(values: Tensor, field: Field) -> Tensor:
    """A value that train never had is all zeros, or where train had only one value, the same as that one."""
    count, one_hot = len(field.classes or ()), field.one_hot
    if one_hot and count == 1:
        return layers.Rescaling(0.0, [1.0, 0.0], dtype="float32")(values)
    if one_hot:
        return layers.Rescaling([1.0] * count + [0.0], dtype="float32")(values)
    if count <= 1:
        return keras.ops.one_hot(keras.ops.minimum(values, 0), 1)
    if count <= _MOST_ONE_HOT:
        return keras.ops.one_hot(values, count)
    embedding = layers.Embedding(count + 1, _EMBEDDING_WIDTH)
    embedded = embedding(values)
    embedding.set_weights([np.pad(embedding.get_weights()[0][:count], [(0, 1), (0, 0)])])
    return embedded


def along_quantiles(inputs: Mapping[str, Tensor], samples: Mapping[str, np.ndarray], bins: int) -> list[Tensor]:
    """For each number and each bin, how much of the bin lies below it (Gorishniy and others, 2022), and how near it is
    to the bin's upper edge.

    It is made of Keras's own layers, so that the model loads without pipe.
    """
    edges = {name: _edges(values, bins) for name, values in samples.items()}
    if not (edges := {name: found for name, found in edges.items() if len(found) > 2}):
        return []
    scales, offsets = np.zeros((2, len(edges), max(map(len, edges.values())) - 1))
    for row, found in enumerate(edges.values()):
        scales[row, : len(found) - 1], offsets[row, : len(found) - 1] = 1 / np.diff(found), -found[:-1] / np.diff(found)
    numbers = keras.ops.expand_dims(keras.ops.stack([as_float32(inputs[name]) for name in edges], axis=-1), -1)
    spread = flat(keras.ops.repeat(numbers, scales.shape[1], axis=-1))
    stretched = layers.Rescaling(scales.ravel().tolist(), offsets.ravel().tolist())(spread)
    shares = layers.Reshape(scales.shape)(layers.ReLU(1.0, dtype="float32")(stretched))
    # Shares alone are slow to learn a value that is unlike its neighbours, such as a round sum.
    nearness = layers.Subtract()([shares[:, :, :-1], shares[:, :, 1:]])
    return [layers.Rescaling(1.0, -0.5)(flat(shares)), flat(nearness)]


def _edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Where one value fills many bins, as 0 may, the others get those."""
    values = values[np.isfinite(values)].astype(np.float64)
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= bins + 1:
        return distinct
    ranks = np.cumsum(np.minimum(counts, max(1, len(values) // bins // 8)))
    return np.unique(distinct[np.searchsorted(ranks, np.linspace(0, ranks[-1], bins + 1))])
