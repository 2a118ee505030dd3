"""A file takes its place only once it is whole, so neither a reader nor a crash ever sees half of one.

On a full disk or in a read-only folder, a command stops with `io-error`, the file's name and the cause, and what was
there before is kept. `pipe run --resume` goes on from the last checkpoint.

Unfinished files lie in a private `.partial.*` folder beside their place. If a process is killed, the next write to that
folder removes them. Those of a live process are left alone.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from pipeline_cli.io.scratch import PARTIAL, scratch_folder

# Held by the process that writes to a run's or a search's folder.
FOLDER_LOCK = ".lock"
# The errors that only a write can meet.
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class WriteError(OSError):
    """A write that failed. `filename` is the name that the user knows, and not that of a temporary file."""

    @classmethod
    def of(cls, path: str | os.PathLike[str], number: int | None, cause: str) -> WriteError:
        return cls(number, f"this cannot be written: {cause}", os.fspath(path))


def is_scratch(path: Path) -> bool:
    """Whether it is unfinished work or a lock, and so no part of its folder's content."""
    return path.name.startswith((PARTIAL, FOLDER_LOCK))


def _write_error_number(error: BaseException | None) -> int | None:
    """The system's error number, if a lack of space or a read-only disk is behind an error of any kind.

    TensorFlow, HDF5 and the converters give it only as text, or fail anew while they clean up.
    """
    while error is not None:
        for number in _WRITE_ERRORS:
            if getattr(error, "errno", None) == number or os.strerror(number) in str(error):
                return number
        error = error.__cause__ or error.__context__
    return None


@contextlib.contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns a write that fails in the block into a WriteError that names `path`. Other errors pass as they are."""
    try:
        yield
    except WriteError:
        raise
    except Exception as error:
        if number := _write_error_number(error):
            raise WriteError.of(path, number, os.strerror(number)) from None
        raise


@contextlib.contextmanager
def _only_writing(path: Path) -> Iterator[None]:
    """As `writing`, for a block that reads nothing, so that any OSError is about `path`."""
    try:
        yield
    except OSError as error:
        raise WriteError.of(path, error.errno, error.strerror or str(error)) from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path at which to write a file or a folder, which takes the place of `path` if the block ends well.

    It makes the folders above, follows a link, and keeps a file's mode. If it raises WriteError, what was at `path`
    is still there. A device or a FIFO cannot be replaced, so it is written to directly.
    """
    with writing(path), contextlib.ExitStack() as stack:
        if path.is_char_device() or path.is_fifo():
            yield path
            return
        target = Path(os.path.realpath(path))
        with _only_writing(path):
            # Where a file is in the way, the next line says so more plainly.
            with contextlib.suppress(FileExistsError):
                target.parent.mkdir(parents=True)
            temporary = stack.enter_context(scratch_folder(target.parent)) / path.name
        yield temporary
        with _only_writing(path):
            for file in filter(Path.is_file, [temporary, *temporary.rglob("*")]):
                with open(file, "rb+") as written:
                    os.fsync(written.fileno())
            with contextlib.suppress(OSError):
                shutil.copymode(target, temporary)
            temporary.replace(target)


@contextlib.contextmanager
def temporary_folder(output: str | None = None) -> Iterator[Path]:
    """A private folder among the system's temporary files. If its process is killed, a later one removes it.

    Where the folder is for making an `output`, a write that fails in it is reported under that name.
    """
    with contextlib.ExitStack() as stack:
        with _only_writing(Path(output or "the temporary folder")):
            folder = stack.enter_context(scratch_folder(parent := Path(tempfile.gettempdir())))
        try:
            yield folder
        except WriteError as error:
            if output is None or not Path(error.filename).is_relative_to(folder):
                raise
            cause = f"{error.strerror}, in the temporary folder {parent} (TMPDIR names another)"
            raise WriteError(error.errno, cause, output) from None


def standard_stream(path: Path) -> TextIO | None:
    """Standard output or error, if the path is another name for it, as /dev/stdout is."""
    # `sys.stdout` may lead to standard error for a while.
    for stream in filter(None, (sys.stdout, sys.stderr, sys.__stdout__)):
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(stream.fileno())):
                return stream
    return None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
