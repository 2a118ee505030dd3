"""Makes a column of the Python values that a program's records have in one field.

Each value is read by itself, by what the field held in training. So no record changes how another is read.
"""

from __future__ import annotations

import contextlib
import datetime
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import BYTES, DATE, PATH, VALUE
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.locations.addresses import absolute
from pipeline_cli.io.tables.columns import Column, Dense, Text, objects, to_bytes
from pipeline_cli.io.tables.dates.zones import UTC, from_local
from pipeline_cli.learning.predicting import booleans
from pipeline_cli.learning.predicting.conforming import NO_BOOLEAN_HINT, NO_NUMBER_HINT, Conformer, are_held
from pipeline_cli.learning.predicting.planning import FileField
from pipeline_cli.sources.json.records import flat
from pipeline_cli.sources.objects.values import as_array, file_format_for, object_type_of, plain
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.decode import path_of
from pipeline_cli.steps.expanding.base import as_column
from pipeline_cli.steps.formats.base import bytes_of
from pipeline_cli.steps.kernels import conformed

_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)
# A format of dates that Python reads just as a file's reader does.
_PLAIN_FORMAT = re.compile(r"(%[YmdHMS]|[-/.: T])+")
_WHOLE_NUMERAL = re.compile(r"\s*[+-]?\d{1,19}\s*", re.ASCII)
_NUMBER_TYPES = frozenset({int, float, bool, type(None)})
_EPOCH = datetime.datetime(1970, 1, 1)
_SECOND = datetime.timedelta(seconds=1)
_WIDE_FLOATS = Field("float64")
_TEXT = Field("string")
# Stands for the value of a field that a record does not have.
ABSENT = object()


class BadValue(ValueError):
    """A sentence about a value that its field cannot hold, which names the field."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class ReadColumn(NamedTuple):
    """Some values as a column. Those that do not fit have a stand-in there, and their causes under their rows."""

    field: Field
    column: Column
    faults: dict[int, BadValue]


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def holds_content(values: Sequence[Any] | np.ndarray | None, file: FileField) -> bool:
    """Whether any of the values of a file's field is the file itself, or a list of such, and not a path."""
    items = (it for value in (() if values is None else values) for it in (value if file.is_list(value) else [value]))
    return any(it is not ABSENT and not is_path(it) and _single(it) is not None for it in items)


