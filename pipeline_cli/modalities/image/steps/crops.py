"""Steps that cut a window out of an image, bring it to a size, or do both."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, Self

import numpy as np
import pydantic
from pydantic import AfterValidator

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Finite, invalid, option
from pipeline_cli.modalities.image.kinds import Mask, one_frame
from pipeline_cli.modalities.image.pixels.boxes import onto
from pipeline_cli.modalities.image.steps.base import Change, ImageStep, PreparedChange, Size, check_fill
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.randomness import drawing_arrays

Method = Literal["bilinear", "nearest", "bicubic", "area", "lanczos3"]
# Top, left, height and width.
Box = tuple[int, int, int, int]
Finish = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


def _ascending(pair: list[float]) -> list[float]:
    if pair[0] > pair[1]:
        raise invalid(f"a range is [least, most]; got {pair}")
    return pair


Range = Annotated[
    list[Annotated[float, pydantic.Field(gt=0, le=100)]],
    pydantic.Field(min_length=2, max_length=2),
    AfterValidator(_ascending),
]


class RegionStep(ImageStep):
    """Cuts a window out of each image, and then finishes it."""

    main = "size"
    size: Size = option("[height, width], or one number for a square.")

    @abstractmethod
    def window(self, height: int, width: int, draws: Sequence[float]) -> Box | None:
        """None for the whole image."""

    def finish(self, field: Field) -> Finish:
        """What becomes of the window."""
        return lambda image, _: image

    def frame(self, tall: int, wide: int) -> Box:
        """Where a window of this size lies in the result."""
        return 0, 0, self.size[0], self.size[1]

    def placement(self, height: int, width: int, draws: Sequence[float]) -> np.ndarray:
        window = self.window(height, width, draws) or (0, 0, height, width)
        return onto(window, self.frame(*window[2:]))

    def change(self, field: Field) -> Change:
        window, finish = self.window, self.finish(field)

        def run(image: np.ndarray, draws: Sequence[float], out: np.ndarray | None) -> np.ndarray:
            box = window(image.shape[0], image.shape[1], draws)
            return finish(cut(image, box) if box else image, out)

        return run


def cut(image: np.ndarray, box: Sequence[int]) -> np.ndarray:
    top, left, height, width = box
    return image[top : top + height, left : left + width]


def _pixels(value: float, most: int) -> int:
    """Rounded, and from 1 to `most`."""
    return (round(value) or 1) if value < most else most


def _placed_window(tall: int, wide: int, height: int, width: int, draws: Sequence[float]) -> Box:
    """A window of the first size in an image of the second: at the drawn place, or with no draws in the centre."""
    if not draws:
        return (height - tall) // 2, (width - wide) // 2, tall, wide
    return int(draws[0] * (height - tall + 1)), int(draws[1] * (width - wide + 1)), tall, wide


def random_window(
    height: int, width: int, scale: Sequence[float], ratio: Sequence[float], draws: Sequence[float]
) -> Box:
    """Within ranges of the share of the area, and of width per height. It takes four draws."""
    (least, most), low, high = scale, math.log(ratio[0]), math.log(ratio[1])
    area, aspect = (least + draws[2] * (most - least)) * (height * width), math.exp(low + draws[3] * (high - low))
    tall, wide = _pixels(math.sqrt(area / aspect), height), _pixels(math.sqrt(area * aspect), width)
    return _placed_window(tall, wide, height, width, draws)


def random_windows(
    height: int, width: int, scale: Sequence[float], ratio: Sequence[float], draws: np.ndarray
) -> list[tuple[slice, slice]]:
    """The rows and columns of `random_window`, for many images of one size at once."""
    (least, most), low, high, size = scale, math.log(ratio[0]), math.log(ratio[1]), np.array([[height], [width]])
    area, aspect = (least + draws[:, 2] * (most - least)) * (height * width), np.exp(low + draws[:, 3] * (high - low))
    sides = np.minimum(np.maximum(np.rint(np.sqrt([area / aspect, area * aspect])), 1), size).astype(int)
    starts = (draws.T[:2] * (size - sides + 1)).astype(int)
    (tops, lefts), (bottoms, rights) = starts.tolist(), (starts + sides).tolist()
    return list(zip(map(slice, tops, bottoms), map(slice, lefts, rights), strict=True))


class Resampling(RegionStep):
    """The base of steps that resize their window."""

    method: Method = option("The interpolation.", "bilinear")
    antialias: bool = option(
        "Filter when shrinking. This is smoother, and several times slower. "
        "It is on by default where the spec trains a pretrained network.",
        False,
    )

    def for_pretrained_network(self) -> Self:
        return self if "antialias" in self.model_fields_set else self.model_copy(update={"antialias": True})

    def method_for(self, field: Field) -> str:
        return "nearest" if isinstance(field.kind, Mask) else self.method

    def finish(self, field: Field) -> Finish:
        from pipeline_cli.core.opencv import cv2
        from pipeline_cli.modalities.image.pixels.opencv import is_plain_rgb
        from pipeline_cli.modalities.image.pixels.resampling import resized

        (height, width), method, antialias = self.size, self.method_for(field), self.antialias
        if is_plain_rgb(field) and method == "bilinear" and not antialias:
            size, shape = (width, height), (height, width, 3)
            # To allocate its own result, OpenCV would wait for the GIL once more.
            return lambda image, out: cv2.resize(image, size, np.empty(shape, np.uint8) if out is None else out)
        return lambda image, out: resized(image, height, width, method, antialias, out)


class Resize(Resampling):
    """Brings images to one size, keeping the dtype: uint8 is rounded back to uint8."""

    name = "resize"
    fit: Literal["stretch", "crop", "pad"] = option("How to meet another aspect ratio.", "stretch")
    fill: Finite = option("What `fit: pad` pads an image with.", 0.0)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        after = super().infer(flow, scope)
        check_fill(flow, self.fields, self.fill)
        return after

    def padding(self, field: Field) -> float:
        """A mask is padded with the class that is not scored."""
        return field.kind.blank if isinstance(field.kind, Mask) or not self.fill else self.fill

    def window(self, height: int, width: int, draws: Sequence[float]) -> Box | None:
        if self.fit != "crop":
            return None
        aspect = self.size[1] / self.size[0]
        return _placed_window(_pixels(width / aspect, height), _pixels(height * aspect, width), height, width, ())

    def frame(self, tall: int, wide: int) -> Box:
        if self.fit != "pad":
            return super().frame(tall, wide)
        height, width = self.size
        scale = min(height / max(tall, 1), width / max(wide, 1))
        return _placed_window(_pixels(tall * scale, height), _pixels(wide * scale, width), height, width, ())

    def finish(self, field: Field) -> Finish:
        from pipeline_cli.modalities.image.pixels.resampling import resized

        def padded(image: np.ndarray, _: np.ndarray | None) -> np.ndarray:
            box = self.frame(*image.shape[:2])
            result = np.full((*self.size, *image.shape[2:]), self.padding(field), image.dtype)
            cut(result, box)[...] = resized(image, box[2], box[3], self.method_for(field), self.antialias)
            return result

        return padded if self.fit == "pad" else super().finish(field)


class RandomResizedCrop(Resampling):
    """Cuts a window of random area and aspect ratio, and resizes it."""

    name = "random_resized_crop"
    train_only = True
    draws = 4

    scale: Range = option("The least and most of the image's area to keep.", [0.08, 1.0])
    ratio: Range = option("The least and most width per height.", [3 / 4, 4 / 3])

    def window(self, height: int, width: int, draws: Sequence[float]) -> Box:
        return random_window(height, width, self.scale, self.ratio, draws)

    def without_draws(self) -> Resize:
        return Resize(size=self.size, fit="crop", method=self.method, antialias=self.antialias, **self.field_options)

    def prepared_change(self, field: Field, seed: int, purpose: str) -> PreparedChange:
        if not field.is_static:
            return super().prepared_change(field, seed, purpose)
        draw, finish = drawing_arrays(seed, purpose, self.draws), self.finish(field)
        return (
            lambda keys: random_windows(field.sizes[0], field.sizes[1], self.scale, self.ratio, draw(keys)),
            lambda image, window, out: finish(image[window], out),
        )


class Crop(RegionStep):
    """The base of steps that keep their window's pixels as they are."""

    rearranges = True
    needs_one_size = True

    def may_fail(self, flow: Flow) -> bool:
        return not all(flow.schema.need(name).is_static for name in self.fields + self.masks)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        after = super().infer(flow, scope)
        sizes = {name: (one_frame(flow.schema.need(name)).shape or ())[:2] for name in self.fields + self.masks}
        known = {name: size for name, size in sizes.items() if size and None not in size}
        for name, size in known.items():
            if any(have and have < want for have, want in zip(size, self.size, strict=True)):
                raise SpecError(
                    "shape-mismatch", f"'{name}' is {list(size)}, smaller than the crop {self.size}", at=("size",)
                )
        if len(set(known.values())) > 1:
            raise SpecError(
                "shape-mismatch", f"fields that share a crop need one size, but have {known}", "Resize them."
            )
        return after

    def window(self, height: int, width: int, draws: Sequence[float]) -> Box:
        tall, wide = self.size
        if height < tall or width < wide:
            raise ValueError(f"the image is smaller than the crop {self.size}; resize it first")
        return _placed_window(tall, wide, height, width, draws)


class CenterCrop(Crop):
    """Keeps the middle of each image."""

    name = "center_crop"


class RandomCrop(Crop):
    """Keeps a window at a random place."""

    name = "random_crop"
    train_only = True
    draws = 2

    def without_draws(self) -> CenterCrop:
        return CenterCrop(size=self.size, **self.field_options)
