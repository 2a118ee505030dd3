"""Expands glob patterns and walks folders, on disk, in archives and in buckets alike."""

from __future__ import annotations

import contextlib
import fnmatch
import itertools
import os
import re
from collections.abc import Iterator, Sequence

from pipeline_cli.core.accents import as_on_disk, composed
from pipeline_cli.core.diagnostics import SpecError, refusal, shown_path
from pipeline_cli.core.wording import alternatives
from pipeline_cli.io.locations.access import children, exists, is_archive, is_folder, statuses_of
from pipeline_cli.io.locations.addresses import child, is_remote, is_web, names_archive, parent, parents
from pipeline_cli.io.locations.failures import Unreachable
from pipeline_cli.io.locations.remote.background import in_parallel
from pipeline_cli.io.tables.columns import natural_key

_CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir", "__pycache__"}
# What Spark, Hive and their kin keep beside data. Other names with an underscore are the user's, as `_other` is.
_WORKING_FILES = re.compile(
    r"_(temporary|SUCCESS|SUCCESS\.crc|delta_log|change_data|symlink_format_manifest|impala_insert_staging"
    r"|(common_|spark_)?metadata|(committed|started)_.*|(task_)?tmp\.-ext-\d+)|.*_\$folder\$"
)
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")
_MOST_IN_RANGES = 10**6


def is_clutter(name: str) -> bool:
    # A bucket's key may have several slashes in a row.
    name = name.lstrip("/")
    return name.startswith((".", "~$")) or name in _CLUTTER or bool(_WORKING_FILES.fullmatch(name))


def entries(folder: str, *, deep: bool = False) -> dict[str, bool]:
    """Whether each is a folder, by its address, in natural order and with no clutter. An archive counts as a folder."""
    try:
        found = children(folder, deep=deep)
    except OSError as error:
        raise refusal("unreadable-file", f"the folder cannot be read: {error.strerror}", folder) from None
    names = sorted(itertools.filterfalse(is_clutter, found), key=natural_key)
    return {child(folder, name): found[name] for name in names}


def walk(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The files below a folder, in natural order. Links are followed, except round in a circle."""
    real = folder if is_remote(folder) else os.path.realpath(folder)
    if real in above:
        return
    for address, holds_files in entries(folder, deep=True).items():
        if holds_files:
            yield from walk(address, above | {real})
        else:
            yield address


def is_as_written(pattern: str) -> bool:
    """Whether something has this very name. A server is not asked for one that is plainly a pattern."""
    return not (is_remote(pattern) and ("*" in pattern or _RANGE.search(pattern))) and exists(pattern)


def names_folder(pattern: str) -> bool:
    return is_as_written(pattern) and (is_folder(pattern) or is_archive(pattern))


def root_of(pattern: str) -> str:
    """The folder that holds whatever the pattern may come to match."""
    pattern = as_on_disk(pattern)
    if is_as_written(pattern):
        return pattern if names_folder(pattern) else parent(pattern)
    return _base(pattern)


def expand(pattern: str) -> list[str]:
    """Files and folders that match, in natural order. Whatever exists as written is not read as a pattern."""
    pattern = as_on_disk(pattern)
    if is_as_written(pattern):
        return [pattern]
    if _RANGE.search(pattern):
        numbered = _numbered(pattern)
        # Asking for all at once is faster, and the answers are remembered.
        statuses_of([each for each in numbered if "*" not in each])
        return [match for each in numbered for match in expand(each)]
    whole = pattern if is_remote(pattern) else os.path.abspath(pattern)
    base = _base(whole)
    parts, found = whole[len(base) :].lstrip("/").split("/"), [base]
    for number, part in enumerate(parts, 1):
        found = _matching(found, part, is_last=number == len(parts))
    if found := [match for match in dict.fromkeys(found) if match != base]:
        return sorted(found, key=natural_key)
    raise SpecError("no-files", f"nothing matches {shown_path(pattern)}", _hint(base, parts[0]))


def _numbered(pattern: str) -> list[str]:
    """With its first range, such as {000..127}, spelled out."""
    found = _RANGE.search(pattern)
    assert found is not None
    first, last = found.groups()
    if not 0 <= int(last) - int(first) < _MOST_IN_RANGES:
        raise SpecError("invalid-value", f"the range {found[0]} should count up, through at most {_MOST_IN_RANGES:,}")
    start, end = pattern[: found.start()], pattern[found.end() :]
    return [f"{start}{number:0{len(first)}}{end}" for number in range(int(first), int(last) + 1)]


def _has_wildcard(text: str, folder: str) -> bool:
    """On the web, a question mark begins the query."""
    return re.search(r"[*[]" if is_web(folder) else r"[*?[]", text) is not None


def _base(pattern: str) -> str:
    """The folder that matching starts from. Its own name may look like a pattern."""

    def is_base(folder: str) -> bool:
        return (is_remote(folder) and not _has_wildcard(folder, folder)) or names_folder(folder)

    return next(filter(is_base, parents(pattern)), parent(pattern))


def _matching(folders: Sequence[str], part: str, *, is_last: bool) -> list[str]:
    if not folders or is_clutter(part):
        return []
    if part == "**":
        return [each for folder in folders for each in _all_below(folder, with_files=is_last)]
    if not _has_wildcard(part, folders[0]):
        named = [as_on_disk(os.path.join(folder, part)) for folder in folders]
        # A server may refuse to show a folder whose files it gives.
        if not is_last and is_remote(folders[0]):
            return named
        return [each for each, status in zip(named, statuses_of(named), strict=True) if status or os.path.islink(each)]
    fits = re.compile(fnmatch.translate(composed(part))).match
    listings = in_parallel(_listing, folders) if is_remote(folders[0]) else map(_listing, folders)
    return [
        child(folder, name)
        for folder, listing in zip(folders, listings, strict=True)
        for name, holds_files in listing.items()
        if (is_last or holds_files or names_archive(part))
        and (fits(name.lstrip("/")) or fits(composed(name.lstrip("/"))))
    ]


def _listing(folder: str, *, deep: bool = False) -> dict[str, bool]:
    """As in a shell, a pattern passes over what cannot be listed."""
    with contextlib.suppress(OSError):
        return {name: holds_files for name, holds_files in children(folder, deep=deep).items() if not is_clutter(name)}
    return {}


def _all_below(folder: str, *, with_files: bool) -> Iterator[str]:
    yield folder
    for name, holds_files in _listing(folder, deep=True).items():
        if holds_files:
            yield from _all_below(child(folder, name), with_files=with_files)
        elif with_files:
            yield child(folder, name)


def _hint(folder: str, wrong: str) -> str | None:
    nearby: list[str] = []
    with contextlib.suppress(Unreachable):
        nearby = sorted(_listing(folder))
    if is_web(folder) and not nearby:
        remedy = "List them, or write a range such as {000..127}."
        return f"The server shows no index of its files. {remedy}" if _has_wildcard(wrong, folder) else None
    return alternatives(wrong, nearby, f"in {shown_path(folder)}")
