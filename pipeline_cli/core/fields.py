"""What is known about records without reading them: dtype, shape and cardinality."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.core.accents import composed
from pipeline_cli.core.diagnostics import KeyPath, SpecError
from pipeline_cli.core.wording import alternatives

DType = Literal[
    "bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64",
    "float16", "float32", "float64", "string",
]  # fmt: skip
# What a field is, as the source or the step that made it says. A `path` names a file, and `bytes` are a file's
# content. A `constant` is the same for a whole file. A `per_box` field has an entry for each of the `boxes`.
# A `date` is seconds since 1970. A `value` is anything else.
Kind = Literal[
    "value", "constant", "path", "bytes", "image", "mask", "boxes", "per_box", "date", "tokens", "audio", "spectrogram"
]  # fmt: skip
SEQUENCES = ("tokens", "audio", "spectrogram")
_USUAL_SECONDS, _USUAL_TOKENS = 5, 128
Shape = tuple[int | None, ...]
Label = str | int | float | bool


def comparable(label: Label) -> Label:
    """The form in which `categorize` matches a value."""
    return composed(label) if isinstance(label, str) else label


@dataclass(frozen=True)
class Field:
    """One field of one record. A `dtype` or `shape` of None is not known until a function is traced."""

    dtype: str | None = None
    shape: Shape | None = ()
    kind: Kind = "value"
    filled: bool = False
    scaled: Literal["rescale", "normalize"] | None = None
    classes: tuple[Label, ...] | None = None
    one_hot: bool = False
    # The least and greatest values that a rescaled image can hold.
    bounds: tuple[float, float] | None = None
    # For tags: a vector with a one for each of the `classes` that the record has.
    multi_hot: bool = False
    # For a mask or boxes, the images whose geometry it follows. With none, it waits for the next that is decoded.
    # For tokens, their text.
    follows: frozenset[str] = frozenset()
    # For a mask, the value of pixels that come from no part of its image. For a sequence, what pads it.
    blank: float = 0
    # For tokens: `word`, `char` or a published tokenizer's name, and how many ids there are once that is known.
    tokenizer: str | None = None
    vocabulary: int | None = None
    # For a date, the time zone of its calendar.
    zone: str | None = None
    # For audio or a spectrogram, the steps of its first dimension in a second.
    rate: float | None = None
    # Whether its first dimension goes over the rows of a `window`.
    over_rows: bool = False
    # How the file writes a boolean or a date, or what it puts between tags, so that predictions can do the same.
    spelling: str | None = field(default=None, compare=False)

    @property
    def is_text(self) -> bool:
        return self.dtype == "string"

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and self.dtype.startswith("float")

    @property
    def is_integer(self) -> bool:
        return self.dtype is not None and "int" in self.dtype

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def is_image(self) -> bool:
        """Only an array of no declared kind, as from a NumPy file or a function, is judged by its shape."""
        if self.shape is None or self.is_text or self.over_rows or self.kind not in ("value", "image"):
            return False
        grey = len(self.shape) == 2 and (self.dtype == "uint8" or self.scaled == "rescale")
        return self.kind == "image" or grey or (len(self.shape) == 3 and self.shape[2] in (1, 3, 4))

    @property
    def nbytes(self) -> int:
        """Bytes per record, taking an unknown dimension as 1 and text as short."""
        width = 32 if self.dtype in (None, "string") else np.dtype(self.dtype).itemsize
        return width * math.prod(size or 1 for size in self.shape or ())

    @property
    def usual_bytes(self) -> int:
        """The same, with a guess at the length of a sound or a text."""
        if self.is_static or self.kind not in SEQUENCES:
            return self.nbytes
        return self.nbytes * round(_USUAL_SECONDS * self.rate if self.rate else _USUAL_TOKENS)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape, with 1 for a dimension that varies."""
        return tuple(1 if size is None else size for size in self.shape or ())

    @property
    def array_type(self) -> np.dtype:
        return np.dtype(object if self.is_text else self.dtype)

    def undated(self) -> Field:
        """For a step that makes a plain number of a date."""
        return replace(self, kind="value", zone=None, spelling=None) if self.kind == "date" else self

    def placeholder(self) -> np.ndarray:
        """A value of this type and shape that stands for none."""
        return np.full(self.sizes, b"" if self.is_text else 0, self.array_type)

    def __str__(self) -> str:
        return (self.dtype or "unknown") + (shape_text(self.shape) if self.shape else "")


UNKNOWN = Field(None, None)
# Stands for a count of which nothing is known: an upper bound that no step will exhaust.
UNBOUNDED = 2**52


@dataclass(frozen=True)
class Schema:
    """The fields of a record. An open schema may hold more, which only the graph or the data can tell."""

    fields: Mapping[str, Field] = field(default_factory=dict)
    open: bool = False

    def need(self, name: str, at: KeyPath = ()) -> Field:
        if name in self.fields:
            return self.fields[name]
        if self.open:
            return UNKNOWN
        hint = alternatives(name, self.fields, "fields here")
        raise SpecError("unknown-field", f"no field named '{name}' at this step", hint, at)

    def plus(self, fields: Mapping[str, Field]) -> Schema:
        return replace(self, fields={**self.fields, **fields})

    def minus(self, names: Iterable[str]) -> Schema:
        gone = set(names)
        return replace(self, fields={name: kept for name, kept in self.fields.items() if name not in gone})


@dataclass(frozen=True)
class Count:
    """How many elements a stream yields: None if it never ends, and an upper bound unless `exact`."""

    size: int | None
    exact: bool = True

    def __str__(self) -> str:
        if self.size is None:
            return "endless"
        if self.exact:
            return f"{self.size:,}"
        return f"at most {self.size:,}" if self.bound else "unknown"

    @property
    def bound(self) -> int:
        """The size, or 0 if the stream is endless or nothing is known of it."""
        return self.size if self.size and self.size < UNBOUNDED // 2**16 else 0


def label_text(label: Label, field: Field) -> str:
    """A class as the data spells it."""
    if isinstance(label, bool):
        example = field.spelling or "true"
        if example.isupper():
            return str(label).upper()
        return str(label) if example.istitle() else str(label).lower()
    if isinstance(label, float):
        if label.is_integer():
            return str(int(label))
        # A float32 that has been widened would show digits that the data does not have.
        if np.float32(label) == label:
            return str(np.float32(label))
    return str(label)


def shape_text(shape: Iterable[int | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def field_to_json(field: Field) -> dict[str, Any]:
    """What a source says of a field. Run folders hold this, so its keys must stay."""
    zone = {"zone": field.zone} if field.zone else {}
    return {"dtype": field.dtype, "shape": field.shape, "role": field.kind, "spelling": field.spelling, **zone}


def field_from_json(data: Mapping[str, Any]) -> Field:
    shape = None if data["shape"] is None else tuple(data["shape"])
    return Field(data["dtype"], shape, data["role"], zone=data.get("zone"), spelling=data["spelling"])
