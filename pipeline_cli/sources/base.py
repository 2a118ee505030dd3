"""The base classes of sources: `Source` for any, and `FileSource` for those that read the files that `path` names."""

from __future__ import annotations

import builtins
import dataclasses
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BeforeValidator, PlainValidator

from pipeline_cli.core.accents import as_on_disk
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError, shown_path
from pipeline_cli.core.fields import UNBOUNDED, Field, Schema
from pipeline_cli.core.kinds import CONSTANT
from pipeline_cli.core.markers import PathOption
from pipeline_cli.core.options import (
    DUMPED_WHOLE,
    SPLITS,
    Options,
    Scalar,
    SplitName,
    as_list,
    by_type,
    invalid,
    one_of,
    option,
    type_name,
)
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.core.wording import alternatives, counted, error_text
from pipeline_cli.io.locations.access import check_stamps, current_stamps, size_of, stamp_files, with_prefetch
from pipeline_cli.io.locations.addresses import plain_name
from pipeline_cli.io.locations.failures import FILE_ERRORS, Unreachable
from pipeline_cli.io.store.entries import FORMAT_VERSION, Draft
from pipeline_cli.io.store.fingerprints import digest, library_versions
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.assembly import Chunk, assemble, assembled_table
from pipeline_cli.io.tables.cells import CellKind
from pipeline_cli.io.tables.columns import Column, Dense, Text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.values import cells_of
from pipeline_cli.sources.finding.globbing import names_folder, root_of
from pipeline_cli.sources.finding.paths import find_files, listed_paths
from pipeline_cli.sources.finding.pooling import refuse_pooled_splits
from pipeline_cli.sources.finding.stand_ins import with_stand_ins_named
from pipeline_cli.steps.base import Step
from pipeline_cli.steps.computed.imported_code import plugin_state
from pipeline_cli.steps.formats.base import FileFormat

# Reading stops after this many bad records, unless `on_error` lets it go on.
_FAULTS_WORTH_SHOWING = 20
# Even then it stops once there are more bad records than this, and more than good ones.
_FAULTS_WORTH_HOLDING = 100_000
# Gives the chunks of the file with this number, and is told each column's kind so far. A column whose kind is text
# must be given as text, so that a cell such as 1.10 keeps its spelling.
ReadFile = Callable[[int, Mapping[str, CellKind]], Iterator[Chunk]]


@dataclass(frozen=True)
class ReadContext:
    """How to read a source this time: what depends on the command, and not on the source's own options."""

    store: Store
    # Whether to read on past bad records, which the table then lists as its faults.
    tolerant: bool = False
    # For prediction: the types that the run was trained on, and the fields that may be absent, the target first.
    expected: Mapping[str, Field] = dataclasses.field(default_factory=dict)
    optional: tuple[str, ...] = ()
    # Columns of tags, in which the cell 1,2 is no number. A file that has types, as JSON does, keeps them.
    tags: tuple[str, ...] = ()
    # Columns that a step takes as words. Even JSON's numbers are text there, so that no digit is lost.
    texts: tuple[str, ...] = ()
    # Columns that are to hold one class for each record.
    labels: tuple[str, ...] = ()
    # Whether another source will combine the table with others, and so needs all of it in columns.
    is_part: bool = False

    def followed_by(self, steps: Sequence[Step]) -> ReadContext:
        """With what these steps, which are the first to get the records, need of the columns."""
        written = {name for step in steps for name in step.adds() or ()}
        return replace(
            self,
            tags=(*self.tags, *(name for step in steps for name in step.fields_for("tags"))),
            texts=(*self.texts, *(name for step in steps for name in step.takes_as_text())),
            # A target that a step makes is not the source's field of that name.
            labels=tuple(name for name in self.labels if name not in written),
        )

    @property
    def key(self) -> str:
        """A hash of what it changes in how cells are typed, for a table's key in the store."""
        expected = {name: (field.dtype, field.spelling) for name, field in self.expected.items()}
        return digest(expected, self.optional, self.tags, self.texts)


class TextCells(NamedTuple):
    """How a source that holds every value as text, as CSV does, spells numbers and missing values."""

    decimal: str | None
    thousands: str | None
    # The markers of a missing value, besides the usual ones.
    missing: Sequence[str]
    # By column, the value that stands in for a missing one.
    defaults: Mapping[str, Scalar | None]


