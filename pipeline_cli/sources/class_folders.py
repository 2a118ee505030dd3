"""`image_folder` and the sources like it read a folder with one subfolder of files for each class.

A folder that is plainly not a class is left out, with the warning `doubtful-class`: one named like `unlabeled` or
`unsup`, a `test` among the classes, or one that holds the class folders again. A class that only `train` has, or that
`train` lacks, is read, with the warning `class-absent`. `classes` names the folders to read, and settles both.

An `image_folder` takes files with an image suffix in any case, and others that start like an image.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, ClassVar, NamedTuple

from pipeline_cli.core.accents import composed
from pipeline_cli.core.diagnostics import Diagnostic, SpecError, shown_path
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.kinds import PATH
from pipeline_cli.core.markers import AsWritten
from pipeline_cli.core.options import Names, as_list, option
from pipeline_cli.core.wording import alternatives
from pipeline_cli.io.locations.access import is_folder
from pipeline_cli.io.locations.addresses import names_archive
from pipeline_cli.io.tables.columns import natural_key
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import FileSource, ReadContext
from pipeline_cli.sources.doubtful_classes import can_be_left_out, doubt_warnings, no_classes, uneven_classes
from pipeline_cli.sources.files import listed_files
from pipeline_cli.sources.finding.globbing import expand, walk
from pipeline_cli.sources.finding.paths import left_out_note, listed_paths
from pipeline_cli.steps.formats.base import FileFormat


class _File(NamedTuple):
    path: str
    # None if it is of another kind, or lies outside the class folders.
    label: str | None
    # The folder in its class folder that holds it, if any.
    subfolder: str | None


class ClassFolders(FileSource):
    """Gives the `path` of each file of its `file_format`, and the name of the file's folder as `label`."""

    classes: Annotated[Names | None, AsWritten()] = option(
        "The class folders to read. By default all but those that are plainly no class, such as `unlabeled`.",
        None,
        min_length=1,
    )

    reads_content = False
    lists_files = True
    file_format: ClassVar[type[FileFormat]]

    @property
    def noun(self) -> str:
        return self.file_format.noun

    def known_fields(self) -> Schema:
        return Schema({"path": Field("string", kind=PATH), "label": Field("string")})

    def find(self, patterns: list[str]) -> list[str]:
        folders = [
            match for pattern in patterns for match in expand(pattern) if names_archive(pattern) or is_folder(match)
        ]
        if not folders:
            hint = f"Name the folder that holds the class folders, or use `type: files` for a list of {self.noun}s."
            raise SpecError("no-files", f"{shown_path(patterns[0])} is not a folder", hint)
        return list(dict.fromkeys(folders))

    def left_out(self) -> list[str]:
        """The files that lie outside the class folders, are of another kind, or lie in a folder that is no class."""
        found = {folder: list(self._files_in(folder)) for folder in self.find(listed_paths(self.path))}
        unwanted = {None, *self._judged(found)[0]}
        return [file.path for files in found.values() for file in files if file.label in unwanted]

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        found = {folder: list(self._files_in(folder)) for folder in files}
        present = {file.label for own in found.values() for file in own if file.label is not None}
        self._check_classes(sorted(present, key=natural_key), files[0])
        if self.classes is None:
            labelled = [file.path for own in found.values() for file in own if file.label is not None]
            self.refuse_pooled_splits(labelled, context, has_classes=True)
        unwanted, remarks = self._judged(found)
        wanted = set(map(composed, self.classes)) if self.classes else present - unwanted
        kept = [[file for file in found[folder] if file.label in wanted] for folder in files]
        if others := [file.path for own in found.values() for file in own if file.label is None]:
            remarks.append(left_out_note(others, f"outside the class folders, or not {self.noun}s", files[0]))
        paths, labels = [file.path for own in kept for file in own], [str(file.label) for own in kept for file in own]
        return listed_files(paths, {"label": labels}, remarks=remarks), list(map(len, kept))

    def _judged(self, found: Mapping[str, list[_File]]) -> tuple[set[str], list[Diagnostic]]:
        """The folders to leave out as no classes, and the warnings about those and other doubtful ones.

        `classes` and `pool_splits` each say that the user has seen the folders, and means them to be read.
        """
        if self.classes or self.pool_splits:
            return set(), []
        subfolders: dict[str, set[str]] = {}
        for file in itertools.chain(*found.values()):
            if file.label is not None:
                inside = subfolders.setdefault(file.label, set())
                if file.subfolder:
                    inside.add(file.subfolder)
        by_split = {
            str(split): {file.label for folder in self.find(as_list(path)) for file in found[folder] if file.label}
            for split, path in (self.path.items() if isinstance(self.path, dict) else ())
        }
        doubted = no_classes(subfolders, set.intersection(*by_split.values()) if len(by_split) > 1 else ())
        unwanted, top = set(doubted if can_be_left_out(subfolders, doubted) else ()), next(iter(found))
        classes = {split: names - unwanted for split, names in by_split.items()}
        return unwanted, [*doubt_warnings(subfolders, doubted, top), *uneven_classes(classes, top)]

    def _check_classes(self, present: list[str], folder: str) -> None:
        if not present:
            hint = f"Put each class's {self.noun}s in a folder of its own, or use `type: files` for a flat folder."
            raise SpecError(
                "no-files", f"no class folder in {shown_path(folder)} holds any {self.noun}", hint, ("path",)
            )
        for number, name in enumerate(self.classes or ()):
            if composed(name) not in present:
                hint = alternatives(name, present, "classes")
                raise SpecError(
                    "unknown-class", f"no class folder '{name}' holds any {self.noun}", hint, ("classes", number)
                )

    def _files_in(self, folder: str) -> Iterator[_File]:
        start = len(os.path.join(folder, ""))
        for file in walk(folder):
            # A bucket's keys may hold doubled slashes.
            names = [name for name in file[start:].split("/") if name]
            label = composed(names[0]) if len(names) > 1 and self.file_format.holds(file) else None
            yield _File(file, label, composed(names[1]) if len(names) > 2 else None)
