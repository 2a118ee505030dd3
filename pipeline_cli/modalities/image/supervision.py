"""Images as a model's features."""

from __future__ import annotations

from pipeline_cli.core.fields import Field
from pipeline_cli.learning.supervision.parts import FeatureUse, SupervisionPart


class ImageFeatures(SupervisionPart):
    """Where a record has images, they alone are the default features."""

    def use_of(self, field_spec: Field) -> FeatureUse | None:
        return FeatureUse(rank=4, is_ready=True) if field_spec.is_image else None


SUPERVISION = [ImageFeatures()]
