"""Users' text in Markdown, where it must stay text."""

from __future__ import annotations

import html
import re

from pipeline_cli.core.safe_text import printable

# What GitHub would link or draw even when it is escaped: mentions, issues, addresses and emoji.
_LINKED = re.compile(r"@(?=\w)|(?<!&)#(?=\d)|:(?=//|[\w+-]+:)|(?i:www)(?=\.)")
_NO_WIDTH = "&#8203;"


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|~$]|^[-+#=]|(?<=\d)[.)](?= )", r"\\\g<0>", printable(text).strip())
    return _LINKED.sub(rf"\g<0>{_NO_WIDTH}", html.escape(escaped, quote=False))
