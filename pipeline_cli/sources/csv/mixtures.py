"""Tells a column of numbers that a few words made text from a column of text."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.tables.arrow import among, mask_to_arrow, matches, to_numpy
from pipeline_cli.io.tables.markers import MISSING
from pipeline_cli.io.tables.numerals import NUMBER, plain_numbers
from pipeline_cli.sources.csv.blocks import PADDING
from pipeline_cli.sources.csv.cell_types import ColumnRule

_NUMBER_AS_TYPED = (
    r"^[-+\x{2212}(]?\p{Sc}? ?[-(]?(\d{1,3}([,.' \x{a0}\x{202f}]\d{3})+|\d*)[.,]?\d*[ \x{a0}]?[%\p{Sc}]?[-)]?$"
)
# Digits that are text in any case, to keep a leading zero or their length.
_CODE = r"^(0\d+|\d{20,})$"
# So many distinct words among numbers may still be markers of a missing value.
_MOST_MARKERS = 2
# It takes more cells with words than this to call a column text without looking further.
_FEWEST_TO_JUDGE = 100


@dataclass(frozen=True)
class Mixture:
    """What the cells of a text column hold, apart from the missing ones."""

    numbers: int = 0
    words: int = 0
    # Up to one more than `_MOST_MARKERS` of each.
    some_numbers: frozenset[str] = frozenset()
    some_words: frozenset[str] = frozenset()
    # The warning for the first cell that is no plain number.
    first: Diagnostic | None = None
    # Whether the column is so plainly text that its other blocks need no look.
    is_text: bool = False

    def plus(self, later: Mixture) -> Mixture:
        return Mixture(
            self.numbers + later.numbers,
            self.words + later.words,
            frozenset(sorted(self.some_numbers | later.some_numbers)[: _MOST_MARKERS + 1]),
            frozenset(sorted(self.some_words | later.some_words)[: _MOST_MARKERS + 1]),
            self.first or later.first,
            self.is_text or later.is_text,
        )

    @property
    def warning(self) -> Diagnostic | None:
        are_few = self.words <= max(1, (self.numbers + self.words) // 10) and self.words < self.numbers
        are_markers = len(self.some_words) <= min(_MOST_MARKERS, len(self.some_numbers))
        return self.first if (are_few or are_markers) and not self.is_text else None


def find_mixture(name: str, strings: pa.Array, rule: ColumnRule, file: str, lines: np.ndarray, place: int) -> Mixture:
    if rule.dtype or isinstance(rule.default, str):
        return Mixture(is_text=True)
    encoded = strings.dictionary_encode()
    distinct, codes = pc.utf8_trim(encoded.dictionary, PADDING), to_numpy(encoded.indices)
    is_present = ~among(distinct, MISSING + rule.markers)
    is_plain = matches(plain_numbers(distinct, rule.decimal, rule.thousands), NUMBER)
    is_number = is_present & (is_plain | matches(distinct, _NUMBER_AS_TYPED) & matches(distinct, r"\d"))
    is_word = is_present & ~is_number
    numbers, words = int(is_number[codes].sum()), int(is_word[codes].sum())
    is_worded = is_word.sum() > _MOST_MARKERS and words > max(numbers, _FEWEST_TO_JUDGE)
    if is_worded or (is_present & matches(distinct, _CODE)).any():
        return Mixture(is_text=True)
    first = None
    is_odd = (is_present & ~is_plain)[codes]
    if is_odd.any():
        row = int(np.argmax(is_odd))
        message = f"'{name}' looks numeric, but is read as text because of {quoted(strings[row].as_py())}"
        hint = "List the value under `missing`, set `decimal` or `thousands`, or declare the column's type."
        first = Diagnostic("mixed-column", message, file, int(lines[row]), place, hint, "warning")
    some_numbers, some_words = (
        frozenset(pc.unique(distinct.filter(mask_to_arrow(chosen)))[: _MOST_MARKERS + 1].to_pylist())
        for chosen in (is_number, is_word)
    )
    return Mixture(numbers, words, some_numbers, some_words, first)
