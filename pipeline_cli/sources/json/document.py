"""The `json` source, whose files may each hold one value."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from pipeline_cli.core.diagnostics import Diagnostic, refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.markers import AsWritten
from pipeline_cli.core.options import Name, Names, invalid, option
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.locations.failures import ignoring_bad_data
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.sources.json import layouts, parsing
from pipeline_cli.sources.json.base import JsonSource
from pipeline_cli.sources.json.layouts import Orient, Rows, UnclearLayout
from pipeline_cli.sources.json.records import JsonTabulator, Record, flat, is_wanted_record

_CHUNK_RECORDS = 2**15


class Json(JsonSource):
    """A JSON list of records, any layout of pandas' `to_json`, or JSON Lines. A nested key is named `outer.inner`.

    A list of objects, and pandas' layouts `split` and `table`, need no option. The layouts `columns` and `index` need
    `orient` if neither the types nor the row numbers tell them apart. A list of lists has the columns `column_1` and so
    on, unless `names` gives others. Values are typed as in [`jsonl`](#jsonl).
    """

    suffixes = (".json", ".jsonl", ".ndjson")
    claimed_suffixes = (".json",)

    type: Literal["json"]
    records: Annotated[Name | None, AsWritten()] = option(
        "The key that holds the records inside a wrapper, as in `result.items`.", None
    )
    orient: Orient | None = option(
        "The layout, as pandas names it, or `lines` for one record per object. By default, it is found.", None
    )
    names: Annotated[Names | None, AsWritten()] = option(
        "The columns of rows that are lists of values.", None, min_length=1
    )
    index: Annotated[Name | None, AsWritten()] = option(
        "A field for pandas' row labels. By default, they are left out.", None
    )

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        if self.names and len(set(self.names)) < len(self.names):
            raise invalid("'names' should be distinct", at=("names",))
        return self

    def _chunks(self, number: int, file: str, tabulator: JsonTabulator) -> Iterator[Chunk]:
        first = parsing.first_lines(file, self.encoding)
        if not parsing.is_one_value(first):
            if first and self.records and not tabulator.reading.expected:
                message = "`records` needs one JSON value in each file, but this is JSON Lines"
                raise refusal("bad-file", message, file, first[0][0], hint="Remove `records`.")
            yield from super()._chunks(number, file, tabulator)
            return
        try:
            rows = self._rows(parsing.whole_value(file, self.encoding), tabulator.reading.expected)
        except UnclearLayout as unclear:
            raise refusal("bad-file", unclear.message, file, hint=unclear.hint) from None
        tabulator.known_text.update(rows.text)
        if number == 0 and (note := rows.note or self._note_on_labels(rows)):
            yield Chunk.of_diagnostics(number, Diagnostic("json-layout", note, file, severity="note"))
        numbered = self._numbered(rows, file)
        while piece := dict(itertools.islice(numbered, _CHUNK_RECORDS)):
            chunk = tabulator.chunk(number, file, piece)
            # A file of one line has no other place to give.
            faults = [replace(fault, message=f"record {fault.line}: {fault.message}") for fault in chunk.diagnostics]
            yield replace(chunk, diagnostics=faults)

    def _rows(self, value: Any, expected: Mapping[str, Field]) -> Rows:
        if expected:
            return self._rows_to_predict(value, expected)
        if self.records is not None:
            value = layouts.inside(value, self.records)
        return self._laid_out(value, self.orient or layouts.find_orient(value, self.columns))

    def _rows_to_predict(self, value: Any, expected: Mapping[str, Field]) -> Rows:
        """New data need not be laid out as the run's was, and the fields that the run needs tell how it is."""
        if isinstance(value, dict) and layouts.evident_orient(value) != "table":
            if is_wanted_record(value, expected):
                return Rows([value])
            lists = layouts.wrapped_lists(value)
            fitting = [key for key, items in lists.items() if flat(items[0]).keys() & expected.keys()]
            if self.records is not None and {self.records, self.records.partition(".")[0]} & value.keys():
                value = layouts.inside(value, self.records)
            elif len(fitting) == 1:
                value = lists[fitting[0]]
        try:
            return self._laid_out(value, layouts.find_orient(value, expected))
        except UnclearLayout:
            if self.orient is None:
                raise
            return self._laid_out(value, self.orient)

    def _laid_out(self, value: Any, orient: Orient) -> Rows:
        if orient == "lines":
            return layouts.rows_of([value], "records", self.names)
        return layouts.rows_of(value, orient, self.names)

    def _note_on_labels(self, rows: Rows) -> str | None:
        words = (label for label in rows.labels if not str(label).isdecimal() or len(str(label)) > 9)
        if self.index is not None:
            return None
        label = next(words, None)
        if label is None:
            return None
        return f"the row labels, such as {quoted(label)}, are left out; `index: NAME` keeps them as a field"

    def _numbered(self, rows: Rows, file: str) -> Iterator[tuple[int, Record | Diagnostic]]:
        for place, record in enumerate(rows.records, 1):
            if isinstance(record, str):
                yield place, Diagnostic("bad-row", record, file, place)
            elif self.index is None or not rows.labels:
                yield place, flat(record)
            elif self.index in record:
                raise refusal("column-mismatch", f"`index` names '{self.index}', which is a column already", file)
            else:
                yield place, flat({self.index: rows.labels[place - 1], **record})


def records_keys(file: str) -> list[str]:
    """The values that `records` could have, the longest list first, if a file wraps its records in an object."""
    with ignoring_bad_data():
        if parsing.is_one_value(parsing.first_lines(file, "utf-8")):
            value = parsing.whole_value(file, "utf-8")
            return [] if layouts.evident_orient(value) else list(layouts.wrapped_lists(value))
    return []
