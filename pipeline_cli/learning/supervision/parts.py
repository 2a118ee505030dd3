"""The extension point through which a kind of data says how its features are prepared.

The rest is told by traits: a kind's `feature_rank`, and a step's `futures` and `neighbourhood`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.training import Train
from pipeline_cli.core.fields import Field
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.io.tables.columns import Column
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.steps.base import Step


class SupervisionPart:
    """What one kind of data adds to supervision. A plugin lists an instance in `SUPERVISION`."""

    def is_content(self, column: Column, rows: np.ndarray) -> bool:
        """Whether a column of strings holds content, such as sentences, and not categories or ids."""
        return False

    def content_fields(self, plan: Plan, train: Train, fields: Mapping[str, Field]) -> list[str]:
        """Those of the fields that hold such content, for which it then has `encodings`."""
        return []

    def ready_fields(self, plan: Plan, fields: Mapping[str, Field]) -> list[str]:
        """Those of the fields that come already encoded for a model, and so get no step."""
        return []

    def encodings(self, document: Document, fields: Mapping[str, Field], content: Sequence[str]) -> dict[str, Step]:
        """By feature, a step that turns it into what a model takes, under the same name. The store keeps the result."""
        return {}

    def adapted(self, plan: Plan, task: Task, features: Collection[str]) -> tuple[Task, Sequence[Step]]:
        """The task with any fields that its `Target` names, and the steps that set those, once gaps are filled.

        `features` are those that may be prepared. Those that a step has `fields_for` scaling are not normalised too.
        """
        return task, ()


registered_parts = ExtensionPoint[SupervisionPart]("supervision")


def is_content(column: Column, rows: np.ndarray) -> bool:
    return any(part.is_content(column, rows) for part in registered_parts)
