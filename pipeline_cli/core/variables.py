"""A function's arguments, or a database's URL, that come from environment variables, as in `key: ${API_KEY}`.

Any of them may be a secret. So the spec keeps the text as written, which is what locks, runs and messages show, and
the value is filled in only where it is used.
"""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import WrapValidator

from pipeline_cli.core.diagnostics import Diagnostic, PipeError


class Reference(str):
    """Text with `${VAR}` in it, or with a password left out, which also knows the value that it stands for."""

    value: Any = None
    # Without quotes, the value's type follows from its text, so it must be saved without quotes too.
    is_quoted: bool = False
    # Set if a variable has no value, which is an error only once the value is needed.
    unset: Diagnostic | None = None


# For an option of the type `str`, whose validation would make plain text of a reference.
KEEPING_REFERENCE = WrapValidator(lambda value, handler: value if isinstance(value, Reference) else handler(value))


def map_references(data: Any, change: Callable[[Reference], Any]) -> Any:
    """A copy of nested lists and dicts, in which each reference is changed."""
    if isinstance(data, dict):
        return {key: map_references(item, change) for key, item in data.items()}
    if isinstance(data, list):
        return [map_references(item, change) for item in data]
    return change(data) if isinstance(data, Reference) else data


def references_in(data: Any) -> list[Reference]:
    found: list[Reference] = []
    map_references(data, found.append)
    return found


def with_values(data: Any) -> Any:
    """The data with each reference replaced by its value. Raises PipeError for a variable that is not set."""
    if unset := [reference.unset for reference in references_in(data) if reference.unset]:
        raise PipeError(*unset)
    return map_references(data, lambda reference: reference.value)


def is_same_setting(first: Any, second: Any) -> bool:
    """Whether they are written alike, or one holds the values that the other's references stand for."""
    filled = [map_references(it, lambda reference: reference.value) for it in (first, second)]
    if references_in(first) and references_in(second):
        return repr(first) == repr(second)
    return repr(first) == repr(second) or repr(filled[0]) == repr(filled[1])


def value_checks(data: Any) -> dict[str, str]:
    """For each reference, a salt and a check of its value, from which a change can be told but not the value."""
    salt = secrets.token_hex(8)
    return {str(reference): f"{salt} {_check(reference, salt)}" for reference in references_in(data)}


def changed_references(data: Any, checks: Mapping[str, str] | None) -> list[str]:
    """Those whose values no longer fit what `value_checks` gave."""
    changed = []
    for reference in references_in(data):
        salt, _, check = (checks or {}).get(reference, "").partition(" ")
        if check and not reference.unset and _check(reference, salt) != check:
            changed.append(str(reference))
    return list(dict.fromkeys(changed))


def _check(reference: Reference, salt: str) -> str:
    # It is slow to work out, and so short that countless values fit it. It misses one change in 65,536.
    return hashlib.scrypt(repr(reference.value).encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=2).hex()
