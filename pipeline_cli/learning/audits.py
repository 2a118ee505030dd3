"""The base classes of the checks that `pipe audit` runs, and what each of them is given."""

from __future__ import annotations

import functools
import hashlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic, shown_path
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import FileFormat, bytes_of


class RecordFile(NamedTuple):
    """One file of one record, which is about to be opened."""

    position: int
    # A path, or the bytes in a table.
    source: str | bytes
    format: FileFormat
    scope: Scope
    # Its index has the record's other fields.
    flow: Flow
    # Whether a `decode` of the spec gave the format. If not, the file's name or first bytes did.
    is_decoded: bool
    # The bytes, if they have been read already.
    content: bytes | None = None

    def read(self) -> bytes:
        return bytes_of(self.source) if self.content is None else self.content


class Inspection(NamedTuple):
    """What was found in one file."""

    # The `content_hash` that its copies share. None if it is never to be taken for a copy.
    digest: int | None = None
    # Whatever the checks want to keep. It is kept for every file, so it should be small.
    facts: Any = None
    # Why a run would fail on it.
    error: str | None = None
    # Why it was only read, and not decoded.
    undecoded: str | None = None


class OpenedFile(NamedTuple):
    """The facts about one file, with its field and the position of its record."""

    field: str
    position: int
    # None for bytes in a table.
    path: str | None
    facts: Any
    # Its key in `digests`.
    identity: int


@dataclass
class AuditContext:
    """A spec's plans, with all that opening its files has shown."""

    planner: Planner
    # By the class of their facts, in the order in which they were opened.
    opened: defaultdict[type, list[OpenedFile]] = field(default_factory=lambda: defaultdict(list))
    # By `Flow.identity`, which for a record of the source is its position, the hash of its first file.
    digests: dict[int, int] = field(default_factory=dict)
    unreadable: list[Diagnostic] = field(default_factory=list)
    # What was not opened or not decoded, and why.
    unchecked: list[Diagnostic] = field(default_factory=list)
    # The summaries of all checks, which are made before any is asked for problems.
    summary: dict[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def splits(self) -> np.ndarray:
        """By position, the number of the record's split, or -1 if the steps leave it out."""
        splits = np.full(self.planner.table.length, -1, np.int8)
        for number, split in enumerate(self.planner.rows):
            splits[self.planner.plan(split).source_rows] = number
        return splits

    def record_name(self, position: int) -> str:
        file, row = self.planner.table.locate(position)
        return f"record {row}" if file is None else shown_path(file) + (f":{row}" if row else "")


@dataclass(frozen=True)
class Problem(Diagnostic):
    """A diagnostic that knows its records, so that `pipe view` can show them."""

    LONGEST_PASSAGE: ClassVar[int] = 600  # characters; a paragraph or two

    # The position of the record that it is about, and then of any that this is a copy of.
    records: tuple[int, ...] = ()
    # A text that they share, or its start.
    passage: str = ""

    @classmethod
    def of(cls, found: Diagnostic, *records: int, **changes: Any) -> Problem:
        return cls(**{**vars(found), "records": records, **changes})


class TextTable(NamedTuple):
    """A table to print."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class AuditCheck:
    """One part of an audit: its problems, its keys of the JSON summary, and the lines that show those."""

    # Its place in the report, lowest first. The built-in checks have 10 to 90.
    rank: ClassVar[int] = 100

    def summary(self, audit: AuditContext) -> dict[str, Any]:
        return {}

    def problems(self, audit: AuditContext) -> Iterable[Diagnostic]:
        return ()

    def lines(self, summary: dict[str, Any]) -> Iterable[str | TextTable]:
        return ()

    def restate(self, warning: Diagnostic) -> Iterable[Diagnostic] | None:
        """What to list in place of a source's warning, if an audit should say more of it than a run does."""
        return None


class FileCheck(AuditCheck, ABC):
    """A check that decodes the files of some formats itself. Other checks find its facts in `opened`."""

    formats: ClassVar[tuple[str, ...]]

    @abstractmethod
    def inspect(self, file: RecordFile) -> Inspection:
        """Is called once for each file, on many threads. Raises ValueError with the cause if the file is bad."""


def content_hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


registered_audit_checks = ExtensionPoint[AuditCheck]("audit_checks")
