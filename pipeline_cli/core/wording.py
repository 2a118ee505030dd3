"""Lists, counts, sizes and hints as messages word them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence

from pipeline_cli.core.installation import requirement_for


def error_text(error: BaseException) -> str:
    """For an OSError, without its number and its file's name."""
    return getattr(error, "strerror", None) or str(error)


def install_command(extra: str) -> str:
    return f"`pip install '{requirement_for(extra)}'`"


def install_hint(extra: str) -> str:
    return f"Run {install_command(extra)}."


def listing(items: Sequence[object], most: int = 12) -> str:
    text = ", ".join(map(str, items[:most]))
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"


def alternatives(wrong: object, valid: Iterable[object], title: str) -> str:
    """A hint that lists the valid names and picks the nearest."""
    names = [str(name) for name in valid]
    by_case = {name.lower(): name for name in names[:10_000]}
    nearest = difflib.get_close_matches(str(wrong).lower(), by_case, n=1)
    hint = f"{title}: {listing(names, 24) or 'none'}."
    return f"{hint} Did you mean '{by_case[nearest[0]]}'?" if nearest else hint


def counted(count: int, noun: str) -> str:
    plural = noun + "es" if noun.endswith(("s", "tch")) else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" or size >= 100 else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
