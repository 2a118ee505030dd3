"""Cuts many texts into words and hashes their n-grams, in NumPy, to compare texts whatever their case and spacing."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.io.tables.hashing import mix_bits
from pipeline_cli.modalities.text.encoders.scripts import UNSPACED

# What a character is: a space or punctuation, part of a word, or a word by itself.
_GAP = 0
_LETTER = 1
_ALONE = 2
_UNSPACED = re.compile(f"[{UNSPACED}]")
_ASCII = 128
_ROLE_KEYS = ("role", "from")
_SYSTEM_ROLES = ("system", "developer")
# Odd, so that it has an inverse among 64-bit numbers, and with no pattern in its bits.
_BASE = 0x9E3779B97F4A7C15
# In characters. The arrays of so much text fit in a core's cache.
_BATCH_SIZE = 2**18


@dataclass(frozen=True)
class Words:
    """The words of some texts, end to end. A symbol is a word, as is each character of Chinese or Thai."""

    hashes: np.ndarray
    # For each text, the number of its first word, and last the total.
    bounds: np.ndarray
    # Where each word starts and ends among the characters of its `folded` text.
    starts: np.ndarray
    ends: np.ndarray
    # Whether each says less than a word does: it is a number, a symbol, or a character of a script without spaces.
    is_slight: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[str]) -> Words:
        texts = [folded(text) for text in texts]
        codes = np.frombuffer(" ".join([*texts, ""]).encode("utf-32-le", "surrogatepass"), np.uint32)
        classes = _classes(codes)
        is_inner = (classes[1:] == _LETTER) & (classes[:-1] == _LETTER)
        is_first, is_last = classes != _GAP, classes != _GAP
        is_first[1:] &= ~is_inner
        is_last[:-1] &= ~is_inner
        starts, ends = np.flatnonzero(is_first), np.flatnonzero(is_last) + 1
        # A word's hash is a polynomial of its characters, cut from one running sum and shifted back to its start.
        powers, inverses = _powers(len(codes)) if len(codes) > 2 * _BATCH_SIZE else _usual_powers()
        sums = np.zeros(len(codes) + 1, np.uint64)
        np.cumsum(codes * powers[: len(codes)], out=sums[1:])
        hashes = mix_bits((sums[ends] - sums[starts]) * inverses[starts])
        offsets = np.cumsum([0, *(len(text) + 1 for text in texts)])
        bounds = np.searchsorted(starts, offsets)
        own = np.repeat(offsets[:-1], np.diff(bounds))
        is_number = (codes[starts] >= ord("0")) & (codes[starts] <= ord("9"))
        return cls(hashes, bounds, starts - own, ends - own, is_number | (classes[starts] == _ALONE))

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """The number of each word's text."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))

    def grams(self, size: int, *, keep_short: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The hash of each run of `size` words in a text, and the number of its first word.

        With `keep_short`, a text with fewer words is one such run.
        """
        numbers = np.arange(len(self.hashes))
        left = self.bounds[1:][self.owners] - numbers
        hashes = self.hashes.copy()
        for step in range(1, size):
            following = self.hashes[step:]
            hashes *= np.uint64(_BASE)
            hashes[: len(following)] += following * (left[: len(following)] > step) if keep_short else following
        is_whole = left >= size
        if keep_short:
            is_whole |= numbers == self.bounds[self.owners]
        return mix_bits(hashes[is_whole]), numbers[is_whole]


def folded(text: str) -> str:
    """In one case, and with one form for each accented or wide letter."""
    return unicodedata.normalize("NFKC", text).casefold()


def batches(texts: Sequence[str]) -> Iterator[slice]:
    """Divides the texts into runs of a size that suits `Words`."""
    ends = np.cumsum([len(text) + 1 for text in texts])
    bounds = [0, *(np.flatnonzero(np.diff(ends // _BATCH_SIZE)) + 1).tolist(), len(texts)]
    return map(slice, bounds, bounds[1:])


def text_of(values: Iterable[bytes | np.ndarray]) -> str:
    """One text of a record's values, each a string or a list of them. Of a conversation, what its turns say."""
    strings = (it for value in values for it in (value.flat if isinstance(value, np.ndarray) else (value,)))
    return "\n".join(_said(string.decode(errors="surrogateescape")) for string in strings)


def _said(text: str) -> str:
    """A table holds a message, or a list of them, as JSON."""
    if text.startswith(("{", "[{")):
        with contextlib.suppress(ValueError, RecursionError):
            return "\n".join(_strings_in(json.loads(text)))
    return text


def _strings_in(value: object) -> Iterator[str]:
    """Without roles and system messages, which many conversations share."""
    if isinstance(value, list):
        for item in value:
            yield from _strings_in(item)
    elif isinstance(value, dict):
        if not any(value.get(key) in _SYSTEM_ROLES for key in _ROLE_KEYS):
            yield from _strings_in([item for key, item in value.items() if key not in (*_ROLE_KEYS, "type")])
    elif value is not None:
        yield str(value)


def _classes(codes: np.ndarray) -> np.ndarray:
    table = np.zeros(max(int(codes.max(initial=0)) + 1, _ASCII), np.uint8)
    present = [*range(_ASCII), *np.unique(codes[codes >= _ASCII]).tolist()]
    table[present] = [_class_of(code) for code in present]
    return table.take(codes)


@functools.cache
def _class_of(code: int) -> int:
    category = unicodedata.category(chr(code))
    if category[0] in "ZP" or category in ("Cc", "Cf"):
        return _GAP
    return _ALONE if category[0] == "S" or _UNSPACED.match(chr(code)) else _LETTER


def _powers(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the base, and of its inverse."""
    up, down = (np.cumprod(np.full(count, base, np.uint64)) for base in (_BASE, pow(_BASE, -1, 2**64)))
    return up, down


@functools.cache
def _usual_powers() -> tuple[np.ndarray, np.ndarray]:
    return _powers(2 * _BATCH_SIZE)
