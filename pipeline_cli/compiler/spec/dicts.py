"""Turns a spec that a program gives as a dict into the tree that a YAML file would give."""

from __future__ import annotations

import enum
import json
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline_cli.compiler.spec.tree import Item, Origin, Place
from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.core.options import GivenFunction
from pipeline_cli.core.wording import quoted

# What messages call such a spec, in the place of a file's name.
DICT_NAME = "spec"


def tree_of(spec: Mapping[Any, Any]) -> Item:
    """Each value's place is its path of keys, as in `spec["transforms"][1]`. Raises PipeError."""
    return _item(spec, DICT_NAME, 0)


def _item(given: Any, keys: str, depth: int) -> Item:
    place, value = Place(Origin(keys, os.getcwd(), [])), _plain(given)
    if depth > limits.SPEC_DEPTH:
        raise PipeError(place.diagnostic("limit-exceeded", f"the spec nests deeper than {limits.SPEC_DEPTH} levels"))
    if isinstance(value, Mapping):
        items = {}
        for key, inner in value.items():
            name = _key_text(_plain(key))
            if name == "function" and isinstance(inner, str) and inner.startswith("__main__:"):
                # In any other process, that is another module.
                inner = getattr(sys.modules["__main__"], inner.partition(":")[2], inner)
            if name == "function" and callable(inner):
                inner = GivenFunction.of(inner)
            items[name] = _item(inner, f"{keys}[{json.dumps(name, ensure_ascii=False)}]", depth + 1)
        return Item(items, place, place)
    if isinstance(value, list | tuple | range):
        return Item([_item(inner, f"{keys}[{number}]", depth + 1) for number, inner in enumerate(value)], place, place)
    if not isinstance(value, str | int | float | None):
        message = f"a spec holds text, numbers, booleans, paths, lists and dicts; got {quoted(value)}"
        hint = 'A function goes in {"map": {"function": f}}, and `functools.partial` can give it other objects.'
        raise PipeError(place.diagnostic("invalid-value", message, hint))
    # As where a file has no quotes, a variable's value decides its type.
    return Item(value, place, place, value if isinstance(value, str) and "${" in value else None)


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if isinstance(value, np.floating):
        # float32 holds 0.8 as 0.80000001, and prints it as it was meant.
        return float(str(value))
    if isinstance(value, np.ndarray):
        return list(value) if value.ndim else _plain(value[()])
    return value.item() if isinstance(value, np.generic) else value


def _key_text(key: Any) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)
