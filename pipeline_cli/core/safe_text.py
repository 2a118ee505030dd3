"""Values as text that the program which reads it takes for what it is."""

from __future__ import annotations

import contextlib
import json
import math
import re
from typing import Any

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# GitHub Actions obeys a line that starts with `::`. It and Azure Pipelines also obey `##[` or `##vso[` anywhere.
_CI_COMMAND = re.compile(r"^([^\S\n]*):(?=:)|#(?=#(?:vso)?\[)", re.MULTILINE)


def printable(text: str) -> str:
    """With an escape, such as \\x1b, for each character that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], text)


def without_ci_commands(lines: str) -> str:
    """With an escape for the first character of whatever a CI service would take for a command."""
    return _CI_COMMAND.sub(lambda found: f"{found[1] or ''}\\x{ord(found[0][-1]):02x}", lines)


def strict_json(data: Any) -> str:
    """NaN and infinity, which JSON lacks, become null."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [finite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    # A line of it never starts with a colon, and this escape reads back as the same text.
    return _CI_COMMAND.sub(r"\\u0023", json.dumps(finite(data), indent=2, allow_nan=False))


def spreadsheet_cell(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with contextlib.suppress(ValueError):
        if math.isfinite(float(text)):
            return text
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) and len(text) > 1 else text
