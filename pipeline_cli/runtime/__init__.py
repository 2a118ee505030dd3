"""Lowers plans to tf.data, and runs them. Importing this package imports TensorFlow, without its start-up noise."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from collections.abc import Iterator

from pipeline_cli.diagnostics import notices


@contextlib.contextmanager
def _silenced_stderr() -> Iterator[None]:
    """Some lines are written by C++ before its logging is set up, so only the descriptor can stop them."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


if "tensorflow" not in sys.modules and not notices.isEnabledFor(logging.DEBUG):
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    with _silenced_stderr():
        import tensorflow

    tensorflow.get_logger().setLevel(logging.ERROR)
