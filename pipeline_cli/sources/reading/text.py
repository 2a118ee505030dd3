"""The base class of the sources that read text files, and their error for a wrong encoding."""

from __future__ import annotations

import re

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.options import Encoding, option
from pipeline_cli.sources.reading.table_source import TableSource

UNDECODED = re.compile("[\udc80-\udcff]")


class TextSource(TableSource):
    """A source of tables in text files, which have an `encoding`."""

    encoding: Encoding = option("The text encoding.", "utf-8")


def undecodable(file: str, encoding: str, line: int, column: int | None = None) -> Diagnostic:
    hint = "Set the source's `encoding`: Windows programs often save cp1252 or utf-16."
    return Diagnostic("bad-encoding", f"these bytes are not text in the encoding {encoding}", file, line, column, hint)
