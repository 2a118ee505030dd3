"""Turns decoded frames into RGB pixels, as a player would show them."""

from __future__ import annotations

import threading
from fractions import Fraction
from typing import Any

import numpy as np
from av.video.reformatter import VideoReformatter

from pipeline_cli.core.opencv import cv2

# Of a pixel's width to its height, either way. Anamorphic video reaches about 2, so more is a damaged header.
_WIDEST_PIXEL = 8


class _PerThread(threading.local):
    """Setting a converter up takes longer than converting a small frame, so each thread keeps its own."""

    def __init__(self) -> None:
        self.converter = VideoReformatter()


_own = _PerThread()


class Display:
    """How a video is shown, going by one of its frames: with square pixels, and turned or mirrored as its flags say."""

    def __init__(self, stream: Any, frame: Any) -> None:
        ratio = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1
        if not Fraction(1, _WIDEST_PIXEL) <= ratio <= _WIDEST_PIXEL:
            ratio = 1
        self._width, self._height = max(1, round(frame.width * ratio)), frame.height
        # The matrix takes a point (x, y) to (a x + c y, b x + d y).
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self._is_transposed = abs(b) > abs(a)
        self._mirrors_rows, self._mirrors_columns = (b < 0, c < 0) if self._is_transposed else (d < 0, a < 0)

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width."""
        return (self._width, self._height) if self._is_transposed else (self._height, self._width)

    def write(self, frame: Any, out: np.ndarray) -> None:
        """By the frame's own colour range and matrix. One of another size than the first is scaled to that."""
        pixels: np.ndarray = _own.converter.reformat(frame, self._width, self._height, "rgb24", threads=1).to_ndarray()
        if self._is_transposed:
            pixels = cv2.transpose(pixels, out)
        if self._mirrors_rows or self._mirrors_columns:
            flip_code = -1 if self._mirrors_rows and self._mirrors_columns else int(self._mirrors_columns)
            pixels = cv2.flip(pixels, flip_code, out)
        if pixels is not out:
            out[...] = pixels
