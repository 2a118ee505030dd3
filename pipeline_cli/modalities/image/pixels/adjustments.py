"""The changes of tone that RandAugment draws from, on uint8 grey or RGB. Each takes an amount from -1 to 1."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pipeline_cli.core.opencv import cv2

_LEVELS = np.arange(256, dtype=np.uint8)
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def _away_from(image: np.ndarray, plain: np.ndarray, amount: float) -> np.ndarray:
    return cv2.addWeighted(image, 1 + 0.9 * amount, plain, -0.9 * amount, 0)


def _grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _brightness(image: np.ndarray, amount: float) -> np.ndarray:
    return cv2.LUT(image, _away_from(_LEVELS, _LEVELS * 0, amount))


def _contrast(image: np.ndarray, amount: float) -> np.ndarray:
    return cv2.LUT(image, _away_from(_LEVELS, np.full_like(_LEVELS, round(cv2.mean(_grey(image))[0])), amount))


def _saturation(image: np.ndarray, amount: float) -> np.ndarray:
    return image if image.ndim == 2 else _away_from(image, cv2.cvtColor(_grey(image), cv2.COLOR_GRAY2RGB), amount)


def _sharpness(image: np.ndarray, amount: float) -> np.ndarray:
    return _away_from(image, cv2.filter2D(image, -1, _SMOOTHING), amount)


def _posterize(image: np.ndarray, amount: float) -> np.ndarray:
    return image & np.uint8(256 - 2 ** round(4 * abs(amount)))


def _solarize(image: np.ndarray, amount: float) -> np.ndarray:
    return cv2.LUT(image, np.where(np.arange(256) < 256 * (1 - abs(amount)), _LEVELS, 255 - _LEVELS))


def _stretch(plane: np.ndarray) -> np.ndarray:
    low, high = cv2.minMaxLoc(plane)[:2]
    if low == high:
        return plane
    return cv2.convertScaleAbs(plane, alpha=255 / (high - low), beta=-255 * low / (high - low))


def _by_channel(change: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray, float], np.ndarray]:
    return lambda image, _: cv2.merge([change(plane) for plane in cv2.split(image)])


ADJUSTMENTS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "brightness": _brightness,
    "contrast": _contrast,
    "saturation": _saturation,
    "sharpness": _sharpness,
    "posterize": _posterize,
    "solarize": _solarize,
    "autocontrast": _by_channel(_stretch),
    "equalize": _by_channel(cv2.equalizeHist),
}


def adjusted(image: np.ndarray, name: str, amount: float) -> np.ndarray:
    """An alpha channel stays as it is."""
    if image.ndim == 3 and image.shape[2] == 4:
        return np.dstack([adjusted(image[..., :3], name, amount), image[..., 3]])
    plain = image[..., 0] if image.ndim == 3 and image.shape[2] == 1 else image
    return ADJUSTMENTS[name](np.ascontiguousarray(plain), amount).reshape(image.shape)
