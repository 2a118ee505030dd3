"""Colours as a spec writes them."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BeforeValidator

from pipeline_cli.diagnostics import quoted
from pipeline_cli.options import invalid


def to_rgb(color: str | list[int]) -> tuple[int, ...]:
    from PIL import ImageColor

    return tuple(color) if isinstance(color, list) else ImageColor.getrgb(color)


def _checked(value: Any) -> Any:
    try:
        levels = to_rgb(value) if isinstance(value, str | list) else ()
    except ValueError:
        levels = ()
    if len(levels) != 3 or not all(type(level) is int and 0 <= level <= 255 for level in levels):
        hint = 'Write a name such as white, "#rrggbb" in quotes, or [red, green, blue] from 0 to 255.'
        raise invalid(f"{quoted(value)} is not an opaque colour", hint)
    return value


Color = Annotated[str | list[int], BeforeValidator(_checked)]
