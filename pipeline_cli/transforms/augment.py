"""Random changes that keep an image's size."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from pipeline_cli.options import option
from pipeline_cli.schema import Field
from pipeline_cli.transforms.image_base import Change, ImageStep


class RandomFlip(ImageStep):
    """Mirrors half of the images."""

    name = "random_flip"
    main = "direction"
    train_only = True
    draws = 2
    rearranges = True

    direction: Literal["horizontal", "vertical", "both"] = option("With `both`, each is drawn by itself.", "horizontal")

    def change(self, about: Field) -> Change:
        from pipeline_cli.images.geometry import flipped

        rows, columns = self.direction != "horizontal", self.direction != "vertical"
        return lambda image, draws, out: flipped(image, rows and draws[1] < 0.5, columns and draws[0] < 0.5, out)


class RandomRotate(ImageStep):
    """Turns each image about its centre."""

    name = "random_rotate"
    main = "degrees"
    train_only = True
    draws = 1

    degrees: float = option("The largest turn, either way.", 15.0, ge=0, le=360)
    fill: Literal["reflect", "nearest", "constant"] = option("What fills the corners; `constant` is zero.", "reflect")

    def change(self, about: Field) -> Change:
        from pipeline_cli.images.geometry import rotated

        most, fill, is_mask = math.radians(self.degrees), self.fill, about.kind == "mask"
        return lambda image, draws, out: rotated(image, (2 * draws[0] - 1) * most, fill, is_mask=is_mask, out=out)


class RandomColor(ImageStep):
    """Varies brightness, contrast, saturation and hue. Masks and an alpha channel stay as they are."""

    name = "random_color"
    train_only = True
    draws = 4

    brightness: float = option("The largest change of brightness, as a share.", 0.2, ge=0, le=1)
    contrast: float = option("The largest change of contrast, as a share.", 0.2, ge=0, le=1)
    saturation: float = option("The largest change of saturation, as a share.", 0.2, ge=0, le=1)
    hue: float = option("The largest turn of hue, as a share of the colour circle.", 0.0, ge=0, le=0.5)

    @property
    def limits(self) -> tuple[float, ...]:
        return self.brightness, self.contrast, self.saturation, self.hue

    def drawing(self, seed: int, purpose: str) -> Callable[[np.ndarray], Sequence[Any]]:
        from pipeline_cli.images.recoloring import matrices

        draw = super().drawing(seed, purpose)

        def with_matrices(keys: np.ndarray) -> list[tuple[list[float], np.ndarray]]:
            amounts = (2 * np.array(draw(keys)) - 1) * self.limits
            return list(zip(amounts.tolist(), matrices(amounts), strict=True))

        return with_matrices

    def change(self, about: Field) -> Change:
        from pipeline_cli.images.opencv import is_plain_rgb
        from pipeline_cli.images.recoloring import mixed, recoloured

        if about.kind == "mask":
            return lambda mask, *_: mask
        if is_plain_rgb(about) and not self.hue and about.bounds is None:
            return mixed
        return functools.partial(recoloured, bounds=about.bounds)
