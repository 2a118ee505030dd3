"""What images add to runs: a segmentation's predictions are masks, and new pixels are held to their scale."""

from __future__ import annotations

from pipeline_cli.learning.runs.parts import ArrayOutput, RunPart
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.image.pixel_scales import PixelScales


class SegmentationRuns(RunPart):
    """Gives a task that predicts each pixel its masks."""

    def array_output(self, task: Task) -> ArrayOutput | None:
        if not task.per_pixel:
            return None
        from pipeline_cli.modalities.image.predicted_masks import Masks

        return Masks()


RUNS = [SegmentationRuns(), PixelScales()]
