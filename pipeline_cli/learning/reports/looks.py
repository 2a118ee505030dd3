"""Looks: what a preview makes of a value. They hold data and never HTML, so no user's text can become markup."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True, kw_only=True)
class Look:
    """One thing to show for a field. A page cuts or shrinks what is too large for it."""

    # Which part of the template shows it.
    form: ClassVar[str] = "note"
    # A few words to write beside the field's name, such as a duration.
    note: str = ""


@dataclass(frozen=True)
class Picture(Look):
    """An image of any size. It is the only look that `inspect --plot` draws."""

    form = "picture"

    image: Image
    # A page plays these in a loop, in place of `image`.
    frames: Sequence[Image] = ()
    # What its colours stand for: by name, red, green and blue from 0 to 255.
    legend: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Sound(Look):
    """One channel of samples from -1 to 1, shown as a waveform and a player."""

    form = "sound"

    samples: np.ndarray
    rate: float


@dataclass(frozen=True)
class Text(Look):
    """A text in pieces, such as tokens, each with its style. A `label` is a remark that is no part of the text."""

    form = "text"

    pieces: Sequence[tuple[str, Literal["plain", "marked", "faint", "label"]]]


@dataclass(frozen=True)
class Line(Look):
    """Numbers in order, as a small chart. Those of the `future` go on in another colour."""

    form = "line"

    values: np.ndarray
    future: np.ndarray | Sequence[float] = ()
