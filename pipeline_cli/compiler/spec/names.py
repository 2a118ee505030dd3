"""Checks the names in `train` that only a task or a learner knows, such as those of losses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pydantic import AfterValidator, ValidationError

from pipeline_cli.core.registry import ExtensionPoint


@dataclass(frozen=True)
class OptionNames:
    """The names that one plugin knows in a family: `tasks`, `losses`, `metrics` or `optimizers`."""

    family: str
    # Gives a name's own spelling, or raises the error of `invalid` if it does not know it.
    check: Callable[[str], str]
    # All of them, for the JSON Schema, if each has only one spelling.
    choices: Callable[[], Iterable[str]] = tuple


registered_option_names = ExtensionPoint[OptionNames]("option_names")


def choices_in(family: str) -> list[str]:
    return [name for names in registered_option_names if names.family == family for name in names.choices()]


def canonical_name(family: str, name: str) -> str:
    """The name as the first plugin that knows it spells it. Raises a validation error if none does."""
    failures = []
    for names in registered_option_names:
        if names.family == family:
            try:
                return names.check(name)
            except ValidationError as failure:
                failures.append(failure)
    raise failures[0]


def known_in(family: str) -> AfterValidator:
    """A validator that checks a name, and keeps it as it was written."""

    def checked(name: str) -> str:
        canonical_name(family, name)
        return name

    return AfterValidator(checked)
