"""A tokenizer that is ready for use, be it fitted or published."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

_UNKNOWN_TOKENS = ("[UNK]", "<unk>")


class Encoder:
    """Turns texts into ids. Any padding or truncation that the tokenizer was saved with is left off."""

    def __init__(self, tokenizer: Any) -> None:
        self._compiled = tokenizer.compile()
        self.unknown = self.first_id(_UNKNOWN_TOKENS)
        self.size: int = self._compiled.get_vocab_size()
        # How many tokens it adds to every text.
        self.special_token_count = int(self.encode([""])[1][0])

    def first_id(self, tokens: Sequence[str]) -> int | None:
        """The id of the first of these tokens that the vocabulary has."""
        ids = map(self._compiled.token_to_id, tokens)
        return next((found for found in ids if found is not None), None)

    def encode(self, texts: Sequence[str], most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all the texts end to end, and how many each has."""
        from tokenizers import Truncation

        encodings = self._compiled.encode_batch(texts, padding=None, truncation=Truncation(most) if most else None)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        ids = itertools.chain.from_iterable(encoding.ids for encoding in encodings)
        return np.fromiter(ids, np.int32, lengths.sum()), lengths

    def pieces(self, ids: np.ndarray) -> list[str]:
        """The text of each token. An id past the vocabulary has none."""
        return list(self._compiled.decode_tokens(ids[ids < self.size].tolist()))
