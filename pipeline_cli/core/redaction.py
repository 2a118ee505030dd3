"""Keeps secrets out of messages: passwords and signatures in addresses, and variables given to functions."""

from __future__ import annotations

import re

from pipeline_cli.core.database_urls import with_passwords

_SHORTEST_SECRET = 16
_PLAIN_PARAMETERS = re.compile(
    r"id|name|file|filename|path|version(id)?|generation|revision|ref|hidden|[^=]*\.\w+", re.I
)
_DATABASE_LOGIN = re.compile(r"(\b(postgres|mysql|mariadb|mssql)[\w+]*:/|\b(url:|url=|dbname=|host=)).*", re.I)
# A shorter value, such as 2 or true, would be found in many places where it is not meant.
_SHORTEST_HIDDEN_VALUE = 6
# The names of variables, by the values that they gave to a function, and by those that they gave anywhere in a spec.
_hidden_values: dict[str, str] = {}
_all_values: dict[str, str] = {}


def note_variable(value: str, variable: str, *, is_hidden: bool) -> None:
    """If it `is_hidden`, messages now show `${variable}` for the value, which a function's own error may repeat."""
    if len(value) >= _SHORTEST_HIDDEN_VALUE:
        _all_values[value] = variable
        if is_hidden:
            _hidden_values[value] = variable


def without_hidden_values(text: str) -> str:
    return _with_names(text, _hidden_values)


def with_variables_as_written(text: str) -> str:
    """Without the value of any variable that a spec has used, for text that leaves the machine."""
    return _with_names(text, _all_values)


def _with_names(text: str, names: dict[str, str]) -> str:
    for value in sorted(names, key=len, reverse=True):
        text = text.replace(value, f"${{{names[value]}}}")
    return text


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

    # A database's password is seldom escaped, and may hold the very characters that end an address.
    text = _DATABASE_LOGIN.sub(lambda login: with_passwords(login[0], lambda password: "*" * len(password)), text)
    return re.sub(r"""\b[a-zA-Z][a-zA-Z0-9+]+://?[^\s"']+""", starred, text) if ":/" in text else text
