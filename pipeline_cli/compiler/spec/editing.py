"""Makes an edit in the text of a YAML file, and leaves its comments, layout and line ends as they are.

YAML has too many forms to foresee. So a few ways to change the text are tried, the least invasive first, and one is
taken only if the result reads back as the edited values.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from pipeline_cli.compiler.spec.loading import inline_yaml
from pipeline_cli.compiler.spec.tree import parse_yaml
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.core.edits import Edit

# The positions in the text at which something starts and ends.
_Span = tuple[int, int]


def edited(text: str, edit: Edit) -> str | None:
    """None if the edit cannot be made without changing something else, as where an alias shares the value."""
    mark, newline = "\ufeff" if text.startswith("\ufeff") else "", "\r\n" if "\r\n" in text else "\n"
    added_end = "" if text.endswith("\n") else newline
    text = text.removeprefix(mark) + added_end
    with contextlib.suppress(PipeError, yaml.YAMLError, LookupError):
        wanted = parse_yaml(text, "", "")[0].data()
        edit.apply(wanted)
        node: Any = yaml.compose(text, yaml.SafeLoader)
        values = wanted
        for key in edit.at[:-1]:
            node, values = _entries(node)[key][-1], values[key]
        for attempt in _Collection(text, node, newline).attempts(edit, values):
            keeps_comments = edit.action == "remove" or attempt.count("#") >= text.count("#")
            if keeps_comments and _reads_as(attempt, wanted):
                return mark + attempt.removesuffix(added_end)
    return None


def _reads_as(text: str, wanted: Any) -> bool:
    try:
        # As JSON, true is not 1, and NaN equals itself.
        return json.dumps(parse_yaml(text, "", "")[0].data(), sort_keys=True) == json.dumps(wanted, sort_keys=True)
    except PipeError:
        return False


def _entries(node: yaml.Node) -> dict[Any, tuple[yaml.Node, ...]]:
    """By key, the nodes of the key and of its value. By position, the node of a list's item."""
    if isinstance(node, yaml.MappingNode):
        return {key.value: (key, value) for key, value in node.value}
    return {number: (item,) for number, item in enumerate(node.value)} if isinstance(node, yaml.SequenceNode) else {}


class _Collection:
    """The mapping or list in which an edit is made, within the text of its file."""

    def __init__(self, text: str, node: Any, newline: str) -> None:
        self._text, self._node, self._newline = text, node, newline
        self._entries = _entries(node)
        self._spans = [(self._span(nodes[0])[0], self._span(nodes[-1])[1]) for nodes in self._entries.values()]

    def attempts(self, edit: Edit, values: Any) -> Iterator[str]:
        """The whole text, changed in each way that may be right. `values` is what the collection should then hold."""
        key, is_list = edit.at[-1], isinstance(values, list)
        if edit.action == "remove":
            yield from self._without(list(self._entries).index(key) if key in self._entries else -1)
        elif edit.action == "move" and is_list:
            order = list(range(len(values)))
            order.insert(edit.value, order.pop(int(key)))
            yield self._reordered([self._lines(span, with_comments=True) for span in self._spans], order)
            yield self._reordered(self._spans, order)
        elif edit.action == "move":
            yield self._with_value(self._entries[key][0], edit.value)
        elif edit.action == "set" and key in self._entries:
            yield self._with_value(self._entries[key][-1], edit.value)
        elif self._spans and is_list:
            yield self._with_entry(int(key), inline_yaml(edit.value), "- ")
        elif self._spans:
            yield self._with_entry(len(self._spans), f"{inline_yaml(key)}: {inline_yaml(edit.value)}", "")
        if self._node.flow_style or not values:
            yield self._with_value(self._node, values)

    def _span(self, node: yaml.Node) -> _Span:
        start, end = node.start_mark.index, node.end_mark.index
        if self._text[start] not in "[{" and (entries := _entries(node)):
            # Without brackets it ends where the next thing begins, which may be after some comments.
            end = self._span(list(entries.values())[-1][-1])[1]
        return start, start + len(self._text[start:end].rstrip())

    def _lines(self, span: _Span, *, with_comments: bool = False) -> _Span:
        """The whole lines of the span, and perhaps the lines of comment right above them."""
        start = self._text.rfind("\n", 0, span[0]) + 1
        while with_comments and start:
            above = self._text.rfind("\n", 0, start - 1) + 1
            if not self._text[above:start].lstrip().startswith("#"):
                break
            start = above
        return start, self._text.index("\n", span[1]) + 1

    def _replaced(self, span: _Span, new: str) -> str:
        return self._text[: span[0]] + new + self._text[span[1] :]

    def _with_value(self, node: yaml.Node, value: Any) -> str:
        (start, end), new = self._span(node), inline_yaml(value)
        if self._text[start] in "'\"" and re.fullmatch(r"[\w .-]+", new) and isinstance(value, str):
            new = self._text[start] + new + self._text[start]
        return self._replaced((start, end), new if start < end else f" {new}")

    def _with_entry(self, number: int, entry: str, dash: str) -> str:
        is_last = number >= len(self._spans)
        start, end = neighbour = self._spans[-1 if is_last else number]
        if self._node.flow_style:
            return self._replaced((end, end), f", {entry}") if is_last else self._replaced((start, start), f"{entry}, ")
        line_start = self._lines(neighbour)[0]
        indent = self._text.rfind("-", line_start, start) - line_start if dash else start - line_start
        place = self._lines(neighbour, with_comments=True)[1 if is_last else 0]
        return self._replaced((place, place), f"{' ' * indent}{dash}{entry}{self._newline}")

    def _without(self, number: int) -> Iterator[str]:
        start, end = self._spans[number]
        yield self._replaced(self._lines((start, end)), "")
        if number + 1 < len(self._spans):
            yield self._replaced((start, self._spans[number + 1][0]), "")
        elif number:
            yield self._replaced((self._spans[number - 1][1], end), "")

    def _reordered(self, spans: list[_Span], order: list[int]) -> str:
        text = self._text
        for (start, end), number in reversed(list(zip(spans, order, strict=True))):
            text = text[:start] + self._text[slice(*spans[number])] + text[end:]
        return text
