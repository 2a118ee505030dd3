"""The page of the spec's text, with each error and warning at its line."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from pipeline_cli.compiler.spec.compose import read_spec
from pipeline_cli.core.diagnostics import Diagnostic, PipeError
from pipeline_cli.tools.view.hiding import hidden_in_spec
from pipeline_cli.tools.view.pages import Page, Visit

_COLOURED_CHARACTERS = 1000  # of a line; a longer one holds data, and would take long
_TOKEN = re.compile(r"(?P<comment>(?<!\S)#.*)|(?P<quoted>\"[^\"]*\"|'[^']*')|(?P<key>(?<![\w-])[\w-]+(?=:(?:\s|$)))")


@dataclass(frozen=True)
class Line:
    """A line of a spec, as pieces of text with the class that colours each."""

    number: int
    pieces: Sequence[tuple[str, str]]
    diagnostics: Sequence[Diagnostic]


def _draw(visit: Visit) -> Markup:
    diagnostics = visit.opened.diagnostics
    files = {path: list(_lines(path, diagnostics)) for path in visit.version.files}
    placed = {found for lines in files.values() for line in lines for found in line.diagnostics}
    return visit.render("spec.html.j2", files=files, others=[it for it in diagnostics if it not in placed])


def _lines(path: str, diagnostics: Sequence[Diagnostic]) -> Iterator[Line]:
    try:
        text = read_spec(path)
    except PipeError:
        return
    lines = text.rstrip("\n").split("\n")
    for number, line in enumerate(lines, 1):
        # A bracket that is never closed is noticed after the last line.
        own = [it for it in diagnostics if it.file == path and min(it.line or 0, len(lines)) == number]
        yield Line(number, _pieces(hidden_in_spec(line), own), own)


def _pieces(line: str, diagnostics: Sequence[Diagnostic]) -> list[tuple[str, str]]:
    spans = [(*found.span(), str(found.lastgroup)) for found in _TOKEN.finditer(line, endpos=_COLOURED_CHARACTERS)]
    spans += [(it.column - 1, it.column - 1 + it.width, f"at-{it.severity}") for it in diagnostics if it.column]
    edges = sorted({0, len(line), *(min(edge, len(line)) for span in spans for edge in span[:2])})
    return [
        (line[start:end], next((name for low, high, name in reversed(spans) if low <= start < high), ""))
        for start, end in itertools.pairwise(edges)
    ]


PAGE = Page("/spec", "Spec", _draw, needs_records=False)
