"""Located messages, and the exceptions that carry them."""

from __future__ import annotations

import difflib
import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]
KeyPath = tuple[str | int, ...]

notices = logging.getLogger("pipeline_cli")
_SHORTEST_SECRET = 16
_PLAIN_PARAMETERS = re.compile(
    r"id|name|file|filename|path|version(id)?|generation|revision|ref|hidden|[^=]*\.\w+", re.I
)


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
        # A file's name may not be UTF-8, and TensorFlow drops a message that is not.
        return "\n".join(map(str, self.diagnostics)).encode(errors="backslashreplace").decode()


class Mistake(Exception):
    """A fault at a key of the spec, raised by code that knows the key but not its line."""

    def __init__(self, code: str, message: str, hint: str | None = None, at: KeyPath = ()) -> None:
        super().__init__(message)
        self.code, self.message, self.hint, self.at = code, message, hint, at

    def under(self, *keys: str | int) -> Mistake:
        return Mistake(self.code, self.message, self.hint, (*keys, *self.at))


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


def is_secret(parameter: str) -> bool:
    """Whether a `name=value` of a query may be one, by its name or by the length of its value."""
    name, _, value = parameter.partition("=")
    has_secret_name = re.search(r"sig|token|key|secret|pass|auth|credential|session|hmac|jwt|^code$", name, re.I)
    is_long = len(value or name) >= _SHORTEST_SECRET
    return bool(has_secret_name) or (is_long and not _PLAIN_PARAMETERS.fullmatch(name))


def redacted(text: str) -> str:
    """With stars for the password of any address in it, and for a query that holds a secret. Its length stays."""

    def starred(url: re.Match[str]) -> str:
        start, mark, query = url[0].partition("?")
        start = re.sub(r"(?<=://)[^/@]*:[^@]*(?=@)", lambda login: "*" * len(login[0]), start)
        if any(map(is_secret, re.split("[&/]", query))):
            query = "*" * len(query)
        return start + mark + query

    return re.sub(r"""\b[a-zA-Z][a-zA-Z0-9+]+://?[^\s"']+""", starred, text) if ":/" in text else text


def error_text(error: BaseException) -> str:
    """For an OSError, without its number and its file's name."""
    return getattr(error, "strerror", None) or str(error)


def install_command(extra: str) -> str:
    return f"`pip install 'pipeline-cli[{extra}]'`"


def install_hint(extra: str) -> str:
    return f"Run {install_command(extra)}."


def listing(items: Sequence[object], most: int = 12) -> str:
    text = ", ".join(map(str, items[:most]))
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"


def alternatives(wrong: object, valid: Iterable[object], title: str) -> str:
    """A hint that lists the valid names and picks the nearest."""
    names = [str(name) for name in valid]
    by_case = {name.lower(): name for name in names[:10_000]}
    nearest = difflib.get_close_matches(str(wrong).lower(), by_case, n=1)
    hint = f"{title}: {listing(names, 24) or 'none'}."
    return f"{hint} Did you mean '{by_case[nearest[0]]}'?" if nearest else hint


def counted(count: int, noun: str) -> str:
    plural = noun + "es" if noun.endswith(("s", "tch")) else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" or size >= 100 else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
