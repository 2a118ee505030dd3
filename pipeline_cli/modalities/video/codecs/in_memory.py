"""Makes a file of a program's array of frames, which `decode` then reads as it would any other."""

from __future__ import annotations

import io

import av
import numpy as np

from pipeline_cli.core import limits

# Frames a second. A clip is counted in frames, so any will do.
_RATE = 25


def video_file(frames: np.ndarray) -> bytes:
    """With no compression. Raises ValueError with the cause."""
    if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] != 3 or not frames.size:
        found = f"{frames.dtype} {list(frames.shape)}"
        raise ValueError(f"a video is uint8 [frames, height, width, 3], but this array is {found}")
    if frames[0, ..., 0].size > limits.IMAGE_PIXELS:
        raise ValueError(f"a frame is over the limit of {limits.IMAGE_PIXELS:,} pixels")
    with av.open(file := io.BytesIO(), "w", "mov") as container:
        stream = container.add_stream("rawvideo", _RATE, height=frames.shape[1], width=frames.shape[2], pix_fmt="rgb24")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode())
    return file.getvalue()
