"""Random changes that keep an image's size."""

from __future__ import annotations

import math
from typing import Literal

from pipeline_cli.options import option
from pipeline_cli.schema import Field
from pipeline_cli.transforms.base import Tensor
from pipeline_cli.transforms.image_base import ImageStep, to_dtype

_LUMA = (0.299, 0.587, 0.114)


class RandomFlip(ImageStep):
    """Mirrors half of the images."""

    name = "random_flip"
    main = "direction"
    train_only = True
    draws = 2
    rearranges = True

    direction: Literal["horizontal", "vertical", "both"] = option("With `both`, each is drawn by itself.", "horizontal")

    def transform(self, images: Tensor, about: Field, draws: list[Tensor], *, is_mask: bool) -> Tensor:
        import tensorflow as tf

        def flipped(image: Tensor, axis: int, draw: Tensor) -> Tensor:
            return tf.cond(draw < 0.5, lambda: tf.reverse(image, [axis]), lambda: image)

        if self.direction != "vertical":
            images = flipped(images, 2, draws[0])
        return images if self.direction == "horizontal" else flipped(images, 1, draws[1])


class RandomRotate(ImageStep):
    """Turns each image about its centre."""

    name = "random_rotate"
    main = "degrees"
    train_only = True
    draws = 1

    degrees: float = option("The largest turn, either way.", 15.0, ge=0, le=360)
    fill: Literal["reflect", "nearest", "constant"] = option("What fills the corners; `constant` is zero.", "reflect")

    def transform(self, images: Tensor, about: Field, draws: list[Tensor], *, is_mask: bool) -> Tensor:
        import tensorflow as tf

        angle = (2 * draws[0] - 1) * math.radians(self.degrees)
        sin, cos, size = tf.sin(angle), tf.cos(angle), tf.shape(images)[1:3]
        y, x = tf.unstack((tf.cast(size, tf.float64) - 1) / 2, 2)
        matrix = tf.stack([cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y, 0, 0])
        turned = tf.raw_ops.ImageProjectiveTransformV3(
            images=tf.cast(images, tf.float64 if is_mask else tf.float32),
            transforms=tf.cast(matrix[None], tf.float32),
            output_shape=size,
            fill_value=0.0,
            interpolation="NEAREST" if is_mask else "BILINEAR",
            fill_mode=self.fill.upper(),
        )
        return to_dtype(turned, images.dtype)


class RandomColor(ImageStep):
    """Varies brightness, contrast, saturation and hue. Masks and an alpha channel stay as they are."""

    name = "random_color"
    train_only = True
    draws = 4

    brightness: float = option("The largest change of brightness, as a share.", 0.2, ge=0, le=1)
    contrast: float = option("The largest change of contrast, as a share.", 0.2, ge=0, le=1)
    saturation: float = option("The largest change of saturation, as a share.", 0.2, ge=0, le=1)
    hue: float = option("The largest turn of hue, as a share of the colour circle.", 0.0, ge=0, le=0.5)

    def transform(self, images: Tensor, about: Field, draws: list[Tensor], *, is_mask: bool) -> Tensor:
        import tensorflow as tf

        if is_mask:
            return images
        amounts = (self.brightness, self.contrast, self.saturation, self.hue)
        brightness, contrast, saturation, hue = (
            tf.cast((2 * draw - 1) * amount, tf.float32) for draw, amount in zip(draws, amounts, strict=True)
        )
        channels, black = images.shape[-1], about.bounds[0] if about.bounds else 0.0
        colour = (tf.cast(images[..., :3] if channels == 4 else images, tf.float32) - black) * (1 + brightness)
        colour = colour * (1 + contrast) - tf.reduce_mean(colour) * contrast
        if channels in (3, 4) and self.saturation:
            colour = colour * (1 + saturation) - tf.tensordot(colour, tf.constant(_LUMA)[:, None], 1) * saturation
        if channels in (3, 4) and self.hue:
            colour = tf.raw_ops.AdjustHue(images=colour, delta=hue)
        colour = tf.clip_by_value(colour + black, *about.bounds) if about.bounds else colour
        result = to_dtype(colour, images.dtype)
        return tf.concat([result, images[..., 3:]], -1) if channels == 4 else result
