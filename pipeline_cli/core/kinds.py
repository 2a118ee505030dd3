"""Kinds of field. A field's kind says what its values mean: a path, a date, or whatever a plugin adds.

The core never asks which kind a plugin's field has. It reads the traits that `Kind` declares. A plugin subclasses
`Kind`, sets the traits that differ, and lists the class in `KINDS`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

from pipeline_cli.core.registry import ExtensionPoint

# The size of each dimension, or None for one that varies.
Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Kind:
    """What a field's values mean. A subclass may add attributes, which need defaults and must fit in JSON."""

    # The name that run folders and exports store.
    name: ClassVar[str]
    # What a message calls one such value.
    noun: ClassVar[str] = "value"
    # Whether its first dimension is a length that may vary, which `batch` then pads with `blank`.
    is_sequence: ClassVar[bool] = False
    # Whether it is a short list of annotations. `batch` always pads one, with -1 or with empty text.
    is_annotation_list: ClassVar[bool] = False
    # Whether it is a large grid of intensities. Those stay in a narrow type for long, and a model scales them itself.
    is_raster: ClassVar[bool] = False
    # Where its channels are, counted from the end: last, or at -3, before a height and a width.
    channel_axis: ClassVar[int] = -1
    # Whether it marks places in a raster, and so must move when that is cropped or turned.
    follows_geometry: ClassVar[bool] = False
    # Whether its numbers are ids, which cannot be scaled. As a feature, it stands for the field that it `follows`.
    holds_ids: ClassVar[bool] = False
    # Unless `train` lists features, it takes the fields of the highest rank above 0, or else the table features.
    feature_rank: ClassVar[int] = 0
    is_table_feature: ClassVar[bool] = False
    # The hints for a size that is fixed where it should vary, and for one that varies where it should be fixed.
    fixed_size_hint: ClassVar[str | None] = None
    varying_size_hint: ClassVar[str | None] = None

    # The fields that it belongs to, or was made from.
    follows: frozenset[str] = frozenset()
    # The value that stands for nothing, as in padding.
    blank: float = 0

    @classmethod
    def recognises(cls, dtype: str | None, shape: Shape, scaled: str | None) -> bool:
        """Whether an array of no declared kind, as from a NumPy file or a function, is taken to be of this one."""
        return False

    def survives(self, dtype: str | None, shape: Shape) -> bool:
        """Whether a field keeps this kind when a step replaces it with plain values of this type and shape."""
        return False

    def of_item(self, shape: Shape) -> Kind:
        """The kind of one item, when a field of this shape is taken apart along its first dimension."""
        return VALUE

    def rescaled(self, scale: Callable[[float], float]) -> Self:
        """The kind once each value has gone through `scale`."""
        return self

    def has_channels(self, shape: Shape) -> bool:
        """Whether its `channel_axis` goes over different quantities, so that each is normalised by itself."""
        return True

    @property
    def usual_length(self) -> int:
        """A guess at the first dimension where that varies, for sizing buffers."""
        return 1

    def nanoseconds_to_compute(self, size: int) -> float:
        """Roughly how long a costly step takes to give a record of `size` bytes, to weigh that against storing it."""
        return 60_000 + 0.5 * size


class _Value(Kind):
    name = "value"
    is_table_feature = True


class _Constant(Kind):
    name = "constant"


class _OfEachItem(Kind):
    """A kind that says what each item of a list is, and nothing of the whole."""

    def of_item(self, shape: Shape) -> Kind:
        return self


class _Path(_OfEachItem):
    name = noun = "path"


class _Bytes(_OfEachItem):
    name = "bytes"


class _Date(_OfEachItem):
    name = noun = "date"


# Anything that has no other kind.
VALUE = _Value()
# A value that is the same for a whole file.
CONSTANT = _Constant()
# The name of a file.
PATH = _Path()
# The content of a file.
BYTES = _Bytes()
# Seconds since 1970.
DATE = _Date()

registered_kinds = ExtensionPoint[type[Kind]]("kinds", lambda kind: kind.name)


def kind_named(name: str) -> type[Kind]:
    """Raises KeyError if neither the core nor a plugin has it."""
    own = {kind.name: type(kind) for kind in (VALUE, CONSTANT, PATH, BYTES, DATE)}
    return own.get(name) or registered_kinds.by_name[name]
