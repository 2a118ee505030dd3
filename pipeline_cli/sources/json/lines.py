"""The `jsonl` source, which reads one JSON object from each line."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from pipeline_cli.core.diagnostics import Diagnostic, refusal
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.sources.json import layouts, parsing
from pipeline_cli.sources.json.base import JsonSource
from pipeline_cli.sources.json.records import JsonTabulator, is_wanted_record

_USE_JSON = "Read it with `type: json`."


class Jsonl(JsonSource):
    """One JSON object per line, with one field per key. A nested key is named `outer.inner`.

    A list of objects stays JSON text. Numbers are typed as in [`csv`](#csv). A quoted number stays text, with the
    warning `mixed-column`, unless `columns` declares it as a number, and then it may also be an [amount](#amounts). If
    records have thousands of rare keys, as when ids are keys, those are left out with the warning `rare-keys`, and
    `columns` keeps the ones that it names.
    """

    suffixes = (".jsonl", ".ndjson", ".json")
    claimed_suffixes = (".jsonl", ".ndjson")

    type: Literal["jsonl"]

    def _chunks(self, number: int, file: str, tabulator: JsonTabulator) -> Iterator[Chunk]:
        first = parsing.first_lines(file, self.encoding)
        if parsing.is_one_value(first) and not parsing.is_too_long(first[0][1]):
            line, text = first[0]
            value = parsing.parse(text, file, self.encoding, line, "bad-row")
            is_array = text.lstrip().startswith("[")
            if isinstance(value, list) or (len(first) > 1 and (is_array or text.rstrip().endswith(("{", "[")))):
                what = "a JSON array" if is_array else "one object on several lines"
                raise refusal("bad-file", f"this is {what}, not JSON Lines", file, line, hint=_USE_JSON)
            if isinstance(value, dict) and not is_wanted_record(value, tabulator.reading.expected):
                if orient := layouts.evident_orient(value):
                    message = f"this is a table in pandas' layout '{orient}', not JSON Lines"
                    raise refusal("bad-file", message, file, line, hint=_USE_JSON)
                if layouts.may_be_several(value):
                    message = "the file's only line is read as one record, but may hold several"
                    hint = "If so, read it with `type: json`."
                    yield Chunk.of_diagnostics(
                        number, Diagnostic("one-record", message, file, line, None, hint, "warning")
                    )
        yield from super()._chunks(number, file, tabulator)