class Source(Options):
    """The `source` of a spec: where records come from. Its attributes are its options, and `type` is its name.

    A source is read once into a `Table`, an index with a column for each field, in which any record can be found by
    its position. So counts are exact, and splits and shuffles cost nothing. Files that a record names are opened
    later, by `decode`. A subclass gives `read_table`. Most are simpler to write on `FileSource` or `RecordSource`.
    """

    type: str
    constants: dict[str, Scalar] = option("Fields with the same value in every record.", {})

    # Suffixes that alone show a file to be of this source, as `.csv` does. `.txt` and `.tar` could hold anything.
    claimed_suffixes: ClassVar[tuple[str, ...]] = ()
    # Whether each record is one file, so that the new data for a run may be just files.
    lists_files: ClassVar[bool] = False
    # The format of those files, if it lists only one.
    file_format: ClassVar[builtins.type[FileFormat] | None] = None
    # Whether it reads records from archives, which are else taken for folders.
    reads_archives: ClassVar[bool] = False
    # The `type` of another source whose files it reads, as a manifest is a CSV file.
    reads_files_of: ClassVar[str | None] = None
    # The options that hold the records themselves, which a lock keeps only a hash of.
    data_options: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def claims(cls, file: str) -> bool:
        """Whether to read a file as this source where no spec says how: in `pipe init`, and as a run's new data."""
        return plain_name(file).endswith(cls.claimed_suffixes)

    @abstractmethod
    def read_table(self, context: ReadContext) -> Table:
        """The records, without `constants`."""

    def known_fields(self) -> Schema:
        """The fields that the options tell of, without `constants`. An open schema may have more."""
        return Schema(open=True)

    def left_out(self) -> list[str]:
        """The files that lie in the source's folders but are not read, other than system files such as .DS_Store."""
        return []

    def roots(self) -> list[str]:
        """The folders that its files are named from."""
        return []

    def databases(self) -> list[str]:
        """The files or servers that it queries. They hold more than its records, so they are no inputs of its table."""
        return []

    def main_parts(self) -> list[Source]:
        """The sources that its records come from: itself, unless it combines others."""
        return [self]

    def reader_of(self, name: str, fields: Mapping[str, Field]) -> Source:
        """The part that a field most likely comes from, where `fields` are all that a run needs."""
        return self

    def text_cells(self) -> TextCells | None:
        """None unless its files hold every value as text."""
        return None

    def without_partners(self, files: list[str]) -> list[str]:
        """The files, less those that are a field of another's record, as `a.json` may be beside `a.npy`."""
        return files

    def for_new_data(self, paths: list[str]) -> Source | None:
        """The source that reads other paths in the same way, for a run to predict. None if it reads no files."""
        return None

    def read(self, context: ReadContext) -> Table:
        """The records, with `constants`. Raises SpecError for a wrong option, and PipeError for bad data."""
        table = self.read_table(context)
        for name, (field, value) in self._constants().items():
            if name in table.fields:
                raise SpecError("invalid-value", f"the source already has a field '{name}'", at=("constants", name))
            column: Column
            if isinstance(value, Text):
                column = value.recoded(np.broadcast_to(value.codes, table.length))
            else:
                column = Dense(np.broadcast_to(value, table.length))
            table = table.plus(name, field, column)
        return replace(table, key=digest(table.key, self.constants, *plugin_state(self) or ()))

    def outline(self) -> Schema:
        """What is known of the fields without opening any data."""
        return self.known_fields().plus({name: field for name, (field, _) in self._constants().items()})

    def named_splits(self) -> tuple[SplitName, ...]:
        """The splits that the options name, if any."""
        return ()

    def _constants(self) -> dict[str, tuple[Field, np.ndarray | Text]]:
        constants = {}
        for name, value in self.constants.items():
            cells = cells_of([value])
            constants[name] = replace(cells.kind.field, kind=CONSTANT), cells.stored_as(cells.kind.field)
        return constants


registered_sources = ExtensionPoint[type[Source]]("sources", type_name)


def parse_source(value: Any) -> Source:
    source: Source = by_type(registered_sources, "source")(value)
    return source


def source_for_file(path: str) -> str | None:
    """The type of the first source that claims a file, for `pipe init` and for a run's new data."""
    return next((type_name(source) for source in registered_sources if source.claims(path)), None)


AnySource = Annotated[Source, PlainValidator(parse_source), DUMPED_WHOLE, one_of("source")]


