"""The base class of the ways to tell that two values are nearly the same, which `dedupe` uses for `near`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.io.tables.columns import Dense
from pipeline_cli.steps.formats.base import FileFormat


class Likeness(ABC):
    """How alike two values of one kind of data are. Each is first reduced to a sketch: a row of `width` bytes."""

    # What a message calls the values, in the plural.
    name: ClassVar[str]
    width: ClassVar[int]
    # Where a record has fields for several likenesses, that of the highest rank is used.
    rank: ClassVar[int] = 0
    # Whether it takes all the fields that suit it as one value. If not, it takes the first.
    joins_fields: ClassVar[bool] = False

    @abstractmethod
    def suits(self, field: Field) -> bool:
        """Whether it can compare the values of this field."""

    @abstractmethod
    def suits_files(self, format: type[FileFormat]) -> bool:
        """Whether it can compare files of this format, of which it is then given the bytes."""

    @abstractmethod
    def sketches(self, records: Sequence[tuple[Any, ...]]) -> np.ndarray:
        """uint8 [records, width], from each record's values. It is called on several threads at once.

        A row of zeros stands for a value that is like no other, such as a blank or a damaged one.
        """

    @abstractmethod
    def candidates(self, sketches: Dense, rows: np.ndarray, groups: np.ndarray, near: float) -> Iterator[np.ndarray]:
        """Arrays [pairs, 2] of indices into `rows` that may be alike, with only a few pairs for each row.

        `groups` has a hash for each of the rows. Pairs whose hashes differ are of no use.
        """

    @abstractmethod
    def are_alike(self, first: np.ndarray, second: np.ndarray, near: float) -> np.ndarray:
        """For each pair of sketches, whether their likeness is `near` or more."""


registered_likenesses = ExtensionPoint[Likeness]("likenesses", lambda likeness: likeness.name)
