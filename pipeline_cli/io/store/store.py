"""The store as a whole: where it lives, what it holds, and what it evicts."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.wording import error_text, size_text
from pipeline_cli.io.store.entries import (
    FORMAT_VERSION,
    LOCK,
    MANIFEST,
    DiskDraft,
    Draft,
    Entry,
    no_room,
    read_entry,
    remove_entry,
)
from pipeline_cli.io.store.overflow import OverflowingDraft
from pipeline_cli.io.store.permissions import ENTRY_NAME, prepare_root

DEFAULT_BUDGET = 50 * 10**9
# The store leaves a tenth of the free disk space alone.
_DISK_SHARE = 0.9
_SMALLEST_ANNOUNCED = 10**6


@dataclass(frozen=True)
class EntryInfo:
    """What `pipe cache` lists of an entry, and what eviction goes by."""

    folder: Path
    label: str
    size: int
    # When it was last opened, in seconds since 1970.
    last_used: float
    # Whether nothing will read it again: it is an abandoned draft, or of an earlier version of the store.
    is_obsolete: bool


@dataclass(frozen=True)
class Store:
    """A cache on disk for parsed tables, decoded records and remote files. It can be deleted at any time.

    Each entry is a folder under `root`, named by a key that covers all that went into it. Past `budget` bytes, the
    least recently used entries are evicted. A budget of 0 turns the store off.
    """

    root: Path
    budget: int

    @classmethod
    def from_environment(cls, *, enabled: bool = True) -> Store:
        import platformdirs

        folder = os.environ.get("PIPE_CACHE_DIR") or platformdirs.user_cache_dir("pipe")
        return cls(Path(folder).expanduser().absolute() / "store", _budget() if enabled else 0)

    @property
    def enabled(self) -> bool:
        return self.budget > 0

    def open(self, key: str) -> Entry | None:
        entry = read_entry(self.root / key) if self.enabled else None
        if entry:
            with contextlib.suppress(OSError):
                os.utime(self.root / key)
        return entry

    def draft(self, key: str, label: str, expected: int = 0) -> DiskDraft:
        """Starts an entry, first making room for the bytes expected. Raises OSError if there is none."""
        return DiskDraft(self.root / key, label, self.make_room(key, expected))

    def make_room(self, key: str, expected: int) -> int:
        """For an entry to grow to the size expected. Returns the most that it may grow by, or raises OSError."""
        if expected > self.budget:
            raise OSError(f"{size_text(expected)} is over the budget of {size_text(self.budget)} (PIPE_CACHE_SIZE)")
        held = sum(entry.size for entry in self.entries() if entry.folder.name == key)
        self.evict(self.budget - max(expected - held, 0), sparing=key)
        most_growth = min(self.budget - held, self.free_disk())
        if expected - held > most_growth:
            raise OSError(f"{size_text(expected)} does not fit on the disk")
        return most_growth

    def free_disk(self) -> int:
        prepare_root(self.root)
        return int(shutil.disk_usage(self.root).free * _DISK_SHARE)

    def remember(self, key: str, label: str, fill: Callable[[Draft], dict[str, Any]]) -> Entry:
        """The entry under `key`, made by `fill` if need be: in the store if it fits, or else for this process alone."""
        if entry := self.open(key):
            return entry
        if self.enabled:
            try:
                draft = OverflowingDraft(self.root / key, label, self.make_room(key, 0), self.free_disk())
                try:
                    entry = draft.commit(fill(draft))
                finally:
                    # An error that someone keeps, as a notebook does, would keep the files and their lock.
                    draft.abandon()
            except OSError as error:
                self.report_failure(label, error)
            else:
                self.evict(self.budget)
                if draft.has_overflowed:
                    self.report_failure(label, no_room())
                elif draft.size >= _SMALLEST_ANNOUNCED:
                    notices.info("Stored %s (%s) in %s", label, size_text(draft.size), self.root)
                return entry
        in_memory = Draft()
        return in_memory.commit(fill(in_memory))

    def announce(self, label: str, expected: int) -> None:
        notices.info("Storing %s (about %s) in %s", label, size_text(expected), self.root)

    def report_failure(self, label: str, error: OSError) -> None:
        notices.warning("Going on without storing %s in %s: %s", label, self.root, error_text(error))

    def entries(self) -> list[EntryInfo]:
        """Finished entries and abandoned drafts, the least recently used first."""
        if not self.root.is_dir():
            return []
        found = []
        for folder in self.root.iterdir():
            # Another run may remove a folder at any moment.
            with contextlib.suppress(OSError):
                if ENTRY_NAME.fullmatch(folder.name) and not folder.is_symlink() and not _being_written(folder):
                    found.append(_entry_info(folder))
        return sorted(found, key=lambda entry: entry.last_used)

    def evict(self, keep: int, sparing: str | None = None) -> list[EntryInfo]:
        """Removes what is obsolete, then the oldest entries until at most `keep` bytes are left."""
        entries = sorted(self.entries(), key=lambda entry: not entry.is_obsolete)
        total, removed = sum(entry.size for entry in entries), []
        for entry in entries:
            if entry.folder.name != sparing and (entry.is_obsolete or total > keep or not keep):
                remove_entry(entry.folder)
                total -= entry.size
                removed.append(entry)
        return removed


def _budget() -> int:
    text = os.environ.get("PIPE_CACHE_SIZE")
    if not text:
        return DEFAULT_BUDGET
    from pydantic import ByteSize, TypeAdapter

    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValueError:
        message = f"PIPE_CACHE_SIZE is '{text}', which is not a size"
        raise refusal("invalid-value", message, hint="Write a size such as 20GB, or 0 for no store.") from None


def _entry_info(folder: Path) -> EntryInfo:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        label, is_outdated = str(manifest["label"]), manifest["version"] < FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError):
        label, is_outdated = "(unfinished or damaged)", False
    size = sum(file.stat().st_size for file in folder.iterdir())
    return EntryInfo(folder, label, size, folder.stat().st_mtime, is_outdated or bool(folder.suffix))


def _being_written(folder: Path) -> bool:
    from filelock import FileLock, Timeout

    if not folder.suffix:
        return False
    # A writer holds no lock for a moment at its start and at its end.
    if not (folder / LOCK).exists() or (folder / MANIFEST).exists():
        return time.time() - folder.stat().st_mtime < 60
    try:
        with FileLock(folder / LOCK, timeout=0):
            return False
    except Timeout:
        return True
