"""Notices a user's function that draws from a generator which outlives the call, and so is not reproducible."""

from __future__ import annotations

import dis
import inspect
import random
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))


def shared_generator(function: Callable[..., Any]) -> str | None:
    """The name under which the function uses such a generator, if its own code shows one. Nothing is called."""
    used = (
        dict(_values_used(function))
        if inspect.isfunction(function)
        else {type(getattr(function, "__self__", function)).__name__: function}
    )
    # Under a lock, a function can seed a shared generator for each record.
    if any(isinstance(value, _LOCKS) for value in used.values()):
        return None
    return next((name for name, value in used.items() if _holds_generator(value)), None)


def _values_used(function: Any) -> Iterator[tuple[str, Any]]:
    """What it takes from outside, followed through modules: `np.random.rand` is one value."""
    outside = inspect.getclosurevars(function)
    known, name, value = {**outside.globals, **outside.nonlocals}, "", None
    for instruction in dis.get_instructions(function):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            name, value = instruction.argval, known.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
            name, value = f"{name}.{instruction.argval}", vars(value).get(instruction.argval)
        else:
            value = None
            continue
        yield name, value


def _holds_generator(value: Any) -> bool:
    owner = value.__self__ if inspect.isroutine(value) and hasattr(value, "__self__") else value
    if isinstance(owner, ModuleType | type | threading.local):
        return False
    return any(isinstance(held, _GENERATORS) for held in (owner, *getattr(owner, "__dict__", {}).values()))
