"""Errors and warnings with their places in a spec or in data, and the exceptions that carry them."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pipeline_cli.core.edits import Edit, KeyPath
from pipeline_cli.core.redaction import redacted
from pipeline_cli.core.safe_text import printable

Severity = Literal["error", "warning", "note"]

notices = logging.getLogger("pipeline_cli")


def _make_printable(record: logging.LogRecord) -> bool:
    """A notice may quote the data, and a program's handlers may write it to a terminal."""
    record.msg, record.args = printable(record.getMessage()), ()
    return True


notices.addFilter(_make_printable)


@dataclass(frozen=True)
class Diagnostic:
    """An error, a warning or a note, with its place in a file. `Diagnostic(**asdict(it))` survives JSON."""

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
    # The change that answers it. Its keys start at the top of the spec, as in ("source", "escape").
    fix: Edit | None = None

    def __post_init__(self) -> None:
        if isinstance(self.fix, dict):
            object.__setattr__(self, "fix", Edit(**self.fix))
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
    """An error in a spec or in data. `diagnostics` holds each cause with its place.

    Each has `file`, `line`, `column`, `code`, `message` and `hint`. For a dict or for `data`, `file` is the place,
    and there is no line. An unknown split or target raises it too. A value that another argument cannot take, such
    as a negative `epoch` or a wrong `rank`, raises ValueError.
    """

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        # It ends in a terminal. Also, a file's name may not be UTF-8, and TensorFlow drops a message that is not.
        return "\n".join(printable(str(found)) for found in self.diagnostics)


class SpecError(Exception):
    """An error at a key of the spec, raised by code that knows the key but not its line.

    The keys of `at` and of `fix` start at the step or source that raises it, and its callers add theirs with `under`.
    """

    def __init__(
        self, code: str, message: str, hint: str | None = None, at: KeyPath = (), fix: Edit | None = None
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.hint, self.at, self.fix = code, message, hint, at, fix

    def under(self, *keys: str | int) -> SpecError:
        return SpecError(self.code, self.message, self.hint, (*keys, *self.at), self.fix and self.fix.under(*keys))

    def unlocated(self) -> PipeError:
        """The error to raise where the options came from no spec file."""
        return refusal(self.code, self.message, hint=self.hint, fix=self.fix)


def refusal(
    code: str,
    message: str,
    file: object = None,
    line: int | None = None,
    *,
    hint: str | None = None,
    fix: Edit | None = None,
) -> PipeError:
    """A PipeError with one diagnostic."""
    return PipeError(Diagnostic(code, message, None if file is None else str(file), line, hint=hint, fix=fix))


def raise_errors(diagnostics: Iterable[Diagnostic]) -> None:
    if errors := [found for found in diagnostics if found.severity == "error"]:
        raise PipeError(*errors)


def shown_path(path: str | os.PathLike[str]) -> str:
    """The path from the current folder if it lies below it, which is how users know it."""
    return os.fspath(path).removeprefix(os.path.join(os.getcwd(), ""))
