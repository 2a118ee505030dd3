"""Writing files so that a reader, or a crash, never sees half of one."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

PARTIAL = ".partial."
# Held by the process that writes to a run's or a search's folder.
FOLDER_LOCK = ".lock"


def is_scratch(path: Path) -> bool:
    """Whether it is a half-written file or a lock, and so no part of its folder's content."""
    return path.name.startswith((PARTIAL, FOLDER_LOCK))


def partial_beside(path: Path) -> Path:
    """A name with the same suffix that no other writer has."""
    return path.with_name(f"{PARTIAL}{secrets.token_hex(8)}{path.suffix}")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of the file, or of a link's target, if the block ends well."""
    path = Path(os.path.realpath(path))
    temporary = partial_beside(path)
    try:
        yield temporary
        with open(temporary, "rb+") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def standard_stream(path: Path) -> TextIO | None:
    """Standard output or error, if the path is another name for it, as /dev/stdout is."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(stream.fileno())):
                return stream
    return None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
