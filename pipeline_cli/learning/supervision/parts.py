"""The extension point through which each kind of data takes part in choosing and preparing a model's features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.training import Train
from pipeline_cli.core.fields import Field
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.io.tables.columns import Column
from pipeline_cli.steps.base import Step

# The rank of a table's plain columns.
COLUMN_RANK = 1


@dataclass(frozen=True)
class FeatureUse:
    """How `train` treats a field as a feature."""

    # The default features are the fields of the highest rank. One of rank 0 is a feature only if it is named.
    rank: int = COLUMN_RANK
    # Whether a model takes it as it is, so that it is not filled, normalised or categorised.
    is_ready: bool = False
    may_have_gaps: bool = True


class SupervisionPart:
    """What one kind of data adds to supervision. A plugin lists an instance in `SUPERVISION`."""

    def use_of(self, field_spec: Field) -> FeatureUse | None:
        """None for a field of another kind."""
        return None

    def future_fields(self, plan: Plan) -> set[str]:
        """The fields that are not known yet when a prediction is made. They may be targets, and never features."""
        return set()

    def barred_fields(self, document: Document) -> set[str]:
        """Other fields that are no default features."""
        return set()

    def stand_ins(self, fields: Mapping[str, Field]) -> dict[str, str]:
        """By field, another that the spec has made of it, and that a model gets in its place."""
        return {}

    def is_content(self, column: Column, rows: np.ndarray) -> bool:
        """Whether a column of strings holds content, such as sentences, and not categories or ids."""
        return False

    def content_fields(self, plan: Plan, train: Train, fields: Mapping[str, Field]) -> list[str]:
        """Those of the fields that hold such content, for which it then has `encodings`."""
        return []

    def encodings(self, document: Document, fields: Mapping[str, Field], content: Sequence[str]) -> dict[str, Step]:
        """By feature, a step that turns it into what a model takes, under the same name. The store keeps the result."""
        return {}


registered_parts = ExtensionPoint[SupervisionPart]("supervision")


def use_of(field_spec: Field) -> FeatureUse:
    uses = (part.use_of(field_spec) for part in registered_parts)
    return next(filter(None, uses), FeatureUse(COLUMN_RANK if field_spec.kind == "value" else 0))


def future_fields(plan: Plan) -> set[str]:
    return {name for part in registered_parts for name in part.future_fields(plan)}


def is_content(column: Column, rows: np.ndarray) -> bool:
    return any(part.is_content(column, rows) for part in registered_parts)
