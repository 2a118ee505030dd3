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
    # Raises the error of `invalid` for a name that it does not know.
    check: Callable[[str], object]
    # All of them, for the JSON Schema, if each has only one spelling.
    choices: Callable[[], Iterable[str]] = tuple


registered_option_names = ExtensionPoint[OptionNames]("option_names")


def choices_in(family: str) -> list[str]:
    return [name for names in registered_option_names if names.family == family for name in names.choices()]


def known_in(family: str) -> AfterValidator:
    """A validator that takes a name which any plugin knows, and keeps it as it was written."""

    def checked(name: str) -> str:
        failures = []
        for names in registered_option_names:
            if names.family == family:
                try:
                    names.check(name)
                    return name
                except ValidationError as failure:
                    failures.append(failure)
        raise failures[0]

    return AfterValidator(checked)
