"""Marks that tell the spec's reader how to take an option, as in `table: Annotated[str, PathOption()]`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic.fields import FieldInfo

Marker = TypeVar("Marker")


@dataclass(frozen=True)
class PathOption:
    """Marks a path, or a list or mapping of paths. Each is made absolute from the folder of the file that holds it."""

    # Whether a remote address is refused, as it is for code.
    on_disk: bool = False
    # Whether it is the spec's folder when left out: always, or only where this other option is given.
    implied: bool = False
    implied_by: str | None = None
    # Whether it is something published, such as weights. Locks and runs compare that by name, and data by content.
    is_published: bool = False
    # Given the text and the path that it would be, whether it is a name and stays as it is, as `imagenet` does.
    is_name: Callable[[str, str], bool] | None = None


@dataclass(frozen=True)
class DatabaseUrl(PathOption):
    """Marks a database's URL. A SQLite file is found as a path is. Any other URL is kept without its password."""


@dataclass(frozen=True)
class AsWritten:
    """Marks text that YAML must not read as a number, so that the class 007 is not 7."""

    # Given the options beside it as plain values, whether the mark holds.
    only_if: Callable[[Mapping[str, Any]], bool] = lambda options: True


@dataclass(frozen=True)
class NullIsValue:
    """Marks an option of a model for which `null` is a value, where `extends` and `--set` would remove the key."""


def marker_of(option: FieldInfo, kind: type[Marker]) -> Marker | None:
    """The mark must be on the option's whole type: `Annotated[str | None, PathOption()]`."""
    return next((found for found in option.metadata if isinstance(found, kind)), None)
