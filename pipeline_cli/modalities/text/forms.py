"""Decoding a text file in TensorFlow's ops, for an exported model."""

from __future__ import annotations

import tensorflow as tf

from pipeline_cli.adapters.tensorflow.forms.base import Form
from pipeline_cli.adapters.tensorflow.forms.decoding import file_content
from pipeline_cli.modalities.text.formats import TextFormat
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.decode import Decode


def _decode(step: Decode, node: Node, record: Record, seed: int) -> Record:
    text = tf.strings.unicode_transcode(file_content(step, node, record), "UTF-8", "UTF-8", errors="strict")
    return {step.output: tf.strings.regex_replace(text, "^\ufeff", "")}


FORMS = [Form(TextFormat, _decode, lambda step, node: not step.file_format.encoding)]
