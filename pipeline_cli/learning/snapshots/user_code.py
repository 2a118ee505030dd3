"""Finds the places where a spec calls the user's own Python functions."""

from __future__ import annotations

from typing import Any, Protocol

from pipeline_cli.compiler.spec.document import Document


class CodeUser(Protocol):
    """The options of a step or a model that has a `user_function`."""

    function: str
    folder: str | None
    args: dict[str, Any]


def code_users(document: Document) -> list[CodeUser]:
    users: list[Any] = [*document.transforms, document.train.model if document.train else None]
    return [user for user in users if user and user.user_function]
