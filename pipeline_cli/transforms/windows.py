"""Steps that cut a window out of an image, bring it to a size, or do both."""

from __future__ import annotations

from abc import abstractmethod
from typing import Annotated, Literal

import numpy as np
import pydantic
from pydantic import AfterValidator

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.options import invalid, option
from pipeline_cli.schema import Field
from pipeline_cli.transforms.base import Scope, Tensor
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.image_base import ImageStep, Size, to_dtype

Method = Literal["bilinear", "nearest", "bicubic", "area", "lanczos3"]


def _ascending(pair: list[float]) -> list[float]:
    if pair[0] > pair[1]:
        raise invalid(f"a range is [least, most]; got {pair}")
    return pair


Range = Annotated[
    list[Annotated[float, pydantic.Field(gt=0, le=100)]],
    pydantic.Field(min_length=2, max_length=2),
    AfterValidator(_ascending),
]


class WindowStep(ImageStep):
    main = "size"
    size: Size = option("[height, width], or one number for a square.")

    @abstractmethod
    def window(self, height: Tensor, width: Tensor, draws: list[Tensor]) -> list[Tensor] | None:
        """Top, left, height and width; None for the whole image."""

    def finish(self, images: Tensor, *, is_mask: bool) -> Tensor:
        return images

    def size_after(self, name: str, about: Field) -> tuple[int | None, ...]:
        return tuple(self.size)

    def cut(self, images: Tensor, draws: list[Tensor]) -> Tensor:
        import tensorflow as tf

        _, height, width, _ = tf.unstack(tf.shape(images), 4)
        if (box := self.window(height, width, draws)) is None:
            return images
        return tf.slice(images, [0, box[0], box[1], 0], [-1, box[2], box[3], -1])

    def transform(self, images: Tensor, about: Field, draws: list[Tensor], *, is_mask: bool) -> Tensor:
        return self.finish(self.cut(images, draws), is_mask=is_mask)


def _whole(value: Tensor, most: Tensor) -> Tensor:
    import tensorflow as tf

    return tf.clip_by_value(tf.cast(tf.math.rint(value), tf.int32), 1, most)


def _placed(inner: list[Tensor], outer: list[Tensor], draws: list[Tensor]) -> list[Tensor]:
    """A window of the inner size: at the drawn place, or with no draws in the centre."""
    import tensorflow as tf

    spare = [whole - part for part, whole in zip(inner, outer, strict=True)]
    if not draws:
        return [spare[0] // 2, spare[1] // 2, *inner]
    return [
        *(tf.cast(draw * tf.cast(room + 1, tf.float64), tf.int32) for draw, room in zip(draws, spare, strict=False)),
        *inner,
    ]


class Resampling(WindowStep):
    method: Method = option("The interpolation.", "bilinear")
    antialias: bool = option("Filter when shrinking. This is smoother, and about half as fast.", False)

    def _resampled(self, images: Tensor, size: Tensor, is_mask: bool) -> Tensor:
        import tensorflow as tf

        if is_mask or self.method == "nearest":
            carried = tf.cast(images, tf.uint8) if images.dtype == tf.bool else images
            return tf.cast(tf.image.resize(carried, size, "nearest"), images.dtype)
        if self.method == "bilinear" and not self.antialias:
            resized = tf.raw_ops.ResizeBilinear(images=images, size=size, half_pixel_centers=True)
            return to_dtype(resized, images.dtype, may_overshoot=False)
        return to_dtype(tf.image.resize(images, size, self.method, antialias=self.antialias), images.dtype)

    def finish(self, images: Tensor, *, is_mask: bool) -> Tensor:
        return self._resampled(images, self.size, is_mask)


class Resize(Resampling):
    """Brings images to one size, keeping the dtype: uint8 is rounded back to uint8."""

    name = "resize"
    fit: Literal["stretch", "crop", "pad"] = option("How to meet another aspect ratio.", "stretch")

    def window(self, height: Tensor, width: Tensor, draws: list[Tensor]) -> list[Tensor] | None:
        import tensorflow as tf

        if self.fit != "crop":
            return None
        aspect = self.size[1] / self.size[0]
        tall, wide = tf.cast(height, tf.float64), tf.cast(width, tf.float64)
        return _placed([_whole(wide / aspect, height), _whole(tall * aspect, width)], [height, width], [])

    def finish(self, images: Tensor, *, is_mask: bool) -> Tensor:
        import tensorflow as tf

        if self.fit != "pad":
            return super().finish(images, is_mask=is_mask)
        sides = tf.cast(tf.shape(images)[1:3], tf.float64)
        inner = _whole(sides * tf.reduce_min(np.array(self.size, np.float64) / sides), self.size)
        before, spare = (self.size - inner) // 2, self.size - inner
        margins = tf.pad(tf.stack([before, spare - before], 1), [[1, 1], [0, 0]])
        return tf.pad(self._resampled(images, inner, is_mask), margins)


class RandomResizedCrop(Resampling):
    """Cuts a window of random area and aspect ratio, and resizes it."""

    name = "random_resized_crop"
    train_only = True
    draws = 4

    scale: Range = option("The least and most of the image's area to keep.", [0.08, 1.0])
    ratio: Range = option("The least and most width per height.", [3 / 4, 4 / 3])

    def window(self, height: Tensor, width: Tensor, draws: list[Tensor]) -> list[Tensor]:
        import tensorflow as tf

        share = self.scale[0] + draws[2] * (self.scale[1] - self.scale[0])
        low, high = np.log(self.ratio)
        area, ratio = share * tf.cast(height * width, tf.float64), tf.exp(low + draws[3] * (high - low))
        inner = [_whole(tf.sqrt(area / ratio), height), _whole(tf.sqrt(area * ratio), width)]
        return _placed(inner, [height, width], draws)


class Crop(WindowStep):
    rearranges = True

    def may_fail(self, flow: Flow) -> bool:
        return not all(flow.schema.need(name).is_static for name in self.fields + self.masks)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        after = super().infer(flow, scope)
        sizes = {name: (flow.schema.need(name).shape or ())[:2] for name in self.fields + self.masks}
        known = {name: size for name, size in sizes.items() if size and None not in size}
        for name, size in known.items():
            if any(have and have < want for have, want in zip(size, self.size, strict=True)):
                raise Mistake(
                    "shape-mismatch", f"'{name}' is {list(size)}, smaller than the crop {self.size}", at=("size",)
                )
        if len(set(known.values())) > 1:
            raise Mistake("shape-mismatch", f"fields that share a crop need one size, but have {known}", "Resize them.")
        return after

    def window(self, height: Tensor, width: Tensor, draws: list[Tensor]) -> list[Tensor]:
        import tensorflow as tf

        message = [f"the image is smaller than the crop {self.size}; resize it first"]
        fits = tf.raw_ops.Assert(condition=(height >= self.size[0]) & (width >= self.size[1]), data=message)
        with tf.control_dependencies([fits]):
            return _placed(list(self.size), [height, width], draws)


class CenterCrop(Crop):
    """Keeps the middle of each image."""

    name = "center_crop"


class RandomCrop(Crop):
    """Keeps a window at a random place."""

    name = "random_crop"
    train_only = True
    draws = 2
