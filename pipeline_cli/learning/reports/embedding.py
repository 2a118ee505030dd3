"""Turns looks into what a page can hold: data URIs and the points of small charts, all of a bounded size."""

from __future__ import annotations

import base64
import io
import math
import wave
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL.Image import Image

from pipeline_cli.core.redaction import redacted, with_variables_as_written
from pipeline_cli.core.safe_text import printable
from pipeline_cli.learning.reports.looks import Line, Sound
from pipeline_cli.learning.reports.pictures import LARGE_TILE, fitted
from pipeline_cli.learning.reports.previews import shortened

MOST_SECONDS = 10  # of a sound that are played; about 400 kB in the page
_HIGHEST_RATE = 16_000  # Hz; enough for speech, and to recognise anything else
_LOWEST_RATE = 4_000  # Hz; browsers play nothing much slower
_MOST_FRAMES = 16  # of an animation; two seconds
_FRAME_TIME = 125  # milliseconds
_MOST_POINTS = 240  # of a chart; about one for each pixel of a card


def text(value: Any, longest: int) -> str:
    """As a plain string, which a template escapes even if it came as markup. Only line breaks stay unescaped."""
    whole = str(value)
    # Once a secret is cut, nothing can recognise the part that is left.
    cut = shortened(without_secrets(whole), longest) if len(whole) > longest else whole
    return "\n".join(map(printable, cut.replace("\t", " ").split("\n")))


def without_secrets(words: str) -> str:
    """With stars for the passwords in addresses, and `${NAME}` for the values of a spec's variables."""
    return redacted(with_variables_as_written(words))


def _data_uri(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"


def picture_uri(image: Image) -> str:
    fitted(image.convert("RGB"), LARGE_TILE).save(file := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return _data_uri("image/jpeg", file)


def animation_uri(frames: Sequence[Image]) -> str:
    first, *rest = (fitted(frame.convert("RGB"), LARGE_TILE) for frame in frames[:_MOST_FRAMES])
    first.save(file := io.BytesIO(), "WEBP", save_all=True, append_images=rest, duration=_FRAME_TIME, method=0)
    return _data_uri("image/webp", file)


def _played(sound: Sound) -> np.ndarray:
    """Its start. A sound that was scaled past full volume is turned down."""
    samples = np.nan_to_num(np.asarray(sound.samples[: round(MOST_SECONDS * sound.rate)], np.float64).ravel())
    return samples / np.abs(samples).max(initial=1)


def sound_uri(sound: Sound) -> str:
    merged, repeated = math.ceil(sound.rate / _HIGHEST_RATE), math.ceil(_LOWEST_RATE / sound.rate)
    samples = _played(sound)
    samples = samples[: len(samples) // merged * merged].reshape(-1, merged).mean(1).repeat(repeated)
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, round(sound.rate * repeated / merged), 0, "NONE", ""))
        writer.writeframes(np.rint(samples * 32767).astype("<i2").tobytes())
    return _data_uri("audio/wav", file)


def waveform(sound: Sound) -> str:
    """An SVG path in a square of 100, with a stroke from the lowest to the highest sample of each stretch."""
    samples = _played(sound)
    parts = [it for it in np.array_split(samples * -48 / (np.abs(samples).max(initial=0) or 1) + 50, 100) if len(it)]
    return "".join(f"M{x}.5 {part.min() - 0.5:.1f}V{part.max() + 0.5:.1f}" for x, part in enumerate(parts))


def line_paths(line: Line) -> tuple[str, str, str]:
    """SVG paths in a square of 100 for its values and its future, broken at gaps, and their range in words."""
    past = np.asarray(line.values, np.float64).ravel()
    values = np.append(past, np.asarray(line.future, np.float64))
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    heights = 96 - 92 * (values - low) / (high - low) if high > low else values * 0 + 50

    def path(start: int, stop: int) -> str:
        strokes, is_joined = [], False
        for place in np.linspace(start, stop - 1, min(stop - start, _MOST_POINTS)).astype(int).tolist():
            if np.isfinite(heights[place]):
                point = f"{100 * place / max(1, len(values) - 1):.1f} {heights[place]:.1f}"
                # A stroke of no length draws a dot.
                strokes.append(f"L{point}" if is_joined else f"M{point}h0")
            is_joined = bool(np.isfinite(heights[place]))
        return "".join(strokes)

    future = path(max(0, len(past) - 1), len(values)) if len(values) > len(past) else ""
    return path(0, len(past)), future, f"{low:,.6g} to {high:,.6g}"
