"""Finds the sources, steps and models of a spec that call a function of the user's, however deep they lie."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from pipeline_cli.core.edits import KeyPath
from pipeline_cli.core.options import Options
from pipeline_cli.steps.base import Step


def users_of_code(value: Any, at: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Each that has a `user_function`, with its keys. `value` is a part of a spec, or a list of parts."""
    if isinstance(value, Step):
        at = (*at, value.name)
    if isinstance(value, Options) and getattr(value, "function", None) and getattr(value, "user_function", None):
        yield at, value
    for key, inner in _holders_in(value).items():
        yield from users_of_code(inner, (*at, key))


def with_users_of_code(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy in which each of those is changed."""
    if not any(users_of_code(value)):
        return value
    changed = {key: with_users_of_code(inner, change) for key, inner in _holders_in(value).items()}
    if isinstance(value, list):
        return [changed.get(number, inner) for number, inner in enumerate(value)]
    if isinstance(value, dict):
        return value | changed
    # Only what has changed may count as set.
    changed = {key: inner for key, inner in changed.items() if inner is not getattr(value, key)}
    return (change(value) if getattr(value, "function", None) else value).model_copy(update=changed)


def _holders_in(value: Any) -> dict[Any, Any]:
    """By key, the values in it that may hold options."""
    if isinstance(value, Options):
        value = {name: getattr(value, name) for name in type(value).model_fields}
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return {key: inner for key, inner in items if isinstance(inner, Options | dict | list)}
