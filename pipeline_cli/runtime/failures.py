"""Keeps account of bad records, and brings their messages back out of the graph."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Iterator

import tensorflow as tf

from pipeline_cli.diagnostics import Diagnostic, PipeError, refusal
from pipeline_cli.plan.allowance import Allowance


class ErrorLog:
    def __init__(self, allowance: Allowance) -> None:
        # By position: the id of the step that failed, and the cause.
        self.skipped: dict[int, tuple[str, Diagnostic]] = {}
        self._allowance, self._lock = allowance, threading.Lock()
        self._raised: dict[str, PipeError] = {}

    def fail(self, error: PipeError) -> PipeError:
        """TensorFlow keeps only an exception's text, so the exception itself is kept here."""
        self._raised[str(error)] = error
        return error

    def skip(self, position: int, step: str, fault: Diagnostic) -> None:
        """Reports the record once. Raises PipeError past `max_errors`."""
        with self._lock:
            is_new = position not in self.skipped
            self.skipped.setdefault(position, (step, fault))
            try:
                self._allowance.check(len(self.skipped), fault)
            except PipeError as error:
                raise self.fail(error) from None
            if is_new:
                self._allowance.announce(fault)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns an error from running a graph into the PipeError behind it."""
        try:
            yield
        except tf.errors.OpError as error:
            # Other records may have failed too, and "1.png: ..." is a part of "11.png: ...".
            known = max((text for text in list(self._raised) if text in error.message), key=len, default=None)
            raise self._raised[known] if known else refusal("runtime-error", plain_message(error)) from None


def plain_message(error: tf.errors.OpError) -> str:
    """The cause, without the names of the graph's nodes."""
    message = re.sub(r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*", "", error.message)
    message = re.sub(r"Error in user-defined function passed to .*? with iterator: \S+", "", message)
    # After a traceback of the graph, the cause comes last.
    paragraphs = [part.strip() for part in message.split("\n\n") if part.strip()]
    cause = paragraphs[-1 if "Graph execution error" in message else 0].splitlines()[0].strip()
    return re.sub(r"^assertion failed: \[(.*)\]$", r"\1", cause)
