"""Turns the values in a program's records into JSON's types and NumPy arrays."""

from __future__ import annotations

import datetime
import decimal
import enum
import math
import os
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import DATE, PATH
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.io.locations.addresses import absolute
from pipeline_cli.io.tables.columns import objects, to_bytes
from pipeline_cli.io.tables.dates.zones import UTC
from pipeline_cli.sources.json.records import Record, flat
from pipeline_cli.steps.formats.base import FileFormat

JSON_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
# Seconds, or NaN. It has no time zone, so that no expression takes a NaN for a day of the calendar.
DATE_WITH_GAPS = Field("float64", kind=DATE)
# Classes whose values are as good as those, each with the one that it becomes.
_LIKE_SCALARS: list[tuple[Any, type]] = [
    (str, str),
    (bytes | bytearray | memoryview, bytes),
    (int, int),
    (float | decimal.Decimal, float),
]


class ObjectType(ABC):
    """A class of Python objects that a record may hold. A plugin lists an instance in `OBJECT_TYPES`."""

    @abstractmethod
    def matches(self, value: Any) -> bool: ...

    @abstractmethod
    def field(self, values: Sequence[Any]) -> Field:
        """The field that holds these values, and others like them."""

    @abstractmethod
    def array(self, value: Any, field: Field) -> np.ndarray:
        """The value as that field holds it. Raises ValueError or OSError, with the cause."""

    def file_format(self, field: Field) -> FileFormat | None:
        """If the field's arrays are of its own kind, the format that reads a file of such an object into one."""
        return None


class _Paths(ObjectType):
    def matches(self, value: Any) -> bool:
        return isinstance(value, os.PathLike)

    def field(self, values: Sequence[Any]) -> Field:
        return Field("string", kind=PATH)

    def array(self, value: Any, field: Field) -> np.ndarray:
        return objects([to_bytes(absolute(os.fsdecode(value)))]).reshape(())


class _Dates(ObjectType):
    def matches(self, value: Any) -> bool:
        return isinstance(value, datetime.date)

    def field(self, values: Sequence[Any]) -> Field:
        return date_field(getattr(getattr(values[0], "tzinfo", None), "key", None))

    def array(self, value: Any, field: Field) -> np.ndarray:
        time = value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
        return np.array(math.floor((time if time.tzinfo else time.replace(tzinfo=datetime.UTC)).timestamp()))


registered_object_types = ExtensionPoint[ObjectType]("object_types")
_OWN_TYPES = (_Paths(), _Dates())


def object_type_of(value: Any) -> ObjectType | None:
    if type(value) in JSON_SCALARS or isinstance(value, list | np.ndarray | np.generic):
        return None
    own = next((known for known in _OWN_TYPES if known.matches(value)), None)
    return own or next((known for known in registered_object_types if known.matches(value)), None)


def file_format_for(field: Field) -> FileFormat | None:
    """The format of a file that may stand for one of the field's arrays."""
    return next(filter(None, (known.file_format(field) for known in registered_object_types)), None)


def date_field(zone: str | None) -> Field:
    return Field("int64", kind=DATE, zone=zone or UTC)


def field_name(label: Any) -> str:
    """For a column's label, which has several parts in a DataFrame with several rows of headers."""
    return ".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def flat_record(record: Mapping[Any, Any]) -> Record:
    """With plain values, and with each nested key as `outer.inner`."""
    return flat(plain(record))


def plain(value: Any, *, in_list: bool = False) -> Any:
    """A JSON value, NumPy numbers, or an object that is neither. Anything missing is None.

    Within a list, arrays become lists and objects become text, so that the list has one type.
    """
    if type(value) in JSON_SCALARS:
        return None if value != value else value  # True for NaN alone.
    if type(value) is np.ndarray and value.dtype.kind in "biuf" and not in_list:
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(inner, in_list=in_list) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        if JSON_SCALARS.issuperset(map(type, value)):
            return list(value)
        if not in_list and all(hasattr(inner, "__array__") for inner in value):
            arrays = list(map(as_array, value))
            if len({(array.shape, array.dtype) for array in arrays}) == 1:
                return plain(np.stack(arrays))
        return [plain(inner, in_list=True) for inner in value]
    if isinstance(value, np.ndarray | np.generic) or hasattr(value, "__array__"):
        array = as_array(value)
        if array.dtype.kind in "biuf" and not in_list:
            return array
        if array.dtype.kind in "mM":
            array = array.astype(f"{array.dtype.kind}8[us]")
        return plain(array.tolist(), in_list=in_list)
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, enum.Enum):
        return plain(value.value, in_list=in_list)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, uuid.UUID | datetime.time) or (in_list and isinstance(value, os.PathLike | datetime.date)):
        return str(value)
    for classes, convert in _LIKE_SCALARS:
        if isinstance(value, classes):
            return plain(convert(value))
    if in_list:
        raise ValueError(f"a list holds a {type(value).__name__}, which is neither text nor numbers")
    return value


def as_array(value: Any) -> np.ndarray:
    """An array or a tensor as a NumPy array, on the same memory where it can be."""
    if hasattr(value, "detach"):
        # PyTorch gives no array of a tensor that has a gradient, lies on a GPU, or has a type that NumPy lacks.
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        if value.dtype.kind not in "iuf":
            return np.array(value.tolist(), object)
        return np.ma.filled(value.astype(np.result_type(value.dtype, np.float32)), np.nan)
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.type.__name__ == "bfloat16" else array
