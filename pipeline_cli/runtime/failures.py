"""Brings errors back out of a graph, which keeps only their text."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator

import tensorflow as tf

from pipeline_cli.diagnostics import PipeError, refusal
from pipeline_cli.frameworks import plain_message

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
        raise (
            max(known, key=lambda it: len(str(it))) if known else refusal("runtime-error", plain_message(error))
        ) from None
