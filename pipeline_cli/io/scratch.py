"""Private folders for unfinished files, and the removal of those that a killed process left.

A process holds a lock in each of its folders. The system frees that when the process dies, however it dies.
"""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path

PARTIAL = ".partial."
_NAME = re.compile(rf"{re.escape(PARTIAL)}[0-9a-f]{{16}}(\.\w+)?")
_LOCK = "writer.lock"
# The folder for the files. It is made once the lock is held, so it also shows that the lock can be believed.
_WORK = "work"
# What has no lock to ask is taken for abandoned once it has not changed for this long.
_ABANDONED_SECONDS = 600
# A folder of more files than this is searched once in a process, or filling it would take quadratic time.
_CROWDED_FILES = 256
_crowded: set[Path] = set()


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """An empty folder below `parent`, which only this user can enter, and which is removed after the block."""
    from filelock import FileLock

    clear_abandoned(parent)
    folder = parent / f"{PARTIAL}{secrets.token_hex(8)}"
    folder.mkdir(0o700)
    lock = FileLock(folder / _LOCK, thread_local=False)
    try:
        # On a file system with no locks, nobody else can take this one either.
        with contextlib.suppress(OSError, NotImplementedError):
            lock.acquire()
        (folder / _WORK).mkdir()
        yield folder / _WORK
    finally:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)


def clear_abandoned(parent: Path) -> None:
    """Removes the unfinished files that dead processes left in a folder."""
    if parent in _crowded:
        return
    try:
        names = os.listdir(parent)
    except OSError:
        return
    if len(names) > _CROWDED_FILES:
        _crowded.add(parent)
    for name in filter(_NAME.fullmatch, names):
        path = parent / name
        # It may be another user's, or its writer may finish at any moment.
        with contextlib.suppress(OSError, NotImplementedError):
            if path.is_symlink() or not _is_abandoned(path):
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _is_abandoned(path: Path) -> bool:
    from filelock import FileLock, Timeout

    # Asking for a lock writes to its file, which in a folder such as /tmp could be a stranger's link.
    if hasattr(os, "geteuid") and path.lstat().st_uid != os.geteuid() and path.parent.stat().st_mode & stat.S_IWOTH:
        return False
    if not (path / _WORK).is_dir():
        return time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
    try:
        with FileLock(path / _LOCK, timeout=0):
            return True
    except Timeout:
        return False
