"""What images add to runs: a segmentation's predictions are masks."""

from __future__ import annotations

from pipeline_cli.learning.runs.parts import ArrayOutput, RunPart
from pipeline_cli.learning.tasks.base import Task


class SegmentationRuns(RunPart):
    """Gives a task that predicts each pixel its masks."""

    def array_output(self, task: Task) -> ArrayOutput | None:
        if not task.per_pixel:
            return None
        from pipeline_cli.modalities.image.predicted_masks import Masks

        return Masks()


RUNS = [SegmentationRuns()]
