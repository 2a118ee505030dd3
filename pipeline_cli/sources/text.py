"""What the sources that read text share."""

from __future__ import annotations

import codecs
import re
from typing import Annotated

from pydantic import AfterValidator

from pipeline_cli.diagnostics import Diagnostic
from pipeline_cli.options import invalid, option
from pipeline_cli.sources.table_files import TableSource

UNDECODED = re.compile("[\udc80-\udcff]")


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise invalid(f"'{name}' is not a text encoding", "Common ones are utf-8, cp1252 and utf-16.") from None
    return codecs.lookup(name).name


class TextSource(TableSource):
    encoding: Annotated[str, AfterValidator(_known_encoding)] = option("The text encoding.", "utf-8")


def undecodable(file: str, encoding: str, line: int, column: int | None = None) -> Diagnostic:
    hint = "Set the source's `encoding`: Windows programs often save cp1252 or utf-16."
    return Diagnostic("bad-encoding", f"these bytes are not text in the encoding {encoding}", file, line, column, hint)
