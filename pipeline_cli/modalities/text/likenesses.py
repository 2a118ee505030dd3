"""How alike two texts are: the share of their word triples that they have in common, estimated by MinHash."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import VALUE
from pipeline_cli.io.tables.columns import Dense
from pipeline_cli.io.tables.hashing import mix_bits
from pipeline_cli.modalities.text.words import Words, batches, text_of
from pipeline_cli.steps.duplicates.likeness import Likeness
from pipeline_cli.steps.formats.base import FileFormat

# In words. Longer n-grams would let one changed word hide a short text's copy.
_GRAM = 3
# A byte is kept of each minimum. With so many, an estimate near 0.8 has a standard error of 0.025.
_MINIMA = 256
# One for each minimum. They are odd, so that each reorders all 32-bit numbers.
_FACTORS = mix_bits(np.arange(_MINIMA, dtype=np.uint64)).astype(np.uint32) | np.uint32(1)
# Its product with a minimum has a top byte that depends on every bit.
_SCRAMBLER = np.uint32(0x9E3779B1)
# Two texts are compared if a band of their sketches is equal. From this likeness on, bands of 8 bytes miss under 1%
# of the pairs. Below it, bands of 4 bytes are needed.
_LEAST_FOR_WIDE_BANDS = 0.78


class MinHash(Likeness):
    """The Jaccard similarity of two texts' sets of word triples. A shorter text is like only the same words."""

    name = "texts"
    width = _MINIMA
    joins_fields = True

    def suits(self, field: Field) -> bool:
        return field.is_text and field.kind == VALUE

    def suits_files(self, format: type[FileFormat]) -> bool:
        return format.name == "text"

    def sketches(self, records: Sequence[tuple[Any, ...]]) -> np.ndarray:
        texts = [text_of(record) for record in records]
        return np.concatenate([_sketches(Words.of(texts[part])) for part in batches(texts)])

    def candidates(self, sketches: Dense, rows: np.ndarray, groups: np.ndarray, near: float) -> Iterator[np.ndarray]:
        """Each text with the first that shares a band, and with the one before it. All pairs would be quadratic."""
        band_type = np.dtype(np.uint64 if near >= _LEAST_FOR_WIDE_BANDS else np.uint32)
        numbers, low_bits = np.arange(len(rows), dtype=np.uint64), np.uint64(2 ** len(rows).bit_length() - 1)
        for band in range(_MINIMA // band_type.itemsize):
            values = np.concatenate([part.view(band_type)[:, band] for part in sketches.parts])[rows]
            # Sorting keys that end in their own number is several times as fast as a stable argsort.
            keys = np.sort(mix_bits(values ^ groups) & ~low_bits | numbers)
            order = (keys & low_bits).astype(np.int64)
            is_new = np.concatenate([[True], (keys[1:] ^ keys[:-1]) > low_bits])
            later, starts = np.flatnonzero(~is_new), np.flatnonzero(is_new)
            firsts = starts[np.searchsorted(starts, later) - 1]
            yield np.stack([order[firsts], order[later]], 1)
            later = later[later - 1 != firsts]
            yield np.stack([order[later - 1], order[later]], 1)

    def are_alike(self, first: np.ndarray, second: np.ndarray, near: float) -> np.ndarray:
        # The bytes of two different minima are equal once in 256 times.
        return np.asarray((first == second).sum(1, np.uint16) >= _MINIMA * (near + (1 - near) / 256))


def _sketches(words: Words) -> np.ndarray:
    grams, firsts = words.grams(_GRAM, keep_short=True)
    has_words = np.diff(words.bounds) > 0
    starts = np.searchsorted(firsts, words.bounds[:-1][has_words])
    low, high = grams.astype(np.uint32), (grams >> np.uint64(32)).astype(np.uint32)
    minima, reordered = np.empty((_MINIMA, len(starts)), np.uint32), np.empty_like(low)
    for factor, row in zip(_FACTORS, minima, strict=True):
        np.multiply(low, factor, out=reordered)
        reordered += high
        np.minimum.reduceat(reordered, starts, out=row)
    minima *= _SCRAMBLER
    minima >>= 24
    sketches = np.zeros((len(has_words), _MINIMA), np.uint8)
    sketches[has_words] = minima.astype(np.uint8).T
    return sketches


LIKENESSES = [MinHash()]
