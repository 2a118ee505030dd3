"""The layers that make vectors of tokens. They are Keras's own, so that the model loads without pipe."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
from keras import layers

from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.modalities.text.kinds import Tokens

_WIDTH = 32  # numbers in each token's vector
_FEWEST_BUCKETS = 2**10  # for the hashes of runs of tokens, so that few collide
_MOST_BUCKETS = 2**17  # which keeps their vectors within 16 MiB
_RUN_WEIGHT = 0.5  # of a run, where a single token has 1
_DROPOUT = 0.75  # the share of a text's terms that training hides, so that no one of them decides
_GAIN = 8.0  # a word is in few batches, so its vector must move further in each than other weights do
# Odd, and small enough for int32 to hold a bucket times it.
_STRIDE = 8191
# In tokens. Past this, a vector for each padded place of a batch takes more memory than the rest of the model.
_LONGEST_PADDED = 4096


def vocabulary_size(field: Field) -> int:
    assert isinstance(field.kind, Tokens) and field.kind.vocabulary is not None
    return field.kind.vocabulary


def bag_of_tokens(tokens: Tensor, field: Field, sample: list[np.ndarray]) -> Tensor:
    """The sum of a vector for each token and each short run of them, weighted by TF-IDF. `sample` holds batches."""
    size = vocabulary_size(field)
    longest = 4 if isinstance(field.kind, Tokens) and field.kind.tokenizer == "char" else 2
    used = sum(int((batch != field.kind.blank).sum()) for batch in sample) * (longest - 1)
    buckets = int(np.clip(1 << used.bit_length(), _FEWEST_BUCKETS, _MOST_BUCKETS)) - 1
    counts, texts = np.zeros(size + buckets + 1), sum(map(len, sample))
    for batch in sample:
        terms = np.sort(_terms(np, batch, field, longest, buckets), 1)
        counts += np.bincount(terms[np.diff(terms, prepend=-1) > 0], minlength=len(counts))
    rarity = np.log((1 + texts) / (1 + counts)) + 1
    # A run that was seen once would only be learnt by heart.
    rarity[size:] *= (counts[size:] >= 2) * _RUN_WEIGHT
    rarity[-1] = 0

    terms = _terms(keras.ops, tokens, field, longest, buckets)
    weighing = layers.Embedding(len(counts), 1, trainable=False, dtype="float32")
    weights = keras.ops.squeeze(weighing(terms), -1)
    weighing.set_weights([rarity[:, None]])
    weights = layers.UnitNormalization(dtype="float32")(layers.Dropout(_DROPOUT)(weights))
    start = keras.initializers.RandomNormal(stddev=0.001)
    embedding = layers.Embedding(len(counts), _WIDTH, embeddings_initializer=start)
    if field.is_static or max(batch.shape[1] for batch in sample) <= _LONGEST_PADDED:
        total = layers.Dot(1)([weights, embedding(terms)])
    else:
        total = _sum_without_padding(embedding, terms, weights)
    return layers.Rescaling(_GAIN)(total)


def _sum_without_padding(embedding: layers.Embedding, terms: Tensor, weights: Tensor) -> Tensor:
    """Each text's weighted sum of vectors. Only terms with a weight are looked up, so padding costs no vectors."""
    ops, ones = keras.ops, keras.ops.ones_like(terms)
    # Each text keeps its first term, so that even an empty one has a sum.
    is_used = ops.logical_or(ops.not_equal(weights, 0), ops.equal(ops.cumsum(ones, 1), 1))
    used = ops.reshape(ops.nonzero(ops.reshape(is_used, [-1]))[0], [-1])
    rows, terms, weights = (
        ops.take(ops.reshape(it, [-1]), used, 0) for it in (ops.cumsum(ones, 0) - 1, terms, weights)
    )
    weighted = ops.cast(embedding(terms), "float32") * ops.expand_dims(weights, -1)
    return ops.segment_sum(weighted, rows, sorted=True)


def _terms(ops: Any, tokens: Any, field: Field, longest: int, buckets: int) -> Any:
    """Ids of the tokens, then a bucket for each run. Padding gets the last id. `ops` is NumPy or Keras's like."""
    size, nothing = vocabulary_size(field), vocabulary_size(field) + buckets
    terms, hashes = [ops.where(ops.not_equal(tokens, field.kind.blank), tokens, nothing)], ops.mod(tokens, buckets)
    for extra in range(1, longest):
        last = tokens[:, extra:]
        hashes = ops.mod((hashes[:, :-1] + 1) * _STRIDE + last, buckets)
        terms.append(ops.where(ops.not_equal(last, field.kind.blank), hashes + size, nothing))
    return ops.concatenate(terms, 1)


def embedded(tokens: Tensor, field: Field, *, masked: bool = True) -> Tensor:
    """For layers that read a text in order. A mark at its start keeps an empty one from being all masked."""
    size = vocabulary_size(field)
    tokens = keras.ops.pad(tokens, [[0, 0], [1, 0]], constant_values=size)
    vectors = layers.Embedding(size + 1, 2 * _WIDTH, mask_zero=masked and field.kind.blank == 0)(tokens)
    if not masked or field.kind.blank == 0:
        return vectors
    # An Embedding can mask only the id 0, so other padding is masked by its vectors of zeros.
    is_real = keras.ops.cast(keras.ops.not_equal(tokens, field.kind.blank), vectors.dtype)
    return layers.Masking()(vectors * keras.ops.expand_dims(is_real, -1))
