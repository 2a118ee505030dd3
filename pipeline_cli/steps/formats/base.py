"""The base class of the formats that `decode` reads, and the ways to find the one that suits a file."""

from __future__ import annotations

import functools
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import ValidationError

from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Options, invalid
from pipeline_cli.core.registry import ExtensionPoint, plugin_of
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.locations.access import read_bytes
from pipeline_cli.io.locations.addresses import file_name
from pipeline_cli.steps.base import Node, Scope
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.computed.user_code import describe_failure
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordError, conformed

# Turns the bytes of a file into a value. Raises ValueError with the cause.
Codec = Callable[[bytes], np.ndarray | bytes]
# The same from a path or bytes, its record, the record's number in the block, and perhaps an array to write into.
Reader = Callable[[str | bytes, Record, int, np.ndarray | None], Any]
# The same for a block, from its keys and a function that gives a record's bytes by its number. The function that it
# returns is given those numbers in order.
BlockReader = Callable[[np.ndarray, Callable[[int], bytes]], Callable[[int], Any]]


class FileHeader(NamedTuple):
    """What the start of a file tells of its value, with nothing decoded."""

    # The dimensions that vary between files, such as a height and a width.
    size: tuple[int, ...]
    # A rough guess at how long decoding takes.
    nanoseconds: float


class FileFormat(Options):
    """One value of `decode`'s option `format`: how to recognise such files, and how to turn their bytes into a field.

    Each field that a subclass declares with `option(...)` becomes an option of `decode`. Formats that share an option
    must give it the same type. Like a step, a format imports heavy libraries only where it reads.
    """

    name: ClassVar[str]
    # Whether a bare `decode` means this format.
    is_default: ClassVar[bool] = False
    # A sentence about it for the reference page.
    summary: ClassVar[str] = ""
    # What a message calls one of its files.
    noun: ClassVar[str] = "file"
    # The field that it writes unless `into` names another. None replaces the field that it reads.
    default_output: ClassVar[str | None] = "data"
    # The values that the option `dtype` may have. None allows every type but string.
    dtypes: ClassVar[tuple[str, ...] | None] = None
    # By another format's option, what to tell someone who gives it in the wrong place.
    option_hints: ClassVar[Mapping[str, str]] = {}
    # The distributions whose versions decide its result, and so go into the store's key.
    libraries: ClassVar[tuple[str, ...]] = ()
    # The endings of a name, and the first bytes, that say by themselves that a file is of this format.
    suffixes: ClassVar[tuple[str, ...]] = ()
    signature: ClassVar[re.Pattern[bytes] | None] = None
    # Whether a file is a whole example to a person, as a photo or a recording is, and so never a table of records.
    is_media: ClassVar[bool] = False
    # The `type` of the source that reads a folder of these files for each class.
    folder_source: ClassVar[str | None] = None
    # Whether it has `read_header`.
    has_headers: ClassVar[bool] = False
    # Whether `pipe audit` finds every file on which a run would fail, which makes the count exact under `skip`.
    is_fully_audited: ClassVar[bool] = False

    # The step's options of the same names.
    field: str = "path"
    into: str | None = None

    @classmethod
    def has_suffix(cls, file: str) -> bool:
        return file_name(file).lower().endswith(cls.suffixes)

    @classmethod
    def holds(cls, file: str) -> bool:
        """Whether a file in a folder is one of its own. It may be opened, if its name says nothing."""
        return cls.has_suffix(file)

    @classmethod
    def read_header(cls, source: str | bytes) -> FileHeader:
        """Reads the header of a path or of bytes. Raises ValueError with the cause."""
        raise NotImplementedError

    @classmethod
    def misplaced(cls, key: str, value: Any) -> ValidationError | None:
        """The error for one of its options on a step of another format, or None to let it pass."""
        owners = [format.name for format in all_formats() if key in format.model_fields]
        hints = (format.option_hints[key] for format in all_formats() if key in format.option_hints)
        message = f"'{key}' is for the {'formats' if len(owners) > 1 else 'format'} {' and '.join(owners)}"
        return invalid(message, next(hints, f"Add `format: {cls.name}`."), at=(key,))

    @property
    def output(self) -> str:
        return self.into or self.default_output or self.field

    @abstractmethod
    def result(self, scope: Scope) -> Field:
        """The field that it writes."""

    @abstractmethod
    def codec(self, scope: Scope) -> Codec:
        """The function that turns one file's bytes into the value that `result` describes.

        It is called on several threads at once, and raises ValueError with the cause for a bad file.
        """

    def reader(self, scope: Scope, *, whole: bool = False, drawn: Sequence[Sequence[float]] = ()) -> Reader:
        """What `decode` calls for each record. With `whole` it is always the codec, which needs no record.

        `drawn` has the `draws` of each record of a block.
        A plugin's value is held to `result`, and any failure of its code becomes a ValueError.
        """
        partial = None
        if not whole:
            partial = self.random_reader(scope, drawn) if drawn else self.partial_reader(scope)
        read = partial or _whole_file_reader(self.codec(scope))
        if plugin_of(self) is None:
            return read
        output, field = self.output, self.result(scope)

        def checked(*arguments: Any) -> Any:
            try:
                value = conformed(output, read(*arguments), field)
            except (PipeError, ValueError):
                raise
            except RecordError as error:
                raise ValueError(error.message) from None
            except Exception as error:
                raise ValueError(f"the format '{self.name}' failed: {describe_failure(error)}") from None
            return value[()]

        return checked

    def partial_reader(self, scope: Scope) -> Reader | None:
        """For a format that opens files itself, to read only a part of each. It then stands in for the codec."""
        return None

    def draws(self, scope: Scope) -> int:
        """How many random numbers it needs for each record of this split. With any, its result is never stored."""
        return 0

    def random_reader(self, scope: Scope, drawn: Sequence[Sequence[float]]) -> Reader:
        """For a format that `draws`, the reader of one block. `drawn` has each record's numbers, from 0 up to 1."""
        raise NotImplementedError

    def reader_before(self, following: Node, scope: Scope, seed: int) -> BlockReader | None:
        """For a format that can skip the parts of a value that `following`, the only step to see it, ignores.

        Its values have their whole shape, with anything in those parts.
        """
        return None

    def encoded(self, value: Any, scope: Scope) -> bytes:
        """A file of this format that holds a program's own value, such as an array, with nothing lost.

        That lets a record to predict hold the value in place of a file. Raises ValueError with the cause.
        """
        raise ValueError(f"it is of the type {type(value).__name__}, and not the bytes of a {self.noun}")

    def explained(self, cause: str, path: str) -> str:
        """What to tell the user of a file that could not be decoded for this cause."""
        return cause

    @property
    def other_inputs(self) -> list[str]:
        """The fields that it reads, besides the one with the path or the bytes."""
        return []

    def check_inputs(self, flow: Flow) -> None:
        """Raises SpecError if the fields do not suit it."""
        return None

    def prepare(self) -> None:
        """Raises SpecError if a library is missing."""
        return None

    @property
    def learns_from_files(self) -> bool:
        """Whether `result` depends on what `learn` finds, which it is given as `scope.learned`."""
        return False

    def learned_options(self, scope: Scope) -> dict[str, Any]:
        """The options that it worked out from the files, which the description of an exported model spells out."""
        return {}

    def learn(self, sources: Iterator[str | bytes]) -> dict[str, Any] | None:
        """What a sample of the files has in common, as JSON can hold it. None if none can be read."""
        raise NotImplementedError


