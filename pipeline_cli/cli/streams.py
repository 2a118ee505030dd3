"""Standard output and error that outlive their reader, so that `| head` changes neither the work nor the status."""

from __future__ import annotations

import io
import os
import sys
from typing import Any, TextIO

import typer

from pipeline_cli.core.wording import error_text
from pipeline_cli.io.atomic_writes import WriteError

# The file descriptors.
_STDOUT = 1
_STDERR = 2
_unread: set[int] = set()


class _Outlet(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            _discard(self.fileno())
            return len(data)
        except OSError as error:
            # What is still buffered would fail again as the process ends.
            _discard(self.fileno())
            name = "standard output" if self.fileno() == _STDOUT else "standard error"
            raise WriteError.of(name, error.errno, error_text(error)) from None


def _discard(descriptor: int) -> None:
    _unread.add(descriptor)
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _lasting(stream: TextIO | None, descriptor: int) -> TextIO:
    if stream is None:
        # It was closed from the start, and the next file to be opened would take its number.
        _discard(descriptor)
    elif isinstance(stream, io.TextIOWrapper) and stream.isatty():
        stream.reconfigure(errors="backslashreplace")
        return stream
    by_line = descriptor == _STDERR or getattr(stream, "write_through", False)
    outlet = io.BufferedWriter(_Outlet(descriptor, "w", closefd=False))
    return io.TextIOWrapper(outlet, "utf-8", "backslashreplace", line_buffering=by_line)


def outlive_readers() -> None:
    sys.stdout, sys.stderr = _lasting(sys.stdout, _STDOUT), _lasting(sys.stderr, _STDERR)


def stop_if_unread() -> None:
    """For long work whose only result is its standard output."""
    if _STDOUT in _unread:
        raise typer.Exit
