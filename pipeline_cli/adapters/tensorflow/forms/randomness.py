"""A record's random draws in TensorFlow's ops, with the same bits as `steps/randomness.py`."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.steps.randomness import GAMMA, ROUNDS, salts


def random_bits(key: Tensor, seed: int, purpose: str, count: int) -> Tensor:
    """`count` numbers of 53 bits for one key."""

    def word(value: object) -> Tensor:
        return tf.constant(np.array(value, np.uint64))

    bits = tf.cast(key, tf.uint64) * word(GAMMA) + word(salts(seed, purpose, count))
    for shift, factor in ROUNDS:
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, word(shift))) * word(factor)
    return tf.cast(tf.bitwise.right_shift(bits, word(11)), tf.int64)


def uniform(key: Tensor, seed: int, purpose: str, count: int) -> list[Tensor]:
    """`count` float64 scalars in [0, 1) for one key."""
    return list(tf.unstack(tf.cast(random_bits(key, seed, purpose, count), tf.float64) * 2.0**-53)) if count else []
