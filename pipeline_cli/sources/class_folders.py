"""Folders with one folder for each class."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal

from pipeline_cli.accents import composed
from pipeline_cli.diagnostics import Diagnostic, Mistake, shown_path
from pipeline_cli.images.suffixes import is_image
from pipeline_cli.locations.access import is_folder
from pipeline_cli.locations.addresses import names_archive
from pipeline_cli.options import SPLIT_NAMES, Names, option
from pipeline_cli.schema import Field, Schema
from pipeline_cli.sounds.suffixes import is_sound
from pipeline_cli.sources.base import FileSource, Reading
from pipeline_cli.sources.files import listed_files
from pipeline_cli.sources.finding.globbing import expand, walk
from pipeline_cli.sources.finding.paths import left_out_note, listed_paths
from pipeline_cli.tables.columns import natural_key
from pipeline_cli.tables.table import Table
from pipeline_cli.wording import alternatives, listing


class ClassFolders(FileSource):
    classes: Names | None = option("The class folders to read. By default, all of them.", None, min_length=1)

    reads_content = False
    noun: ClassVar[str]

    @staticmethod
    @abstractmethod
    def holds(file: str) -> bool:
        """Whether the file is of the kind that this source reads."""

    def _outline(self) -> Schema:
        return Schema({"path": Field("string", kind="path"), "label": Field("string")})

    def _find(self, patterns: list[str]) -> list[str]:
        folders = [
            match for pattern in patterns for match in expand(pattern) if names_archive(pattern) or is_folder(match)
        ]
        if not folders:
            hint = f"Name the folder that holds the class folders, or use `type: files` for a list of {self.noun}s."
            raise Mistake("no-files", f"{shown_path(patterns[0])} is not a folder", hint)
        return list(dict.fromkeys(folders))

    def left_out(self) -> list[str]:
        """The files that lie outside the class folders, or are of another kind."""
        folders = self._find(listed_paths(self.path))
        return [file for folder in folders for file, label in self._labelled(folder) if label is None]

    def _read_files(self, files: list[str], reading: Reading) -> tuple[Table, Sequence[int]]:
        paths: list[str] = []
        labels, sizes, left_out, present = [], [], [], set()
        wanted = set(map(composed, self.classes or ()))
        for folder in files:
            before = len(paths)
            for file, label in self._labelled(folder):
                if label is None:
                    left_out.append(file)
                    continue
                present.add(label)
                if self.classes is None or label in wanted:
                    paths.append(file)
                    labels.append(label)
            sizes.append(len(paths) - before)
        self._check_classes(sorted(present, key=natural_key), files[0])
        remarks = list(self._remarks(left_out, set(labels), files[0]))
        return listed_files(paths, {"label": labels}, remarks=remarks), sizes

    def _check_classes(self, present: list[str], folder: str) -> None:
        if not present:
            hint = f"Put each class's {self.noun}s in a folder of its own, or use `type: files` for a flat folder."
            raise Mistake("no-files", f"no class folder in {shown_path(folder)} holds any {self.noun}", hint, ("path",))
        for number, name in enumerate(self.classes or ()):
            if composed(name) not in present:
                hint = alternatives(name, present, "classes")
                raise Mistake(
                    "unknown-class", f"no class folder '{name}' holds any {self.noun}", hint, ("classes", number)
                )

    def _labelled(self, folder: str) -> Iterator[tuple[str, str | None]]:
        """Each file with its class, or with None if it is of another kind or lies outside the class folders."""
        start = len(os.path.join(folder, ""))
        for file in walk(folder):
            label, inside, _ = file[start:].partition(os.sep)
            yield file, composed(label) if inside and self.holds(file) else None

    def _remarks(self, left_out: list[str], labels: set[str], folder: str) -> Iterator[Diagnostic]:
        if left_out:
            yield left_out_note(left_out, f"outside the class folders, or not {self.noun}s", folder)
        if len(labels) > 1 and all(label.lower() in SPLIT_NAMES for label in labels):
            message = f"the classes would be {listing(sorted(labels))}, which look like splits"
            hint = "Name each under `path`, as in `path: {train: data/train, test: data/test}`."
            yield Diagnostic("splits-as-classes", message, folder, hint=hint, severity="warning")


class ImageFolder(ClassFolders):
    """A folder with one folder of images per class. Gives `path`, and the class folder's name as `label`."""

    type: Literal["image_folder"]

    noun = "image"

    @staticmethod
    def holds(file: str) -> bool:
        return is_image(file)


class AudioFolder(ClassFolders):
    """The same for sounds, which `decode: audio` reads."""

    type: Literal["audio_folder"]

    noun = "sound"

    @staticmethod
    def holds(file: str) -> bool:
        return is_sound(file)


class TextFolder(ClassFolders):
    """The same for `.txt` files, which `decode: text` reads."""

    type: Literal["text_folder"]

    noun = ".txt file"

    @staticmethod
    def holds(file: str) -> bool:
        return file.lower().endswith(".txt")
