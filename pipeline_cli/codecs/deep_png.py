"""A colour PNG of 16 bits a channel, of which Pillow keeps only 8."""

from __future__ import annotations

import numpy as np

from pipeline_cli.images.geometry import upright
from pipeline_cli.images.opencv import cv2

_CONVERSIONS = {1: cv2.COLOR_BGRA2GRAY, 3: cv2.COLOR_BGRA2RGB, 4: cv2.COLOR_BGRA2RGBA}


def decode(content: bytes, channels: int, orientation: int) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("the image is damaged")
    if pixels.shape[2] == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2BGRA)
    return upright(np.atleast_3d(cv2.cvtColor(pixels, _CONVERSIONS[channels])), orientation)
