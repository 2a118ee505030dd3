"""The arguments that several commands take."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

import typer

# A smaller size with no unit was surely not meant as bytes.
_FEWEST_BARE_BYTES = 10**5


class PrintFormat(StrEnum):
    """The values of `--format`, for a command that prints a result."""

    text = "text"
    json = "json"


class Device(StrEnum):
    """The values of `--device`."""

    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


def size_in_bytes(text: str, flag: str) -> int:
    """The value of a flag that takes a size, such as 256MB."""
    from pydantic import ByteSize, TypeAdapter

    try:
        size = int(TypeAdapter(ByteSize).validate_python(text))
    except ValueError:
        size = 0
    if not 0 < size < 2**62:
        raise typer.BadParameter(f"'{text}' should be a size, such as 256MB", param_hint=flag)
    if size < _FEWEST_BARE_BYTES and not any(map(str.isalpha, text)):
        raise typer.BadParameter(f"'{text}' needs a unit, as in {text}MB", param_hint=flag)
    return size


def field_names(lists: Iterable[str] | None) -> tuple[str, ...]:
    """The values of a flag that takes `FIELD,...`, each once."""
    return tuple(dict.fromkeys(name.strip() for names in lists or () for name in names.split(",")))


def _assignments(values: list[str] | None) -> list[str] | None:
    for value in values or ():
        key, equals, _ = value.partition("=")
        if not equals or "://" in key or not all(key.strip().split(".")):
            raise typer.BadParameter(f"'{value}' should be KEY=VALUE, as in train.epochs=3")
    return values


SpecPath = Annotated[
    str | None,
    typer.Argument(
        metavar="SPEC", help="The spec. By default $PIPE_CONFIG, pipe.yaml or config.yaml.", show_default=False
    ),
]
RunPath = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.", show_default=False)]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a value of the spec.", callback=_assignments, show_default=False
    ),
]
OutputFormat = Annotated[PrintFormat, typer.Option("--format", help="How to print the result.")]
SplitOption = Annotated[
    str | None, typer.Option("--split", metavar="NAME", help="The split. By default, the first.", show_default=False)
]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the Python code of a run that you did not train yourself.")
]
NoOptimize = Annotated[bool, typer.Option("--no-optimize", help="Run the steps as written, without the store.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show the log of TensorFlow and other libraries.")]
