"""From the paths in a spec to the files on disk."""

from __future__ import annotations

import glob
import gzip
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from pipeline_cli.diagnostics import Mistake, alternatives, refusal, shown_path
from pipeline_cli.tables.columns import natural_key

_CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir", "__pycache__"}


def is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _CLUTTER


def expand(pattern: str) -> list[str]:
    """Files and folders that match, in natural order. Whatever exists as written is not read as a pattern."""
    if os.path.exists(pattern):
        return [pattern]
    base = next(folder for folder in Path(pattern).absolute().parents if os.path.isdir(folder))
    matches = glob.glob(str(Path(pattern).absolute().relative_to(base)), root_dir=base, recursive=True)
    kept = [match.rstrip(os.sep) for match in matches if not any(map(is_clutter, match.split(os.sep)))]
    if not kept:
        rest = Path(pattern).absolute().relative_to(base).parts[0]
        nearby = sorted(name for name in glob.glob("*", root_dir=base) if not is_clutter(name))
        hint = alternatives(rest, nearby, f"in {shown_path(base)}")
        raise Mistake("no-files", f"nothing matches {shown_path(pattern)}", hint)
    return [os.path.join(base, match) for match in sorted(kept, key=natural_key)]


def walk(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The files below a folder, in natural order. Links are followed, except round in a circle."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not is_clutter(entry.name)]
    except OSError as error:
        raise refusal("unreadable-file", f"the folder cannot be read: {error.strerror}", folder) from None
    for entry in sorted(entries, key=lambda entry: natural_key(entry.name)):
        if entry.is_dir():
            yield from walk(entry.path, above | {real})
        else:
            yield entry.path


def find_files(patterns: Sequence[str], suffixes: tuple[str, ...] = ()) -> list[str]:
    """Each file once. A folder that is named outright stands for its files that have one of the suffixes."""
    found: list[str] = []
    for pattern in patterns:
        if os.path.isdir(pattern):
            files = [file for file in walk(pattern) if not suffixes or plain_name(file).endswith(suffixes)]
        else:
            files = [match for match in expand(pattern) if not os.path.isdir(match)]
        if not files:
            wanted = f"{suffixes[0]} files" if suffixes else "files"
            raise Mistake("no-files", f"there are no {wanted} at {shown_path(pattern)}")
        found += files
    return list(dict.fromkeys(found))


def is_gzipped(file: str) -> bool:
    return file.lower().endswith(".gz")


def plain_name(file: str) -> str:
    return file.lower().removesuffix(".gz")


def open_bytes(file: str) -> Any:
    return gzip.open(file) if is_gzipped(file) else open(file, "rb")


def open_text(file: str, encoding: str) -> IO[str]:
    """Any line ending reads as a newline. Bytes that do not decode become lone surrogates, for the reader to place."""
    opener: Any = gzip.open if is_gzipped(file) else open
    return opener(file, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding, errors="surrogateescape")