def _checked_path(value: Any) -> Any:
    groups = [as_list(value)]
    if isinstance(value, dict):
        for split in value:
            if split not in SPLITS:
                hint = alternatives(split, SPLITS, "splits")
                raise invalid(f"'{split}' is not a split", hint, code="unknown-key", at=(split,))
        groups = [as_list(group) for group in value.values()]
    if not groups or not all(group and all(item and isinstance(item, str) for item in group) for group in groups):
        raise invalid("'path' should be a file, a glob, a list of them, or a mapping from split to these")
    return value


Paths = Annotated[str | list[str] | dict[SplitName, str | list[str]], BeforeValidator(_checked_path)]


class FileSource(Source):
    """A source that reads files, local or remote. It finds them and sorts them into splits. A subclass reads them."""

    path: Annotated[Paths, PathOption()] = option(
        "A file, a folder, a glob, a list of them, or a mapping from split name to one of these."
    )
    pool_splits: bool | None = option(
        "Read a folder as one split, although its files or subfolders have names such as train and test.", None
    )

    # The files to read where `path` names a folder; all of them if this is empty.
    suffixes: ClassVar[tuple[str, ...]] = ()
    # Whether the records come from what the files hold, and not from their names alone.
    reads_content: ClassVar[bool] = True

    @abstractmethod
    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        """The table, and how many records each file gave."""

    def find(self, patterns: list[str]) -> list[str]:
        """The files that some items of `path` stand for."""
        return find_files(patterns, self.suffixes)

    def for_new_data(self, paths: list[str]) -> Source:
        return self.model_copy(update={"path": paths})

    def roots(self) -> list[str]:
        roots = [root_of(path) for path in listed_paths(self.path)]
        # A source whose files name other files may have the option `root` for those.
        root = getattr(self, "root", None)
        return [root, *roots] if root and self.reads_content else roots

    def splits_among(self, files: list[str]) -> dict[str, list[str]]:
        """The files by split, for data that comes divided in its own way. Asked only if `path` names no splits."""
        return {}

    def refuse_pooled_splits(self, files: Sequence[str], context: ReadContext, *, has_classes: bool = False) -> None:
        """Raises SpecError if a folder that `path` names holds files of several splits. A run's new data may."""
        if self.pool_splits or context.expected:
            return
        # A list may name very many files, and none of them is a folder.
        given = set(map(as_on_disk, listed_paths(self.path))).difference(files)
        for folder in filter(names_folder, sorted(given)):
            refuse_pooled_splits(folder, files, are_records=not self.reads_content, has_classes=has_classes)

    def named_splits(self) -> tuple[SplitName, ...]:
        if not isinstance(self.path, dict):
            return ()
        return tuple(split for split in SPLITS if split in self.path)

    def read_table(self, context: ReadContext) -> Table:
        # A file that fails may be a "stand-in", such as a sign-in page saved as data.csv. Its error then says so.
        try:
            table = self._read_splits(context)
        except Unreachable:
            raise
        except PipeError as error:
            if (named := with_stand_ins_named(error.diagnostics)) == list(error.diagnostics):
                raise
            raise PipeError(*named) from None
        return replace(table, faults=with_stand_ins_named(table.faults)) if self.reads_content else table

    def _read_splits(self, context: ReadContext) -> Table:
        found: dict[str, list[str]] = {}
        for split in self.named_splits() or ("train",):
            try:
                found[split] = self.find(as_list(self.path[split] if isinstance(self.path, dict) else self.path))
            except SpecError as error:
                raise (error if error.at else error.under("path", split)) from None
        own_splits = {} if self.named_splits() else self.splits_among(found["train"])
        found = own_splits or found
        listed = [file for files in found.values() for file in files]
        if not own_splits:
            self.refuse_pooled_splits(listed, context)
        # A stamp is a file's size and times, by which a change to it is noticed.
        stamps = current_stamps(listed) if self.reads_content else {}
        table, sizes = self.read_files(listed, context)
        table = replace(table, lost=self._lost_records(table.faults, listed, sizes), stamps=stamps)
        if not (self.named_splits() or own_splits):
            return table
        bounds = np.cumsum([0, *sizes])[np.cumsum([0, *map(len, found.values())])]
        splits = {split: np.arange(bounds[number], bounds[number + 1]) for number, split in enumerate(found)}
        return replace(table, splits=splits, remarks=[*table.remarks, *_shared_files(found)])

    def _lost_records(self, faults: Sequence[Diagnostic], files: Sequence[str], sizes: Sequence[int]) -> int:
        """An estimate of the records that follow the faults which ended files. UNBOUNDED if nothing tells."""
        ended = {fault.file: fault for fault in faults if fault.ends_file}
        if ended.keys().isdisjoint(files):
            return 0
        is_whole = np.array([file not in ended for file in files])
        if not np.dot(sizes, is_whole):
            shares = [(size, self.share_before(ended[file])) for file, size in zip(files, sizes, strict=True) if size]
            return sum(round(size / share) - size if share else UNBOUNDED for size, share in shares)
        lengths = np.array(list(map(size_of, files)))
        records_per_byte = np.dot(sizes, is_whole) / max(np.dot(lengths, is_whole), 1)
        # The fault itself counts for one.
        unread = np.maximum(lengths * records_per_byte - sizes - 1, 0)
        return int(unread @ ~is_whole)

    def share_before(self, fault: Diagnostic) -> float | None:
        """How much of its file was read when a fault ended the reading, from 0 to 1. None if that is not known."""
        return None

    def store_key(self, files: list[str], *more: object) -> str:
        """The key of its table in the store. It changes with the options, the files, and a plugin's code."""
        applied_later = {"constants", "class_names", "combine", "row_number", "unpivot"}
        options = self.model_dump(exclude={"path", "pool_splits", *applied_later})
        versions = library_versions("numpy", "pyarrow")
        return digest(FORMAT_VERSION, options, stamp_files(files), versions, *more, *plugin_state(self) or ())

    def assemble(
        self, files: list[str], context: ReadContext, read_file: ReadFile, *extra_key: object
    ) -> tuple[Table, Sequence[int]]:
        """A table of the chunks that `read_file` gives for each file number, kept in the store.

        `extra_key` is whatever else the records depend on, besides the options and the files.
        """

        def read(kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
            faults: list[Diagnostic] = []
            rows = 0
            for number, file in enumerate(with_prefetch(files)):
                for chunk in _ending_at_failure(read_file(number, kinds), number, file):
                    faults += [found for found in chunk.diagnostics if found.severity == "error"]
                    rows += len(chunk.lines)
                    check_fault_count(len(faults), rows, context, faults, file)
                    yield chunk

        def fill(draft: Draft) -> dict[str, Any]:
            facts = assemble(files, read, draft)
            check_stamps(stamps)
            return facts

        stamps = current_stamps(files)
        key = self.store_key(files, context.key, *extra_key)
        entry = context.store.remember(key, describe_files(files), fill)
        return assembled_table(entry, files, key), entry.facts["sizes"]


def check_fault_count(
    count: int, rows: int, context: ReadContext, faults: Iterable[Diagnostic], file: str | None = None
) -> None:
    """Stops the reading once there are too many bad records, by raising PipeError with the first few."""
    if count > (max(rows, _FAULTS_WORTH_HOLDING) if context.tolerant else _FAULTS_WORTH_SHOWING):
        first = list(itertools.islice(faults, 5))
        message = "there are more bad records, which are not shown"
        raise PipeError(*first, Diagnostic("too-many-errors", message, file or first[-1].file))


def first_faults(table: Table) -> PipeError:
    """For a table whose faults cannot be skipped."""
    return PipeError(*table.faults[:_FAULTS_WORTH_SHOWING])


def describe_files(files: Sequence[str]) -> str:
    first = f"the records of {shown_path(files[0])}"
    return first if len(files) == 1 else f"{first} and {counted(len(files) - 1, 'more file')}"


def unreadable(file: str, error: Exception) -> Diagnostic:
    cause = error_text(error)
    return Diagnostic("unreadable-file", f"the file cannot be read: {cause}", file, ends_file=True)


def _ending_at_failure(chunks: Iterator[Chunk], number: int, file: str) -> Iterator[Chunk]:
    """Turns an error in reading a file into a fault, so that `on_error: skip` can go on to the next file."""
    try:
        yield from chunks
    except Unreachable:
        raise
    except PipeError as error:
        yield Chunk.of_diagnostics(number, *(replace(fault, ends_file=True) for fault in error.diagnostics))
    except FILE_ERRORS as error:
        yield Chunk.of_diagnostics(number, unreadable(file, error))


def _shared_files(found: Mapping[str, list[str]]) -> Iterator[Diagnostic]:
    owners: dict[str, str] = {}
    for split, files in found.items():
        if shared := [file for file in files if owners.setdefault(file, split) != split]:
            message = f"'path' puts {counted(len(shared), 'file')} in both {owners[shared[0]]} and {split}"
            yield Diagnostic("split-leak", message, shared[0], severity="warning", hint="Narrow one of the two.")
