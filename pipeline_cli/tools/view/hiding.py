"""Keeps passwords and the values of variables off the pages."""

from __future__ import annotations

import html
import re

from markupsafe import Markup, escape

from pipeline_cli.core.redaction import redacted
from pipeline_cli.learning.reports.embedding import without_secrets

# What a reader sees of escaped HTML: the text between tags, and the attributes that describe an element.
_SEEN = re.compile(r'(>)([^<>]+)|( (?:title|alt|aria-label)=")([^"]+)')
_SECRET_OPTION = re.compile(
    r"""((?:passw(?:or)?d|secret|(?:api|access|secret|private)_?key|(?<![a-z]_)token|(?:api|access|auth|hf)_token)"""
    r"""['"]?\s*[:=]\s*)(?!['"]?\$\{\w+\})("[^"]*"|'[^']*'|[^\s,}]+)""",
    re.IGNORECASE,
)


def hidden_in_spec(text: str) -> str:
    """Some of a spec, with stars for a password in an address or among a function's `args`. Its length stays."""
    return _SECRET_OPTION.sub(lambda found: found[1] + "*" * len(found[2]), redacted(text))


def hidden_in_page(page: str) -> Markup:
    """A whole page goes through this, since a value may turn up anywhere: in a path, a message or a record."""

    def hidden(found: re.Match[str]) -> str:
        mark, text = (found[1], found[2]) if found[1] else (found[3], found[4])
        plain = html.unescape(text)
        shown = without_secrets(plain)
        return found[0] if shown == plain else mark + str(escape(shown))

    return Markup(_SEEN.sub(hidden, page))
