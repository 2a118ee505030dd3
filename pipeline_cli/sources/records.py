"""The simplest way to write a source: yield each record of a file as a dict."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError, refusal
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.locations.compression import open_text
from pipeline_cli.io.locations.failures import FILE_ERRORS
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.sources.json.base import JsonSource
from pipeline_cli.sources.json.records import JsonTabulator, Record, flat
from pipeline_cli.sources.reading.table_source import UNDECODED, undecodable
from pipeline_cli.steps.computed.user_code import describe_failure
from pipeline_cli.steps.kernels import RecordError

# How many records are held as Python objects before they are written to the store as columns.
_CHUNK_RECORDS = 2**12


class RecordSource(JsonSource):
    """A source that gives a `type`, its files' `suffixes`, and `read_records`.

    The files may be compressed or remote, and are read once into the store. Columns are typed from all their values,
    as those of JSON are, and the options `path`, `encoding` and `columns` come with it.
    """

    @abstractmethod
    def read_records(self, file: str) -> Iterable[tuple[int, Mapping[str, Any] | RecordError]]:
        """Yields each record with its line, or with its number where the file has no lines.

        A value may be text, bytes, a number, a boolean, None, a list or an array. For a bad record, yield a
        `RecordError` in its place. Raising one gives up the rest of the file.
        """

    def lines(self, file: str) -> Iterator[tuple[int, str]]:
        """The number and the text of each line, without its ending."""
        with open_text(file, self.encoding) as stream:
            for line, text in enumerate(stream, 1):
                if not text.isascii() and (found := UNDECODED.search(text)):
                    raise PipeError(undecodable(file, self.encoding, line, found.start() + 1))
                yield line, text.removesuffix("\n")

    def _chunks(self, number: int, file: str, tabulator: JsonTabulator) -> Iterator[Chunk]:
        records: dict[int, Record | Diagnostic] = {}

        def chunk() -> Chunk:
            # Text is meant as text here, even if it looks like numbers.
            tabulator.known_text.update(*(record for record in records.values() if isinstance(record, dict)))
            return tabulator.chunk(number, file, records)

        try:
            for line, record in self._checked_records(file):
                # A chunk has at most one record for each line.
                if line in records or len(records) == _CHUNK_RECORDS:
                    yield chunk()
                    records = {}
                records[line] = record
        except (PipeError, *FILE_ERRORS):
            yield chunk()
            raise
        yield chunk()

    def _checked_records(self, file: str) -> Iterator[tuple[int, Record | Diagnostic]]:
        line = None
        try:
            for item in self.read_records(file):
                match item:
                    case (int() | np.integer() as number, Mapping() | RecordError() as record):
                        line = int(number)
                    case _:
                        message = f"the source '{self.type}' should yield (line, record), but gave {quoted(item)}"
                        raise SpecError("invalid-value", message, at=("type",))
                if isinstance(record, RecordError):
                    yield line, Diagnostic(record.code or "bad-row", record.message, file, line, hint=record.hint)
                else:
                    yield line, flat({name: _as_json(value) for name, value in record.items()})
        except (PipeError, SpecError, *FILE_ERRORS):
            raise
        except RecordError as error:
            raise refusal(error.code or "bad-file", error.message, file, hint=error.hint) from None
        except Exception as error:
            place = f" after line {line}" if line else ""
            message = f"the source '{self.type}' failed{place}: {describe_failure(error)}"
            raise refusal("unreadable-file", message, file) from None


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(map(_as_json, value)) if isinstance(value, list | tuple) else value
