"""The names and types under which an exported model takes its inputs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

import keras
import tensorflow as tf

from pipeline_cli.core.fields import Field


def tensor_names(fields: Iterable[str]) -> dict[str, str]:
    """By field. A tensor's name must be ASCII, and distinct whatever its case."""
    names: dict[str, str] = {}
    for field in fields:
        name = re.sub(r"\W|^(?=[\d_])", "x_", field, flags=re.ASCII)
        while name.lower() in map(str.lower, names.values()):
            name += "_"
        names[field] = name
    return names


def model_inputs(model: keras.Model) -> dict[str, Field]:
    return {name: Field(tensor.dtype, tuple(tensor.shape[1:])) for name, tensor in model.input.items()}


def signature(fields: Mapping[str, Field]) -> dict[str, tf.TensorSpec]:
    """For batches of any size. The keys are the fields' own names."""
    names = tensor_names(fields)
    return {key: tf.TensorSpec([None, *(field.shape or ())], field.dtype, names[key]) for key, field in fields.items()}
