"""What a format tells `decode`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.locations.access import read_bytes
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow

if TYPE_CHECKING:
    from pipeline_cli.steps.decode import Decode

# Turns the bytes of a file into a value. Raises ValueError with the cause.
Codec = Callable[[bytes], np.ndarray | bytes]
# The same from a path or bytes, its record, the record's number in the block, and perhaps an array to write into.
Reader = Callable[[str | bytes, Record, int, np.ndarray | None], Any]


class FileFormat(ABC):
    """One value of `decode.format`. Like a step, it imports heavy libraries only where it reads."""

    name: ClassVar[str]
    # What a message calls one of its files.
    noun: ClassVar[str] = "file"
    # The values that `dtype` may have. None allows every type but string.
    dtypes: ClassVar[tuple[str, ...] | None] = None
    # The options of `decode` that are refused for any format that does not list them.
    own_options: ClassVar[tuple[str, ...]] = ()
    # The distributions whose versions decide its result, and so go into the store's key.
    libraries: ClassVar[tuple[str, ...]] = ()
    # Whether its files are images, whose sizes Pillow can tell from their headers.
    is_picture: ClassVar[bool] = False
    # Whether `pipe audit` finds every file on which a run would fail, which makes the count exact under `skip`.
    is_fully_audited: ClassVar[bool] = False

    def __init__(self, step: Decode) -> None:
        self.step = step

    @abstractmethod
    def result(self, scope: Scope) -> Field:
        """The field that it writes."""

    @abstractmethod
    def codec(self, scope: Scope) -> Codec: ...

    def partial_reader(self, scope: Scope) -> Reader | None:
        """For a format that opens files itself, to read only a part of each. It then stands in for the codec."""
        return None

    @property
    def default_output(self) -> str:
        return "data"

    @property
    def other_inputs(self) -> list[str]:
        """The fields that it reads, besides the one with the path or the bytes."""
        return []

    @classmethod
    def check_options(cls, step: Decode) -> None:
        """Raises `invalid(...)` if the step misuses this format's options. It is called whatever the step's format."""
        return None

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

    def learn(self, sources: Iterator[str | bytes]) -> dict[str, Any] | None:
        """What a sample of the files has in common, as JSON can hold it. None if none can be read."""
        raise NotImplementedError


def bytes_of(source: str | bytes) -> bytes:
    if isinstance(source, bytes):
        return source
    try:
        return read_bytes(source)
    except OSError as error:
        raise ValueError(f"the file cannot be read: {error_text(error)}") from None
