"""A tokenizer that is ready for use, be it fitted or published, on any release of `tokenizers` from 0.22."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline_cli.modalities.text.encoders.definitions import in_first_format

_UNKNOWN_TOKENS = ("[UNK]", "<unk>")
# Their ids, at 8 bytes each, stay in the processor's cache.
_TEXTS_COPIED_AT_ONCE = 128


class Encoder:
    """Turns texts into ids. Any padding or truncation that the tokenizer was saved with is left off."""

    def __init__(self, definition: str) -> None:
        """`definition` is the text of a tokenizer.json. Raises ValueError."""
        self._library = _loaded(definition)
        self.unknown = self.first_id(_UNKNOWN_TOKENS)
        self.size: int = self._library.tokenizer.get_vocab_size()
        # How many tokens it adds to every text.
        self.special_token_count = int(self.encode([""])[1][0])

    def first_id(self, tokens: Sequence[str]) -> int | None:
        """The id of the first of these tokens that the vocabulary has."""
        ids = map(self._library.tokenizer.token_to_id, tokens)
        return next((found for found in ids if found is not None), None)

    def encode(self, texts: Sequence[str], most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all the texts end to end, and how many each has."""
        encodings = self._library.encodings(texts, most)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        return self._library.ids(encodings, int(lengths.sum())), lengths

    def pieces(self, ids: np.ndarray) -> list[str]:
        """The text of each token. An id past the vocabulary has none."""
        return [piece for piece in map(self._library.tokenizer.id_to_token, ids.tolist()) if piece is not None]


def of_each_text(values: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """Cuts up the values of texts that lie end to end. `np.split` takes several times as long."""
    return [values[start:stop] for start, stop in itertools.pairwise([0, *np.cumsum(lengths).tolist()])]


@functools.lru_cache(maxsize=1)
def _loaded(definition: str) -> _Compiled | _Configured:
    """Loading takes some tenths of a second, and a spec's tokenizer is asked for by each split and each part."""
    from tokenizers import Tokenizer

    return _Compiled(definition) if hasattr(Tokenizer, "compile") else _Configured(definition)


class _Compiled:
    """From release 1.0, a tokenizer is compiled once, and each call says where to cut."""

    def __init__(self, definition: str) -> None:
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_str(definition).compile()

    def encodings(self, texts: Sequence[str], most: int | None) -> Sequence[Any]:
        from tokenizers import Truncation

        return self.tokenizer.encode_batch(texts, padding=None, truncation=Truncation(most) if most else None)

    def ids(self, encodings: Sequence[Any], count: int) -> np.ndarray:
        """No id becomes a Python object on this way."""
        ids, done = np.empty(count, np.int32), 0
        for first in range(0, len(encodings), _TEXTS_COPIED_AT_ONCE):
            arrays = [np.from_dlpack(it.ids_dlpack) for it in encodings[first : first + _TEXTS_COPIED_AT_ONCE]]
            # NumPy's `concatenate` takes several times as long for each array, and lets go of the GIL for each.
            joined = np.frombuffer(b"".join(arrays), arrays[0].dtype)  # type: ignore[arg-type]
            ids[done : done + len(joined)] = joined
            done += len(joined)
        return ids


class _Configured:
    """Before release 1.0, where to cut is a tokenizer's setting. Threads share it, so each length gets its own."""

    def __init__(self, definition: str) -> None:
        self._definition = in_first_format(definition)
        self.tokenizer = self._cutting_at(None)
        self._by_length: dict[int | None, Any] = {None: self.tokenizer}

    def _cutting_at(self, most: int | None) -> Any:
        from tokenizers import Tokenizer

        try:
            tokenizer: Any = Tokenizer.from_str(self._definition)
        except Exception as error:
            # These releases raise no narrower class.
            raise ValueError(str(error)) from None
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if most:
            tokenizer.enable_truncation(most)
        return tokenizer

    def encodings(self, texts: Sequence[str], most: int | None) -> Sequence[Any]:
        if most not in self._by_length:
            self._by_length[most] = self._cutting_at(most)
        # Unlike `encode_batch`, it does not work out where each token lies in its text.
        return list(self._by_length[most].encode_batch_fast(texts))

    def ids(self, encodings: Sequence[Any], count: int) -> np.ndarray:
        return np.fromiter(itertools.chain.from_iterable(encoding.ids for encoding in encodings), np.int32, count)
