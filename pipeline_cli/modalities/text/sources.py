"""The sources of plain text: `text` for a corpus, and `text_folder` for documents in class folders."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.options import option
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.text.formats import TextFormat
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.class_folders import ClassFolders
from pipeline_cli.sources.reading.table_source import TextSource


class PlainText(TextSource):
    """Plain text, with a record for each line, paragraph or file. Gives `text`. Blank ones are no records.

    A folder stands for its `.txt` and `.text` files, and a file or a glob may have any suffix. A line comes without its
    ending, and a paragraph is the lines between two blank ones, joined by newlines. A line of only white space is
    blank. All other spaces are kept.

    A BOM is allowed, and any line ending is read as a newline. A record with bytes in another encoding is a bad record,
    named by its line and column. A file may have any size, but a record over 128 MiB ends the reading of its file.
    """

    suffixes = (".txt", ".text")

    type: Literal["text"]
    unit: Literal["line", "paragraph", "file"] = option("What one record is. A blank line ends a paragraph.", "line")

    def known_fields(self) -> Schema:
        return Schema({"text": Field("string")})

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        from pipeline_cli.modalities.text.corpus_files import text_chunks

        return self.assemble(files, context, lambda at, _: text_chunks(at, files[at], self.encoding, self.unit))


class TextFolder(ClassFolders):
    """A folder with one folder of `.txt` files per class, which `decode: text` reads. Gives `path` and `label`."""

    type: Literal["text_folder"]

    file_format = TextFormat


SOURCES = (PlainText, TextFolder)
