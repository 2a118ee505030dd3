"""The scripts that are written without spaces between words."""

from __future__ import annotations

import re

# As the inside of a regular expression's class: Thai and Lao, Myanmar, Khmer, kana, and Chinese characters.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_ROUGH_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\W\d_][^\s{UNSPACED}]*")


def rough_word_count(text: str) -> int:
    return len(_ROUGH_WORD.findall(text))
