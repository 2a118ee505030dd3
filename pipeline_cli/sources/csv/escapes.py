"""Rewrites CSV that puts a backslash before a quote, as Spark and MySQL do, as standard CSV, line for line."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.sources.csv import quotes

# Groups are atomic, since possessive quantifiers match wrongly before Python 3.11.5.
_QUOTED = rb'"(?>[^"\\]*(?:(?:\\[\s\S]|"")[^"\\]*)*)"'


@dataclass(frozen=True)
class Backslashes:
    """A backslash makes the quote, delimiter, newline or backslash after it part of the value. Others stay."""

    delimiter: bytes
    # False where a quote never opens a value.
    quoting: bool = True

    def end_of_records(self, data: bytes) -> int:
        """Where the last whole record ends."""
        mark = re.escape(self.delimiter)
        cell = self._cell()
        return quotes.end_of_matches(rb"(?>%s(?:%s%s)*\n)" % (cell, mark, cell), data, 0)

    def standard(self, data: bytes) -> bytes:
        """Whole records, with each value that holds an escape in quotes, and its own quotes doubled."""
        if b"\\" not in data and (self.quoting or b'"' not in data):
            return data
        mark = re.escape(self.delimiter)
        escape = re.compile(rb'\\([\\"\n%s])' % mark)
        escape_or_pair, quoted = re.compile(rb'%s|"(")' % escape.pattern), re.compile(_QUOTED)

        def rewritten(cell: re.Match[bytes]) -> bytes:
            text = cell[0]
            if b"\\" not in text and (self.quoting or b'"' not in text):
                return text
            if self.quoting and quoted.fullmatch(inside := text.strip(b" \t")):
                value = b"".join(filter(None, escape_or_pair.split(inside[1:-1])))
            else:
                value = b"".join(escape.split(text)).strip(b" \t".replace(self.delimiter, b""))
            return b'"%s"' % value.replace(b'"', b'""')

        return re.sub(rb"(?<![^%s\n])%s" % (mark, self._cell()), rewritten, data)

    def _cell(self) -> bytes:
        mark, pad = re.escape(self.delimiter), quotes.padding(self.delimiter)
        plain = rb"(?>[^\\%s\n]*(?:\\[\s\S][^\\%s\n]*)*)" % (mark, mark)
        return rb'(?>%s%s%s|(?!%s")%s)' % (pad, _QUOTED, plain, pad, plain) if self.quoting else plain


def refuse_escaped_quotes(data: bytes, delimiter: bytes, file: str, line: int) -> None:
    r"""Raises PipeError at the first record that is well formed only if \" is a quote inside a value.

    A path that ends in a backslash, as in "C:\data\", is well formed as it stands.
    """
    if b"\\" not in data or b'\\"' not in data:
        return
    mark, pad = re.escape(delimiter), quotes.padding(delimiter)

    def record(quoted: bytes, plain: bytes) -> bytes:
        cell = rb"(?>%s%s%s|%s)" % (pad, quoted, pad, plain)
        return rb"(?>%s(?:%s%s)*\n)" % (cell, mark, cell)

    standard = record(quotes.QUOTED, rb'[^"%s\n]*' % mark)
    escaped = re.compile(record(_QUOTED, rb'(?>[^"\\%s\n]*(?:\\[\s\S][^"\\%s\n]*)*)' % (mark, mark)))
    position = 0
    while (position := quotes.end_of_matches(standard, data, position)) < len(data):
        if (found := escaped.match(data, position)) and b'\\"' in found[0]:
            message = 'a quote in this record has a backslash before it (\\"), which is not how CSV writes one'
            hint = "Set `escape: backslash`. If the backslash is part of the text, set `escape: none`."
            line += data.count(b"\n", 0, position)
            raise refusal("escaped-quote", message, file, line, hint=hint, fix=quotes.BACKSLASH_ESCAPES)
        position = data.find(b"\n", position) + 1 or len(data)
