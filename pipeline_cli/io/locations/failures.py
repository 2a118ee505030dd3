"""The errors of reading, which tell bad data from data that could not be fetched."""

from __future__ import annotations

import contextlib
import errno
import lzma
import os
import zlib
from collections.abc import Iterator

from pipeline_cli.core.diagnostics import Diagnostic, PipeError
from pipeline_cli.core.redaction import redacted

# What reading a file raises when it is locked, cut short or not what its name says.
FILE_ERRORS = (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError)


class Unreachable(PipeError):
    """Data could not be fetched. That says nothing about its records, so no code may skip one for it, or note it."""


@contextlib.contextmanager
def ignoring_bad_data(*more: type[Exception]) -> Iterator[None]:
    """For a look at files whose faults a later reading will report."""
    try:
        yield
    except Unreachable:
        raise
    except (PipeError, *FILE_ERRORS):
        pass
    except more:
        pass


def unreachable(code: str, cause: object, address: str, hint: str | None = None) -> Unreachable:
    return Unreachable(Diagnostic(code, redacted(" ".join(str(cause).split()))[:400], address, hint=hint))


def network_failure(cause: object, address: str) -> Unreachable:
    return unreachable("network-error", cause, address, "What was fetched so far is kept, so run again to go on.")


def changed_object(address: str) -> Unreachable:
    hint = "Run again once it is written."
    return unreachable("changed-file", "this file changed while it was being read", address, hint)


def is_a_directory(address: str) -> IsADirectoryError:
    return IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), address)


def no_such_file(address: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), address)
