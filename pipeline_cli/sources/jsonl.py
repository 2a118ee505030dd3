from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from pipeline_cli import limits
from pipeline_cli.diagnostics import Diagnostic, PipeError, quoted, refusal
from pipeline_cli.sources.base import Reading
from pipeline_cli.sources.paths import open_text
from pipeline_cli.sources.text import UNDECODED, TextSource, undecodable
from pipeline_cli.tables.assembly import Chunk
from pipeline_cli.tables.cells import Kind
from pipeline_cli.tables.table import Table
from pipeline_cli.tables.values import UnfitValue, cells_of

_CHUNK_CHARACTERS, _MOST_UNFIT_PER_CHUNK = 2**22, 50


class Jsonl(TextSource):
    """One JSON object per line, with one field per key. A nested key is named `outer.inner`."""

    suffixes = (".jsonl", ".ndjson", ".json")

    type: Literal["jsonl"]

    def _read_files(self, files: list[str], reading: Reading) -> tuple[Table, Sequence[int]]:
        def read_file(number: int, kinds: Mapping[str, Kind]) -> Iterator[Chunk]:
            line = 1
            with open_text(files[number], self.encoding) as text:
                while piece := text.readlines(_CHUNK_CHARACTERS):
                    if line == 1 and piece[0].strip() == "[":
                        hint = "Write one object per line, with no brackets around them and no commas between."
                        raise refusal("bad-file", "this is a JSON array, not JSON Lines", files[number], 1, hint=hint)
                    as_text = {name for name, kind in kinds.items() if kind.field.is_text}
                    as_text |= {name for name, about in reading.expected.items() if about.is_text}
                    yield self._chunk(number, files[number], dict(enumerate(piece, line)), as_text)
                    line += len(piece)

        return self._assemble(files, reading, read_file)

    def _chunk(self, number: int, file: str, lines: dict[int, str], as_text: set[str]) -> Chunk:
        parsed = {line: self._record(text, file, line) for line, text in lines.items() if text.strip()}
        faults = [record for record in parsed.values() if isinstance(record, Diagnostic)]
        records = {line: record for line, record in parsed.items() if isinstance(record, dict)}
        for _ in range(_MOST_UNFIT_PER_CHUNK):
            numbers, columns, remarks = list(records), {}, []
            try:
                for name in dict.fromkeys(itertools.chain.from_iterable(records.values())):
                    values = [record.get(name) for record in records.values()]
                    columns[name] = cells_of(values, as_text=name in as_text)
                    remarks += _stray_text(name, values, file, numbers)
            except UnfitValue as unfit:
                faults.append(Diagnostic("bad-value", f"'{name}' {unfit}", file, numbers[unfit.row]))
                del records[numbers[unfit.row]]
            else:
                return Chunk(number, np.array(numbers, np.int64), columns, [*faults, *remarks])
        raise PipeError(faults[-_MOST_UNFIT_PER_CHUNK])

    def _record(self, text: str, file: str, line: int) -> dict[str, Any] | Diagnostic:
        if "\0" in text or (not text.isascii() and UNDECODED.search(text)):
            return undecodable(file, self.encoding, line)
        if len(text) > limits.CSV_FIELD_BYTES:
            return Diagnostic("limit-exceeded", f"the line is over {limits.CSV_FIELD_BYTES:,} characters", file, line)
        try:
            record = json.loads(text)
            if "\\ud" in text.lower():
                json.dumps(record, ensure_ascii=False).encode()
        except UnicodeError:
            return Diagnostic("bad-value", "a \\u escape here is half of a character", file, line)
        except json.JSONDecodeError as error:
            hint = "JSON Lines has one whole object on each line."
            return Diagnostic(
                "bad-row", f"this is not JSON: {error.msg}", file, line, min(error.pos + 1, len(text)), hint
            )
        except (RecursionError, ValueError):
            return Diagnostic("limit-exceeded", "the line nests too deeply, or has too long a number", file, line)
        if not isinstance(record, dict):
            return Diagnostic("bad-row", f"the line should be an object, but is {quoted(record)}", file, line)
        return _flat(record) if text.count("{") > 1 or "[" in text else record


def _stray_text(name: str, values: list[Any], file: str, lines: list[int]) -> list[Diagnostic]:
    types = list(map(type, values))
    if str not in types or not {int, float} & set(types):
        return []
    row = types.index(str)
    message = f"'{name}' holds numbers, but is read as text because of {quoted(values[row])}"
    hint = "Write a missing number as null, or convert the field with `map` and float()."
    return [Diagnostic("mixed-column", message, file, lines[row], hint=hint, severity="warning")]


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            # No tensor can hold a list of objects, so it stays JSON for a function to read.
            flat[prefix + key] = [json.dumps(item, ensure_ascii=False) for item in value]
        else:
            flat[prefix + key] = value
    return flat
