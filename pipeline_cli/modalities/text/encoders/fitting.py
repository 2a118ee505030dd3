"""A vocabulary of words or characters.

`tokenizers` cuts text but cannot count the pieces, so Arrow counts them by the same patterns.
"""

from __future__ import annotations

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pipeline_cli.modalities.text.encoders.scripts import UNSPACED

PADDING = "[PAD]"
UNKNOWN = "[UNK]"
# The two libraries would give a dotted capital I different lower cases.
_CLEANING = (
    (r"[\p{Z}\p{Cc}\x{200b}]+", " "),
    (r"[\p{Cf}\x{fe0f}]", ""),
    ("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "I"),
)
# Where words are written without spaces, each character is one, with its marks. So is each sign.
_ALONE = rf"[{UNSPACED}]\p{{M}}*|[^\p{{L}}\p{{M}}\p{{N}} ]"


@dataclass(frozen=True)
class TextSplitter:
    """Cuts texts into words or characters, to count them and to build a tokenizer of the commonest."""

    unit: Literal["word", "char"]
    lowercase: bool

    def counted(self, chunks: Iterable[Sequence[str]]) -> tuple[Counter[str], int]:
        """How often each piece occurs, and the most pieces in one text."""
        import pyarrow.compute as pc

        from pipeline_cli.io.tables.arrow import strings_to_arrow, to_numpy

        counts, longest = Counter[str](), 0
        for chunk in filter(len, chunks):
            texts, owners = strings_to_arrow(chunk), np.arange(len(chunk))
            if self.unit == "word":
                # What stands between two spaces is cut once, however often it occurs.
                stretches = pc.ascii_split_whitespace(texts)
                texts, owners = stretches.flatten(), to_numpy(pc.list_parent_indices(stretches))
            distinct = texts.dictionary_encode()
            pieces, parents = self._pieces(distinct.dictionary.to_pylist())
            words, codes = pieces.dictionary_encode(), to_numpy(distinct.indices)
            totals = np.bincount(to_numpy(words.indices), np.bincount(codes)[parents]).astype(np.int64)
            counts.update(dict(zip(words.dictionary.to_pylist(), totals.tolist(), strict=True)))
            sizes = np.bincount(parents, minlength=len(distinct.dictionary))
            longest = max(longest, int(np.bincount(owners, sizes[codes]).max(initial=0)))
        return counts, longest

    def _pieces(self, given: list[str]) -> tuple[Any, np.ndarray]:
        """Those of all the texts, and for each the number of its text."""
        import pyarrow.compute as pc

        from pipeline_cli.io.tables.arrow import mask_to_arrow, strings_to_arrow, to_numpy

        texts = strings_to_arrow([unicodedata.normalize("NFKC", text) for text in given])
        for pattern, replacement in _CLEANING:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
        texts = pc.ascii_trim_whitespace(pc.utf8_lower(texts) if self.lowercase else texts)
        if self.unit == "word":
            lists = pc.ascii_split_whitespace(pc.replace_substring_regex(texts, _ALONE, r" \0 "))
        else:
            lists = pc.split_pattern(pc.replace_substring_regex(texts, ".", "\\0\n"), "\n")
        is_real = to_numpy(pc.binary_length(lists.flatten())) > 0
        return lists.flatten().filter(mask_to_arrow(is_real)), to_numpy(pc.list_parent_indices(lists))[is_real]

    def definition(self, words: Sequence[str]) -> str:
        """The text of a tokenizer.json that gives each of these words its id, from 2."""
        cleaning = [{"type": "Replace", "pattern": {"Regex": old}, "content": new} for old, new in _CLEANING]
        lowering = [{"type": "Lowercase"}] if self.lowercase else []
        stripping = {"type": "Strip", "strip_left": True, "strip_right": True}
        signs = {"type": "Split", "pattern": {"Regex": _ALONE}, "behavior": "Isolated", "invert": False}
        splitting = {
            "word": {"type": "Sequence", "pretokenizers": [signs, {"type": "WhitespaceSplit"}]},
            "char": {"type": "FixedLength", "length": 1},
        }
        ids = {word: number for number, word in enumerate([PADDING, UNKNOWN, *words])}
        parts = {
            "version": "1.0",
            "added_tokens": [],
            "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, *cleaning, *lowering, stripping]},
            "pre_tokenizer": splitting[self.unit],
            "model": {"type": "WordLevel", "unk_token": UNKNOWN, "vocab": ids},
        }
        return json.dumps(parts)
