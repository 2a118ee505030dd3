"""The names and types under which an exported model takes its inputs."""

from __future__ import annotations

from collections.abc import Mapping

import keras
import tensorflow as tf

from pipeline_cli.core.fields import Field
from pipeline_cli.learning.exporting.description import tensor_names


def model_inputs(model: keras.Model) -> dict[str, Field]:
    return {name: Field(tensor.dtype, tuple(tensor.shape[1:])) for name, tensor in model.input.items()}


def signature(fields: Mapping[str, Field]) -> dict[str, tf.TensorSpec]:
    """For batches of any size. The keys are the fields' own names."""
    names = tensor_names(fields)
    return {key: tf.TensorSpec([None, *(field.shape or ())], field.dtype, names[key]) for key, field in fields.items()}
