"""Random changes that keep an image's size."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, cast

import numpy as np
from pydantic import AfterValidator, BeforeValidator

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Positive, Share, invalid, option
from pipeline_cli.modalities.image.kinds import USUAL_CHANNELS, Mask
from pipeline_cli.modalities.image.pixels.boxes import about_centre
from pipeline_cli.modalities.image.steps.base import Change, ImageStep, PreparedChange
from pipeline_cli.modalities.image.steps.crops import Range, cut, random_window
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.randomness import drawing_arrays


def _odd(number: int) -> int:
    if number % 2 == 0:
        raise invalid(f"a window needs a middle, so its side should be odd; got {number}")
    return number


_Odd = Annotated[Positive, AfterValidator(_odd)]
_RangeOrNumber = Annotated[
    Range,
    BeforeValidator(lambda it: [it, it] if type(it) in (int, float) else it, json_schema_input_type=float | Range),
]


class RandomFlip(ImageStep):
    """Mirrors half of the images."""

    name = "random_flip"
    main = "direction"
    train_only = True
    draws = 2
    rearranges = True

    direction: Literal["horizontal", "vertical", "both"] = option("With `both`, each is drawn by itself.", "horizontal")

    def _mirrors(self, draws: Sequence[float]) -> tuple[bool, bool]:
        """The rows, and the columns."""
        return self.direction != "horizontal" and draws[1] < 0.5, self.direction != "vertical" and draws[0] < 0.5

    def placement(self, height: int, width: int, draws: Sequence[float]) -> np.ndarray:
        rows, columns = self._mirrors(draws)
        return about_centre(height, width, [[-1 if columns else 1, 0], [0, -1 if rows else 1]])

    def change(self, field: Field) -> Change:
        from pipeline_cli.modalities.image.pixels.geometry import flipped

        mirrors = self._mirrors
        return lambda image, draws, out: flipped(image, *mirrors(draws), out)

    def prepared_change(self, field: Field, seed: int, purpose: str) -> PreparedChange:
        from pipeline_cli.modalities.image.pixels.geometry import mirrored_rgb
        from pipeline_cli.modalities.image.pixels.opencv import is_plain_rgb

        if not is_plain_rgb(field) or self.direction != "horizontal":
            return super().prepared_change(field, seed, purpose)
        draw = drawing_arrays(seed, purpose, 1)
        return lambda keys: (draw(keys)[:, 0] < 0.5).tolist(), mirrored_rgb


class RandomRotate(ImageStep):
    """Turns each image about its centre."""

    name = "random_rotate"
    main = "degrees"
    train_only = True
    draws = 1

    degrees: float = option("The largest turn, either way.", 15.0, ge=0, le=360)
    fill: Literal["reflect", "nearest", "constant"] = option("What fills the corners; `constant` is zero.", "reflect")

    def _angle(self, draws: Sequence[float]) -> float:
        return (2 * draws[0] - 1) * math.radians(self.degrees)

    def placement(self, height: int, width: int, draws: Sequence[float]) -> np.ndarray:
        sin, cos = math.sin(self._angle(draws)), math.cos(self._angle(draws))
        return about_centre(height, width, [[cos, sin], [-sin, cos]])

    def change(self, field: Field) -> Change:
        from pipeline_cli.modalities.image.pixels.geometry import rotated

        turn = functools.partial(
            rotated, fill=self.fill, is_mask=isinstance(field.kind, Mask), blank=int(field.kind.blank)
        )
        return lambda image, draws, out: turn(image, self._angle(draws), out=out)


def _refuse_scaled_channels(step: ImageStep, flow: Flow) -> None:
    for number, name in enumerate(step.fields):
        if name in flow.schema.fields and flow.schema.fields[name].has_channel_bounds:
            message = f"the channels of '{name}' have been scaled differently, so they are no longer colours"
            raise SpecError("invalid-order", message, f"Put `{step.name}` before `rescale`.", ("fields", number))


class RandomColor(ImageStep):
    """Varies brightness, contrast, saturation and hue. Masks and an alpha channel stay as they are.

    The four changes are always made in one order, where SimCLR's paper shuffles them.
    """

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

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        _refuse_scaled_channels(self, flow)
        return super().infer(flow, scope)

    def _amounts(self, seed: int, purpose: str) -> Callable[[np.ndarray], np.ndarray]:
        """Gives each key's changes of brightness, contrast, saturation and hue."""
        draw, limits = drawing_arrays(seed, purpose, self.draws), np.array(self.limits)
        return lambda keys: (2 * draw(keys) - 1) * limits

    def drawing(self, seed: int, purpose: str) -> Callable[[np.ndarray], Sequence[Any]]:
        from pipeline_cli.modalities.image.pixels.recoloring import recolourings

        amounts = self._amounts(seed, purpose)
        return lambda keys: recolourings(amounts(keys))

    def change(self, field: Field) -> Change:
        from pipeline_cli.modalities.image.pixels.recoloring import recolored

        if isinstance(field.kind, Mask):
            return lambda mask, *_: mask
        # `infer` has refused bounds that differ by channel.
        return functools.partial(recolored, bounds=cast("tuple[float, float] | None", field.bounds))

    def prepared_change(self, field: Field, seed: int, purpose: str) -> PreparedChange:
        from pipeline_cli.modalities.image.pixels.opencv import is_plain_rgb
        from pipeline_cli.modalities.image.pixels.recoloring import mixed_rgb, rgb_mixes

        if isinstance(field.kind, Mask) or not is_plain_rgb(field) or self.hue or field.bounds:
            return super().prepared_change(field, seed, purpose)
        amounts, size = self._amounts(seed, purpose), math.prod(field.sizes)
        return lambda keys: rgb_mixes(amounts(keys), size), mixed_rgb


