"""Brightness, contrast and saturation are linear in the channels, so one matrix does all three."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pipeline_cli.core.opencv import cv2
from pipeline_cli.modalities.image.pixels.opencv import in_type, is_native, with_axes_of

LUMA = (0.299, 0.587, 0.114)
# The changes of brightness, contrast, saturation and hue, with their matrix.
Recolouring = tuple[Sequence[float], np.ndarray]
# A matrix, a view of its column of offsets, and the offset for each unit of the image's sum.
RgbMix = tuple[np.ndarray, np.ndarray, float]
# The matrices that keep a colour and that make it grey, each as one row.
_KEEPING_AND_GREYING = np.array([np.eye(3, 4), [[*LUMA, 0]] * 3]).reshape(2, -1)


def _matrices(amounts: np.ndarray) -> np.ndarray:
    """For rows that start with brightness, contrast and saturation, all of each matrix but the offset."""
    brightness, contrast, saturation = (1 + amounts).T[:3]
    weights = np.array([saturation, 1 - saturation]) * (brightness * contrast)
    return np.asarray(weights.T @ _KEEPING_AND_GREYING).reshape(-1, 3, 4)


def recolourings(amounts: np.ndarray) -> list[Recolouring]:
    """What `recolored` takes, for each row of amounts."""
    return list(zip(amounts.tolist(), _matrices(amounts), strict=True))


def rgb_mixes(amounts: np.ndarray, size: int) -> list[RgbMix]:
    """What `mixed_rgb` takes, for images of `size` values."""
    matrices, offsets = _matrices(amounts), -(1 + amounts[:, 0]) * amounts[:, 1] / size
    return list(zip(matrices, matrices[..., 3], offsets.tolist(), strict=True))


def mixed_rgb(image: np.ndarray, mix: RgbMix, out: np.ndarray | None) -> np.ndarray:
    """The same as `mixed` for uint8 RGB, in the least Python."""
    matrix, offsets, offset_per_unit = mix
    offsets.fill(sum(cv2.sumElems(image)) * offset_per_unit)
    return cv2.transform(image, matrix, np.empty(image.shape, image.dtype) if out is None else out)


def mixed(image: np.ndarray, change: Recolouring, out: np.ndarray | None = None, black: float = 0.0) -> np.ndarray:
    """All but the turn of hue, for an image that OpenCV takes and that has no alpha."""
    (brightness, contrast, _, _), matrix = change
    mean, gain = sum(cv2.sumElems(image)) / image.size, (1 + brightness) * (1 + contrast)
    offset = black * (1 - gain) - (mean - black) * (1 + brightness) * contrast
    if image.shape[2:] != (3,):
        return with_axes_of(image, cv2.addWeighted(image, gain, image, 0, offset, out))
    matrix[:, 3] = offset
    return cv2.transform(image, matrix, out)


def recolored(
    image: np.ndarray, change: Recolouring, out: np.ndarray | None = None, bounds: tuple[float, float] | None = None
) -> np.ndarray:
    channels = image.shape[2] if image.ndim == 3 else 1
    (_, _, _, hue), _ = change
    if channels == 4:
        return np.dstack([recolored(np.ascontiguousarray(image[..., :3]), change, None, bounds), image[..., 3]])
    if not image.size:
        return image
    if is_native(image) and not hue and bounds is None:
        return mixed(image, change, out)
    values, black = image.astype(np.float32, copy=False), bounds[0] if bounds else 0.0
    # OpenCV takes any other number of channels as one wide plane.
    values = mixed(values if channels == 3 else values.reshape(len(values), -1), change, None, black)
    values = _hue_turned(values, hue) if hue and channels == 3 else values.reshape(image.shape)
    return in_type(np.clip(values, *bounds, out=values) if bounds else values, image.dtype)


def _hue_turned(values: np.ndarray, share: float) -> np.ndarray:
    # Turning keeps each pixel's least and greatest value, so it commutes with a lift out of the negative.
    lift = np.float32(1 - min(values.min(), 0))
    hsv = cv2.cvtColor(values + lift, cv2.COLOR_RGB2HSV)
    hsv[..., 0] += np.float32(share % 1 * 360)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB) - lift
