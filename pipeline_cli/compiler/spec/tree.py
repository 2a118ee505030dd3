"""Parses YAML 1.2 into a tree of values, each with its file, line and column."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, Severity
from pipeline_cli.core.edits import KeyPath

_INTEGER = re.compile(r"[-+]?[0-9]{1,100}|0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TOO_DEEP = f"the spec nests deeper than {limits.SPEC_DEPTH} levels"
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}


@dataclass(frozen=True)
class Origin:
    """A text that values came from, and the folder that their paths start in. A dict has no lines."""

    name: str
    folder: str
    lines: list[str]


@dataclass(frozen=True)
class Place:
    """Where a key or a value is written."""

    origin: Origin
    line: int = 1
    column: int = 1
    width: int = 1

    def diagnostic(self, code: str, message: str, hint: str | None = None, severity: Severity = "error") -> Diagnostic:
        lines = self.origin.lines
        if not lines:
            return Diagnostic(code, message, self.origin.name, hint=hint, severity=severity)
        excerpt = lines[self.line - 1] if self.line <= len(lines) else None
        return Diagnostic(code, message, self.origin.name, self.line, self.column, hint, severity, excerpt, self.width)


@dataclass(frozen=True)
class Item:
    """A value of a spec with its place. `value` is a scalar, a list of items, or a dict of them."""

    value: Any
    place: Place
    key_place: Place | None = None
    # An unquoted scalar as it was written. Its type follows from this.
    text: str | None = None

    def data(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.data() for key, item in self.value.items()}
        return [item.data() for item in self.value] if isinstance(self.value, list) else self.value

    def find(self, path: KeyPath, *, key: bool = False) -> Place:
        """The place nearest to the path. Keys that a short form leaves out are passed over."""
        item = self
        for part in path:
            keys = range(len(item.value)) if isinstance(item.value, list) else item.value
            if isinstance(item.value, dict | list) and part in keys:
                item = item.value[part]  # type: ignore[index]
        if item.key_place and (key or isinstance(item.value, dict) or not item.place.width):
            return item.key_place
        return item.place


def resolve_scalar(text: str) -> Any:
    """The value of an unquoted scalar. PyYAML's own rules are those of YAML 1.1, where `no` is false."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text, 0 if text[:2] in ("0o", "0x") else 10)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return float(text) if _FLOAT.fullmatch(text) else text


def parse_yaml(text: str, name: str, folder: str) -> tuple[Item, list[Diagnostic]]:
    """The tree, and any faults that do not stop it from being read."""
    origin = Origin(name, folder, text.split("\n"))
    builder = _Builder(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), origin)
    try:
        return builder.document(), builder.faults
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = Place(origin, mark.line + 1, mark.column + 1) if mark else Place(origin)
        if error.context_mark and (place.line >= len(origin.lines) or "simple key" in str(error.context)):
            place = Place(origin, error.context_mark.line + 1, error.context_mark.column + 1)
        if "depth" in str(error.problem):
            raise PipeError(place.diagnostic("limit-exceeded", _TOO_DEEP)) from None
        message = f"this is not valid YAML: {error.problem}" + (f" {error.context}" if error.context else "")
        raise PipeError(place.diagnostic("invalid-yaml", message, _syntax_hint(place))) from None
    except yaml.reader.ReaderError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        before = text[: found.start() if found else 0].split("\n")
        place = Place(origin, len(before), len(before[-1]) + 1)
        raise PipeError(place.diagnostic("invalid-yaml", "this is a control character", "Save it as UTF-8.")) from None


def _syntax_hint(place: Place) -> str | None:
    line = place.origin.lines[min(place.line, len(place.origin.lines)) - 1]
    if "\t" in line:
        return "Indent with spaces; YAML does not allow tabs."
    if re.search(r'"[^"]*\\', line):
        return "Use single quotes around text with backslashes."
    if "${" in line or re.search(r"[:\[,] *\*", line):
        return "Put quotes around a value that starts with * or, inside brackets, holds ${...}."
    return "Check the indentation, and put quotes around a value that holds ': ', '#' or brackets."


class _Builder:
    def __init__(self, events: Iterator[Any], origin: Origin) -> None:
        self.faults: list[Diagnostic] = []
        self._events, self._origin = events, origin
        # Each anchor's item, how many values it holds and how deep they nest, which every alias adds again.
        self._anchors: dict[str, tuple[Item, int, int]] = {}
        self._values = self._deepest = 0

    def document(self) -> Item:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                item = self._item(next(self._events), 0)
                if item.value is not None:
                    documents.append(item)
        if len(documents) > 1:
            message = "a spec is one YAML document, and this starts another"
            raise self._refusal("invalid-yaml", message, documents[1].place)
        return documents[0] if documents else Item(None, Place(self._origin))

    def _place(self, event: Any) -> Place:
        start, end = event.start_mark, event.end_mark
        width = end.column - start.column if end.line == start.line else 1
        return Place(self._origin, start.line + 1, start.column + 1, width)

    def _refusal(self, code: str, message: str, place: Place) -> PipeError:
        return PipeError(place.diagnostic(code, message))

    def _count_against_limits(self, values: int, depth: int, place: Place) -> None:
        self._values, self._deepest = self._values + values, max(self._deepest, depth)
        if depth > limits.SPEC_DEPTH:
            raise self._refusal("limit-exceeded", _TOO_DEEP, place)
        if self._values > limits.SPEC_VALUES:
            message = f"with its aliases expanded, the spec has over {limits.SPEC_VALUES:,} values"
            raise self._refusal("limit-exceeded", message, place)

    def _item(self, event: Any, depth: int) -> Item:
        place = self._place(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(
                    "invalid-yaml", f"no anchor is named '{event.anchor}'; quote text that starts with *", place
                )
            item, values, height = self._anchors[event.anchor]
            self._count_against_limits(values, depth + height, place)
            return item
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise self._refusal("invalid-yaml", f"a spec takes no tags, such as {event.tag}", place)
        before, deepest, self._deepest = self._values, self._deepest, depth
        self._count_against_limits(1, depth, place)
        if isinstance(event, yaml.ScalarEvent):
            is_plain = not event.style and event.tag is None
            item = Item(resolve_scalar(event.value), place, text=event.value) if is_plain else Item(event.value, place)
        elif isinstance(event, yaml.SequenceStartEvent):
            item = Item([self._item(inner, depth + 1) for inner in self._until_end()], replace(place, width=1))
        else:
            item = Item(self._mapping(depth), replace(place, width=1))
        if event.anchor:
            self._anchors[event.anchor] = item, self._values - before, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return item

    def _until_end(self) -> Iterator[Any]:
        return itertools.takewhile(lambda event: not isinstance(event, yaml.CollectionEndEvent), self._events)

    def _mapping(self, depth: int) -> dict[str, Item]:
        merged: dict[str, Item] = {}
        own: dict[str, Item] = {}
        for event in self._until_end():
            place = self._place(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise self._refusal("invalid-yaml", "a key should be a name", place)
            key, item = event.value, self._item(next(self._events), depth + 1)
            parts = item.value if isinstance(item.value, list) else [item]
            if key == "<<" and all(isinstance(part.value, dict) for part in parts):
                merged = {name: value for part in reversed(parts) for name, value in part.value.items()} | merged
            elif key in own:
                first = (own[key].key_place or place).line
                self.faults.append(place.diagnostic("duplicate-key", f"'{key}' is already set on line {first}"))
            else:
                own[key] = replace(item, key_place=place)
        return merged | own
