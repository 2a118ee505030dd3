"""Randomness as a pure function of the seed, the step, the epoch and the record's position.

The function is splitmix64, which gives the same bits per record, per batch, in NumPy and on any worker.
"""

from __future__ import annotations

import numpy as np

from pipeline_cli.store.fingerprints import digest
from pipeline_cli.transforms.base import Tensor

_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def salt(seed: int, purpose: str) -> int:
    return int(digest(seed, purpose)[:15], 16)


def hashed(keys: np.ndarray, salted: int) -> np.ndarray:
    bits = keys.astype(np.uint64)
    bits *= np.uint64(_GAMMA)
    bits += np.uint64(salted)
    for shift, factor in _ROUNDS:
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits


def sorted_by_hash(keys: np.ndarray, salted: int) -> np.ndarray:
    """`keys[argsort(hashed(keys))]`. Sorting the hashes and undoing them is several times faster."""
    bits = hashed(keys, salted)
    bits.sort()
    for shift, factor in reversed(_ROUNDS):
        bits *= np.uint64(pow(factor, -1, 2**64))
        bits ^= bits >> np.uint64(shift)
        bits ^= bits >> np.uint64(2 * shift)
    bits -= np.uint64(salted)
    bits *= np.uint64(pow(_GAMMA, -1, 2**64))
    return bits.view(np.int64)


def random_bits(key: Tensor, seed: int, purpose: str, count: int) -> Tensor:
    """`count` numbers of 53 bits for one key."""
    import tensorflow as tf

    def word(value: object) -> Tensor:
        return tf.constant(np.array(value, np.uint64))

    salts = [salt(seed, f"{purpose}/{number}") for number in range(count)]
    bits = tf.cast(key, tf.uint64) * word(_GAMMA) + word(salts)
    for shift, factor in _ROUNDS:
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, word(shift))) * word(factor)
    return tf.cast(tf.bitwise.right_shift(bits, word(11)), tf.int64)


def uniform(key: Tensor, seed: int, purpose: str, count: int) -> list[Tensor]:
    """`count` float64 scalars in [0, 1) for one key."""
    import tensorflow as tf

    return list(tf.unstack(tf.cast(random_bits(key, seed, purpose, count), tf.float64) * 2.0**-53)) if count else []
