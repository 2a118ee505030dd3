"""Reads one NumPy array from the bytes of a .npy file."""

from __future__ import annotations

import io

import numpy as np

from pipeline_cli.schema import Field
from pipeline_cli.transforms.base import Tensor


def load(content: bytes) -> np.ndarray:
    if not content.startswith(np.lib.format.MAGIC_PREFIX):
        raise ValueError("this is not a NumPy array file")
    return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))


def load_in_graph(content: Tensor, stored: str, about: Field) -> Tensor:
    """Fails unless the array is of the `stored` type, little-endian and in row order."""
    import tensorflow as tf

    start = tf.cast(tf.io.decode_raw(tf.strings.substr(content, 8, 2), tf.uint16)[0], tf.int32) + 10
    header = tf.strings.substr(content, 10, start - 10)
    layout = rf"(?s)\{{'descr': '\{np.dtype(stored).str}', 'fortran_order': False, 'shape': \(([\d, ]*)\).*"
    # Where the header is not as expected it stays whole, and then is no list of numbers.
    sizes = tf.strings.split(tf.strings.regex_replace(tf.strings.regex_replace(header, layout, r"\1"), ",", " "))
    values = tf.io.decode_raw(tf.strings.substr(content, start, 2**31 - 1), stored)
    return tf.ensure_shape(tf.cast(tf.reshape(values, tf.strings.to_number(sizes, tf.int32)), about.dtype), about.shape)
