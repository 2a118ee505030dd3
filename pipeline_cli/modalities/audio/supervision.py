"""Sounds as a model's features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.fields import Field
from pipeline_cli.learning.supervision.parts import SupervisionPart
from pipeline_cli.modalities.audio.kinds import Samples
from pipeline_cli.modalities.audio.steps.spectrogram import Spectrogram
from pipeline_cli.steps.base import Step


class SoundFeatures(SupervisionPart):
    """A built-in model gets a sound as a spectrogram, and the user's own model gets the samples."""

    def encodings(self, document: Document, fields: Mapping[str, Field], content: Sequence[str]) -> dict[str, Step]:
        if document.train and document.train.model and document.train.model.is_custom:
            return {}
        return {name: Spectrogram(field=name, into=name) for name in fields if isinstance(fields[name].kind, Samples)}


SUPERVISION = [SoundFeatures()]
