"""Tells which split a file or folder is of from its name, such as `test-00001.parquet`, `val2017` or `split=train`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from pipeline_cli.core.options import SPLIT_NAMES
from pipeline_cli.io.locations.addresses import compression_of, names_archive

_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
_SPLIT_WORDS = {
    word + ending: split
    for word, split in (SPLIT_NAMES | {"eval": "validation", "evaluation": "validation", "holdout": "test"}).items()
    for ending in ("", "set", "data")
}
# Words that say how data is kept, and nothing of what it is about.
_FILLERS = {
    "data", "dataset", "set", "split", "subset", "part", "partition", "shard", "batch", "fold", "of", "files",
    "images", "imgs", "audio", "tar", "v",
}  # fmt: skip
# These also stand beside `invalid` and `prod`, so they name a split only beside another split's name.
_EVERYDAY_WORDS = {"valid", "dev"}


@dataclass(frozen=True)
class SplitInName:
    """The split that a name holds, with the word for it and the name's other words."""

    split: str
    word: str
    # Without digits and fillers: ("adult",) for adult-test-01.csv.
    subject: tuple[str, ...]

    @property
    def is_plain(self) -> bool:
        """Whether the name can hardly mean anything but the split."""
        return not self.subject and self.word not in _EVERYDAY_WORDS


def words_in(name: str, *, is_file: bool = False) -> list[str]:
    """In lower case, with no digits. A file's suffix is left out, unless it is a split, as in `adult.test`."""
    if is_file or names_archive(name):
        stem, dot, suffix = name.removesuffix(compression_of(name) or "").rpartition(".")
        if dot and suffix.lower() not in _SPLIT_WORDS:
            name = stem
    return [word.lower() for word in _WORD.findall(name)]


def subject_of(words: Iterable[str]) -> tuple[str, ...]:
    """The words that say what the data is about."""
    return tuple(word for word in words if word not in _FILLERS and word not in _SPLIT_WORDS)


def has_split_word(name: str) -> bool:
    return not _SPLIT_WORDS.keys().isdisjoint(words_in(name))


def splits_in_names(files: Collection[str], folders: Collection[str] = ()) -> dict[str, SplitInName]:
    """For each of these neighbouring names that holds the word of exactly one split."""
    words = {name: words_in(name, is_file=True) for name in files} | {name: words_in(name) for name in folders}
    # The data set's own name, which all of them begin with, may hold a word such as "test".
    shared = len(list(itertools.takewhile(lambda same: len(set(same)) == 1, zip(*words.values(), strict=False))))
    found = {}
    for name, own in words.items():
        by_split = {_SPLIT_WORDS[word]: word for word in own[shared:] if word in _SPLIT_WORDS}
        if len(by_split) == 1:
            [(split, word)] = by_split.items()
            found[name] = SplitInName(split, word, subject_of(own))
    return found
