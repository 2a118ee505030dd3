"""A tokenizer that is ready for use, be it fitted or published."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.hub import model_file
from pipeline_cli.wording import error_text

_PADDINGS, _UNKNOWNS = ("[PAD]", "<pad>", "<|endoftext|>", "</s>"), ("[UNK]", "<unk>")


def published_definition(name: str) -> str:
    """The text of its tokenizer.json. Raises Mistake."""
    path = name if name.endswith(".json") and "://" not in name else model_file(name, "tokenizer.json")
    try:
        definition = Path(path).read_text(encoding="utf-8-sig")
        Encoder.of_definition(definition)
    except (OSError, ValueError) as error:
        raise Mistake("bad-model", f"the tokenizer '{name}' cannot be loaded: {error_text(error)}") from None
    return definition


class Encoder:
    def __init__(self, tokenizer: Any) -> None:
        self._compiled = compiled = tokenizer.compile()
        self.padding: int = tokenizer.padding.pad_id if tokenizer.padding else self._first_id(_PADDINGS) or 0
        self.unknown = self._first_id(_UNKNOWNS)
        self.size: int = compiled.get_vocab_size()
        # How many tokens it adds to every text.
        self.special_token_count = int(self.encode([""])[1][0])

    def _first_id(self, tokens: Sequence[str]) -> int | None:
        """Of the first of these that the vocabulary has."""
        ids = map(self._compiled.token_to_id, tokens)
        return next((found for found in ids if found is not None), None)

    @classmethod
    def of_definition(cls, definition: str) -> Encoder:
        from tokenizers import Tokenizer

        return cls(Tokenizer.from_str(definition))

    def encode(self, texts: Sequence[str], most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all the texts end to end, and how many each has."""
        from tokenizers import Truncation

        encodings = self._compiled.encode_batch(texts, padding=None, truncation=Truncation(most) if most else None)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        ids = itertools.chain.from_iterable(encoding.ids for encoding in encodings)
        return np.fromiter(ids, np.int32, lengths.sum()), lengths

    def pieces(self, ids: np.ndarray) -> list[str]:
        """Without the padding."""
        return list(self._compiled.decode_tokens(ids[ids != self.padding].tolist()))
