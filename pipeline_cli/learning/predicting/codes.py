"""Gives codes that a run was trained on as text, such as 007, their spelling back where new data has numbers."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.fields import FLOAT64_WHOLE
from pipeline_cli.core.wording import listing, quoted
from pipeline_cli.io.tables.columns import Dense, Text, to_bytes, to_label
from pipeline_cli.io.tables.markers import MISSING
from pipeline_cli.io.tables.values import UnfitValue
from pipeline_cli.learning.predicting.booleans import known_words
from pipeline_cli.learning.runs.provenance import has_given_data
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.snapshots.profiles import category_hash

NUMERAL = re.compile(r"\s*[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?\s*", re.ASCII)
# As a program writes a whole number, also one that gaps in its column have made a float.
_WHOLE_NUMBER = re.compile(r"(0|[1-9]\d{0,18})(\.0)?", re.ASCII)
# Where only the hashes of the run's words are known, spellings with up to this many more zeros are tried.
_MOST_ZEROS = 8


class Codes:
    """The words that one text field had in a run's training, looked up by the numbers that they spell."""

    def __init__(self, run: TrainedRun, name: str) -> None:
        self._name, self._words = name, set(known_words(run, name))
        self._profile = run.profile.fields.get(name)
        # pandas has read a word such as NA as a gap, in the DataFrame that the run was trained on.
        is_gap_known = has_given_data(run.spec.document) and "" in self._words
        self._gaps = {*MISSING} - {word.strip() for word in self._words} if is_gap_known else set()

    @property
    def gap(self) -> str:
        """pandas reads a word such as NA as a gap, where training took it for a value."""
        words = [word for word in MISSING if word in self._words]
        return words[0] if len(words) == 1 else ""

    def of_number(self, number: Any) -> str:
        """Raises ValueError if it is not known which code the number stands for."""
        if number != number:
            return self.gap
        if isinstance(number, float | np.floating):
            if abs(float(number)) > FLOAT64_WHOLE:
                raise ValueError(f"'{self._name}' is the float {number:g}, which has lost the code's last digits")
            numeral = str(int(number)) if number == int(number) else np.format_float_positional(number)
        else:
            numeral = str(number)
        words = self._spellings(numeral)
        if len(words) > 1:
            choices = listing([quoted(word) for word in words])
            raise ValueError(f"'{self._name}' is the number {numeral}, which could be any of the codes {choices}")
        return words[0] if words else self._padded(numeral)

    def of_numbers(self, column: Dense) -> Text:
        """Raises UnfitValue."""
        values = column.whole()
        numbers, indices = np.unique(values, return_inverse=True)
        indices, words = indices.reshape(values.shape), []
        for index, number in enumerate(numbers):
            try:
                words.append(to_bytes(self.of_number(number)))
            except ValueError as error:
                raise UnfitValue(int(np.argwhere(indices == index)[0, 0]), str(error)) from None
        return Text.coded(indices, words)

    def of_cells(self, column: Text) -> Text:
        """For a file such as CSV, whose `7` or `7.0` may be a number that a program has made of the code 007."""
        words = [str(to_label(word)) for word in column.words()]
        respelled = {word: new for word in words if (new := self._of_cell(word)) != word}
        if not respelled:
            return column
        if old := next((word for word in respelled if word not in self._gaps), None):
            notices.info("'%s' has numbers for codes, so %s is taken as %s.", self._name, old, quoted(respelled[old]))
        return Text.coded(column.codes, [to_bytes(respelled.get(word, word)) for word in words])

    def _of_cell(self, word: str) -> str:
        if word in self._gaps:
            return ""
        whole = _WHOLE_NUMBER.fullmatch(word)
        if not whole or word in self._words:
            return word
        words = self._spellings(whole[1])
        if len(words) == 1:
            return words[0]
        return self._padded(whole[1]) if not words and self._profile and self._profile.digits else word

    def _padded(self, numeral: str) -> str:
        return numeral.zfill(self._profile.digits or 0) if self._profile and numeral.isdigit() else numeral

    def _spellings(self, numeral: str) -> list[str]:
        """The run's words for this number."""
        if self._words:
            words = self._by_number.get(Decimal(numeral), [])
            return [word for word in words if "e" not in word.lower()] or words
        return [word for word in _with_zeros(numeral) if category_hash(word) in self._hashes] if self._hashes else []

    @functools.cached_property
    def _by_number(self) -> dict[Decimal, list[str]]:
        found: dict[Decimal, list[str]] = {}
        for word in sorted(filter(NUMERAL.fullmatch, self._words)):
            found.setdefault(Decimal(word), []).append(word)
        return found

    @functools.cached_property
    def _hashes(self) -> set[str]:
        """All that a run keeps of a field which a `map` reads before it is categorised."""
        return set(self._profile.categories or ()) if self._profile else set()


def _with_zeros(numeral: str) -> Iterator[str]:
    """The numeral, and then with zeros before it or after its point."""
    yield numeral
    for count in range(1, _MOST_ZEROS + 1):
        yield numeral.zfill(len(numeral) + count)
        yield numeral + ("" if "." in numeral else ".") + "0" * count
