"""Fields, schemas and counts: what is known about records without reading them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.core.accents import composed
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.edits import KeyPath, respelling
from pipeline_cli.core.kinds import DATE, VALUE, Kind, Shape, kind_named, registered_kinds
from pipeline_cli.core.wording import alternatives

DType = Literal[
    "bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64",
    "float16", "float32", "float64", "string",
]  # fmt: skip
Label = str | int | float | bool
# Among numbered classes, the number of a record that has none, as in a published test set.
UNLABELLED = -1
# Up to these, a float holds every whole number exactly.
FLOAT32_WHOLE = 2**24
FLOAT64_WHOLE = 2**53
# One number, or one for each channel.
Level = float | tuple[float, ...]


def comparable(label: Label) -> Label:
    """The form in which `categorize` matches a value."""
    return composed(label) if isinstance(label, str) else label


@dataclass(frozen=True)
class Field:
    """The type, shape and meaning of one value in each record.

    A `dtype` or `shape` of None is not known until a function is traced.
    """

    dtype: str | None = None
    shape: Shape | None = ()
    kind: Kind = VALUE
    # Whether its missing values have been replaced.
    filled: bool = False
    # The step that has scaled its numbers, and the least and greatest that it can then hold.
    scaled: Literal["rescale", "normalize"] | None = None
    bounds: tuple[Level, Level] | None = None
    # What its indices stand for. If it is one-hot or multi-hot, what the places of its vector stand for.
    classes: tuple[Label, ...] | None = None
    one_hot: bool = False
    multi_hot: bool = False
    # Whether the source says that its numbers are categories, and the names of 0, 1, 2 and so on, if it has those.
    is_category: bool = False
    class_names: tuple[str, ...] | None = None
    # For a date, the time zone of its calendar.
    zone: str | None = None
    # Whether its first dimension goes over consecutive rows of the source.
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
    def _is_one_array(self) -> bool:
        return self.shape is not None and not self.is_text and not self.over_rows

    @property
    def apparent_kind(self) -> Kind:
        """Its kind, or for an array of no declared kind, the first kind that recognises it."""
        if self.kind == VALUE and self.shape and self._is_one_array:
            for kind in registered_kinds:
                if kind.recognises(self.dtype, self.shape, self.scaled):
                    return kind()
        return self.kind

    @property
    def is_raster(self) -> bool:
        """Whether it is known to be a large grid of intensities, by its kind or by its shape."""
        return self._is_one_array and self.apparent_kind.is_raster

    @property
    def has_frames(self) -> bool:
        """Whether it is several rasters of one size, with a dimension of frames before the three of each."""
        return len(self.shape or ()) == 4 and self.is_raster

    @property
    def has_channels_first(self) -> bool:
        """Whether it is known to end in [channels, height, width]."""
        return self.kind.channel_axis == -3 and len(self.shape or ()) >= 3

    @property
    def has_channel_bounds(self) -> bool:
        """Whether its channels have been scaled differently, so that each has bounds of its own."""
        return self.bounds is not None and np.ndim(self.bounds) > 1

    def along_channels(self, values: np.ndarray) -> np.ndarray:
        """One value, or one for each channel, shaped to broadcast over the field."""
        return values[:, None, None] if values.ndim and self.has_channels_first else values

    @property
    def nbytes(self) -> int:
        """Bytes per record, taking an unknown dimension as 1 and text as short."""
        width = 32 if self.dtype in (None, "string") else np.dtype(self.dtype).itemsize
        return width * math.prod(size or 1 for size in self.shape or ())

    @property
    def usual_bytes(self) -> int:
        """Bytes per record, with a guess at the length of a sequence."""
        return self.nbytes if self.is_static else self.nbytes * self.kind.usual_length

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape, with 1 for a dimension that varies."""
        return tuple(1 if size is None else size for size in self.shape or ())

    @property
    def array_type(self) -> np.dtype:
        return np.dtype(object if self.is_text else self.dtype)

    def undated(self) -> Field:
        """For a step that makes a plain number of a date."""
        return replace(self, kind=VALUE, zone=None, spelling=None) if self.kind == DATE else self

    def following(self, leaders: Iterable[str]) -> Field:
        """The field, belonging to these fields in place of any others."""
        return replace(self, kind=replace(self.kind, follows=frozenset(leaders)))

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
        views = list(itertools.takewhile(self.fields.__contains__, (f"{name}_{n}" for n in itertools.count())))
        # Numbered columns of a table are no views.
        if views and self.fields[views[0]].shape != ():
            hint = f"Name them, as in `fields: [{', '.join(views)}]`, or put this step within `views`."
            raise SpecError("unknown-field", f"there is no '{name}' at this step, only its views", hint, at)
        hint = alternatives(name, self.fields, "fields here")
        raise SpecError(
            "unknown-field", f"no field named '{name}' at this step", hint, at, respelling(name, self.fields, at)
        )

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


def common_shape(one: Shape, other: Shape) -> Shape:
    """Of two shapes with as many dimensions. A size in which they differ is one that varies."""
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))


def shape_text(shape: Iterable[int | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def field_to_json(field: Field) -> dict[str, Any]:
    """What a source says of a field. Run folders hold this, so its keys must stay."""
    zone = {"zone": field.zone} if field.zone else {}
    return {"dtype": field.dtype, "shape": field.shape, "role": field.kind.name, "spelling": field.spelling, **zone}


def field_from_json(data: Mapping[str, Any]) -> Field:
    shape = None if data["shape"] is None else tuple(data["shape"])
    return Field(data["dtype"], shape, kind_named(data["role"])(), zone=data.get("zone"), spelling=data["spelling"])


def field_for_worker(field: Field) -> dict[str, Any]:
    """All that a kernel may ask of a field, as JSON. That leaves out its classes, of which there may be millions."""
    kind = {**vars(field.kind), "name": field.kind.name, "follows": sorted(field.kind.follows)}
    return {**vars(field), "kind": kind, "classes": None, "class_names": None}


def field_on_worker(data: Mapping[str, Any]) -> Field:
    """The reverse of `field_for_worker`."""
    kind = {**data["kind"], "follows": frozenset(data["kind"]["follows"])}
    values: dict[str, Any] = {key: tuple(it) if isinstance(it, list) else it for key, it in data.items()}
    values["kind"] = kind_named(kind.pop("name"))(**kind)
    return Field(**values)
