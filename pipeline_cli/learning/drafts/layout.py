"""The base class of layouts, by which `pipe init` recognises a kind of data and writes the steps for it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.io.tables.columns import is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.steps.formats.base import FileFormat

# So many values tell what a column holds. Each may be a file to fetch, so they are few.
_VALUES_SAMPLED = 16


@dataclass(frozen=True)
class Media:
    """The files of a source's records: its own, those that a column names, or the bytes in a column."""

    # The table's field with their paths or bytes.
    column: str
    # The options by which `decode` finds them.
    decode: dict[str, Any]
    sample: Sequence[str | bytes]


class Layout(ABC):
    """How one kind of data lies on a disk or in a table, and the steps and model that suit it.

    With `noun`, `format` and `add_steps`, `pipe init` finds it in class folders, and wherever a table holds or names
    its files. The other hooks are for what is special to it.
    """

    # What a message calls one of its files.
    noun: ClassVar[str]
    # It recognises the files, and names the source for class folders. The default format gets what no other claims.
    format: ClassVar[type[FileFormat]]
    # Whether a folder of its files with no class folders is read, with labels from the files' names.
    reads_flat_folders: ClassVar[bool] = False
    # The names of folders that only store its files, and so are no classes.
    storage_folders: ClassVar[tuple[str, ...]] = ()
    # The targets that `find_source` may give, besides `label`. Any other `--target` asks for a table.
    targets: ClassVar[tuple[str, ...]] = ()

    def is_named(self, file: str) -> bool:
        """Whether a path that is found in a table names one of its files."""
        return self.format.has_suffix(file)

    def is_content(self, content: bytes) -> bool:
        """Whether bytes that are found in a table are one of its files."""
        return bool(self.format.signature and self.format.signature.match(content))

    def fills_folders(self, own: int, default: int, total: int, folders: int) -> bool:
        """Whether class folders are of this kind, by how many sampled files are its own, and the default format's."""
        return self.format.folder_source is not None and own > default

    def find_source(self, address: str) -> dict[str, Any] | None:
        """The source for data that lies in a way of its own, as with annotations. It is asked before all else."""
        return None

    def source_options(self, source: dict[str, Any], table: Table, target: str | None) -> dict[str, Any]:
        """The options to change in a source. It is asked once that has been read, and again once a target is known."""
        return {}

    def likely_target(self, table: Table) -> str | None:
        """The field to predict if the user names none. It wins over one with a name such as `label`."""
        return None

    @abstractmethod
    def add_steps(self, draft: SpecDraft, table: Table, media: Media, target: str | None) -> None:
        """Adds the steps that open and prepare its files, and a model if the usual one would not suit."""

    def columns_in(self, table: Table, target: str) -> list[str]:
        """The columns whose cells are themselves this kind of data, and no names of files."""
        return []

    def add_column_steps(self, draft: SpecDraft, table: Table, columns: list[str]) -> None:
        """Adds the steps for some of `columns_in`, and says how long to train, in batches of what size."""
        return None

    def columns_suit_trees(self, table: Table, columns: list[str]) -> bool:
        """Whether `model: trees` learns well from some of `columns_in`, once they have been through those steps."""
        return False

    def tokenized_source(self, address: str) -> dict[str, Any] | None:
        """With `--tokenizer`, the source for data that is no table."""
        return None

    def add_tokenized_steps(self, draft: SpecDraft, table: Table, tokenizer: str, written: str) -> bool:
        """With `--tokenizer`, adds all the steps, and returns whether it did. The spec names it as `written`."""
        return False

    def hint_without_target(self, table: Table) -> str | None:
        """What to tell the user of a table that has nothing to predict, if it suits another use."""
        return None


registered_layouts = ExtensionPoint[Layout]("layouts", lambda layout: layout.noun)


def sample_rows(table: Table, field: str, rows: np.ndarray) -> np.ndarray:
    """A few of the rows that have a value, evenly spread."""
    rows = rows[~is_missing(table.columns[field], rows)]
    return rows[:: max(1, len(rows) // _VALUES_SAMPLED)]


def sample_paths(table: Table, field: str, rows: np.ndarray) -> list[str]:
    """The values of those rows, as paths with forward slashes."""
    values = (str(table.value(field, row)) for row in sample_rows(table, field, rows))
    return [value.replace("\\", "/").replace("\0", "") for value in values]
