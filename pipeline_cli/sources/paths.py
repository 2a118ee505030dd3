"""From the paths in a spec to the files on disk."""

from __future__ import annotations

import glob
import gzip
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from pipeline_cli.accents import as_on_disk, composed, spellings
from pipeline_cli.diagnostics import Diagnostic, Mistake, alternatives, counted, listing, refusal, shown_path
from pipeline_cli.options import as_list
from pipeline_cli.tables.columns import natural_key

_CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir", "__pycache__"}
# What Spark, Hive and their kin keep beside data. Other names with an underscore are the user's, as `_other` is.
_WORKING_FILES = re.compile(
    r"_(temporary|SUCCESS|SUCCESS\.crc|delta_log|change_data|symlink_format_manifest|impala_insert_staging"
    r"|(common_|spark_)?metadata|(committed|started)_.*|(task_)?tmp\.-ext-\d+)|.*_\$folder\$"
)


def is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _CLUTTER or bool(_WORKING_FILES.fullmatch(name))


def expand(pattern: str) -> list[str]:
    """Files and folders that match, in natural order. Whatever exists as written is not read as a pattern."""
    pattern = as_on_disk(pattern)
    if os.path.exists(pattern):
        return [pattern]
    base = next(folder for folder in Path(pattern).absolute().parents if os.path.isdir(folder))
    matches = _matches(Path(pattern).absolute().relative_to(base), base)
    kept = [match.rstrip(os.sep) for match in matches if not any(map(is_clutter, match.split(os.sep)))]
    if not kept:
        rest = Path(pattern).absolute().relative_to(base).parts[0]
        nearby = sorted(name for name in glob.glob("*", root_dir=base) if not is_clutter(name))
        hint = alternatives(rest, nearby, f"in {shown_path(base)}")
        raise Mistake("no-files", f"nothing matches {shown_path(pattern)}", hint)
    return [os.path.join(base, match) for match in sorted(kept, key=natural_key)]


def _matches(pattern: Path, base: Path) -> list[str]:
    """Each part of the pattern matches in either Unicode form."""
    if str(pattern).isascii():
        return glob.glob(str(pattern), root_dir=base, recursive=True)
    # Taken apart, [é] would match a plain e.
    forms = [
        {part, composed(part)} if re.search(r"\[.*[^ -~].*\]", part) else spellings(part) for part in pattern.parts
    ]
    found: dict[tuple[str, int], str] = {}
    for parts in itertools.product(*forms):
        for match in glob.glob(os.path.join(*parts), root_dir=base, recursive=True):
            # macOS opens one file by both spellings.
            found.setdefault((composed(match), os.lstat(base / match).st_ino), match)
    return list(found.values())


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


def find_files(
    patterns: Sequence[str], suffixes: tuple[str, ...] = (), recognises: Callable[[str], bool] = lambda file: False
) -> list[str]:
    """Each file once. A folder that is named outright stands for its files that have a suffix or are recognised."""
    found: list[str] = []
    for pattern in map(as_on_disk, patterns):
        hint = None
        if os.path.isdir(pattern):
            files = list(walk(pattern))
            if suffixes and files:
                hint = f"To read files of any name, write a glob such as {os.path.join(shown_path(pattern), '*')}."
                files = [file for file in files if plain_name(file).endswith(suffixes) or recognises(file)]
        else:
            files = [match for match in expand(pattern) if not os.path.isdir(match)]
            files = [file for file in files if not (suffixes and _is_checksum(file))]
        if not files:
            wanted = f"{suffixes[0]} files" if suffixes else "files"
            raise Mistake("no-files", f"there are no {wanted} at {shown_path(pattern)}", hint)
        found += files
    return list(dict.fromkeys(found))


def _is_checksum(file: str) -> bool:
    return file.endswith(".crc")


def listed_paths(path: str | list[str] | Mapping[Any, str | list[str]]) -> list[str]:
    """Every entry of a source's `path`, of whichever split."""
    groups = path.values() if isinstance(path, Mapping) else [path]
    return [entry for group in groups for entry in as_list(group)]


def passed_over(patterns: list[str], find: Callable[[list[str]], list[str]]) -> list[str]:
    """The files that lie in the folders among the patterns, but that `find` does not give."""
    present = [file for folder in map(as_on_disk, patterns) if os.path.isdir(folder) for file in walk(folder)]
    taken = set(find(patterns) if present else ())
    return [file for file in dict.fromkeys(present) if file not in taken and not _is_checksum(file)]


def left_out_note(files: Sequence[str], why: str, folder: str) -> Diagnostic:
    kinds = Counter(os.path.splitext(file)[1].lower() or os.path.basename(file) for file in files)
    summary = listing([f"*{kind} ({count:,})" for kind, count in kinds.most_common()], 5)
    message = f"left out {counted(len(files), 'file')} {why}: {summary}"
    return Diagnostic("files-left-out", message, folder, hint="`pipe audit` lists them.", severity="note")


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
