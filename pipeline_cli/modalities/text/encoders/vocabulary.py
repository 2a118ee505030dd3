"""The text that each id of a published tokenizer stands for.

Releases of `tokenizers` from 1.0 do not say where a token lies in its text, so that is worked out from these.
"""

from __future__ import annotations

import json
import re

import numpy as np

# A byte-level vocabulary spells these bytes as themselves, and the others, in order, as the characters from 256 on.
_PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHER_BYTES = [byte for byte in range(256) if byte not in _PRINTABLE_BYTES]
_BYTE_OF_CHARACTER = {256 + number: byte for number, byte in enumerate(_OTHER_BYTES)}
# How SentencePiece spells a byte of a character that it has no token for.
_FALLBACK_BYTE = re.compile("<0x([0-9A-F]{2})>")


class Vocabulary:
    """The bytes of each token, and which tokens are special."""

    def __init__(self, definition: str) -> None:
        """`definition` is the text of a tokenizer.json that has been loaded once, and so is sound."""
        parts = json.loads(definition)
        model, added = parts["model"], parts.get("added_tokens") or []
        ids = model["vocab"]
        if isinstance(ids, list):
            ids = {token: number for number, (token, _) in enumerate(ids)}
        is_byte_level = model.get("byte_level") or '"ByteLevel"' in json.dumps(parts.get("pre_tokenizer"))
        # Whether its tokens are words, or parts of them, with the spaces between words left out.
        self._drops_spaces = not is_byte_level and model.get("type") in ("WordPiece", "WordLevel")
        self.size: int = max([*ids.values(), *(token["id"] for token in added)], default=0) + 1
        # The last one is for any id past the vocabulary, such as one made for padding.
        self._spellings = np.full(self.size + 1, b"", object)
        self._spellings[list(ids.values())] = list(map(_of_bytes if is_byte_level else _of_characters, ids))
        for token in added:
            self._spellings[token["id"]] = token["content"].encode()
        # By their text.
        self.special: dict[str, int] = {token["content"]: token["id"] for token in added if token.get("special")}
        # Finds the longest of them at each place, and nothing if there are none.
        self.special_pattern = re.compile("|".join(map(re.escape, sorted(self.special, key=len)[::-1])) or "(?!)")
        self._widths = np.fromiter(map(len, self._spellings), np.int64, len(self._spellings))
        self._end_to_end = np.cumsum(np.append(0, self._widths)), b"".join(self._spellings.tolist())

    def spelt(self, ids: np.ndarray) -> bytes:
        """The tokens end to end."""
        import pyarrow as pa

        from pipeline_cli.io.tables.arrow import numbers_to_arrow

        # Arrow copies them without the GIL. `pa.array` would import pandas.
        bounds, data = map(pa.py_buffer, self._end_to_end)
        spellings = pa.Array.from_buffers(pa.large_binary(), len(self._spellings), [None, bounds, data])
        spelt = spellings.take(numbers_to_arrow(np.clip(ids, 0, self.size).astype(np.int32, copy=False)))
        return bytes(memoryview(spelt.buffers()[2])[: spelt.total_values_length])

    def widths(self, ids: np.ndarray) -> np.ndarray:
        """How many bytes each has in `spelt`."""
        return self._widths[ids]

    def readable(self, ids: np.ndarray) -> list[bytes]:
        """Each token as it reads in a text. One may hold only a part of a character."""
        pieces = self._spellings.take(ids, mode="clip").tolist()
        if self._drops_spaces:
            return [piece[2:] if piece.startswith(b"##") else b" " + piece for piece in pieces]
        return list(pieces)


def _of_bytes(token: str) -> bytes:
    return token.translate(_BYTE_OF_CHARACTER).encode("latin-1", "replace")


def _of_characters(token: str) -> bytes:
    if byte := _FALLBACK_BYTE.fullmatch(token):
        return bytes.fromhex(byte[1])
    return token.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").encode()
