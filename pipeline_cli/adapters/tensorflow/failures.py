"""Brings errors back out of a graph, which keeps only their text."""

from __future__ import annotations

import contextlib
import re
from collections import deque
from collections.abc import Iterator

import tensorflow as tf

from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.frameworks import plain_message

_NOT_IN_XLA = re.compile(r"unsupported operations when trying to compile graph .*? on XLA_\w+: (\w+)")
_raised: deque[PipeError] = deque(maxlen=64)


def remember(error: PipeError) -> None:
    # A copy holds no traceback, and so no blocks.
    _raised.append(PipeError(*error.diagnostics))


@contextlib.contextmanager
def explaining() -> Iterator[None]:
    """Turns an error from running a graph into the PipeError behind it."""
    try:
        yield
    except tf.errors.OpError as error:
        # Other records may have failed too, and "1.png: ..." is a part of "11.png: ...".
        known = [it for it in reversed(_raised.copy()) if str(it) in error.message]
        if known:
            raise max(known, key=lambda it: len(str(it))) from None
        if unsupported := _NOT_IN_XLA.search(error.message):
            message = f"XLA cannot compile the model, which uses the op {unsupported[1]}"
            raise refusal("runtime-error", message, hint="Set `runtime.xla` to false.") from None
        raise refusal("runtime-error", plain_message(error)) from None