class ValueReader:
    """Reads the values of one field."""

    def __init__(self, conformer: Conformer, file: FileField | None, *, opens_files: bool) -> None:
        """`file` is given if the field stands for one."""
        self._conformer, self._name, self._field = conformer, conformer.name, conformer.gaps.field_to_read
        self._file, self._opens_files = file, opens_files
        self._format_of_arrays = file_format_for(self._field) if self._field.shape else None

    def read(self, values: Sequence[Any] | np.ndarray) -> ReadColumn:
        field = self._field
        if field.shape and field.is_float and (stacked := _stacked(values, field)) is not None:
            return ReadColumn(field, Dense(stacked), {})
        if field.shape != ():
            arrays, faults = self._each(values, self._array, field.placeholder())
            column = as_column(arrays, field)
            return ReadColumn(field, column if isinstance(column, Text) else Dense(column), faults)
        if field.kind == DATE:
            return self._dates(values)
        if field.is_text:
            return self._texts(values)
        return self._booleans(values) if field.dtype == "bool" else self._numbers(values)

    def _each(
        self, values: Sequence[Any] | np.ndarray, convert: Callable[[Any], Any], stand_in: Any
    ) -> tuple[list[Any], dict[int, BadValue]]:
        results, faults = [], {}
        for row, value in enumerate(values):
            try:
                if value is ABSENT:
                    raise BadValue(f"this record lacks '{self._name}'", "A missing value is None, or null in JSON.")
                results.append(convert(value))
                continue
            except BadValue as bad:
                faults[row] = bad
            except (ValueError, TypeError, OverflowError, OSError, RecursionError) as error:
                faults[row] = BadValue(f"'{self._name}' cannot be read: {error}")
            results.append(stand_in)
        return results, faults

    def _unfit(self, value: Any, wanted: str, hint: str | None = None) -> BadValue:
        if isinstance(value, str | int | float):
            return BadValue(f"{quoted(value)} in '{self._name}' is not {wanted}", hint)
        return BadValue(f"'{self._name}' is of the type {type(value).__name__}, and not {wanted}", hint)

    # Numbers and booleans.

    def _numbers(self, values: Sequence[Any] | np.ndarray) -> ReadColumn:
        faults: dict[int, BadValue] = {}
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            array = values
        elif (found := self._plain_numbers(values)) is not None:
            array = found
        else:
            numbers, faults = self._each(values, self._number, 0)
            rows = [row for row, it in enumerate(numbers) if isinstance(it, str)]
            for row, number, fits in zip(rows, *self._conformer.numbers([numbers[row] for row in rows]), strict=True):
                if not fits:
                    faults[row] = self._unfit(numbers[row], "a number", NO_NUMBER_HINT)
                is_whole = fits and number == number and _WHOLE_NUMERAL.fullmatch(numbers[row])
                numbers[row] = int(numbers[row]) if is_whole else float(number) if fits else 0
            found = self._plain_numbers(numbers)
            array = np.array(numbers, np.float64) if found is None else found
        if self._field.is_float or array.dtype in (self._field.dtype, bool):
            if (cast := _cast(array, self._field)) is None:
                faults |= {row: BadValue(message) for row, message in self._conformer.overflows(array).items()}
                with np.errstate(over="ignore"):
                    cast = array.astype(self._field.array_type)
            return ReadColumn(self._field, Dense(cast), faults)
        if are_held(self._field, array).all():
            return ReadColumn(self._field, Dense(array.astype(self._field.array_type)), faults)
        return ReadColumn(_WIDE_FLOATS, Dense(array.astype(np.float64)), faults)

    def _plain_numbers(self, values: Sequence[Any] | np.ndarray) -> np.ndarray | None:
        types = set(map(type, values))
        with contextlib.suppress(OverflowError):
            if types == {int} and self._field.is_integer:
                return np.array(values, self._field.dtype)
            if types <= _NUMBER_TYPES:
                return np.array(values, np.float64)
        return None

    def _number(self, value: Any) -> int | float | str | None:
        value = _single(value)
        if isinstance(value, str):
            return value.encode(errors="replace").decode()
        if type(value) not in _NUMBER_TYPES:
            raise self._unfit(value, "a number", NO_NUMBER_HINT)
        # This raises for a whole number that is too long for any type.
        float(value or 0)
        return value

    def _booleans(self, values: Sequence[Any] | np.ndarray) -> ReadColumn:
        if set(map(type, values)) <= {bool, np.bool_}:
            return ReadColumn(self._field, Dense(np.array(values, bool)), {})
        numbers, faults = self._each(values, self._boolean, 0)
        return ReadColumn(_WIDE_FLOATS, Dense(np.array(numbers, np.float64)), faults)

    def _boolean(self, value: Any) -> float:
        value = _single(value)
        meaning = booleans.meaning_of(str(value)) if isinstance(value, str | int | float | None) else booleans.OTHER
        if meaning == booleans.OTHER:
            raise self._unfit(value, "bool", NO_BOOLEAN_HINT)
        return math.nan if meaning == booleans.GAP else meaning

    # Text, paths and the content of files.

    def _texts(self, values: Sequence[Any] | np.ndarray) -> ReadColumn:
        if self._field.kind in (PATH, BYTES):
            words, faults = self._each(values, self._text, b"")
            return ReadColumn(self._field, Text.coded(np.arange(len(words)), words), faults)
        words, faults = self._each(
            values, lambda it: it.encode() if type(it) is str and it.isascii() else self._text(it), b""
        )
        return ReadColumn(self._field, Text.of(words), faults)

    def _text(self, given: Any) -> bytes:
        if self._file and self._field.kind == BYTES:
            return self._content(given, self._file)
        conformer, value = self._conformer, _single(given)
        if self._field.kind == PATH or isinstance(value, os.PathLike):
            return b"" if value is None else os.fsencode(self._path(value))
        if value is None:
            return to_bytes(conformer.codes.gap)
        if isinstance(value, str | bytes):
            return to_bytes(value)
        if isinstance(value, int | float) and conformer.boolean_words and value in (0, 1):
            return b"true" if value else b"false"
        if isinstance(value, int | float) and not isinstance(value, bool):
            try:
                number = _with_fewest_digits(value)
                return to_bytes(conformer.codes.of_number(number) if self._field.kind == VALUE else str(number))
            except ValueError as error:
                raise BadValue(str(error), "It was text in training. Give it as text.") from None
        if isinstance(value, datetime.date):
            return str(value).removesuffix(" 00:00:00").encode()
        raise self._unfit(value, "text", "It held text in training.")

    def _path(self, value: Any) -> str:
        if not self._opens_files:
            raise BadValue(
                f"'{self._name}' should hold a file itself, since no path is opened here", "Give its content."
            )
        if not is_path(value):
            raise self._unfit(value, "a path")
        if self._file and isinstance(value, str) and self._file.is_under_root:
            return path_of(self._file.step.root, os.fsencode(value))
        return absolute(os.fsdecode(value))

    def _content(self, value: Any, file: FileField) -> bytes:
        """Pixels or samples become a file in memory, so that the run's own `decode` reads them, within its limits."""
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        if is_path(value):
            return bytes_of(self._path(value))
        if _single(value) is None:
            raise BadValue(f"'{self._name}' is missing, and the run needs its {file.step.file_format.noun}")
        return file.step.file_format.encoded(as_array(value) if hasattr(value, "__array__") else value, file.node.scope)

    # Dates.

    def _dates(self, values: Sequence[Any] | np.ndarray) -> ReadColumn:
        """As text, if any is written in a way that only the whole column can make sure of."""
        field, zone = self._field, self._field.zone or UTC
        if isinstance(values, np.ndarray) and values.dtype.kind == "M" and not np.isnat(values).any():
            seconds = from_local(values.astype("M8[s]").astype(np.int64), zone)
            return ReadColumn(field, Dense(seconds.astype(field.array_type)), {})
        times, faults = self._each(values, self._time, _EPOCH)
        if any(isinstance(it, str) for it in times):
            return ReadColumn(_TEXT, Text.of(str(it or "") for it in times), faults)
        shown = np.array([(it.replace(tzinfo=None) - _EPOCH) // _SECOND if it else 0 for it in times], np.int64)
        seconds = np.array(from_local(shown, zone), field.dtype)
        for row, time in enumerate(times):
            if time is None:
                seconds[row] = np.nan
            elif time.tzinfo:
                seconds[row] = math.floor(time.timestamp())
        return ReadColumn(field, Dense(seconds), faults)

    def _time(self, value: Any) -> datetime.datetime | str | None:
        value, format = _single(value), self._field.spelling
        if hasattr(value, "to_timestamp"):
            # A period of pandas, such as a month, stands for its start.
            value = value.to_timestamp()
        if isinstance(value, datetime.date):
            return value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
        if value is None and not self._field.is_float:
            raise BadValue(f"'{self._name}' is empty here, and a date has no missing value")
        if value is None:
            return None
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise self._unfit(value, "a date")
        text = value.encode(errors="replace").decode() if isinstance(value, str) else str(value).removesuffix(".0")
        with contextlib.suppress(ValueError):
            if _ISO_TIME.fullmatch(text) and not re.match(r"%Y\W*%d", format or ""):
                return datetime.datetime.fromisoformat(text)
            # Python would also read 2024111, which could be either of two days.
            if format and _PLAIN_FORMAT.fullmatch(format) and not re.search(r"%\w%", format):
                return datetime.datetime.strptime(text, format)
        return text

    # Lists and arrays.

    def _array(self, value: Any) -> np.ndarray:
        field, shape = self._field, self._field.shape or ()
        if format := self._format_of_arrays:
            if is_path(value) or isinstance(value, bytes | bytearray | memoryview):
                content = bytes_of(self._path(value)) if is_path(value) else bytes(value)
                value = format.codec(Scope())(content)
            elif known := object_type_of(value):
                value = known.array(value, field)
            elif isinstance(value, np.ndarray) and value.ndim <= len(shape):
                is_shallower = value.dtype in (np.uint8, bool) and value.dtype != field.dtype
                if is_shallower or value.shape[2:] != shape[2:]:
                    # Its channels and its depth are converted as those of a file would be.
                    value = format.codec(Scope())(format.encoded(value, Scope()))
        if not (self._file and self._file.is_list(value)):
            # A list of mappings is a list of JSON texts, as it is in a file.
            value = flat({"": plain(value)}).get("", value)
        if value is None or (isinstance(value, list) and not value):
            if format or (shape and shape[0] is not None):
                raise BadValue(f"'{self._name}' is missing, but was {field} in training")
            return np.zeros([0, *(size or 0 for size in shape[1:])], field.array_type)
        if field.shape and not isinstance(value, list | tuple | np.ndarray):
            raise self._unfit(value, f"a list or an array, as the {field} of training")
        if self._file:
            array = objects(list(map(self._text, value)))
        elif field.is_text:
            items = np.array(value, object)
            array = objects(list(map(self._text, items.flat))).reshape(items.shape)
        else:
            array = self._array_of_numbers(value)
        try:
            return conformed(self._name, array, field)
        except ValueError as error:
            raise BadValue(str(error)) from None

    def _array_of_numbers(self, value: Any) -> np.ndarray:
        array, field = np.asarray(value), self._field
        if array.dtype.kind not in "biuf":
            found = self._numbers(np.array(value, object).ravel().tolist())
            if found.faults:
                raise found.faults[min(found.faults)]
            array = found.column.take(np.arange(array.size)).reshape(array.shape)
        if not field.is_float and array.dtype != field.dtype:
            fits = np.isin(array, (0, 1)) if field.dtype == "bool" else array.dtype == bool or are_held(field, array)
        else:
            fits = np.array(_cast(array, field) is not None)
        if not np.all(fits):
            raise BadValue(f"'{self._name}' has numbers that {replace(field, shape=())} cannot hold")
        return array


def _stacked(values: Sequence[Any] | np.ndarray, field: Field) -> np.ndarray | None:
    """The usual case of vectors, many times faster: each is numbers, and has the field's one shape."""
    with contextlib.suppress(ValueError):
        if set(map(type, values)) <= {list, np.ndarray} and (array := np.array(values)).shape[1:] == field.shape:
            return _cast(array, field) if array.dtype.kind in "biuf" else None
    return None


def _cast(array: np.ndarray, field: Field) -> np.ndarray | None:
    """None if a number would become infinite."""
    try:
        with np.errstate(over="raise"):
            return array.astype(field.array_type, copy=False)
    except FloatingPointError:
        return None


def _with_fewest_digits(number: float) -> Any:
    """A float32 that has been widened would show digits that the data does not have."""
    is_narrow = isinstance(number, float) and not number.is_integer() and float(np.float32(number)) == number
    return np.float32(number) if is_narrow else number


def _single(value: Any) -> Any:
    """One of Python's own values where it can be, and None if it is missing."""
    if isinstance(value, list | tuple | dict) or (hasattr(value, "ndim") and value.ndim):
        return value
    value = plain(value)
    return plain(value.item()) if isinstance(value, np.ndarray) and not value.ndim else value
