"""An accented letter has two Unicode forms: macOS spells file names in one, and tables use the other."""

from __future__ import annotations

import os
import unicodedata


def composed(text: str) -> str:
    """The form in which names are compared."""
    return unicodedata.normalize("NFC", text)


def spellings(text: str) -> list[str]:
    """The text itself, and its other forms if it has any."""
    return list(dict.fromkeys([text, composed(text), unicodedata.normalize("NFD", text)]))


def as_on_disk(path: str) -> str:
    """The path with each part in the form that exists. A path that exists in no form stays as it is."""
    if path.isascii() or "://" in path or os.path.lexists(path):
        return path
    folder, name = os.path.split(path)
    if folder == path:
        return path
    folder = as_on_disk(folder)
    candidates = [os.path.join(folder, form) for form in spellings(name)]
    return next(filter(os.path.lexists, candidates), candidates[0])
