"""Writes a module that defines a function again, such as one from a notebook, with all that it takes from outside.

Unlike a pickle, a module can be read before it is trusted, and it works with any version of Python.
"""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import inspect
import keyword
import linecache
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from pipeline_cli.steps.computed.user_code import code_files, is_users_file

# More than this in a list, a dict or an array is data, which a run does not keep.
_MOST_ITEMS = 100_000
# The names of environment variables whose values are never written down.
_SECRET_NAME = re.compile("KEY|PASS|SECRET|TOKEN")
# A shorter value may equal a secret by chance.
_SHORTEST_SECRET = 8
# The instructions that tell what a function does, whichever way it was compiled.
_TELLING = {*dis.hasconst, *dis.hasname, *dis.hascompare, *dis.haslocal, dis.opmap["BINARY_OP"]}


class UnwritableError(Exception):
    """A function cannot be written as a module. The message says why, and follows the word "since"."""


def module_files(function: Any, module: str, name: str) -> dict[str, bytes]:
    """By relative name, a module in which `name` is the function, and the user's own modules that it imports."""
    writer = _ModuleWriter()
    try:
        is_name = name.isidentifier() and not keyword.iskeyword(name)
        writer.bind(name if is_name else f"_{name}", function)
        if not is_name:
            writer.lines.append(f"globals()[{name!r}] = _{name}")
        source = "\n\n".join(writer.lines) + "\n"
        compile(source, module, "exec")
    except (SyntaxError, RecursionError) as error:
        raise UnwritableError(f"it does not work outside its place: {error}") from None
    return writer.files | {f"{module}.py": source.encode()}


class _ModuleWriter:
    """Gathers statements, each after those that it needs."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.files: dict[str, bytes] = {}
        self.bound: dict[str, Any] = {}
        self._items = 0

    def bind(self, name: str, value: Any) -> None:
        if name in self.bound:
            if self.bound[name] is not value:
                raise UnwritableError(f"it uses two different values that are both named '{name}'")
            return
        self.bound[name] = value
        if isinstance(value, ModuleType):
            self._copy(value.__name__)
            self.lines.append(f"import {name}" if name == value.__name__ else f"import {value.__name__} as {name}")
        elif place := _importable(value):
            self._copy(place[0])
            self.lines.append(f"from {place[0]} import {place[1]}" + (f" as {name}" if name != place[1] else ""))
        elif isinstance(value, FunctionType):
            self._define(name, value)
        else:
            self.lines.append(f"{name} = {self.expression(value, repr(name))}")

    def expression(self, value: Any, holder: str) -> str:
        """Code that gives the value. `holder` is what messages call the variable that has it."""

        def code(inner: Any) -> str:
            return self.expression(inner, holder)

        self._items += value.size if isinstance(value, np.ndarray) else 1
        if self._items > _MOST_ITEMS:
            raise UnwritableError(f"{holder} brings it to more than {_MOST_ITEMS:,} values")
        kind = type(value)
        if kind is str and (variable := _secret_variable(value)):
            return f"{code(os)}.environ[{variable!r}]"
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, str, bytes, range):
            return repr(value)
        if kind is dict:
            return "{" + ", ".join(f"{code(key)}: {code(item)}" for key, item in value.items()) + "}"
        if kind in (list, tuple):
            return f"[{', '.join(map(code, value))}]" if kind is list else f"tuple({code(list(value))})"
        if kind in (set, frozenset):
            return f"{kind.__name__}([{', '.join(sorted(map(code, value)))}])"
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufSU":
            array = f"{code(np)}.array({code(value.ravel().tolist())}, '{value.dtype}').reshape({value.shape})"
            return array if kind is np.ndarray else f"{array}[()]"
        if kind is re.Pattern:
            return f"{code(re)}.compile({value.pattern!r}, {value.flags})"
        if isinstance(value, PurePath):
            return f"{code(kind)}({str(value)!r})"
        if kind is functools.partial:
            return f"{code(functools)}.partial({code(value.func)}, *{code(list(value.args))}, **{code(value.keywords)})"
        if isinstance(value, FunctionType | ModuleType) or _importable(value):
            name = next((name for name, known in self.bound.items() if known is value), None)
            self.bind(name := name or self._free_name(value), value)
            return name
        what = "a class that no module has" if isinstance(value, type) else f"of the type {kind.__name__}"
        raise UnwritableError(f"it uses {holder}, which is {what}")

    def _free_name(self, value: Any) -> str:
        # A wrapper has the name of what it wraps, which it may also call by that name.
        name = re.sub(r"\W", "_", value.__code__.co_name if isinstance(value, FunctionType) else value.__name__)
        while name in self.bound:
            name += "_"
        return name

    def _define(self, name: str, function: FunctionType) -> None:
        node, codes = _definition(function), list(_with_inner(function.__code__))
        instructions = [it for code in codes for it in dis.get_instructions(code)]
        used = [it.argval for it in instructions if it.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        outside = {key: function.__globals__[key] for key in used if key in function.__globals__}
        for key, value in {**outside, **inspect.getclosurevars(function).nonlocals}.items():
            self.bind(key, value)
            if isinstance(value, ModuleType):
                self._import_submodules(value, [attribute for code in codes for attribute in code.co_names])
        for imported in (it.argval for it in instructions if it.opname == "IMPORT_NAME"):
            self._copy(imported)

        def default(value: Any) -> ast.expr:
            return ast.parse(self.expression(value, f"a default of '{name}'"), mode="eval").body

        # Defaults were worked out when it was defined, and annotations may name what is no longer needed.
        arguments, by_keyword = node.args, function.__kwdefaults__ or {}
        arguments.defaults = list(map(default, function.__defaults__ or ()))
        arguments.kw_defaults = [
            default(by_keyword[it.arg]) if it.arg in by_keyword else None for it in arguments.kwonlyargs
        ]
        for argument in ast.walk(node):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        if isinstance(node, ast.FunctionDef):
            node.name, node.returns, node.decorator_list = name, None, []
        self.lines.append(ast.unparse(node) if isinstance(node, ast.FunctionDef) else f"{name} = {ast.unparse(node)}")

    def _import_submodules(self, module: ModuleType, attributes: list[str]) -> None:
        """Importing `scipy` alone may not give `scipy.ndimage`."""
        for name in dict.fromkeys(f"{module.__name__}.{attribute}" for attribute in attributes):
            if (inner := sys.modules.get(name)) and inner.__name__ == name:
                self._copy(name)
                self.lines.append(f"__import__({name!r})")
                self._import_submodules(inner, attributes)

    def _copy(self, module: str) -> None:
        """Keeps a module that is not installed, with those beside it that it imports."""
        file = getattr(sys.modules.get(module), "__file__", None)
        if module == "__main__":
            raise UnwritableError("it uses the module __main__")
        if file and is_users_file(file) and "-packages" not in file:
            root = Path(file).parents[module.count(".") + (Path(file).name == "__init__.py")]
            self.files |= {name: path.read_bytes() for name, path in code_files(module, str(root)).items()}


def _importable(value: Any) -> tuple[str, str] | None:
    """The module and the name under which another process finds a function or a class."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (callable(value) and isinstance(module, str) and isinstance(name, str)) or module == "__main__":
        return None
    found = sys.modules.get(module)
    file = Path(getattr(found, "__file__", None) or "")
    # A module that was loaded from a path may have a name that leads nowhere.
    if file.name and is_users_file(str(file)) and module.rpartition(".")[2] not in (file.stem, file.parent.name):
        return None
    return (module, name) if getattr(found, name, None) is value and getattr(found, "__spec__", None) else None


