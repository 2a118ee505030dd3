"""Values as text that the program which reads it takes for what it is."""

from __future__ import annotations

import contextlib
import json
import math
from typing import Any


def strict_json(data: Any) -> str:
    """NaN and infinity, which JSON lacks, become null."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [finite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(data), indent=2, allow_nan=False)


def spreadsheet_cell(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with contextlib.suppress(ValueError):
        if math.isfinite(float(text)):
            return text
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) and len(text) > 1 else text
