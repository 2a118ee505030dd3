"""Gives a JPEG to the faster decoder, and any other image to Pillow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pipeline_cli.modalities.image.codecs import jpeg, pillow


@dataclass(frozen=True)
class ImageCodec:
    """Decodes images with the options of one `decode` step. Calling it gives the pixels."""

    channels: int
    dtype: str | None
    palette_indices: bool = False
    background: tuple[int, ...] | None = None

    def __call__(self, content: bytes) -> np.ndarray:
        if (pixels := self.of_jpeg(content)) is not None:
            return pixels
        return pillow.decode(
            content, self.channels, self.dtype, palette_indices=self.palette_indices, background=self.background
        )

    def of_jpeg(self, content: bytes, shrink: int = 1) -> np.ndarray | None:
        pixels = jpeg.decode(content, self.channels, shrink)
        return None if pixels is None else pillow.widened(pixels, self.dtype)
