"""Lets records whose shapes differ share a batch, by serialising the fields that vary."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pipeline_cli.transforms.base import Record, Tensor


def pack(record: Record, varying: Mapping[str, Tensor]) -> Record:
    import tensorflow as tf

    return {name: tf.io.serialize_tensor(value) if name in varying else value for name, value in record.items()}


def unpack(record: Record, varying: Mapping[str, Tensor]) -> Record:
    """`varying` has the TensorSpec of each serialised field."""
    import tensorflow as tf

    return record | {
        name: tf.ensure_shape(tf.io.parse_tensor(record[name], spec.dtype), spec.shape)
        for name, spec in varying.items()
    }


def varying_specs(element_spec: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: spec for name, spec in element_spec.items() if not spec.shape.is_fully_defined()}


def blank(specs: Any) -> Any:
    """Zeros for a structure of TensorSpecs, with no items along any dimension that varies."""
    import tensorflow as tf

    return tf.nest.map_structure(lambda it: tf.zeros([size or 0 for size in it.shape or [0]], it.dtype), specs)