class RandomGrayscale(ImageStep):
    """Takes the colour out of some of the images, which keep their channels. Masks and alpha stay as they are."""

    name = "random_grayscale"
    main = "chance"
    train_only = True
    draws = 1

    chance: Share = option("The share of images that turn grey.", 0.1)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        _refuse_scaled_channels(self, flow)
        after = super().infer(flow, scope)
        for number, name in enumerate(self.fields):
            field = flow.schema.need(name)
            if field.shape and len(field.shape) > 2 and field.shape[-1] not in (None, *USUAL_CHANNELS):
                message = f"'{name}' is {field}, whose channels are not red, green and blue"
                raise SpecError("shape-mismatch", message, at=("fields", number))
        return after

    def change(self, field: Field) -> Change:
        from pipeline_cli.modalities.image.pixels.filters import greyed

        chance = 0 if isinstance(field.kind, Mask) else self.chance
        return lambda image, draws, out: greyed(image, out) if draws[0] < chance else image


class RandomBlur(ImageStep):
    """Blurs each image with a Gaussian of random width, as torchvision's `GaussianBlur`. Masks stay as they are."""

    name = "random_blur"
    main = "sigma"
    train_only = True
    draws = 1

    sigma: _RangeOrNumber = option("The least and most standard deviation in pixels, or one for all.", [0.1, 2.0])
    kernel_size: _Odd | None = option("The window's largest side. By default it reaches 3 deviations.", None)

    def change(self, field: Field) -> Change:
        from pipeline_cli.modalities.image.pixels.filters import blurred

        if isinstance(field.kind, Mask):
            return lambda mask, *_: mask
        (least, most), widest = self.sigma, self.kernel_size
        return lambda image, draws, out: blurred(image, least + draws[0] * (most - least), widest, out)


class RandomErase(ImageStep):
    """Blanks a rectangle in some of the images. Masks and boxes stay as they are."""

    name = "random_erase"
    main = "chance"
    train_only = True
    draws = 5

    chance: Share = option("The share of images that lose a rectangle.", 0.5)
    scale: Range = option("The least and most of the image's area that it covers.", [0.02, 0.33])
    ratio: Range = option("The least and most of its width per height.", [0.3, 3.3])

    def change(self, field: Field) -> Change:
        def erased(image: np.ndarray, draws: Sequence[float], _: np.ndarray | None) -> np.ndarray:
            if not isinstance(field.kind, Mask) and draws[4] < self.chance:
                image = image.copy()
                cut(image, random_window(image.shape[0], image.shape[1], self.scale, self.ratio, draws))[...] = 0
            return image

        return erased
