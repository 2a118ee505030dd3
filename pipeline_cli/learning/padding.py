"""Cuts off the padding that all sequences of a batch have, which only costs a model time."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.fields import Field


def paddings_to_trim(document: Document, fields: Mapping[str, Field]) -> dict[str, float]:
    """The padding's id, for each of the prepared fields that the spec's model reads at any length."""
    model = document.train.model if document.train else None
    if model and not model.any_length:
        return {}
    return {name: field.kind.blank for name, field in fields.items() if field.kind.holds_ids}


def trimmed(features: Mapping[str, np.ndarray], paddings: Mapping[str, float]) -> dict[str, np.ndarray]:
    """Each sequence of ids keeps its columns up to the last that any record uses, and at least one."""
    result = dict(features)
    for name in paddings.keys() & features.keys():
        used = np.flatnonzero((features[name] != paddings[name]).any(0))
        result[name] = features[name][:, : used.max(initial=0) + 1]
    return result
