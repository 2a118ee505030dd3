"""Brightness, contrast and saturation are linear in the channels, so one matrix does all three."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pipeline_cli.images.opencv import cv2, in_type, is_native, with_axes_of

LUMA = (0.299, 0.587, 0.114)


def matrices(amounts: np.ndarray) -> np.ndarray:
    """For rows that start with brightness, contrast and saturation, all of each matrix but the offset."""
    brightness, contrast, saturation = amounts.T[:3, :, None, None]
    mixing = np.eye(3, 4) * (1 + saturation) - np.array([*LUMA, 0]) * saturation
    return mixing * (1 + brightness) * (1 + contrast)


def recoloured(
    image: np.ndarray,
    amounts: Sequence[float],
    matrix: np.ndarray,
    bounds: tuple[float, float] | None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    channels = image.shape[2] if image.ndim == 3 else 1
    if channels == 4:
        return np.dstack([recoloured(np.ascontiguousarray(image[..., :3]), amounts, matrix, bounds), image[..., 3]])
    if not image.size:
        return image
    brightness, contrast, _, hue = amounts
    is_direct = is_native(image) and not hue and bounds is None
    values = image if is_direct else image.astype(np.float32, copy=False)
    mean = sum(cv2.sumElems(values)) / values.size if channels <= 4 else values.mean()
    black, gain = bounds[0] if bounds else 0.0, (1 + brightness) * (1 + contrast)
    offset = black * (1 - gain) - (mean - black) * (1 + brightness) * contrast
    if channels == 3:
        matrix[:, 3] = offset
        values = cv2.transform(values, matrix, out if is_direct else None)
    elif is_direct:
        values = with_axes_of(image, cv2.addWeighted(values, gain, values, 0, offset, out))
    else:
        values = values * np.float32(gain) + np.float32(offset)
    if is_direct:
        return values
    values = _hue_turned(values, hue) if hue and channels == 3 else values
    return in_type(np.clip(values, *bounds, out=values) if bounds else values, image.dtype)


def _hue_turned(values: np.ndarray, share: float) -> np.ndarray:
    # Turning keeps each pixel's least and greatest value, so it commutes with a lift out of the negative.
    lift = np.float32(1 - min(values.min(), 0))
    hsv = cv2.cvtColor(values + lift, cv2.COLOR_RGB2HSV)
    hsv[..., 0] += np.float32(share % 1 * 360)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB) - lift
