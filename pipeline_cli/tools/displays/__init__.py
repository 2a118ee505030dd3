"""How a pipeline, a run and the progress of training look in a notebook, and as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

from pipeline_cli.core.safe_text import printable

# In characters, so that a row of plain text about fits a line.
_CELL_WIDTH = 56


def html(macro: str, **values: Any) -> str:
    """Renders one of the macros in displays.html.j2."""
    from pipeline_cli.learning.reports.templates import environment

    page = str(getattr(environment(__package__).get_template("displays.html.j2").module, macro)(**values))
    # A file's name may not be UTF-8, which a notebook could not save.
    return page.encode(errors="backslashreplace").decode()


def plain_text(title: str, rows: Sequence[Sequence[str]]) -> str:
    """A title, and below it rows in columns."""
    cells = [[textwrap.shorten(printable(cell), _CELL_WIDTH, placeholder=" ...") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in cells)
    return "\n".join([printable(title), *lines])
