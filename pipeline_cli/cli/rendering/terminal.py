"""Text, tables and progress bars. Whatever comes from a user's data is shown, and never interpreted."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO, cast

from pipeline_cli.core.safe_text import printable, strict_json, without_ci_commands
from pipeline_cli.tools.displays.terminal import bar_on

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

_NUMERIC = re.compile(r"(at most )?[-+]?[\d,.]+(e[-+]?\d+)?( ?(%|[kMGT]?B))?|nan|endless|")
# Standard output itself, while `sys.stdout` leads to standard error.
_json_streams: list[TextIO] = []


class _LogStream:
    """A stream that is no terminal, and so may be the log of a CI job. Rich writes whole lines to it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.encoding = stream, stream.encoding

    def write(self, text: str) -> int:
        return self._stream.write(without_ci_commands(text))

    def flush(self) -> None:
        self._stream.flush()

    def isatty(self) -> bool:
        return False


def console(*, error: bool = False) -> Console:
    """A terminal has one console, so that lines are printed above a progress bar and not into it."""
    stream = sys.stderr if error else sys.stdout
    if stream.isatty():
        return _terminal(error)
    unshared = _terminal.__wrapped__(error)
    unshared.file = cast(TextIO, _LogStream(stream))
    return unshared


@functools.cache
def _terminal(error: bool) -> Console:
    from rich.console import Console

    return Console(stderr=error, markup=False, highlight=False, emoji=False)


def say(text: str = "", style: str | None = None, *, error: bool = False) -> None:
    say_parts([(text, style)], error=error)


def say_parts(parts: Iterable[tuple[str, str | None]], *, error: bool = False) -> None:
    """One line, which is never wrapped, so that paths can be copied and searched for."""
    stream = sys.stderr if error else sys.stdout
    if not stream.isatty():
        print(without_ci_commands("".join(printable(text) for text, _ in parts)), file=stream)
        return
    from rich.text import Text

    console(error=error).print(
        Text.assemble(*((printable(text), style or "") for text, style in parts)), soft_wrap=True
    )


@contextlib.contextmanager
def only_json_on_stdout() -> Iterator[None]:
    """Whatever else is printed within, as by a user's function, goes to standard error."""
    _json_streams.append(sys.stdout)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        _json_streams.pop()


def print_json(data: Any) -> None:
    print(strict_json(data), file=_json_streams[-1] if _json_streams else sys.stdout, flush=bool(_json_streams))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, wraps: bool = True) -> None:
    """Columns of numbers are aligned to the right."""
    from rich import box
    from rich.cells import cell_len
    from rich.table import Table
    from rich.text import Text

    cells = [[printable(cell) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, title in enumerate(header):
        is_numeric = all(_NUMERIC.fullmatch(row[number]) for row in cells)
        table.add_column(Text(printable(title)), justify="right" if is_numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    width = console().measure(table, options=console().options.update_width(sys.maxsize)).maximum
    if not wraps:
        table.width = width
    elif width > console().width:
        # Titles give way first, between their words. Rich would narrow the widest columns, and break any word.
        for number, column in enumerate(table.columns):
            column.max_width = max(
                map(cell_len, [" ", *printable(header[number]).split(), *(it[number] for it in cells)])
            )
    console().print(table, crop=wraps)


def progress_bar() -> Progress:
    return bar_on(console(error=True))


@contextlib.contextmanager
def showing_progress(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Gives a function to call with the amount done and, if it is known by then, the total."""
    with progress_bar() as bar:
        task = bar.add_task(description, total=total)
        yield lambda done, whole=total: bar.update(task, completed=done, total=whole)


@contextlib.contextmanager
def waiting(description: str) -> Iterator[None]:
    with console(error=True).status(description) if sys.stderr.isatty() else contextlib.nullcontext():
        yield
