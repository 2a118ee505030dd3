"""The format `text`: a file of text in one encoding, as UTF-8 without a byte order mark."""

from __future__ import annotations

import functools

from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Encoding, option
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.formats.base import Codec, FileFormat


class TextFormat(FileFormat):
    """Reads a whole file as one string."""

    name = "text"
    dtypes = ("string",)
    noun = ".txt file"
    folder_source = "text_folder"
    is_fully_audited = True

    encoding: Encoding | None = option("For text, its encoding. By default UTF-8.", None)

    @classmethod
    def holds(cls, file: str) -> bool:
        """This is not among its `suffixes`, since a .txt file may as well be a table, or the notes on other files."""
        return file.lower().endswith(".txt")

    def result(self, scope: Scope) -> Field:
        return Field("string")

    def codec(self, scope: Scope) -> Codec:
        return functools.partial(_decode, encoding=self.encoding or "utf-8")


def _decode(content: bytes, encoding: str) -> bytes:
    try:
        return content.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not text in the encoding {encoding}; "
            "set the `encoding` of `decode`, since Windows programs often save cp1252 or utf-16"
        ) from None


FORMATS = (TextFormat,)
