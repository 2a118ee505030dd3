"""Keeps the steps from opening any path or address that a stranger's record names.

The files that `decode` would open come as bytes instead, and a run whose steps would still open one is refused. What a
user's function does cannot be known beforehand, so Python's own ways to open something are also watched as it runs.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.kinds import PATH
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import parse
from pipeline_cli.learning.predicting.planning import FileField
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.computed.functions import call_with_numpy
from pipeline_cli.steps.computed.map import Map
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.expanding.flat_map import yielded_by
from pipeline_cli.steps.fields.columns import Rename

_DECODE_HINT = "Let a `decode` step read the file, and give your function what that has read."
# Python's audit events whose first argument names a file, a folder, an address or a host.
_OPENING_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "urllib.Request", "socket.getaddrinfo"})
_FUNCTION_CALLERS = frozenset({call_with_numpy.__code__, yielded_by.__code__})
# In bytes. No system takes a longer path.
_LONGEST_PATH = 2**15
# For each call that is being watched, the texts of its records. A function may run on any thread.
_watched: dict[int, list[str]] = {}


def refuse_if_reads_names(plan: Plan, contents: Sequence[FileField], file: str) -> None:
    """Raises PipeError if a step needs the name of a file of which the records have only the content."""
    names = {name for it in contents for name in (it.name, it.step.field)}
    for node in plan.nodes:
        read = names & (node.traits.reads or frozenset())
        if read and node.traits.kind == "map" and not isinstance(node.step, Decode | Rename):
            message = f"'{node.step.name}' reads the path in '{min(read)}', so the file's content cannot stand for it"
            raise refusal("needs-path", message, file, hint=_DECODE_HINT if node.step.user_function else None)
        # A format may put what it reads in the place of the path.
        names -= node.written().keys() if isinstance(node.step, Decode) else set()


def refuse_if_opens_paths(plan: Plan, run: TrainedRun) -> None:
    """Raises PipeError if a step would open what a record names."""
    for node in plan.nodes:
        if name := node.traits.opens or _opened_by_function(node, run.decoded_fields):
            message = f"'{node.step.name}' would open the path in '{name}', and no path is opened here"
            raise refusal("needs-path", message, run.spec.path, hint=None if node.traits.opens else _DECODE_HINT)


def _opened_by_function(node: Node, decoded: set[str]) -> str | None:
    if not node.traits.may_open_paths:
        return None
    reads, fields = node.traits.reads, node.before.schema.fields
    given = {name: it for name, it in fields.items() if reads is None or name in reads}
    # A function that is given every field gets a blank for the path of a file that is decoded only in training.
    if paths := [name for name, it in given.items() if it.kind == PATH and (reads is not None or name not in decoded)]:
        return paths[0]
    texts = [name for name, it in given.items() if it.is_text and name not in node.scope.targets]
    if not texts:
        return None
    # A picture that is made of text alone has surely come from a file, perhaps through a library that is not watched.
    if any(it.is_raster for it in node.written().values()) and not any(it.shape for it in given.values()):
        return texts[0]
    step = node.step
    return texts[0] if isinstance(step, Map) and not step.numpy and step.traced(node.before).may_open_files else None


@contextlib.contextmanager
def watching(table: Table) -> Iterator[None]:
    """Meanwhile, opening anything whose name holds one of the table's texts raises PermissionError."""
    _add_hook()
    texts = list(_texts_of(table))
    _watched[id(texts)] = texts
    try:
        yield
    finally:
        del _watched[id(texts)]


def _texts_of(table: Table) -> Iterator[str]:
    for name, column in table.columns.items():
        field = table.fields[name]
        if field.is_text and isinstance(column, Text):
            words = column.words() if field.is_static else (it for word in column.words() for it in parse(word).flat)
            yield from (os.fsdecode(word).strip().lower() for word in words if 0 < len(word) < _LONGEST_PATH)


@functools.cache
def _add_hook() -> None:
    """Once, and only for a run that has a function, since a hook can never be removed."""
    sys.addaudithook(_refuse_named)


def _refuse_named(event: str, arguments: tuple[Any, ...]) -> None:
    if not (_watched and event in _OPENING_EVENTS and isinstance(arguments[0], str | bytes | os.PathLike)):
        return
    name = os.fsdecode(arguments[0]).lower()
    # The program's other threads, and the modules that a function imports, open what they like.
    callers = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
    if _FUNCTION_CALLERS.isdisjoint(callers) or any("importlib" in code.co_filename for code in callers):
        return
    for text in (text for texts in list(_watched.values()) for text in texts):
        if text and text in name and re.search(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])", name):
            raise PermissionError("no path or address that a record names is opened here")
