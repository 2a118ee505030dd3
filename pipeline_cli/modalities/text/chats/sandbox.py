"""Runs a chat template, which is a stranger's code, in Jinja's sandbox with the settings that transformers has.

The sandbox keeps a template from files and from Python. Limits on its time and on its sizes are added here.
"""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pipeline_cli.core.wording import error_text

# Of processor time, for one conversation. A real template takes under a millisecond for most.
_MOST_SECONDS = 2
# In characters or items, for one value and for the whole text. That is some millions of tokens.
_LARGEST_SIZE = 2**25
# Of a whole number that a template works out. Python prints none much longer.
_MOST_BITS = 2**14
# Turns of loops and macros between two looks at the clock, which is slow to read.
_TURNS_PER_LOOK = 64
_LOOP_COUNTERS = frozenset(["first", "last", "index", "index0"])
# The variable that holds a rendering's clock. No template can spell it.
_CLOCK = "pipe clock"


class TemplateFailure(Exception):
    """A template cannot be compiled, has raised an error, or has been stopped."""


class SandboxedTemplate:
    """A compiled template, which any number of threads may render at once."""

    def __init__(self, source: str, variables: Mapping[str, Any]) -> None:
        """Every rendering sees the `variables`. Raises TemplateFailure."""
        environment = _Environment()
        try:
            self._template = environment.from_string(_with_limits(environment.parse(source)))
        except jinja2.TemplateSyntaxError as error:
            raise TemplateFailure(f"{error.message} (line {error.lineno})") from None
        except (RecursionError, SyntaxError) as error:
            raise TemplateFailure(error_text(error)) from None
        self._variables = {**environment.globals, **variables}
        # Jinja would otherwise list these anew for each rendering, which takes half as long as a short template.
        self._template.globals = {}

    def render(self, **variables: Any) -> str:
        """Raises TemplateFailure."""
        context = self._template.new_context({**self._variables, **variables, _CLOCK: _Clock()}, shared=True)
        pieces, size = [], 0
        try:
            for piece in self._template.root_render_func(context):
                pieces.append(piece)
                size += len(piece)
                if size > _LARGEST_SIZE:
                    _too_large()
        except Exception as error:
            # A template can raise whatever the operations on its values do.
            raise TemplateFailure(error_text(error)) from None
        return "".join(pieces)


class _Clock:
    """Stops a rendering that has run for too long."""

    turns = 0
    started: float | None = None

    def tick(self) -> None:
        self.turns += 1
        if self.turns % _TURNS_PER_LOOK:
            return
        if self.started is None:
            self.started = time.thread_time()
        elif time.thread_time() - self.started > _MOST_SECONDS:
            raise TemplateFailure(f"it was stopped after running for {_MOST_SECONDS} seconds")


class _GenerationBlock(Extension):
    """Writes what is within `{% generation %}`. Templates differ in what they put there, so no mask goes by it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def __init__(self) -> None:
        # The optimiser would work out constant expressions while compiling, where no limit holds.
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[_GenerationBlock, loopcontrols]
        )
        self.filters |= {"tojson": _to_json, "pipe_tick": _tick, "pipe_sized": _sized}
        self.globals["raise_exception"] = _raise_exception

    def getattr(self, obj: Any, attribute: str) -> Any:
        """The sandbox's checks take a third of a template's time, and most templates ask only for these."""
        if type(obj) is LoopContext and attribute in _LOOP_COUNTERS:
            return getattr(obj, attribute)
        if type(obj) is dict and attribute in obj and not hasattr(dict, attribute):
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > _MOST_BITS:
                _too_large()
        elif operator == "*":
            repeated, times = (right, left) if isinstance(left, int) else (left, right)
            if isinstance(repeated, str | list | tuple) and len(repeated) * times > _LARGEST_SIZE:
                _too_large()
        return super().call_binop(context, operator, left, right)


def _with_limits(template: nodes.Template) -> nodes.Template:
    """Each turn of a loop or a macro looks at the clock, and each value that is kept or passed on is measured."""

    def filtered(value: nodes.Node, name: str) -> nodes.Filter:
        return nodes.Filter(value, name, [], [], None, None, lineno=value.lineno)

    for node in list(template.find_all(nodes.Node)):
        if isinstance(node, nodes.For | nodes.Macro):
            tick = filtered(nodes.Const(None, lineno=node.lineno), "pipe_tick")
            node.body.insert(0, nodes.ExprStmt(tick, lineno=node.lineno))
        if isinstance(node, nodes.For) and node.test:
            node.test = filtered(node.test, "pipe_tick")
        if isinstance(node, nodes.Assign):
            node.node = filtered(node.node, "pipe_sized")
        if isinstance(node, nodes.AssignBlock):
            node.filter = nodes.Filter(node.filter, "pipe_sized", [], [], None, None, lineno=node.lineno)
        if isinstance(node, nodes.Call):
            node.args = [filtered(argument, "pipe_sized") for argument in node.args]
        if isinstance(node, nodes.Keyword):
            node.value = filtered(node.value, "pipe_sized")
    return template


@jinja2.pass_context
def _tick(context: Context, value: Any) -> Any:
    context.parent[_CLOCK].tick()
    return value


def _sized(value: Any) -> Any:
    if isinstance(value, str | list | tuple) and len(value) > _LARGEST_SIZE:
        _too_large()
    return value


def _too_large() -> NoReturn:
    raise TemplateFailure(f"it was stopped for making a value of over {_LARGEST_SIZE:,} characters, or a huge number")


def _raise_exception(message: Any) -> NoReturn:
    raise TemplateFailure(str(message))


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own would escape HTML, and sort the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
