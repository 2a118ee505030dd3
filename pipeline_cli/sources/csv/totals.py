"""Tells whether a file ends in a row of totals."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from pipeline_cli.io.tables.arrow import among
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import Cells
from pipeline_cli.io.tables.markers import MISSING
from pipeline_cli.sources.csv.blocks import ParsedBlock
from pipeline_cli.sources.csv.layout import Layout

_WORDS = (
    r"(?:grand |sub[- ]?|overall )?totals?|sum|average|totale[ns]?|totaal|totalt|totaux|total g[eé]n[eé]ral|"
    r"(?:gesamt)?summe|(?:ins)?gesamt|gesamtergebnis|somme|suma|soma|summa|razem|toplam|итого|всего|合計|合计|总计|합계"
)
_LABEL = re.compile(rf"\W*(?:{_WORDS})(?: ?\(.*\))?\W*", re.IGNORECASE)
# These may as well name a record, as Total Recall does, so the sums must bear them out.
_POSSIBLE_LABEL = re.compile(rf"\b(?:{_WORDS}|all|overall)\b", re.IGNORECASE)
_AMOUNT = re.compile(r"[\W\d]*\d[\W\d]*(?:[eE][-+]?\d+)?")
_MOST_NOTES = 5
# Totals are often of values that were rounded later.
_TOLERANCE = 0.002


class Sums:
    """The sum of each column of numbers in a file, and how many of its values are not zero."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._terms: Counter[str] = Counter()

    def add(self, columns: Mapping[str, Cells]) -> None:
        for name, cells in columns.items():
            if cells.kind.base in ("int", "float"):
                with np.errstate(all="ignore"):
                    self._sums[name] += float(np.sum(np.asarray(cells.values), dtype=np.float64))
                # A few are all that need counting.
                if self._terms[name] < 4:
                    self._terms[name] += int(np.count_nonzero(np.asarray(cells.values)))

    def is_total(self, name: str, value: float, fewest_terms: int) -> bool:
        """Whether one of the values is the sum of the others."""
        rest = self._sums[name] - value
        return bool(value) and self._terms[name] > fewest_terms and math.isclose(value, rest, rel_tol=_TOLERANCE)


def totals_label(cells: Sequence[str]) -> str | None:
    """The cell that says Total or the like, in a row that holds nothing else but numbers."""
    words = _words(cells)
    has_amount = any(map(_AMOUNT.fullmatch, cells))
    return words[0] if has_amount and len(words) == 1 and _LABEL.fullmatch(words[0]) else None


def _words(cells: Sequence[str]) -> list[str]:
    return [
        cell for cell in cells if cell not in MISSING and not _AMOUNT.fullmatch(cell) and cell.strip("-\u2013\u2014")
    ]


def find_totals(chunk: Chunk, parsed: ParsedBlock, layout: Layout, sums: Sums) -> int | None:
    """The row of a file's last chunk that holds totals. Only notes of one cell may follow it."""
    for row in reversed(range(len(chunk.lines))[-_MOST_NOTES - 1 :]):
        at = int(np.searchsorted(parsed.lines, chunk.lines[row]))
        cells = [column[at].as_py().strip() for column in parsed.columns]
        label = totals_label(cells)
        # A word that is also found above is a category.
        if label and among(parsed.columns[cells.index(label)], [label]).sum() <= 1:
            return row
        above = [column[max(at - 1, 0)].as_py().strip() for column in parsed.columns]
        has_empty_label = any(upper and not cell for upper, cell in zip(above, cells, strict=True))
        if _holds_sums(chunk, row, dict(zip(layout.names, cells, strict=True)), sums, has_empty_label):
            return row
        if sum(map(bool, cells)) > 1 or not _words(cells):
            break
    return None


def _holds_sums(chunk: Chunk, row: int, cells: Mapping[str, str], sums: Sums, has_empty_label: bool) -> bool:
    values = {
        name: float(np.asarray(column.values)[row])
        for name, column in chunk.columns.items()
        if column.kind.base in ("int", "float") and cells[name] not in MISSING
    }
    words = _words(list(cells.values()))
    is_named = any(map(_POSSIBLE_LABEL.search, words))
    totals = sum(sums.is_total(name, value, 2 if is_named else 3) for name, value in values.items())
    if is_named:
        return totals > 0
    if words:
        return False
    if has_empty_label:
        return totals > 0 and totals * 3 >= len(values)
    return totals == len(values) > 1
