"""A change to a spec as data, which a diagnostic carries so that a program can make it."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

# The keys and list positions that lead to a value of a spec, as in ("transforms", 2, "batch", "size").
KeyPath = tuple[str | int, ...]

# How alike a word and a name must be, from 0 to 1, to be taken for a slip of the hand. 'lable' and 'label' have 0.8.
_LEAST_LIKENESS = 0.75


@dataclass(frozen=True)
class Edit:
    """One change at a key path of a spec.

    `set` gives a key the value, `remove` takes a key or a list's item out, and `insert` puts the value into a list
    at that position. `move` gives what is there the value as its new key, or as its new position in its list.
    """

    action: Literal["set", "remove", "insert", "move"]
    at: KeyPath
    value: Any = field(default=None, hash=False)
    # Whether it is surely what the author meant. `validate --fix` makes no other, while `init` also takes a guess.
    is_sure: bool = True
    # For `set`, the text that must be there now. It may stand in a short form, which leaves out keys of `at`.
    replaces: str | None = None
    # The spec file that holds the key, which is found when the spec is checked.
    file: str | None = None

    def __post_init__(self) -> None:
        # JSON gives a list.
        object.__setattr__(self, "at", tuple(self.at))

    def __str__(self) -> str:
        path = ".".join(map(str, self.at))
        if self.action == "remove":
            return f"remove {path}"
        if self.action == "insert":
            return f"insert {self.value!r} at {path}"
        verb = "rename" if self.action == "move" and isinstance(self.value, str) else self.action
        return f"{verb} {path} to {self.value!r}"

    def under(self, *keys: str | int) -> Edit:
        return replace(self, at=(*keys, *self.at))

    def apply(self, spec: Any) -> None:
        """Changes a spec of plain dicts and lists in place. It must have every key of `at` but the last."""
        *parents, last = self.at
        for key in parents:
            spec = spec[key]
        if self.action == "set":
            spec[last] = self.value
        elif self.action == "insert":
            spec.insert(last, self.value)
        elif self.action == "remove":
            del spec[last]
        elif isinstance(spec, list):
            spec.insert(self.value, spec.pop(int(last)))
        else:
            spec[self.value] = spec.pop(last)


def respelling(wrong: object, valid: Iterable[object], at: KeyPath, *, is_key: bool = False) -> Edit | None:
    """The edit that mends a misspelt value or key, if just one valid name is near it.

    A name with other digits is no match: `x3` is likelier a missing column than a slip for `x2`.
    """
    word = str(wrong)
    names = [name for name in map(str, valid) if [*filter(str.isdigit, name)] == [*filter(str.isdigit, word)]]
    near = [name for name in names if name.lower() == word.lower()] or [it for it in names if _is_slip(word, it)]
    if len(near) != 1:
        return None
    return Edit("move", at, near[0]) if is_key else Edit("set", at, near[0], replaces=word)


def _is_slip(word: str, name: str) -> bool:
    """Whether they differ by one letter, or by two that have changed places."""
    if abs(len(word) - len(name)) > 1:
        return False
    matcher = difflib.SequenceMatcher(None, word.lower(), name.lower())
    unmatched = max(len(word), len(name)) - sum(block.size for block in matcher.get_matching_blocks())
    return unmatched <= 1 and matcher.ratio() >= _LEAST_LIKENESS
