"""Located messages, and the exceptions that carry them."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pipeline_cli.core.redaction import redacted
from pipeline_cli.core.safe_text import printable

Severity = Literal["error", "warning", "note"]
KeyPath = tuple[str | int, ...]

notices = logging.getLogger("pipeline_cli")


def _make_printable(record: logging.LogRecord) -> bool:
    """A notice may quote the data, and a program's handlers may write it to a terminal."""
    record.msg, record.args = printable(record.getMessage()), ()
    return True


notices.addFilter(_make_printable)


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    file: str | None = None
    line: int | None = None
    column: int | None = None
    hint: str | None = None
    severity: Severity = "error"
    excerpt: str | None = None
    width: int = 1
    # Whether the rest of a data file is lost with it.
    ends_file: bool = False

    def __post_init__(self) -> None:
        for name in ("message", "file", "hint", "excerpt"):
            if text := getattr(self, name):
                object.__setattr__(self, name, redacted(text))

    @property
    def where(self) -> str:
        if self.file is None:
            return ""
        return ":".join(str(part) for part in (shown_path(self.file), self.line, self.column) if part is not None)

    def __str__(self) -> str:
        text = f"{self.where}: {self.message}" if self.file else self.message
        return f"{text} ({self.hint})" if self.hint else text


class PipeError(Exception):
    """A fault in a spec or in data. `diagnostics` holds each cause with its place."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        # It ends in a terminal. Also, a file's name may not be UTF-8, and TensorFlow drops a message that is not.
        return "\n".join(printable(str(found)) for found in self.diagnostics)


class SpecError(Exception):
    """A fault at a key of the spec, raised by code that knows the key but not its line."""

    def __init__(self, code: str, message: str, hint: str | None = None, at: KeyPath = ()) -> None:
        super().__init__(message)
        self.code, self.message, self.hint, self.at = code, message, hint, at

    def under(self, *keys: str | int) -> SpecError:
        return SpecError(self.code, self.message, self.hint, (*keys, *self.at))

    def unlocated(self) -> PipeError:
        """Where the options came from no spec."""
        return refusal(self.code, self.message, hint=self.hint)


def refusal(
    code: str, message: str, file: object = None, line: int | None = None, *, hint: str | None = None
) -> PipeError:
    return PipeError(Diagnostic(code, message, None if file is None else str(file), line, hint=hint))


def raise_errors(diagnostics: Iterable[Diagnostic]) -> None:
    if errors := [found for found in diagnostics if found.severity == "error"]:
        raise PipeError(*errors)


def shown_path(path: str | os.PathLike[str]) -> str:
    """The path from the current folder if it lies below it, which is how users know it."""
    return os.fspath(path).removeprefix(os.path.join(os.getcwd(), ""))
