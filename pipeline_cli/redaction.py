"""Keeps the passwords and signatures in addresses out of messages."""

from __future__ import annotations

import re

_SHORTEST_SECRET = 16
_PLAIN_PARAMETERS = re.compile(
    r"id|name|file|filename|path|version(id)?|generation|revision|ref|hidden|[^=]*\.\w+", re.I
)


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