registered_formats = ExtensionPoint[type[FileFormat]]("formats", lambda format: format.name)


@functools.cache
def all_formats() -> list[type[FileFormat]]:
    """The default format and the others of its package, and then the rest by name."""
    default = next((format for format in registered_formats if format.is_default), FileFormat)
    package = default.__module__.rpartition(".")[0]
    return sorted(
        registered_formats, key=lambda it: (it is not default, it.__module__.rpartition(".")[0] != package, it.name)
    )


def format_of(file: str = "", content: bytes = b"") -> type[FileFormat] | None:
    """The format that a file's name says it has, or else its first bytes. So a damaged file still has its format."""
    named = (format for format in all_formats() if format.has_suffix(file))
    signed = (format for format in all_formats() if format.signature and format.signature.match(content))
    return next(named, None) or next(signed, None)


def is_media_file(file: str) -> bool:
    return any(format.is_media and format.has_suffix(file) for format in all_formats())


def bytes_of(source: str | bytes) -> bytes:
    """The content of a path, or the bytes themselves. Raises ValueError with the cause."""
    if isinstance(source, bytes):
        return source
    try:
        return read_bytes(source)
    except OSError as error:
        raise ValueError(f"the file cannot be read: {error_text(error)}") from None


def array_of_numbers(value: Any) -> np.ndarray:
    """For `FileFormat.encoded`: an array, a tensor or a list as a NumPy array. Raises ValueError with the cause."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise ValueError(
            f"it is of the type {type(value).__name__}, and neither a file's bytes nor an array of numbers"
        )
    return array


def contents_of(sources: Any) -> Callable[[int], bytes]:
    """`bytes_of` for several paths or bytes, by their number."""
    return lambda number: bytes_of(sources[number])


def _whole_file_reader(codec: Codec) -> Reader:
    return lambda source, *_: codec(bytes_of(source))
