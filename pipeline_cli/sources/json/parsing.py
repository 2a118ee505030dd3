"""Parses a JSON file's text into Python values, in bounded memory."""

from __future__ import annotations

import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, refusal
from pipeline_cli.io.locations.access import size_of
from pipeline_cli.io.locations.compression import open_text
from pipeline_cli.sources.reading.table_source import UNDECODED, undecodable

# A pair of surrogates, one that stands alone, or any other escape.
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(?P<half>\\u[dD][89a-fA-F])|\\.")


def blocks_of(file: str, encoding: str, size: int, first_size: int = 1) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each with the number of its first. A line that is over the limit may be cut just past it."""
    number, most = 1, limits.JSON_LINE_CHARACTERS + 1
    with open_text(file, encoding) as text:
        while block := text.read(min(size, most, first_size if number == 1 else size)):
            unfinished = len(block) - block.rfind("\n") - 1
            if unfinished:
                block += text.readline(max(most - unfinished, 0))
            yield number, block
            number += block.count("\n", 0, -1) + 1
            # Passes over the rest of a line that was cut.
            while block and not block.endswith("\n"):
                block = text.readline(most)


def lines_in(first: int, block: str) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    lines = enumerate(io.StringIO(block, newline="\n"), first)
    return ((number, line) for number, line in lines if is_too_long(line) or not line.isspace())


def is_too_long(line: str) -> bool:
    return len(line) > limits.JSON_LINE_CHARACTERS


def first_lines(file: str, encoding: str) -> list[tuple[int, str]]:
    """Enough lines to tell JSON Lines from one value that is spread over a file."""
    found = []
    lines = (line for block in blocks_of(file, encoding, 1) for line in lines_in(*block))
    for number, line in itertools.islice(lines, 3):
        found.append((number, line))
        if is_too_long(line):
            break
    return found


def is_one_value(first: list[tuple[int, str]]) -> bool:
    """Whether a file that starts with these lines is not JSON Lines of several records."""
    lines = [line.strip() for _, line in first]
    if len(lines) < 2:
        return bool(lines)
    if _is_whole(lines[0]):
        return False
    if not lines[0].startswith(("[", "{")):
        # A comment or a title stands first, so what follows it tells.
        return lines[1] == "{" or lines[1].startswith("[")
    # JSON Lines whose first line is cut short goes on with whole objects.
    return lines[0].startswith("[") or not all(line.startswith("{") and _is_whole(line) for line in lines[1:])


def _is_whole(line: str) -> bool:
    try:
        json.loads(line)
    except (RecursionError, ValueError):
        return False
    return True


def whole_value(file: str, encoding: str) -> Any:
    text, size = "", size_of(file)
    if size <= limits.JSON_FILE_BYTES:
        with open_text(file, encoding) as stream:
            # The size of a compressed file says little.
            text = stream.read(limits.JSON_FILE_BYTES + 1)
    if max(size, len(text)) > limits.JSON_FILE_BYTES:
        message = f"the file is over the limit of {limits.JSON_FILE_BYTES // 2**20} MiB for one JSON value"
        raise refusal("limit-exceeded", message, file, 1, hint="JSON Lines and Parquet files may be of any size.")
    value = parse(text, file, encoding, 1, "bad-file")
    if isinstance(value, Diagnostic):
        raise PipeError(value)
    return value


def parse(text: str, file: str, encoding: str, first_line: int, code: str, hint: str | None = None) -> Any:
    """The value, or a diagnostic with the place of what is wrong."""
    if "\0" in text or (not text.isascii() and UNDECODED.search(text)):
        bad = UNDECODED.search(text)
        return undecodable(file, encoding, *_place(text, bad.start() if bad else text.index("\0"), first_line))
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        line, column = _place(text, min(error.pos, len(text.rstrip())), first_line)
        return Diagnostic(code, f"this is not JSON: {error.msg.removesuffix(' at')}", file, line, column, hint)
    except (RecursionError, ValueError):
        return Diagnostic("limit-exceeded", "the JSON nests too deeply, or has too long a number", file, first_line)
    if "\\ud" in text or "\\uD" in text:
        for escape in _ESCAPE.finditer(text):
            if escape["half"]:
                line, column = _place(text, escape.start(), first_line)
                return Diagnostic("bad-value", "a \\u escape here is half of a character", file, line, column)
    return value


def _place(text: str, position: int, first_line: int) -> tuple[int, int]:
    return first_line + text.count("\n", 0, position), position - text.rfind("\n", 0, position)
