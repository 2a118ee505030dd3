"""Applies the `missing` markers and the `default` of a run's source to new data, whatever form that comes in."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import DATE
from pipeline_cli.io.tables.cells import spelling
from pipeline_cli.io.tables.columns import Column, Dense, Text, to_bytes
from pipeline_cli.io.tables.markers import MISSING
from pipeline_cli.learning.predicting.booleans import has_class
from pipeline_cli.learning.predicting.codes import NUMERAL
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.sources.base import Source
from pipeline_cli.sources.reading.dates import default_seconds
from pipeline_cli.sources.reading.declared import DeclaredColumn


class Gaps:
    """What stands for a missing value in one field of single values, and what the source puts in its place."""

    def __init__(self, run: TrainedRun, source: Source, name: str) -> None:
        field, cells, columns = run.source_fields[name], source.text_cells(), getattr(source, "columns", None)
        declared = columns.get(name) if isinstance(columns, dict) else None
        default = declared.default if isinstance(declared, DeclaredColumn) else None
        markers = cells.missing if cells and field.kind != DATE else ()
        # The field for a reader to give. Only as floats can dates have the gaps that are filled here.
        self.field_to_read = field
        if field.kind == DATE and default is not None:
            default = default_seconds(default, field.spelling, str(field.zone))
            self.field_to_read = replace(field, dtype="float64")
        self._default, self._has_rules = default, default is not None or bool(markers)
        # In JSON or Parquet, an empty text may have been a value like any other.
        empty = [""] if cells or not has_class(run, name, "") else []
        self._words = set(map(to_bytes, [*markers, *(empty if field.is_text else MISSING)]))
        self._numbers = [float(marker) for marker in markers if NUMERAL.fullmatch(marker)]

    def filled(self, found: Field, column: Column) -> tuple[Field, Column]:
        if not self._has_rules:
            return found, column
        if isinstance(column, Text):
            words, gap = column.words().tolist(), spelling(self._default)
            filled = [gap if word.strip() in self._words else word for word in words]
            return found, column if filled == words else Text.coded(column.codes, filled)
        values = column.whole()
        gaps = np.zeros(len(values), bool) if self._default is None else values != values
        for number in self._numbers:
            gaps |= values == number
        if isinstance(self._default, str) or not gaps.any():
            return found, column
        values = np.where(gaps, np.nan if self._default is None else self._default, values)
        return found if values.dtype == found.dtype else replace(found, dtype=values.dtype.name), Dense(values)
