"""Help pages without Python's types beside each flag and argument, and usage errors without passwords."""

from __future__ import annotations

from typing import Any

from typer import TyperException
from typer.core import TyperArgument, TyperCommand, TyperGroup

from pipeline_cli.core.redaction import redacted


def _untyped(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if isinstance(parameter, TyperArgument) or parameter.is_flag:
            parameter.display_type_rich = lambda ctx: None
    return parameters


class Command(TyperCommand):
    """A command whose help page leaves out its parameters' types, and shows only its docstring's first paragraph."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # The other paragraphs are Markdown, for docs/reference/commands.md.
        self.help = self.help and self.help.partition("\n\n")[0]

    def get_params(self, ctx: Any) -> list[Any]:
        return _untyped(super().get_params(ctx))


class Group(TyperGroup):
    """A group of commands whose help page leaves out its parameters' types."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _untyped(super().get_params(ctx))

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except TyperException as error:
            # It may quote an argument.
            error.message = redacted(error.message)
            raise
