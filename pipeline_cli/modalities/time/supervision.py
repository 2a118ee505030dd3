"""What a forecast's model may not see: the rows after its window, and the time itself."""

from __future__ import annotations

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.learning.supervision.parts import SupervisionPart
from pipeline_cli.modalities.time.futures import future_fields
from pipeline_cli.modalities.time.steps.window import Window


class WindowFeatures(SupervisionPart):
    """Keeps a window's future out of the features, and its time out of the default ones."""

    def future_fields(self, plan: Plan) -> set[str]:
        return future_fields(plan)

    def barred_fields(self, document: Document) -> set[str]:
        return {step.order_by for step in document.transforms if isinstance(step, Window) and step.order_by}


SUPERVISION = [WindowFeatures()]
