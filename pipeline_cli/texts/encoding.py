"""A tokenizer that is ready for use, be it fitted or published."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.hub import model_file

_PADDINGS, _UNKNOWNS = ("[PAD]", "<pad>", "<|endoftext|>", "</s>"), ("[UNK]", "<unk>")


def published_definition(name: str) -> str:
    """The text of its tokenizer.json. Raises Mistake."""
    path = name if name.endswith(".json") and "://" not in name else model_file(name, "tokenizer.json")
    try:
        Encoder.of_definition(definition := Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Mistake("bad-model", f"the tokenizer '{name}' cannot be loaded: {cause}") from None
    return definition


class Encoder:
    def __init__(self, tokenizer: Any) -> None:
        self._compiled = compiled = tokenizer.compile()
        paddings, unknowns = (
            [found for name in names if (found := compiled.token_to_id(name)) is not None]
            for names in (_PADDINGS, _UNKNOWNS)
        )
        self.padding: int = tokenizer.padding.pad_id if tokenizer.padding else next(iter(paddings), 0)
        self.unknown: int | None = next(iter(unknowns), None)
        self.size: int = compiled.get_vocab_size()
        # The tokens that it adds to every text.
        self.marks = int(self.encode([""])[1][0])

    @classmethod
    def of_definition(cls, definition: str) -> Encoder:
        from tokenizers import Tokenizer

        return cls(Tokenizer.from_str(definition))

    def encode(self, texts: Sequence[str], most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all the texts end to end, and how many each has."""
        from tokenizers import Truncation

        encodings = self._compiled.encode_batch(texts, padding=None, truncation=Truncation(most) if most else None)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        return np.fromiter(itertools.chain.from_iterable(it.ids for it in encodings), np.int32, lengths.sum()), lengths

    def pieces(self, ids: np.ndarray) -> list[str]:
        """Without the padding."""
        return list(self._compiled.decode_tokens(ids[ids != self.padding].tolist()))