def _secret_variable(text: str) -> str | None:
    names = (name for name in os.environ if _SECRET_NAME.search(name) and os.environ[name] == text)
    return next(names, None) if len(text) >= _SHORTEST_SECRET else None


def _definition(function: FunctionType) -> ast.FunctionDef | ast.Lambda:
    """Of those on its first line, the one that compiles to the same, since its file may have been edited."""
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
    except SyntaxError:
        tree = ast.parse("")
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(it.lineno for it in (node, *getattr(node, "decorator_list", ())))
            if first == code.co_firstlineno and _operations(code) in map(_operations, _compiled(node, code)):
                return node
    raise UnwritableError(f"the source of '{code.co_name}' cannot be found, or has changed since it was run")


def _compiled(node: ast.FunctionDef | ast.Lambda, like: CodeType) -> list[CodeType]:
    """Inside a function that has the same variables for it to close over."""
    module: Any = ast.parse(f"def outer({', '.join(like.co_freevars)}): pass")
    if isinstance(node, ast.FunctionDef) and node.name not in like.co_freevars:
        module.body[0].body = [ast.Global([node.name]), node]
    else:
        module.body[0].body = [node if isinstance(node, ast.FunctionDef) else ast.Expr(node)]
    flags = like.co_flags & __future__.annotations.compiler_flag
    [outer] = _inner(compile(ast.fix_missing_locations(module), "", "exec", flags, dont_inherit=True))
    return list(_inner(outer))


def _operations(code: CodeType) -> list[object]:
    operands = (it.argval for it in dis.get_instructions(code) if it.opcode in _TELLING)
    return [_operations(it) if isinstance(it, CodeType) else it for it in operands]


def _inner(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in _inner(code):
        yield from _with_inner(inner)
