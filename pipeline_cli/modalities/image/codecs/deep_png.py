"""Reads and writes a colour PNG of 16 bits a channel, of which Pillow would keep only 8."""

from __future__ import annotations

import numpy as np

from pipeline_cli.core.opencv import cv2
from pipeline_cli.modalities.image.pixels.geometry import upright


def decode(content: bytes, orientation: int) -> np.ndarray:
    """The upright pixels, as uint16 RGBA."""
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("the image is damaged")
    conversion = cv2.COLOR_BGR2RGBA if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA
    return upright(cv2.cvtColor(pixels, conversion), orientation)


def encode(pixels: np.ndarray) -> bytes:
    """With no compression. The pixels are uint16, with two to four channels."""
    blue_first = {2: [0, 0, 0, 1], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[pixels.shape[2]]
    return cv2.imencode(".png", pixels.take(blue_first, 2), [cv2.IMWRITE_PNG_COMPRESSION, 0])[1].tobytes()


def with_channels(rgba: np.ndarray, channels: int) -> np.ndarray:
    """As grey, RGB or RGBA."""
    if channels == 1:
        return cv2.cvtColor(rgba, cv2.COLOR_RGBA2GRAY)[..., None]
    return np.ascontiguousarray(rgba[..., :channels])
