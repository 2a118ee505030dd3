"""Lists the files that a source's `path` stands for, and those that it passes over."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pipeline_cli.core.accents import as_on_disk
from pipeline_cli.core.diagnostics import Diagnostic, SpecError, shown_path
from pipeline_cli.core.options import as_list
from pipeline_cli.core.wording import counted, listing
from pipeline_cli.io.locations.access import is_folder
from pipeline_cli.io.locations.addresses import archives_above, names_archive, plain_name
from pipeline_cli.sources.finding.globbing import expand, names_folder, walk

Recogniser = Callable[[str], bool]


def find_files(
    patterns: Sequence[str], suffixes: tuple[str, ...] = (), recognises: Recogniser = lambda file: False
) -> list[str]:
    """Each file once. A folder that is named outright stands for its files that have a suffix or are recognised."""
    found: list[str] = []
    for pattern in map(as_on_disk, patterns):
        hint = None
        if _stands_for_files(pattern, suffixes):
            files = _in_folder(pattern, suffixes, recognises)
            if suffixes and not files and any(walk(pattern)):
                hint = f"To read files of any name, write a glob such as {os.path.join(shown_path(pattern), '*')}."
        else:
            files = [match for match in expand(pattern) if not is_folder(match)]
            if suffixes:
                files = _unpacked([file for file in files if not _is_checksum(file)], suffixes, recognises)
        if not files:
            wanted = f"{suffixes[0]} files" if suffixes else "files"
            raise SpecError("no-files", f"there are no {wanted} at {shown_path(pattern)}", hint)
        found += files
    return list(dict.fromkeys(found))


def _stands_for_files(pattern: str, suffixes: tuple[str, ...]) -> bool:
    """A source may take archives as its files."""
    return names_folder(pattern) and (is_folder(pattern) or not plain_name(pattern).endswith(suffixes))


def _in_folder(folder: str, suffixes: tuple[str, ...], recognises: Recogniser) -> list[str]:
    """An archive of one file is that file, whatever its name. Archives in a folder count if nothing else does."""
    files = list(walk(folder))
    if not suffixes or (len(files) == 1 and not is_folder(folder)):
        return files
    suited = [file for file in files if plain_name(file).endswith(suffixes) or recognises(file)]
    inner = (member for file in files if names_archive(file) for member in walk(file))
    return suited or [file for file in inner if plain_name(file).endswith(suffixes)]


def _unpacked(files: list[str], suffixes: tuple[str, ...], recognises: Recogniser) -> list[str]:
    found = []
    for file in files:
        is_packed = names_archive(file) and not plain_name(file).endswith(suffixes)
        found += _in_folder(file, suffixes, recognises) if is_packed else [file]
    return found


def _is_checksum(file: str) -> bool:
    return file.endswith(".crc")


def listed_paths(path: str | list[str] | Mapping[Any, str | list[str]]) -> list[str]:
    """Every entry of a source's `path`, of whichever split."""
    groups = path.values() if isinstance(path, Mapping) else [path]
    return [entry for group in groups for entry in as_list(group)]


def passed_over(patterns: list[str], find: Callable[[list[str]], list[str]], suffixes: tuple[str, ...]) -> list[str]:
    """The files that lie in the folders among the patterns, but that `find` does not give."""
    folders = [folder for folder in map(as_on_disk, patterns) if _stands_for_files(folder, suffixes)]
    present = dict.fromkeys(file for folder in folders for file in walk(folder))
    taken = set(find(patterns) if present else ())
    taken |= {archive for file in taken for archive in archives_above(file)}
    return [file for file in present if file not in taken and not _is_checksum(file)]


def left_out_note(files: Sequence[str], why: str, folder: str) -> Diagnostic:
    kinds = Counter(os.path.splitext(file)[1].lower() or os.path.basename(file) for file in files)
    summary = listing([f"*{kind} ({count:,})" for kind, count in kinds.most_common()], 5)
    message = f"left out {counted(len(files), 'file')} {why}: {summary}"
    return Diagnostic("files-left-out", message, folder or None, hint="`pipe audit` lists them.", severity="note")
