"""Who may read the store. It holds copies of the user's data, so it is private unless it was shared on purpose."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import threading
from pathlib import Path

# The name of an entry's folder, or of a draft's.
ENTRY_NAME = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{32}\.draft)?")
_OWNER_ONLY = 0o700
_GROUP_AND_OTHERS = 0o077
_READ_AND_WRITE = 0o666
# Two threads that ask for the umask at once would leave the wrong one behind.
_umask_lock = threading.Lock()


def prepare_root(root: Path) -> int:
    """Makes the store's folder, or closes one that is open by accident. Returns the mode for its entries' folders.

    The folder above it is PIPE_CACHE_DIR. If that exists it is the user's own, and is never changed.
    """
    root.parent.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
    if not root.is_dir():
        mode = stat.S_IMODE(root.parent.stat().st_mode) if _is_shared(root.parent) else _OWNER_ONLY
        with contextlib.suppress(FileExistsError):
            make_folder(root, mode)
    mode = stat.S_IMODE(root.stat().st_mode)
    if _is_shared(root) or _is_shared(root.parent):
        return mode
    # A folder that holds other things is the user's too. The entries in it are private all the same.
    if mode & _GROUP_AND_OTHERS and all(map(ENTRY_NAME.fullmatch, os.listdir(root))):
        root.chmod(_OWNER_ONLY)
    return _OWNER_ONLY


def make_folder(folder: Path, mode: int) -> None:
    """Makes a folder with this mode, whatever the umask, so that a group can use what one member has stored."""
    folder.mkdir(mode)
    if mode & _GROUP_AND_OTHERS:
        with contextlib.suppress(PermissionError):
            folder.chmod(mode)


def make_file(file: Path) -> None:
    """Makes an empty file, unless there is one, for the same users as its folder."""
    mode = file.parent.stat().st_mode & _READ_AND_WRITE
    with contextlib.suppress(FileExistsError):
        file.touch(mode, exist_ok=False)
        if mode & _GROUP_AND_OTHERS:
            with contextlib.suppress(PermissionError):
                file.chmod(mode)


def _is_shared(folder: Path) -> bool:
    """Whether it was opened to other users on purpose, and not merely made with the usual umask."""
    status = folder.stat()
    mode = status.st_mode
    if mode & stat.S_ISVTX and mode & stat.S_IWOTH:
        # A public folder, such as /tmp, belongs to no team.
        return False
    # A new folder inherits the setgid bit, so there it shows no intent.
    if mode & stat.S_ISGID and mode & stat.S_IRGRP and not folder.parent.stat().st_mode & stat.S_ISGID:
        return True
    if mode & stat.S_IWGRP and status.st_gid != os.getegid():
        return True
    return bool(mode & (stat.S_IWGRP | stat.S_IWOTH) and mode & (stat.S_IWGRP | stat.S_IWOTH) & _umask())


def _umask() -> int:
    """The system tells it only in exchange for another, so for an instant new files are private."""
    with _umask_lock:
        mask = os.umask(_GROUP_AND_OTHERS)
        os.umask(mask)
    return mask
