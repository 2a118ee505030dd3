"""The step that zooms, shifts, turns and shears an image in one warp, as YOLO does after its mosaic."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Finite, Share, option
from pipeline_cli.modalities.image.kinds import Mask
from pipeline_cli.modalities.image.pixels.boxes import between_centres
from pipeline_cli.modalities.image.steps.base import Change, ImageStep, Size, check_fill
from pipeline_cli.modalities.image.steps.crops import Range, Resize
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.flow import Flow


class RandomAffine(ImageStep):
    """Zooms, turns and shears each image about its centre, and puts that near the centre of the result."""

    name = "random_affine"
    main = "size"
    train_only = True
    draws = 6
    needs_one_size = True

    size: Size | None = option("The result's [height, width], or one number. By default, the image's own.", None)
    scale: Range = option("The least and most zoom.", [0.5, 1.5])
    translate: Share = option("The largest shift, either way, as a share of the result's side.", 0.1)
    degrees: float = option("The largest turn, either way.", 0.0, ge=0, le=360)
    shear: float = option("The largest shear along each axis, either way, in degrees.", 0.0, ge=0, lt=45)
    fill: Finite = option("The value where there is no image.", 0.0)
    min_visible: Share = option("A box goes if less than this share of its area stays in the image.", 0.1)

    @property
    def least_visible(self) -> float:
        return self.min_visible

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        after = super().infer(flow, scope)
        check_fill(flow, self.fields, self.fill)
        return after

    def without_draws(self) -> Resize | None:
        return Resize(size=self.size, fit="pad", fill=self.fill, **self.field_options) if self.size else None

    def placement(self, height: int, width: int, draws: Sequence[float]) -> np.ndarray:
        turn, shear_x, shear_y, shift_x, shift_y = (2 * draw - 1 for draw in draws[1:])
        zoom, angle = self.scale[0] + draws[0] * (self.scale[1] - self.scale[0]), turn * math.radians(self.degrees)
        sin, cos = zoom * math.sin(angle), zoom * math.cos(angle)
        slope_x, slope_y = (math.tan(share * math.radians(self.shear)) for share in (shear_x, shear_y))
        linear = np.array([[1, slope_x], [slope_y, 1]]) @ [[cos, sin], [-sin, cos]]
        tall, wide = self.size or (height, width)
        centre = (0.5 + shift_x * self.translate) * wide, (0.5 + shift_y * self.translate) * tall
        placement = np.eye(3)
        placement[:2, :2], placement[:2, 2] = linear, centre - linear @ (width / 2, height / 2)
        return placement

    def change(self, field: Field) -> Change:
        from pipeline_cli.modalities.image.pixels.geometry import warped

        is_mask = isinstance(field.kind, Mask)
        blank = field.kind.blank if is_mask else self.fill

        def run(image: np.ndarray, draws: Sequence[float], out: np.ndarray | None) -> np.ndarray:
            matrix = between_centres(np.linalg.inv(self.placement(image.shape[0], image.shape[1], draws)))
            return warped(image, matrix, "constant", is_mask=is_mask, blank=blank, out=out, size=self.size)

        return run
