"""The URL of a database: the file that it names, and the passwords in it."""

from __future__ import annotations

import re
from collections.abc import Callable
from urllib.parse import quote

SQLITE = "sqlite:///"
# SQLAlchemy's URLs name a driver too, as in postgresql+psycopg2://.
POSTGRESQL = re.compile(r"postgres(ql)?(\+\w+)?://")
# Users seldom escape a password, so it runs to the last @ before the URL's parameters. A user may be ${NAME:-me}.
# A URL that was taken for a path has lost a slash.
_IN_LOGIN = re.compile(
    r"(?P<before>://?(?:\$\{[^}]*\}|(?!\$\{[^}]*\})[^:/])*)(?P<mark>:)"
    r"(?P<password>[^@/]*(?![^@/])(?:(?!\?\w+=).)*)(?=@)"
)
_IN_PARAMETER = re.compile(
    r"(?P<before>[?&\s\"'])(?P<mark>\w*(?:password|secret) ?= ?)(?P<password>.*?)(?=&\w+=|$)", re.I | re.M
)
_VARIABLE_ALONE = re.compile(r"\$\{\w+\}")


def sqlite_file(url: str) -> str | None:
    return url.removeprefix(SQLITE) if url.startswith(SQLITE) else None


def passwords_in(url: str) -> list[str]:
    return [found["password"] for pattern in (_IN_LOGIN, _IN_PARAMETER) for found in pattern.finditer(url)]


def with_passwords(url: str, change: Callable[[str], str]) -> str:
    """With each password changed."""
    for pattern in (_IN_PARAMETER, _IN_LOGIN):
        url = pattern.sub(lambda found: found["before"] + found["mark"] + change(found["password"]), url)
    return url


def without_passwords(url: str) -> str:
    """One that is written as `${VAR}` stays. Without the others, the driver looks in PGPASSWORD and ~/.pgpass."""

    def kept(found: re.Match[str]) -> str:
        if _VARIABLE_ALONE.fullmatch(found["password"]):
            return found[0]
        # The password may stand in a variable's default, whose brace must still close.
        is_in_default = re.search(r"\$\{[^}]*$", found.string[: found.start()])
        return found["before"] + ("}" if is_in_default and found["password"].endswith("}") else "")

    bare = _IN_LOGIN.sub(kept, _IN_PARAMETER.sub(kept, url))
    return url if bare == url else re.sub(r"(?<=[?&])&+|[?&]+(?=\}?$)", "", bare)


def escaped(password: str) -> str:
    """As a URL must hold it. What is escaped already stays."""
    return quote(re.sub(r"%(?![0-9a-fA-F]{2})", "%25", password), safe="%", errors="surrogateescape")
