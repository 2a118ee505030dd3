"""The step that gives each image a few random operations from a fixed set."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import BeforeValidator

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import as_list, option
from pipeline_cli.modalities.image.kinds import Mask, has_pixels
from pipeline_cli.modalities.image.pixels.boxes import about_centre, between_centres
from pipeline_cli.modalities.image.steps.base import Change, ImageStep
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.randomness import drawing

Operation = Literal[
    "identity", "shear_x", "shear_y", "translate_x", "translate_y", "rotate",
    "brightness", "contrast", "saturation", "sharpness", "posterize", "solarize", "autocontrast", "equalize",
]  # fmt: skip
Operations = Annotated[list[Operation], BeforeValidator(as_list, json_schema_input_type=Operation | list[Operation])]
# Each operation with its amount, from -1 to 1.
Drawn = list[tuple[str, float]]
# The paper's greatest magnitude, and what that gives: a slope, a share of the side, and an angle.
_STRONGEST = 30
_MOST_SHEAR = 0.3
_MOST_SHIFT = 0.45
_MOST_TURN = math.radians(30)


class RandAugment(ImageStep):
    """Gives each uint8 image a few operations, drawn from those of RandAugment (Cubuk and others, 2020)."""

    name = "rand_augment"
    main = "magnitude"
    train_only = True
    draws = 2

    magnitude: float = option("How strong each is, from 0 to 30.", 9.0, ge=0, le=_STRONGEST)
    count: int = option("How many each image gets.", 2, ge=1, le=16)
    operations: Operations | None = option(
        f"Those to draw from. By default all: {', '.join(get_args(Operation))}.", None, min_length=1
    )

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        after = super().infer(flow, scope)
        for number, name in enumerate(self.fields):
            field = flow.schema.need(name)
            if field.dtype is not None and not (field.dtype == "uint8" and has_pixels(field)):
                message = f"'{name}' is {field}, and `rand_augment` takes uint8 images"
                raise SpecError("invalid-value", message, "Put it before `rescale`.", ("fields", number))
        return after

    def drawing(self, seed: int, purpose: str) -> Callable[[np.ndarray], Sequence[Any]]:
        draw, names = drawing(seed, purpose, self.draws * self.count), self.operations or get_args(Operation)

        def chosen(draws: list[float]) -> Drawn:
            pairs = zip(draws[::2], draws[1::2], strict=True)
            amount = self.magnitude / _STRONGEST
            return [(names[int(which * len(names))], amount if way < 0.5 else -amount) for which, way in pairs]

        return lambda keys: list(map(chosen, draw(keys)))

    def placement(self, height: int, width: int, draws: Drawn) -> np.ndarray | None:
        whole = None
        for name, amount in draws:
            if (one := _placement(name, amount, height, width)) is not None:
                whole = one if whole is None else one @ whole
        return whole

    def change(self, field: Field) -> Change:
        from pipeline_cli.modalities.image.pixels.adjustments import ADJUSTMENTS, adjusted
        from pipeline_cli.modalities.image.pixels.geometry import warped

        is_mask = isinstance(field.kind, Mask)

        def run(image: np.ndarray, draws: Drawn, out: np.ndarray | None) -> np.ndarray:
            for name, amount in draws:
                if name in ADJUSTMENTS and not is_mask:
                    image = adjusted(image, name, amount)
            # All moves are one warp, and come last, so that their empty corners change no tone.
            if (placement := self.placement(image.shape[0], image.shape[1], draws)) is None:
                return image
            matrix = between_centres(np.linalg.inv(placement))
            return warped(image, matrix, "constant", is_mask=is_mask, blank=int(field.kind.blank), out=out)

        return run


def _placement(name: str, amount: float, height: int, width: int) -> np.ndarray | None:
    if name.startswith("translate"):
        placement, axis = np.eye(3), 1 if name == "translate_y" else 0
        placement[axis, 2] = round(amount * _MOST_SHIFT * (width, height)[axis])
        return placement
    shear, sin, cos = amount * _MOST_SHEAR, math.sin(amount * _MOST_TURN), math.cos(amount * _MOST_TURN)
    linear: dict[str, list[list[float]]] = {
        "shear_x": [[1, shear], [0, 1]],
        "shear_y": [[1, 0], [shear, 1]],
        "rotate": [[cos, sin], [-sin, cos]],
    }
    return about_centre(height, width, linear[name]) if name in linear else None
