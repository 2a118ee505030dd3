"""Sounds as a model's features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.models import Layers, Python
from pipeline_cli.core.fields import Field
from pipeline_cli.learning.supervision.parts import FeatureUse, SupervisionPart
from pipeline_cli.modalities.audio.steps.spectrogram import Spectrogram
from pipeline_cli.steps.base import Step

# A spectrogram is preferred to the sound that it was made of, and both to a table's columns.
_USES = {"audio": FeatureUse(rank=2, may_have_gaps=False), "spectrogram": FeatureUse(rank=3, may_have_gaps=False)}


class SoundFeatures(SupervisionPart):
    """A built-in model gets a sound as a spectrogram, and the user's own model gets the samples."""

    def use_of(self, field_spec: Field) -> FeatureUse | None:
        return _USES.get(field_spec.kind)

    def encodings(self, document: Document, fields: Mapping[str, Field], content: Sequence[str]) -> dict[str, Step]:
        if document.train and isinstance(document.train.model, Layers | Python):
            return {}
        return {name: Spectrogram(field=name, into=name) for name in fields if fields[name].kind == "audio"}


SUPERVISION = [SoundFeatures()]
