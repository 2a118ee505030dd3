"""Colours as a spec writes them, and as classes are drawn."""

from __future__ import annotations

import colorsys
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from pipeline_cli.core.options import invalid
from pipeline_cli.core.wording import quoted


def to_rgb(color: str | list[int]) -> tuple[int, ...]:
    from PIL import ImageColor

    return tuple(color) if isinstance(color, list) else ImageColor.getrgb(color)


def class_colors(count: int) -> np.ndarray:
    """As uint8 [count, 3]. Hues are the golden angle apart, and their depth takes turns."""
    depths = ((0.75, 0.95), (0.95, 0.65), (0.4, 1.0))
    colors = [colorsys.hsv_to_rgb((0.58 + index * 0.381966) % 1, *depths[index // 4 % 3]) for index in range(count)]
    return np.rint(np.array(colors) * 255).astype(np.uint8)


def checked_color(value: Any) -> Any:
    try:
        levels = to_rgb(value) if isinstance(value, str | list) else ()
    except ValueError:
        levels = ()
    if len(levels) != 3 or not all(type(level) is int and 0 <= level <= 255 for level in levels):
        hint = 'Write a name such as white, "#rrggbb" in quotes, or [red, green, blue] from 0 to 255.'
        raise invalid(f"{quoted(value)} is not an opaque colour", hint)
    return value


Color = Annotated[str | list[int], BeforeValidator(checked_color)]
