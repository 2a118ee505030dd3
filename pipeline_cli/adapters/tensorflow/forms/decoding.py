"""The form of `decode`, which hands each record to the form of its format, and the forms of `npy` and `raw`."""

from __future__ import annotations

import os

import numpy as np
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.forms.base import Form, form_of
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.formats.npy import NpyFormat
from pipeline_cli.steps.formats.raw import RawFormat


def file_content(step: Decode, node: Node, record: Record) -> Tensor:
    """The bytes to decode: the field's own, or those of the file that it names."""
    value = record[step.field]
    if not node.traits.opens:
        return value
    is_absolute = tf.strings.regex_full_match(value, r"(/|[A-Za-z]:)\C*")
    return tf.io.read_file(tf.where(is_absolute, value, os.fsencode(os.path.join(step.root or "", "")) + value))


def _decode(step: Decode, node: Node, record: Record, seed: int) -> Record:
    form = form_of(step.file_format, node)
    assert form is not None
    return form.apply(step, node, record, seed)


def _raw(step: Decode, node: Node, record: Record, seed: int) -> Record:
    field = step.result(node.scope)
    values = tf.io.decode_raw(file_content(step, node, record), field.dtype)
    return {step.output: tf.reshape(values, [size or -1 for size in field.shape or ()])}


def _npy(step: Decode, node: Node, record: Record, seed: int) -> Record:
    """Fails unless the array is of the type that the step has learnt, little-endian and in row order."""
    content, stored, field = file_content(step, node, record), node.scope.learned["dtype"], step.result(node.scope)
    start = tf.cast(tf.io.decode_raw(tf.strings.substr(content, 8, 2), tf.uint16)[0], tf.int32) + 10
    header = tf.strings.substr(content, 10, start - 10)
    layout = rf"(?s)\{{'descr': '\{np.dtype(stored).str}', 'fortran_order': False, 'shape': \(([\d, ]*)\).*"
    # Where the header is not as expected it stays whole, and then is no list of numbers.
    sizes = tf.strings.split(tf.strings.regex_replace(tf.strings.regex_replace(header, layout, r"\1"), ",", " "))
    values = tf.io.decode_raw(tf.strings.substr(content, start, 2**31 - 1), stored)
    array = tf.cast(tf.reshape(values, tf.strings.to_number(sizes, tf.int32)), field.dtype)
    return {step.output: tf.ensure_shape(array, field.shape)}


DECODING_FORMS = [
    Form(Decode, _decode, lambda step, node: form_of(step.file_format, node) is not None),
    Form(NpyFormat, _npy),
    Form(RawFormat, _raw),
]
